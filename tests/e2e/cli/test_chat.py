"""`yakctl chat`, on a terminal and with piped input."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pexpect
import pyte
import pytest

from tests.support.host import BIN_DIRECTORY
from tests.support.model_server import Barrier, HttpError, TextReply, ToolCall, call_shell

CTRL_C = "\x03"
CTRL_O = "\x0f"
CTRL_U = "\x15"


class ChatTerminal:
    """Emulates an 80 by 24 screen with scrollback for the pexpect `process`."""

    def __init__(self, process):
        self.raw_output = ""
        self._process = process
        self._screen = pyte.HistoryScreen(80, 24, history=20_000)
        self._screen.write_process_input = process.send
        self._stream = pyte.Stream(self._screen)

    def wait_for_text(self, pattern):
        """Read output until the scrollback and the screen match the regex `pattern`, and return their text."""
        while not re.search(pattern, text := self._get_text(), re.DOTALL):
            try:
                chunk = self._process.read_nonblocking(65536, 30)
            except pexpect.ExceptionPexpect:
                pytest.fail(f"{pattern!r} is not in:\n{text}")
            self.raw_output += chunk
            self._stream.feed(chunk)
        return text

    def send_keys(self, keys):
        """Type `keys` on the terminal."""
        self._process.send(keys)

    def _get_text(self):
        scrollback = ["".join(line[column].data for column in range(80)) for line in self._screen.history.top]
        return "\n".join(line.rstrip() for line in [*scrollback, *self._screen.display]).rstrip()


@contextmanager
def open_chat(host, agent_id):
    """Yield a `ChatTerminal` at the first prompt. On exit, send EOF and assert that the chat exits with 0."""
    env = host.env | {"TERM": "xterm-256color"}
    with pexpect.spawn(str(BIN_DIRECTORY / "yakctl"), ["chat", "-a", agent_id], env=env, encoding="utf-8") as process:
        terminal = ChatTerminal(process)
        terminal.wait_for_text(f"{agent_id}>$")
        yield terminal
        process.sendeof()
        process.expect(pexpect.EOF)
        assert process.wait() == 0


def test_turn_shows_markdown_folded_tool_calls_the_diff_and_the_verdict(create_agent):
    agent = create_agent("--check", "true")
    text = "**Done** [red]x[/red] [a](http://a.test) Vec<T> \x1b]0;title\x07&#27;[5m"
    prompt = agent.add_script(
        [TextReply("Looking."), call_shell("ls"), call_shell("echo new > added.txt")], TextReply(*text)
    )
    with open_chat(agent.host, agent.id) as chat:
        chat.send_keys(f"{prompt}\r")
        screen_text = chat.wait_for_text("Verdict: verified.*>$")
        chat.send_keys(CTRL_O)
        assert "Done [red]x[/red] [a](http://a.test) Vec<T> &#27;[5m" in screen_text
        assert screen_text.count("Looking.") == 1
        assert "▸ 3 steps" in screen_text
        assert "· Running" not in screen_text
        assert "\x1b]" not in chat.raw_output
        assert "\x1b[32m+new" in chat.raw_output
        assert chat.wait_for_text("unfolded.*>$").count("· Running") == 2
        chat.send_keys("/diff\r")
        chat.wait_for_text(r"/diff.*\+new.*>$")
        chat.send_keys("/help\r")
        chat.wait_for_text("/undo +Revert.*/tools +Unfold.*>$")


def test_answer_taller_than_the_screen_is_printed_once(create_agent):
    agent = create_agent()
    barrier = Barrier()
    lines = [f"line_{number} = 1\n" for number in range(60)]
    prompt = agent.add_script([TextReply("```python\n", *lines[:50]), barrier, TextReply(*lines[50:], "```")])
    with open_chat(agent.host, agent.id) as chat:
        chat.send_keys(f"{prompt}\r")
        chat.wait_for_text("line_49")
        barrier.release.set()
        assert re.findall(r"line_.*\n", chat.wait_for_text("line_59.*>$")) == lines


def test_ctrl_c_cancels_the_turn_and_typeahead_approves_nothing(create_agent):
    agent = create_agent("--policy", "ask")
    unreleased_barrier = Barrier()
    barrier = Barrier()

    def request_approval(request):
        if "This was denied" in "".join(request.results):
            return TextReply("Left it.")
        return [TextReply("Asking"), barrier, call_shell("touch made")]

    with open_chat(agent.host, agent.id) as chat:
        chat.send_keys(agent.add_script([TextReply("Thinking"), unreleased_barrier]) + "\r")
        chat.wait_for_text("Thinking")
        chat.send_keys(CTRL_C)
        chat.wait_for_text("canceled.*>$")
        chat.send_keys(agent.add_script(request_approval) + "\r")
        assert unreleased_barrier.dropped.wait(60)
        chat.wait_for_text("Asking")
        chat.send_keys("approve")
        chat.wait_for_text("next: approve")
        barrier.release.set()
        chat.wait_for_text(r"Run: touch made.*`deny`\):$")
        chat.send_keys("2\r")
        chat.wait_for_text("> approve$")
        chat.send_keys(CTRL_U)
        assert not (agent.workspace / "made").exists()
        question = ToolCall("ask_user", question="Which colour?", choices=["red", "blue"])
        chat.wait_for_text(">$")
        chat.send_keys(agent.add_script(question, TextReply("Painted.")) + "\r")
        chat.wait_for_text("Which colour.*Answer:$")
        chat.send_keys("ultramarine\r")
        chat.wait_for_text("Painted.*>$")
    assert "ultramarine" not in (agent.host.state_directory / "chat-history").read_text()


def test_editing_completion_and_history_work_across_a_host_restart(host):
    for name in "shop", "billing":
        host.add_agent(name, "--backend", "echo")
    with open_chat(host, "shop") as chat:
        chat.send_keys("one\\\rtwo\x1b\r\x1b[200~three\rfour\x1b[201~\r")
        chat.wait_for_text("\none\ntwo\nthree\nfour\n.*>$")
        chat.send_keys("/pol")
        chat.wait_for_text("/policy +Show what")
        chat.send_keys("\t\r")
        chat.wait_for_text("The policy is.*>$")
        chat.send_keys("@bil")
        chat.wait_for_text("billing +/")
        chat.send_keys("\t\r")
        chat.wait_for_text("billing>$")
        chat.send_keys("@nobody hello\r")
        chat.wait_for_text("No agent is named nobody.*>$")
        host.run_program("yakd", "stop")
        chat.send_keys("again\r")
        chat.wait_for_text("Started the host.*\nagain\n.*>$")
    assert [len(host.run_yakctl_json("tasks", "-a", name)) for name in ("shop", "billing")] == [1, 1]
    assert os.stat(host.state_directory / "chat-history").st_mode & 0o777 == 0o600
    with open_chat(host, "shop") as chat:
        chat.send_keys("ag")
        chat.wait_for_text("shop> again")
        chat.send_keys(CTRL_C)
        chat.wait_for_text("\nshop>$")


def test_each_piped_line_is_a_message_and_an_error_affects_only_its_line(create_agent):
    agent = create_agent("--session-mode", "context")
    echo_agent = create_agent("--backend", "echo")
    first_prompt = agent.add_script(TextReply("**First**"))
    last_prompt = agent.add_script(TextReply("Last"))
    lines = [
        f"\ufeff{first_prompt}",
        "",
        agent.add_script(HttpError()),
        f"@{echo_agent.id} a\\",
        "b",
        "\udcff",
        last_prompt,
        "/exit",
        "unsent",
    ]
    text = "\r\n".join(lines)
    result = agent.host.run_program("yakctl", "chat", "-a", agent.id, input=text, errors="surrogateescape", expect=1)
    assert result.stdout == "**First**\na\nb\nLast\n"
    assert "not UTF-8" in result.stderr
    assert "**First**" in agent.model.get_last_request(last_prompt).text
    assert "\ufeff" not in agent.model.get_last_request(first_prompt).prompt


def test_piped_line_approves_nothing(create_agent):
    agent = create_agent("--policy", "ask")
    result = agent.host.run_program(
        "yakctl", "chat", "-a", agent.id, input=agent.add_script(call_shell("touch x")) + "\napprove", expect=3
    )
    assert "yakctl reply" in result.stderr
    assert not (agent.workspace / "x").exists()


def test_chat_command_with_invalid_arguments_is_not_sent_as_a_task(create_agent):
    agent = create_agent("--backend", "echo")
    result = agent.host.run_program(
        "yakctl", "chat", "-a", agent.id, input="/agent a b\n/exit now\n/tools on", expect=2
    )
    assert result.stdout == ""
    assert re.findall(r"(/\w+) takes", result.stderr) == ["/agent", "/exit", "/tools"]


@pytest.mark.parametrize("name", ["chat", "mcp"])
def test_command_without_json_output_neither_lists_nor_accepts_the_flag(unstarted_host, name):
    assert "--json" not in unstarted_host.run_program("yakctl", name, "--help").stdout
    assert "no JSON form" in unstarted_host.run_program("yakctl", name, "--json", expect=2).stderr


def test_help_does_not_import_prompt_toolkit():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", BIN_DIRECTORY / "yakctl", "--help"], capture_output=True, text=True
    )
    assert "chat" in result.stdout
    assert "prompt_toolkit" not in result.stderr
