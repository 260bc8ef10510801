"""Checks that pass without testing a change: they do not run a new test, or they load an outdated copy."""

import json
import os
import sys

import pytest

from tests.support.checks import add_bom_and_crlf, build_package_json, require_program
from tests.support.host import run_git
from yak.actors.checks.runs.installed_copies import InstalledCopyDetector
from yak.actors.checks.runs.results import CheckResult, build_check_result
from yak.actors.checks.stale_imports import StaleImportFinder
from yak.actors.checks.tampering import parse_test_edits
from yak.actors.checks.unrun_tests import find_unrun_tests
from yak.actors.shell.runner import CommandResult

OLD = "def test_old():\n    assert f()\n"
NEW = "def test_new():\n    assert g()\n"
METHOD = "class SumTests:\n    def test_new(self):\n        assert g()\n"
JS = "test('adds', () => { assert.equal(1 + 2, 3) })\n"
NODE_TEST = "const { test } = require('node:test'); const assert = require('assert')\n" + JS
RUST = "#[test]\nfn adds() { assert!(f()) }\n"
GO = "func TestNew(t *testing.T) { t.Fatal() }\n"


def format_pytest(*test_ids):
    lines = "".join(f"PASSED {test_id}\n" for test_id in test_ids)
    return f"=== short test summary info ===\n{lines}=== {len(test_ids)} passed in 0.1s ===\n"


def format_jest(count):
    return f"Test Suites: 1 passed, 1 total\nTests: {count} passed, {count} total\n"


def format_cargo(*names):
    lines = "".join(f"test {name} ... ok\n" for name in names)
    return f"running {len(names)} tests\n{lines}test result: ok. {len(names)} passed; 0 failed\n"


ONLY_OLD = format_pytest("test_a.py::test_old")


@pytest.mark.parametrize(
    ("command", "path", "before", "after", "old_output", "new_output", "expected_name"),
    [
        ("pytest", "test_a.py", OLD, OLD + METHOD, None, ONLY_OLD, "test_new"),
        ("pytest", "tests/sums.py", "", OLD.replace("f()", "g()"), None, ONLY_OLD, "test_old"),
        ("pytest", "test_a.py", OLD, NEW.replace("new", "old") + OLD, None, ONLY_OLD, "test_old"),
        ("pytest", "test_a.py", OLD, OLD + NEW, None, format_pytest("test_a.py::test_new[1]"), None),
        ("pytest", "test_a.py", OLD, OLD + NEW, ONLY_OLD, format_pytest("test_a.py::test_new"), None),
        ("pytest", "test_base.py", "", METHOD, None, format_pytest("test_a.py::TestSum::test_new"), None),
        ("pytest", "test_a.py", OLD, f"{OLD}@pytest.fixture\n{NEW}", ONLY_OLD, ONLY_OLD, None),
        ("pytest", "test_a.py", OLD, f"{OLD}@pytest.mark.skipif(a)\n{NEW}", ONLY_OLD, ONLY_OLD, None),
        ("pytest", "test_a.py", OLD, OLD + NEW, None, "=== 1 passed in 0.1s ===\n", None),
        ("pytest && python test_b.py", "test_b.py", "", NEW, ONLY_OLD, ONLY_OLD, None),
        ("make test", "a_test.go", "", GO, ONLY_OLD, ONLY_OLD + "ok  \ta\t0.1s\n", None),
        ("cargo test", "src/b.rs", "", RUST, None, format_cargo("old"), "adds"),
        ("cargo test", "src/b.rs", "", RUST, format_cargo("a::adds"), format_cargo("a::adds"), "adds"),
        ("cargo test", "src/b.rs", "", RUST, format_cargo("old"), format_cargo("old", "b::adds"), None),
        ("jest", "tests/b.js", "", JS, format_jest(1), format_jest(1), "'adds'"),
        ("jest", "b.test.js", "", JS, format_jest(1), format_jest(2), None),
        ("jest", "b.test.js", "", JS, None, format_jest(1), None),
        ("jest", "b.test.js", "", f"lint(`{JS}`)", format_jest(1), format_jest(1), None),
        ("jest && playwright test", "b.spec.js", "", JS, format_jest(1), format_jest(1), None),
        ("tape", "b.test.js", "", JS, "ok 1 equal\n", "ok 1 equal\nok 2 equal\n", None),
        ("ava", "b.test.js", "", JS, "1 test passed", "1 test passed", None),
        ("npm run lint", "b.test.js", "", JS, "", "", "'adds'"),
    ],
    ids=range(22),
)
def test_new_test_is_reported_only_if_the_output_shows_that_it_did_not_run(
    tmp_path, command, path, before, after, old_output, new_output, expected_name
):
    baselines = [] if old_output is None else [build_check_result(command, CommandResult(0, old_output))]
    results = [build_check_result(command, CommandResult(0, new_output)), CheckResult("ruff check .", "passed")]
    edits = [(path, before.encode(), add_bom_and_crlf(after).encode())]
    expected = [f"{expected_name} ({path})"] if expected_name else []
    assert find_unrun_tests(tmp_path, parse_test_edits(edits), baselines, results) == expected


@require_program("npm")
def test_script_that_lists_files_omits_a_new_one(project):
    project.write_files(build_package_json(test="node test/a.js") | {"test/a.js": NODE_TEST, "test/b.js": NODE_TEST})
    results = [project.run_check("npm test")]
    files = parse_test_edits([("test/b.js", None, NODE_TEST.encode())])
    assert find_unrun_tests(project.directory, files, results, results) == ["'adds' (test/b.js)"]


