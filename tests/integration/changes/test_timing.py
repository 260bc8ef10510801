"""Attribution by the time of a change. The clock is simulated, so the machine's speed has no effect."""

import os
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from yak.actors.changes import recorder
from yak.actors.changes.authorship import timing
from yak.actors.changes.authorship.evidence import Evidence, Phase
from yak.actors.changes.authorship.layout import is_layout_change
from yak.actors.changes.authorship.timing import ObservedWrites, find_timely_paths
from yak.actors.writers.analysis import analyse_command

STEP_SECONDS = 100
COMMAND_SECONDS = 2000
FILES = {"old/a.txt": "a\n", "tpl/b.txt": "b\n", "lib/a.txt": "a\n", "user.txt": "u\n", "add.js": "a+b\n"}
PYTHON_SOURCE = "def f(x):\n    if x:\n        a()\n        b()\nN = 1\n"


@pytest.fixture
def project(workspace, slow_commands, monkeypatch):
    """Each command lasts COMMAND_SECONDS. `at SECONDS FILE...` dates the last change of files from its start."""
    get_real_change_time = timing.get_change_time
    begin_write = workspace.journal.begin_write
    clock = SimpleNamespace(offset_ns=0, time_ns=lambda: time.time_ns() + clock.offset_ns)

    def get_change_time(root, path):
        with suppress(OSError):
            return max(os.lstat(root + path).st_mtime_ns, get_real_change_time(root, path))
        return get_real_change_time(root, path)

    def begin_long_write(*arguments, **options):
        clock.offset_ns = 0
        begin_write(*arguments, **options)
        clock.offset_ns = COMMAND_SECONDS * 10**9

    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", STEP_SECONDS)
    monkeypatch.setattr(timing, "get_change_time", get_change_time)
    monkeypatch.setattr(recorder, "time", clock)
    monkeypatch.setattr(workspace.journal, "begin_write", begin_long_write)
    workspace.commit_files(FILES)
    workspace.install_program("at", 't=$(($(date +%s) + $1)); shift; perl -e "utime $t, $t, @ARGV" "$@"')
    return workspace


def build_save_script(*paths, seconds=COMMAND_SECONDS // 2):
    return "".join(f"echo mine >> {path}; at {seconds} {path}; " for path in paths)


@pytest.mark.parametrize(
    ("command", "saved_paths", "expected_task_paths"),
    [
        ("mv old src && pytest", ["src/a.txt", "src/new.txt"], ["old/a.txt"]),
        ("mv old src && pytest", ["src/new.txt"], ["old/a.txt", "src/a.txt"]),
        ("git mv old src && pytest", ["src/a.txt", "src/new.txt"], ["old/a.txt"]),
        ("cp -r tpl/. lib/ && pytest", ["lib/a.txt", "lib/new.txt"], ["lib/b.txt"]),
        ("cp -r tpl/. lib/ && pytest", ["lib/b.txt"], []),
        ("mkdir src && cp -r tpl/* src && pytest", ["src/new.txt"], ["src/b.txt"]),
        ("echo c > tpl/c.txt; cp -r tpl lib; pytest", [], ["lib/tpl/b.txt", "lib/tpl/c.txt", "tpl/c.txt"]),
        ("sleep 0; cp -r tpl/. lib/ && pytest", ["lib/a.txt", "lib/new.txt"], ["lib/b.txt"]),
        ("rm user.txt && pytest", ["new.txt"], ["user.txt"]),
        ("if [ -n '' ]; then echo v > user.txt; fi; pytest", ["user.txt"], []),
        ("if [ -n x ]; then echo v > user.txt; fi; pytest", [], ["user.txt"]),
        ("if [ -n '' ]; then pytest > user.txt; fi; pytest", ["user.txt"], []),
        ("[ -n '' ] && echo v > user.txt; pytest", ["user.txt"], []),
        ("sleep 0; true || echo v > user.txt; pytest", ["user.txt"], []),
        ("pytest; false && echo v > user.txt; true", ["user.txt"], []),
        ("grep -l a+b *.js | xargs sed -i s/+/-/ && pytest", ["user.txt"], ["add.js"]),
        ("grep -l nothing *.js | xargs -r sed -i s/+/-/; pytest", ["user.txt"], []),
    ],
)
def test_attribution_user_saves_during_tests_is_uncertain(project, command, saved_paths, expected_task_paths):
    project.run_command("t", command, build_save_script(*saved_paths))
    attribution = project.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (expected_task_paths, saved_paths)
    assert attribution.likely_task_paths == []
    project.journal.finish_task("t", "")
    project.journal.undo("t")
    assert all(project.read_files()[path].endswith("mine\n") for path in saved_paths)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ruff check --fix && pytest", ["start.py"]),
        ("pytest && ruff check --fix", ["end.py"]),
        ("pytest && ruff check --fix && pytest", []),
    ],
)
def test_attribution_fixer_claims_changes_from_its_phase_of_a_test_command(project, command, expected):
    paths = ["end.py", "middle.py", "start.py"]
    project.commit_files(dict.fromkeys([*paths, "deleted.py"], "import os\nx = 1\n"))
    project.journal.begin_write("t", None, analyse_command(command, project.directory))
    project.write_files(dict.fromkeys(paths, "x = 1\n") | {"deleted.py": None})
    project.run_shell(f"at {COMMAND_SECONDS // 2} middle.py; at {COMMAND_SECONDS} end.py")
    assert project.journal.flush_changes("t") == expected


