"""Table output, to a pipe and to a terminal."""

import shlex
import sys

import pexpect

from yak.cli.output import terminal


def test_piped_table_has_no_trailing_spaces(capfd):
    terminal.print_table(["ID", "PATH"], [["a", "/short"], ["bbb", "/much/longer"]])
    assert capfd.readouterr().out == "ID   PATH\na    /short\nbbb  /much/longer\n"


def test_table_aligns_wide_characters_and_keeps_each_row_on_one_line(capfd):
    terminal.print_table(["ID", "PATH"], [["日本", "one\ntwo"], ["a", "\x1b[31mred"]])
    assert capfd.readouterr().out == "ID    PATH\n日本  one two\na     red\n"


def test_table_on_a_terminal_wraps_the_last_column():
    code = "from yak.cli.output.terminal import print_table; print_table(['ID', 'TEXT'], [['a', 'walrus ' * 5]])"
    output = pexpect.run(shlex.join([sys.executable, "-c", code]), dimensions=(24, 30), encoding="utf-8")
    assert output.splitlines() == ["ID  TEXT", "a   walrus walrus walrus", "    walrus walrus"]
