"""Real runners on small projects, before and after an edit."""

import asyncio
import json
import os
import py_compile
import shutil

import pytest

from tests.support.checks import require_program
from yak.actors.checks.comparison.flaky import rerun_new_failures
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.verdict import compute_standalone_verdict, compute_verdict

PYTEST = ".venv/bin/python -m pytest"


def verify_edit(project, command, files, edit):
    """Return the verdict, the new failures and the old failures after `edit`, in a project that already fails."""
    before = project.write_files(files).run_check(command)
    assert compute_verdict([before], [before], []).verdict == "already-failing", before.output
    verification = compute_verdict([before], [project.write_files(edit).run_check(command)], [])
    return verification.verdict, verification.checks[0].newly_failing, verification.checks[0].already_failing


@require_program("make")
def test_collection_error_hides_no_new_failure(project):
    test = "import pytest, calc\n@pytest.mark.parametrize('x', ['a - b'])\ndef test_one(x):\n    assert calc.ONE == 1\n"
    files = {"Makefile": f"test:\n\t{PYTEST} -q\n", "test_a.py": "def (", "test_b.py": test, "calc.py": "ONE = 1"}
    result = verify_edit(project.link_venv(), "make test", files, {"calc.py": "ONE = 2"})
    assert result == ("broken", ["test_b.py::test_one[a - b]"], ["test_a.py"])
    assert {file.name for file in project.directory.iterdir()} == {*files, ".venv"}


def test_collection_error_with_a_new_message_is_unverified(project):
    files = {"test_a.py": "raise ValueError('first')", "test_b.py": "def test_one(): pass"}
    comparison = project.link_venv().compare_edit(PYTEST, files, {"test_a.py": "raise ValueError('second')"})
    assert comparison.verdict == "unverified"
    assert "may be a new cause: test_a.py" in comparison.reason


def test_stale_bytecode_is_not_used(project):
    test = "import unittest, calc\nclass T(unittest.TestCase):\n    def test_one(self): assert calc.ONE == 1\n"
    source = project.link_venv().write_files({"test_a.py": test, "calc.py": "ONE = 1"}).directory / "calc.py"
    assert project.run_check(".venv/bin/python -m unittest").state == "passed"
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    stat_result = source.stat()
    source.write_text("ONE = 2")
    os.utime(source, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    assert project.run_check(".venv/bin/python -m unittest").get_parsed_output().failed == ["test_a::T::test_one"]


def test_library_bytecode_is_cached_until_the_library_is_removed(project):
    library = project.write_files({"env/lib/python3.9/site-packages/dependency.py": ""}).directory / "env"
    command = "PYTHONPATH=env/lib/python3.9/site-packages .venv/bin/python -c 'import dependency'"
    assert project.link_venv().run_check(command).state == "passed"
    [bytecode_file] = project.bytecode_directory.rglob("dependency.*.pyc")
    mtime_ns = bytecode_file.stat().st_mtime_ns
    project.run_check(command)
    assert bytecode_file.stat().st_mtime_ns == mtime_ns
    shutil.rmtree(library)
    project.run_check("true")
    assert not bytecode_file.parent.exists()


@require_program("npm")
@pytest.mark.parametrize("reporter", ["tap", "spec"])
def test_node_tests_are_parsed_through_npm(project, reporter):
    test = """const {describe, it} = require('node:test'), assert = require('assert'), one = require('./calc')
        describe('sums', () => { it('old', () => assert.fail()); it('one', () => assert.equal(one, 1)) })"""
    package = json.dumps({"scripts": {"test": f"node --test --test-reporter={reporter}"}})
    files = {"package.json": package, "a.test.js": test, "calc.js": "module.exports = 1"}
    result = verify_edit(project, "npm test", files, {"calc.js": "module.exports = 2"})
    assert result == ("broken", ["a.test.js > sums > one"], ["a.test.js > sums > old"])


@require_program("cargo")
def test_cargo_continues_after_an_old_failure(project):
    files = {
        "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false',
        "src/lib.rs": "#[test] fn old() { panic!() }",
    }
    assert verify_edit(project, "cargo test", files, {"tests/b.rs": "#[test] fn new() { panic!() }"}) == (
        "broken",
        ["b::new"],
        ["lib::old"],
    )


def test_findings_are_compared_without_line_numbers(project):
    edit = {"a.py": "\n\nimport os\nimport re\n"}
    verdict, [new], [old] = verify_edit(
        project.link_venv(), ".venv/bin/ruff check --select F .", {"a.py": "import os"}, edit
    )
    assert (verdict, "`re`" in new, "`os`" in old) == ("broken", True, True)


def test_unknown_program_is_compared_by_its_failure_lines(project):
    command = "cat output; exit 1"
    files = {"output": "FAIL: one, at line 3\n"}
    assert verify_edit(project, command, files, {"output": "FAIL: one, at line 4\n"})[0] == "already-failing"
    assert verify_edit(project, command, files, {"output": "FAIL: one, at line 3\nFAIL: two\n"})[:2] == (
        "broken",
        ["FAIL: two"],
    )


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("no-such-program", "command not found"),
        (".venv/bin/python -m absent", "No module named"),
        ("echo 'error: failed to get `serde`'; echo 'Could not resolve host'; exit 101", "reach the network"),
        ("sleep 99", "timed"),
    ],
)
def test_check_that_never_ran_is_unverified(project, command, reason):
    result = project.link_venv().run_check(command, timeout=0.2 if "sleep" in command else 60)
    for verification in compute_verdict([result], [result], []), compute_standalone_verdict([result]):
        assert verification.verdict == "unverified" and reason in verification.reasons[0]
    assert compute_verdict([CheckResult(command, "passed")], [result], []).verdict == "broken"


def test_check_that_passes_on_state_from_its_first_run_is_flaky(project):
    command = ".venv/bin/python -m unittest"
    test = "import os, unittest\nclass T(unittest.TestCase):\n    def test_state(self): {}\n"
    before = project.link_venv().write_files({"test_a.py": test.format("pass")}).run_check(command)
    body = "exists = os.path.isdir('state'); os.makedirs('state', exist_ok=True); assert exists"
    after = project.write_files({"test_a.py": test.format(body)}).run_check(command)
    result = asyncio.run(rerun_new_failures(before, after, lambda: asyncio.to_thread(project.run_check, command)))
    verification = compute_verdict([before], [result], [])
    assert (verification.verdict, verification.checks[0].flaky) == ("unverified", ["test_a::T::test_state"])
