import os
from pathlib import Path

import pytest

from yak.actors.checks import syntax
from yak.actors.checks.requirements import require_valid_syntax
from yak.actors.checks.verdict import VerificationResult


def verify_edit(path, before, after, directory=Path(__file__).parent, node_env=os.environ):
    edits = [(name, before, after) for name in syntax.select_parsable_paths(directory, [path])]
    verification = VerificationResult("verified", [], [])
    require_valid_syntax(verification, syntax.find_invalid_files(edits, directory, node_env))
    return verification


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("deploy.py", b"a = 1\n", b"a = f'{{1}}'\n  b = 2\n"),
        ("a.JSON", b'\xef\xbb\xbf{"a": 1}\r\n', b'{"url": "https://a"\r\n"b": 2}\r\n'),
        ("a.toml", b"a = 1\n", b"a = 1\na = 2\n"),
        ("release.js", b"throw 1\n", b"throw 1\n)(\n"),
        ("a.mts", b"\xef\xbb\xbfexport enum A {}\r\n", b"export enum A {}\r\nlet b: = 1\r\n"),
        (".github/workflows/ci.yml", b"a: ${{ b }}\n", b"a: ${{ b }}\n  node: 26\n"),
    ],
)
def test_file_that_no_longer_parses_is_broken(path, before, after):
    verification = verify_edit(path, before, after)
    assert verification.verdict == "broken"
    assert verification.reasons[0].startswith(f"{path} no longer parses: line 2: ")
    assert path in verification.repair


def test_new_file_that_does_not_parse_is_unverified_and_not_repaired():
    verification = verify_edit("rows.json", None, b"{}\n{}\n")
    assert (verification.verdict, verification.repair) == ("unverified", "")


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("old.py", b"print 1\n", b"print 2\n"),
        ("a.py", b"a = 1\n", b"a = '\\d'\n"),
        ("a.py", b"a = 1\n", None),
        ("a.json", None, b""),
        ("a.json", b"{}", b"[" * 100_000),
        (".eslintrc.json", b"{}", b"{\n  // a comment\n}"),
        (".vscode/settings.json", b"{}", b'{"a": 1,}'),
        ("a.yml", b"a: 1\n", b"a:\t!Ref b\n---\nc: *unknown\n"),
        ("a.yml", b"a: 1\n", rb'a: "\ud83d\ude00"'),
        ("a.yml", b"a: 1\n", b"{a:, b}"),
        ("chart/values.yaml", b"a: 1\n", b"{{- if .Values.a }}\na: 1\n{{- end }}\n"),
        ("application.yml", b"a: 1\n", b"a: @project.version@\n"),
        ("tests/data/invalid.json", b"{}", b"{"),
        ("a.json", b"{}", b"{" + b" " * syntax.MAX_TOTAL_BYTES),
        ("a.js", b"1\n", b"with (a) { return 010 }\n"),
        ("a.js", b"1\n", b"export default () => <a>b</a>\n"),
        ("a.d.ts", b"1\n", b"export const a: number\n"),
    ],
    ids=range(17),
)
def test_other_dialect_or_old_error_is_not_reported(path, before, after):
    assert verify_edit(path, before, after).verdict == "verified"


@pytest.mark.parametrize("node_env", [None, {"PATH": "/nonexistent"}])
def test_javascript_is_not_parsed_without_node(node_env):
    assert verify_edit("a.js", b"1", b")(", node_env=node_env).verdict == "verified"


def test_target_of_a_symbolic_link_is_not_parsed_as_its_content(tmp_path):
    (tmp_path / "a.json").symlink_to("../shared/a.json")
    assert verify_edit("a.json", b"{}", b"../shared/a.json", tmp_path).verdict == "verified"