def test_attribution_copied_directory_claims_only_the_source_files(project):
    project.run_command("t", "cp -r tpl/. lib/ && pytest", build_save_script("lib/a.txt", seconds=0))
    attribution = project.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (["lib/b.txt"], ["lib/a.txt"])


@pytest.mark.parametrize(
    ("command", "seconds"),
    [
        ("pytest; sed -i s/u/v/ user.txt", COMMAND_SECONDS),
        ("timeout 9 pytest > user.txt; sleep 0", COMMAND_SECONDS // 2),
        ("{ echo a; pytest; } > user.txt; sleep 0", COMMAND_SECONDS // 2),
    ],
)
def test_attribution_late_write_that_a_step_explains_is_the_tasks(project, command, seconds):
    project.journal.begin_write("t", None, analyse_command(command, project.directory))
    project.run_shell(build_save_script("user.txt", seconds=seconds))
    assert project.journal.flush_changes("t") == ["user.txt"]


@pytest.mark.parametrize(("is_unconditional", "expected"), [(True, {b"first", b"second"}), (False, set())])
def test_find_timely_paths_delayed_start_is_dated_by_an_unconditional_write(
    tmp_path, monkeypatch, is_unconditional, expected
):
    times = {b"first": 30 * 10**9, b"second": 30 * 10**9 + 1000, b"saved": 40 * 10**9}
    evidence = Evidence(start_paths={b"first"} if is_unconditional else set())
    for path in times:
        (tmp_path / path.decode()).touch()
        evidence.add_path(path, phases=[Phase.START])
    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", 1)
    monkeypatch.setattr(timing, "get_change_time", lambda _, path: times[path])
    root = os.fsencode(tmp_path) + b"/"
    writes = ObservedWrites(first_times=times)
    assert find_timely_paths(root, times, evidence, writes, start_ns=0, end_ns=60 * 10**9) == expected


@pytest.mark.parametrize(
    ("command", "is_check", "expected"),
    [("codemod && pytest", False, ["add.js"]), ("codemod", True, []), ("sh tests.sh", False, [])],
)
def test_attribution_unknown_program_in_a_tool_call_gives_likely_task_paths(project, command, is_check, expected):
    project.install_program("codemod", "echo a-b > add.js")
    project.write_files({"tests.sh": "codemod"})
    project.run_command("t", command, is_check=is_check)
    attribution = project.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == ([], ["add.js"])
    assert attribution.likely_task_paths == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *((command, True) for command in ("python fix.py", "npx jscodeshift .", "go generate", "npm run codegen")),
        *((command, False) for command in ("python -m pytest", "sleep 2; npm test", "cargo clippy", "node --test")),
        ("uv run ruff check . && go build ./...", False),
    ],
)
def test_analyse_command_tells_unknown_writers_from_checks(tmp_path, command, expected):
    assert analyse_command(command, tmp_path).runs_unknown_writer is expected


@pytest.mark.parametrize(
    ("command", "is_output"),
    [
        ("curl --noproxy '*' localhost", False),
        ("tool \"*.txt\" --match='*' \\*", False),
        ("tool *", True),
        ("tool 'user'*", True),
        ("tool '*' *", True),
        ('for f in *.txt; do tool "$f"; done', True),
    ],
)
def test_analyse_command_expands_only_unquoted_globs(tmp_path, command, is_output):
    (tmp_path / "user.txt").touch()
    assert (b"user.txt" in analyse_command(command, tmp_path).paths) is is_output


@pytest.mark.parametrize(
    ("expression", "is_check"), [("s/^        b/    b/", False), ("s/^        b/    b/", True), ("s/N = /N=/", False)]
)
def test_undo_user_changes_whitespace_during_tests_is_refused(project, expression, is_check):
    with project.track_writes("t", ["m.py"]):
        project.write_files({"m.py": PYTHON_SOURCE})
    project.run_command("t", "pytest", f"sed -i '{expression}' m.py", is_check=is_check)
    project.journal.finish_task("t", "")
    assert project.journal.undo("t").refused == ["m.py"]


@pytest.mark.parametrize(
    ("path", "before", "after", "expected"),
    [
        (b"m.py", b"if x:\n  a('1',\n    2)\n", b'if x:\n    a("1", 2)\n', True),
        (b"m.py", b"if x:\n  a()\n  b()\n", b"if x:\n  a()\nb()\n", False),
        (b"m.py", b"if x:\n  a()\n  b(\n", b"if x:\n  a()\nb(\n", False),
        (b"c.yml", b"a:\n    b: 1\n", b"a:\n  b: 1\n", True),
        (b"c.yml", b"a:\n  b: 1\n", b"a:\nb: 1\n", False),
        (b"m.js", b"if (x) {\n  a()\n}\n", b"if (x) {\na();\n}\n", True),
    ],
)
def test_is_layout_change_changed_block_structure_is_not_layout(path, before, after, expected):
    assert is_layout_change(path, before, after) is expected
