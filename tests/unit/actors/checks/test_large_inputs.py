"""Inputs on which a quadratic scan would take minutes, and so exceed the test's timeout."""

import ast

import pytest

from tests.support.checks import build_package_json
from tests.support.host import write_files
from yak.actors.checks.definitions.test_cases import parse_test_file
from yak.actors.checks.discovery.detection import detect_checks
from yak.actors.checks.goals import find_named_tests
from yak.actors.checks.parsers.registry import identify_tool
from yak.actors.checks.parsers.test_ids import get_test_name, is_subtest_id
from yak.actors.checks.tampering import find_tampering
from yak.actors.writers.side_effects import may_change_environment

REPEAT_COUNT = 50_000


@pytest.mark.parametrize(
    ("path", "test", "unclosed_text"),
    [
        ("a.test.js", "it('adds', () => {})\n", "/* "),
        ("src/lib.rs", "#[test]\nfn adds() {}\n", "#[test]\n"),
        ("src/lib.rs", "#[test]\nfn adds() {}\n", "#[ignore"),
        ("CalcTests.cs", "[Fact] void adds() {}\n", "[Fact "),
    ],
)
def test_unclosed_comments_and_attributes_hide_no_test(path, test, unclosed_text):
    [parsed_test] = parse_test_file(path, test + unclosed_text * REPEAT_COUNT).tests
    assert "adds" in parsed_test.name


def test_unclosed_test_ends_at_the_next():
    tests = parse_test_file("a_test.go", "func TestA() {\n" * 5000).tests
    assert {test.body for test in tests} == {"\nfunc TestA() {", "\n"}


def test_long_test_ids_are_parsed():
    assert not is_subtest_id(":" * 4 * REPEAT_COUNT + ")")
    assert get_test_name("a" + " (a=" * REPEAT_COUNT).endswith("(a=")
    assert find_named_tests("Fix test_a", ["-spec" * 5000]) == []


def test_each_version_of_a_python_test_file_is_parsed_once(monkeypatch):
    texts = []
    parse_text = ast.parse
    monkeypatch.setattr(ast, "parse", lambda text: texts.append(text) or parse_text(text))
    before = "LIMIT = 3\ndef test_a(): assert f() == LIMIT\n"
    after = before.replace("3", "4")
    assert find_tampering([("test_a.py", before.encode(), after.encode())])
    assert sorted(texts) == [before, after]


@pytest.mark.parametrize(
    ("start", "end", "is_check"),
    [("prettier", "-w", False), ("jest", "-u", False), ("black", "--check", True), ("git diff", "--quiet", False)],
)
def test_last_option_of_a_long_script_decides_whether_it_is_a_check(tmp_path, start, end, is_check):
    write_files(tmp_path, build_package_json(lint=f"{start} " * REPEAT_COUNT + end))
    assert detect_checks(tmp_path) == ["npm run lint"] * is_check


def test_long_commands_are_recognized(tmp_path):
    assert identify_tool("node " + "--import a " * REPEAT_COUNT + "--test") == "node:test"
    assert identify_tool("node " * REPEAT_COUNT) == ""
    for start, end in ("npm ", "install"), ("rm ", "/tmp/state"):
        assert may_change_environment("sh a.sh", start + "a " * REPEAT_COUNT + end, tmp_path)
        assert not may_change_environment("sh a.sh", start * REPEAT_COUNT, tmp_path)
