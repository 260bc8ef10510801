"""Steps that an old failure skips are never run, and are reported as unverified."""

import shutil

import pytest

from tests.support.checks import build_package_json
from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.definitions.steps import list_steps

PYTEST = ".venv/bin/python -m pytest -q"
RUFF = ".venv/bin/ruff check --select F ."
SCRIPTS = {"guard.sh": "echo 'error: not a test database'; exit 1", "reset.sh": "touch was_reset"}
PYTHON_TESTS = "import calc\ndef test_old(): assert 0\ndef test_one(): assert calc.ONE == 1\n"


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("sh guard.sh && sh reset.sh", {}),
        ("npm test", build_package_json(test="sh guard.sh && sh reset.sh")),
        ("npm test", build_package_json(pretest="sh guard.sh", test="sh reset.sh")),
        ("npm test", build_package_json(test="sh guard.sh", posttest="sh reset.sh")),
        (
            "npm test",
            build_package_json(test="npm run guard && npm run reset", guard="sh guard.sh", reset="sh reset.sh"),
        ),
        (
            "npm test --workspaces",
            {
                "package.json": '{"workspaces": ["web"]}',
                "web/package.json": '{"name": "web", "scripts": {"test": "cd .. && sh guard.sh && sh reset.sh"}}',
            },
        ),
        ("make test", {"Makefile": "test: guard reset\nguard:\n\t@sh guard.sh\nreset:\n\t@sh reset.sh\n"}),
        ("make test", {"Makefile": "\ufeff\ntest:\n\tsh guard.sh\n\tsh reset.sh\n"}),
        ("cd web && make test", {"web/Makefile": "test:\n\tcd .. && sh guard.sh && sh reset.sh\n"}),
        ("just test", {"justfile": "test: guard\n  sh reset.sh\nguard:\n  sh guard.sh\n"}),
        ("sh ci.sh", {"ci.sh": "set -eu\nsh guard.sh\nsh reset.sh\n"}),
        ("bash ci.sh", {"ci.sh": "if ! sh guard.sh; then exit 1; fi\nsh reset.sh\n"}),
    ],
)
def test_step_after_failed_guard_is_not_run_and_is_unverified(project, command, files):
    if not shutil.which(command.split("&& ")[-1].split()[0]):
        pytest.skip("the program is not installed")
    result = project.write_files(SCRIPTS | files).run_check(command)
    comparison = compare_results(result, result)
    assert not (project.directory / "was_reset").exists()
    assert comparison.verdict == "unverified"
    assert "touch was_reset" in comparison.reason or "sh reset.sh" in comparison.reason


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("cd . && sh guard.sh", {}),
        ("sh ci.sh", {"ci.sh": "sh reset.sh\nsh guard.sh\n"}),
        ("make test", {"Makefile": "test: reset\n\t@sh guard.sh\nreset:\n\t@sh reset.sh\n"}),
        ("just test", {"justfile": "test: reset\n  sh guard.sh\nreset:\n  sh reset.sh\n"}),
        ("npm test", build_package_json(pretest="sh reset.sh", test="sh guard.sh")),
        (f"{RUFF} && {PYTEST}", {"test_a.py": PYTHON_TESTS, "calc.py": "ONE = 1"}),
        (f"{PYTEST} && sh guard.sh", {"test_a.py": "def test_one(): pass"}),
    ],
)
def test_old_failure_in_last_step_is_already_failing(project, command, files):
    if command.startswith("just") and not shutil.which("just"):
        pytest.skip("just is not installed")
    result = project.link_venv().write_files(SCRIPTS | files).run_check(command)
    assert compare_results(result, result).verdict == "already-failing"


def test_failures_first_reached_after_a_fix_are_not_blamed_on_the_task(project):
    files = {"test_a.py": PYTHON_TESTS, "calc.py": "import os\nONE = 1"}
    comparison = project.link_venv().compare_edit(f"{RUFF} && {PYTEST}", files, {"calc.py": "ONE = 1"})
    assert (comparison.verdict, comparison.newly_failing) == ("unverified", [])
    assert "stopped at an earlier failure" in comparison.reason


def test_new_failure_in_a_reached_step_is_broken(project):
    files = {"test_a.py": PYTHON_TESTS, "calc.py": "ONE = 1"} | SCRIPTS
    command = f"{RUFF} && {PYTEST} && sh reset.sh"
    before = project.link_venv().write_files(files).run_check(command)
    for source, expected in ("ONE = 2", "test_a.py::test_one"), ("import os\nONE = 1", "calc.py: F401"):
        comparison = compare_results(before, project.write_files({"calc.py": source}).run_check(command))
        assert comparison.verdict == "broken"
        assert comparison.newly_failing[0].startswith(expected)


def test_runner_that_stops_at_an_old_failure_is_unverified(project):
    files = {"Makefile": f"test:\n\t{PYTEST} -x\n", "test_a.py": PYTHON_TESTS, "calc.py": "ONE = 1"}
    comparison = project.link_venv().compare_edit("make test", files, {"calc.py": "ONE = 2"})
    assert (comparison.verdict, comparison.already_failing) == ("unverified", ["test_a.py::test_old"])
    assert "stopped early" in comparison.reason


def test_direct_runner_call_in_a_subdirectory_runs_every_test(project):
    files = {"a b/test_a.py": PYTHON_TESTS, "a b/calc.py": "ONE = 1"}
    comparison = project.link_venv().compare_edit(f"cd 'a b' && ../{PYTEST} -x", files, {"a b/calc.py": "ONE = 2"})
    assert comparison.newly_failing == ["test_a.py::test_one"]


@pytest.mark.parametrize(
    "command", ["npm test", "make test", "sh loop.sh", "pnpm -r test", "for x in a b; do $x || exit; done"]
)
def test_steps_that_cannot_be_listed_end_with_a_placeholder(project, command):
    project.write_files(
        build_package_json(test="npm test") | {"loop.sh": "sh loop.sh", "Makefile": "include other.mk\n"}
    )
    assert list_steps(command, project.directory)[-1].is_placeholder
