"""When a baseline may be deferred, and when a failure in a late one counts as old."""

import pytest

from tests.support.host import write_files
from yak.actors.checks.baselines.cache import BaselineCache
from yak.actors.checks.baselines.deferral import list_ignored_inputs
from yak.actors.checks.baselines.outside_state import find_outside_access
from yak.actors.checks.comparison.results import compare_results
from yak.actors.checks.runs.results import CheckResult
from yak.actors.writers.side_effects import may_change_outside_state

UV_LOCK = """
[[package]]
name = "app"
source = { editable = "." }
dev-dependencies = { dev = [{ name = "pytest-cov" }] }
[[package]]
name = "pytest-cov"
version = "7.0"
"""


@pytest.mark.parametrize(
    ("path", "code", "expected"),
    [
        ("app.py", "import os, pytest\nfrom calc import add\ndata = open('a', 'rb').read()", ""),
        ("app.js", "const test = require('node:test')\nimport { add } from './calc.js'", ""),
        ("app.py", "import json, sqlite3", "app.py imports sqlite3"),
        ("redis.py", "def connect():\n    from redis.client import Redis", "redis.py imports redis"),
        ("app.ts", "import { PrismaClient } from '@prisma/client'", "app.ts imports @prisma/client"),
        ("app.py", "open(PATH, 'w')", "app.py may write files or send requests"),
        ("app.js", "fs.rmSync(path)", "app.js may write files or send requests"),
        ("schema.sql", "drop table users", "schema.sql is neither Python nor JavaScript"),
    ],
)
def test_code_that_can_reach_outside_state_is_found(tmp_path, path, code, expected):
    write_files(tmp_path, {"calc.py": "", path: code})
    assert find_outside_access(tmp_path) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git grep -l old | xargs sed -i s/old/new/", False),
        ("git mv a b && pytest", False),
        ("psql -c 'drop table users'", True),
        ("rm /var/database", True),
        ('rm "$DATABASE"', True),
        ("echo '", True),
    ],
)
def test_command_that_can_reach_outside_state_is_found(tmp_path, command, expected):
    assert may_change_outside_state(command, tmp_path) is expected


def test_failure_in_a_late_baseline_is_not_old():
    failure = CheckResult("check", "failed")
    comparison = compare_results(CheckResult("check", "failed", late_cause="a program ran"), failure)
    assert (comparison.verdict, comparison.already_failing) == ("unverified", [])
    assert "because a program ran." in comparison.reason


def test_failing_baseline_is_listed_until_the_check_passes(tmp_path):
    cache = BaselineCache(tmp_path / "baselines.json")
    cache.record_results([CheckResult("a", "failed"), CheckResult("b", "failed")])
    cache.put("tree", [CheckResult("a", "passed"), CheckResult("b", "failed"), CheckResult("c", "failed")])
    assert cache.list_failing_commands() == ["b"]


@pytest.mark.parametrize(
    ("command", "installed_package", "expected"),
    [
        ("uv run pytest", None, True),
        ("uv run --frozen --group test python -m pytest", "pytest_cov-7.0", True),
        ("uv run pytest", "pytest_cov-6.0", False),
        ("uv run pytest", "other-1.0", False),
        ("uv run --python 3.12 pytest", "pytest_cov-7.0", False),
        ("uv sync && uv run pytest", "pytest_cov-7.0", False),
    ],
)
def test_uv_run_defers_the_baseline_unless_it_replaces_packages(tmp_path, command, installed_package, expected):
    write_files(tmp_path, {"uv.lock": UV_LOCK})
    if installed_package:
        metadata_path = f".venv/lib/python3.15/site-packages/{installed_package}.dist-info/METADATA"
        write_files(tmp_path, {".venv/pyvenv.cfg": "", metadata_path: ""})
    assert (list_ignored_inputs(tmp_path, [command]) is not None) is expected


def test_uv_run_that_installs_the_project_needs_the_baseline_first(tmp_path):
    metadata_path = ".venv/lib/python3.15/site-packages/pytest_cov-7.0.dist-info/METADATA"
    write_files(tmp_path, {"uv.lock": UV_LOCK, "pyproject.toml": "", ".venv/pyvenv.cfg": "", metadata_path: ""})
    assert list_ignored_inputs(tmp_path, ["uv run pytest"]) is None
    write_files(tmp_path, {metadata_path.replace("pytest_cov", "app"): ""})
    assert list_ignored_inputs(tmp_path, ["uv run pytest"]) is not None