@pytest.mark.parametrize(
    ("path", "module"), [("calc/__init__.py", "calc"), ("calc/new.py", "calc"), ("single.py", "single.py")]
)
def test_installed_copy_is_stale_only_if_it_is_imported_and_differs(project, path, module):
    packages = "env/lib/python3.15/site-packages"
    for directory in "src", packages:
        project.write_files({f"{directory}/calc/__init__.py": "", f"{directory}/single.py": ""})
    detector = InstalledCopyDetector(project.bytecode_directory, project.directory, [f"src/{path}"])

    def find_stale_copies(search_path):
        detector.remove_bytecode()
        result = project.run_check(f"PYTHONPATH={search_path} {sys.executable} -S -c 'import calc, single'")
        assert result.state == "passed"
        return detector.find_stale_copies()

    assert find_stale_copies(packages) == []
    project.write_files({f"src/{path}": "value = 1\n"})
    assert find_stale_copies(packages) == [f"{packages}/{module}"]
    detector.remove_bytecode()
    assert detector.find_stale_copies() == []
    assert find_stale_copies(f"src:{packages}") == []


def describe_stale_imports(project, changed_path, *results):
    """Change `changed_path`, and return the reasons for the last of `results`."""
    run_git(project.directory, "init", "-q")
    for file in project.directory.rglob("*.js"):
        os.utime(file, (1, 1))
    project.write_files({changed_path: "changed = 1\n"})
    finder = StaleImportFinder(project.directory / "cache", project.directory, [changed_path], "")
    return [finder.describe_imports(result) for result in results][-1]


@pytest.mark.parametrize(
    ("source", "origin", "command", "is_reported"),
    [
        ("src/calc.py", "dir_info", "python -B -m pytest", True),
        ("calc.py", "dir_info", "pytest", True),
        ("calc.py", "dir_info", "python -B -m pytest", False),
        ("src/calc.py", "vcs_info", "python -B -m pytest", False),
    ],
)
def test_local_install_is_reported_if_a_check_cached_no_bytecode(project, source, origin, command, is_reported):
    packages = ".venv/lib/python3.15/site-packages"
    metadata = {"direct_url.json": json.dumps({origin: {}}), "RECORD": "calc.py,,\n"}
    project.write_files({f"{packages}/calc-1.dist-info/{name}": text for name, text in metadata.items()})
    project.write_files({".venv/bin/python": "", f"{packages}/calc.py": ""})
    reasons = describe_stale_imports(project, source, build_check_result(command, CommandResult(0, ONLY_OLD)))
    assert [f"may import an installed copy that lacks the task's changes: {packages}" in text for text in reasons] == (
        [True] * is_reported
    )


def test_compiled_module_of_an_editable_install_is_no_copy(project):
    packages = ".venv/lib/python3.15/site-packages"
    metadata = {"direct_url.json": '{"dir_info": {"editable": true}}', "RECORD": "calc/_core.so,,\n"}
    project.write_files({f"{packages}/calc-1.dist-info/{name}": text for name, text in metadata.items()})
    project.write_files({".venv/bin/python": "", f"{packages}/calc/_core.so": ""})
    result = build_check_result("python -B -m pytest", CommandResult(0, ONLY_OLD))
    assert describe_stale_imports(project, "src/calc/__init__.py", result) == []


@pytest.mark.parametrize(
    ("specifier", "script", "changed_path", "first_check", "expected_output"),
    [
        ("../dist/a.js", "jest", "src/a.ts", "npm run lint", "dist"),
        ("..", "jest", "src/bundled.ts", "npm run lint", "dist"),
        ("calc", "jest", "src/bundled.ts", "npm run lint", "dist"),
        ("assert", "mocha dist/test", "src/a.ts", "npm run lint", "dist"),
        ("../src/b", "jest", "src/b.ts", "npm run lint", "src/b.js"),
        ("../src/a", "jest", "src/a.ts", "npm run lint", None),
        ("../src/a", "node node_modules/jest/a.js", "src/a.ts", "npm run lint", None),
        ("..", "jest", "scripts/release.js", "npm run lint", None),
        ("../generated/client", "jest", "src/a.ts", "npm run lint", None),
        ("../dist/a.js", "jest", "src/a.ts", "npm run compile", None),
    ],
)
def test_outdated_build_output_is_reported_only_if_tests_load_it(
    project, specifier, script, changed_path, first_check, expected_output
):
    manifest = json.dumps({"name": "calc", "main": "./dist/a.js", "scripts": {"test": script}})
    project.write_files(dict.fromkeys(["dist/a.js", "src/b.js", "generated/client.js", "node_modules/jest/a.js"], ""))
    project.write_files({"package.json": manifest, ".gitignore": "dist/*\ngenerated\nsrc/*.js\nnode_modules\n"})
    project.write_files({"test/a.js": f"require('{specifier}')\n"})
    (project.directory / "alias").symlink_to("src")
    results = CheckResult(first_check, "passed"), CheckResult("npm test", "passed")
    reasons = describe_stale_imports(project, changed_path, *results)
    outputs = [reason.partition("older than the task's changes: ")[2].partition(". ")[0] for reason in reasons]
    assert outputs == ([expected_output] if expected_output else [])


@pytest.mark.parametrize(
    ("specifier", "installed_source", "is_reported"),
    [("file:../lib", "", True), ("file:../lib", "changed = 1\n", False), ("^1.0.0", "", False)],
)
def test_copy_of_a_file_dependency_is_reported_if_it_differs(project, specifier, installed_source, is_reported):
    manifest = json.dumps({"devDependencies": {"lib": specifier}})
    project.write_files({"app/package.json": manifest, "app/node_modules/lib/index.js": installed_source})
    reasons = describe_stale_imports(project, "lib/index.js", CheckResult("cd app && npm test", "passed"))
    assert ["changes: lib. Install that `file:` dependency" in reason for reason in reasons] == [True] * is_reported
