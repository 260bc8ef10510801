"""Who changed a file while a command or check ran, and what undo then reverts."""

import json
import os
import shutil
import sys
import time

import pytest

from tests.support.host import wait_until
from yak.actors.changes import recorder
from yak.actors.changes.authorship import decision, timing
from yak.actors.changes.authorship.evidence import MAX_CODE_BYTES
from yak.actors.changes.journal import ChangeJournal
from yak.actors.execution.change_tracker import ChangeTracker, WriteScope
from yak.actors.writers.analysis import analyse_command

FILES = {"task.py": "x=1\n", "user.py": "y=1\n", "src/other.py": "z=1\n", ".gitignore": "/local.db\n/data/\n"}


@pytest.fixture
def project(workspace, slow_commands):
    """Return a repository whose branch `other` changes user.py, adds new.py and deletes src/other.py."""
    workspace.commit_files(FILES)
    workspace.run_shell("""git branch -m main; git switch -qc other
        echo y=2 > user.py; echo n > new.py; rm src/other.py
        git add -A; git commit -qm Other; git switch -q main; git branch -qu other""")
    return workspace


def finish_and_undo(workspace, name=None, **options):
    workspace.journal.finish_task("t", "A task")
    return workspace.journal.undo(name, **options)


@pytest.mark.parametrize(
    ("user_script", "uncertain", "changed_by_others"),
    [
        ("echo y=3 > user.py; echo a > notes.txt; rm src/other.py", ["notes.txt", "src/other.py", "user.py"], []),
        ("echo y=3 > user.py; git commit -qam Mine", [], ["user.py"]),
        ("git pull -q --ff-only", [], ["new.py", "src/other.py", "user.py"]),
        ("git rebase -q --autostash other", [], ["new.py", "src/other.py", "user.py"]),
        ("git switch -q other", [], ["new.py", "src/other.py", "user.py"]),
        ("git stash -qu -- draft.txt", [], ["draft.txt"]),
    ],
)
@pytest.mark.parametrize("command", ["pytest user.py src", "git switch -qc work; git add task.py; pytest"])
def test_undo_user_acts_during_tests_keeps_user_changes(project, command, user_script, uncertain, changed_by_others):
    project.write_files({"draft.txt": "draft\n"})
    project.run_shell("git config branch.work.remote .; git config branch.work.merge refs/heads/other")
    with project.track_writes("t", ["task.py"]):
        project.write_files({"task.py": "x=2\n"})
    project.run_command("t", command, user_script)
    attribution = project.journal.get_attribution("t")
    assert attribution.task_paths == ["task.py"]
    assert (attribution.uncertain, attribution.changed_by_others) == (uncertain, changed_by_others)
    assert project.get_changes("t") == {"task.py": "modified"}
    expected = project.read_files() | {"task.py": "x=1\n"}
    assert finish_and_undo(project).uncertain == uncertain
    assert project.read_files() == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo 2 > task.py", ["task.py"]),
        ("(cd src && sed -i.bak s/1/2/ other.py && rm other.py.bak)", ["src/other.py"]),
        ("cp user.py src", ["src/user.py"]),
        ("mv src lib", ["lib/other.py", "src/other.py"]),
        ("for i in $(seq 3); do echo $i >> task.py; sleep 0.3; done", ["task.py"]),
        ("python3 run_tests.py user.py; touch task.py made", ["made"]),
        ("rm -r src", ["src/other.py"]),
        ("rm t*.py", ["task.py"]),
        ("git mv task.py src/task.py", ["src/task.py", "task.py"]),
        ("git rm -q task.py", ["task.py"]),
        ("cat > notes.md <<EOF\nSee 'user.py'\nEOF\ntrue", ["notes.md"]),
        ("""python3 -c "open('task.py', 'w')" """, ["task.py"]),
        ("python3 - <<EOF\nopen('task.py', 'w')\nEOF\ntrue", ["task.py"]),
        ("git apply <<EOF\n--- a/task.py\n+++ b/task.py\n@@ -1 +1 @@\n-x=1\n+x=2\nEOF\ntrue", ["task.py"]),
        ("scaffold app", ["app/main.py"]),
        ("timeout 9 scaffold --out src", ["src/main.py"]),
        ("uv add left-pad", ["pyproject.toml", "uv.lock"]),
        ("black .", ["task.py"]),
        ("sh generate.sh", ["generated.txt"]),
        ("make -s generate", ["generated.txt"]),
        ("npm run -s generate", ["generated.txt"]),
    ],
)
def test_attribution_named_path_or_known_writer_is_the_tasks(project, command, expected):
    project.write_files({"generate.sh": "echo 1 > generated.txt", "Makefile": "generate:\n\t@sh generate.sh\n"})
    project.write_files({"run_tests.py": ""})
    project.write_files({"package.json": json.dumps({"scripts": {"generate": "make generate"}})})
    project.install_program("scaffold", 'for last; do :; done; mkdir -p "$last"; echo 1 > "$last/main.py"')
    project.install_program("uv", "echo 1 > uv.lock; echo 1 > pyproject.toml")
    project.install_program("black", "echo 'x = 1' > task.py")
    project.run_command("t", f"{command}; pytest", "echo y=3 > user.py")
    attribution = project.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (expected, ["user.py"])


def test_attribution_quick_command_claims_explained_paths_unless_fully_analysed(workspace):
    workspace.commit_files(FILES)
    workspace.write_files({"user.py": "y=3\n", "generate.py": "open('generated', 'w').write(str(6 * 7))"})
    workspace.install_program("generate", "echo text > opaque")
    workspace.run_command("t", "generate; python3 generate.py; git restore .")
    attribution = workspace.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (["generated", "user.py"], ["opaque"])
    workspace.journal.begin_write("u", None, analyse_command("echo 1 > named", workspace.directory))
    workspace.write_files({"named": "1", "user": "1"})
    assert workspace.journal.flush_changes("u") == ["named"]


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "pytest u*.py",
        "npm test",
        "python3 -c 'print(1)'",
        "python3 task.py",
        "python3 - <<EOF\nprint(1)\nEOF",
    ],
)
def test_undo_keeps_a_save_during_quick_tests_or_probes(workspace, command):
    workspace.commit_files(FILES | {"package.json": json.dumps({"scripts": {"test": "node --test"}})})
    workspace.journal.begin_write("t", None, analyse_command(command, workspace.directory))
    workspace.write_files({"user.py": "y=3\n"})
    assert finish_and_undo(workspace, name="t").uncertain == ["user.py"]
    assert workspace.read_files()["user.py"] == "y=3\n"


@pytest.mark.parametrize(
    "command",
    [
        "python3 codemod.py",
        "./codemod.py",
        r"grep -rl get_old src | xargs sed -i 's/\bget_old/get_new/'",
        "sed -i s/old/new/ src/*.py",
        "ruff check --fix .",
        "ruff format .",
        "git restore --source=HEAD~ $(echo src/a.py)",
    ],
)
def test_undo_keeps_the_first_save_during_a_codemod(workspace, command):
    codemod = (
        "#!/usr/bin/env python3\nimport pathlib\nfor path in pathlib.Path('src').iterdir():\n"
        "    path.write_text(path.read_text().replace('get_old', 'get_new'))\n"
    )
    source = "import os\nget_older()\n"
    workspace.commit_files({"src/a.py": "older = True\n"})
    workspace.commit_files(FILES | {"codemod.py": codemod, "src/a.py": source, "src/both.py": source})
    (workspace.directory / "codemod.py").chmod(0o755)
    workspace.install_program("ruff", """[ "$1" = format ] && sed -i 's/()/( )/' src/* || sed -i /import/d src/*""")
    saves = "echo 'limit = 3' | tee -a user.py src/both.py > draft.py"
    workspace.journal.begin_write("t", None, analyse_command(command, workspace.directory))
    workspace.run_shell(f"{command}; {saves}")
    result = finish_and_undo(workspace, name="t")
    assert (result.restored, result.uncertain) == (["src/a.py"], ["draft.py", "src/both.py", "user.py"])


@pytest.mark.parametrize(
    "command",
    [
        "git ls-files src | xargs sed -i -E -e 's/old/new/g' -e 's|a\\|b||'",
        "sed -i 's/old/new/; s/unused//' src/*.py",
        "sed -i s/old/new/ src/*.py && pytest",
        "git ls-files src | xargs sed -i s/old/new/ && node --test",
        "ruff format .",
    ],
)
def test_undo_keeps_a_removal_during_a_substitution_or_formatter(workspace, monkeypatch, command):
    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", 1000)
    source = "old=1\nlimit = 3\n"
    workspace.commit_files(dict.fromkeys(["src/a.py", "src/both.py", "src/deleted.py"], source))
    workspace.install_program("ruff", "sed -i 's/old=/old = /' src/*")
    workspace.install_program("node", "true")
    workspace.journal.begin_write("t", None, analyse_command(command, workspace.directory))
    workspace.run_shell(f"{command}; sed -i /limit/d src/both.py; rm src/deleted.py")
    result = finish_and_undo(workspace, name="t")
    assert (result.restored, result.uncertain) == (["src/a.py"], ["src/both.py", "src/deleted.py"])


@pytest.mark.parametrize(
    "command",
    [
        "sed -i 's/old/new/; /PATTERN/d' src/*.py",
        "sed -i -e s/old/new/ -e '$d' src/*.py",
        "sed -ni s/old/new/p src/*.py",
        r"sed -zi 's/\n//' src/*.py",
        "sed -i 's/PATTERN.*//' src/*.py && ruff format --no-cache .",
        "ruff format --no-cache . && git ls-files src | xargs rm",
        "ruff check --no-cache --select UP,F,I,EM --target-version py312 --unsafe-fixes --fix --exit-zero src",
        "ruff format --no-cache .",
        r"sed -i -E 's/max\((\w+), (\w+)\)/\2 if \2 > \1 else \1/' src/*.py",
        r"sed -i 's/userName/\L&/; s/get_old/\U&/' src/*.py",
        'sed -i "s/old/$(cat header.txt)/" src/*.py',
        r"sed -i -E 's/term(\w*)/word\u\1/' src/*.py",
        "sed -i 1d src/*.py",
        r"perl -pi -e 's/_([a-z])/\u$1/g' src/*.py",
        "for name in $(git ls-files src); do cat header.txt $name > t; mv t $name; done",
        "python3 generate.py",
        "cat fix.patch | git apply",
    ],
)
def test_attribution_ordinary_rewrite_is_the_tasks(workspace, monkeypatch, command):
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", 60)
    source = "from typing import Iterable\ndef get_old(userName: Iterable):\n    return '%s' % max(userName, 0XFF)\n"
    source += "def maxtermlen():\n    raise ValueError(\n        'A text'\n    )\nPATTERN = br'x'\n"
    generator = (
        "import json, pathlib\nfor name, field in json.load(open('schema.json')).items():\n"
        "    pathlib.Path(f'src/{name}.py').write_text(field.replace('-', '_'))\n"
    )
    patch = "--- a/src/a.py\n+++ b/src/a.py\n@@ -1,2 +1,3 @@\n+limit = 20\n " + "\n ".join(source.splitlines()[:2])
    files = {"src/a.py": source, "generate.py": generator, "schema.json": '{"a": "age", "b": "total"}'}
    workspace.commit_files(files | {"header.txt": "# Acme\n", "fix.patch": patch + "\n"})
    workspace.run_command("t", command)
    attribution = workspace.journal.get_attribution("t")
    assert ("src/a.py" in attribution.task_paths, attribution.uncertain) == (True, [])


@pytest.mark.parametrize(
    ("command", "source", "expected"),
    [
        ("sed -i s/old/new/ src/* && ruff check", "import os\nold = 1\n", "new = 1\n"),
        ("sed -i s/old/new/ src/* && ruff format --config ruff.toml", "old = (\n1)\n", "new = 1\n"),
        ("ruff format", "from a import (\n    b,\n    b,\n)\n", "from a import (\n    b,\n)\n"),
        ("ruff format", "a = [\n    u'',\n]\n", 'a = [\n    "",\n]\n'),
        ("ruff format", "a = 'a' 'b'\nb = (\n    f'{a}c'\n    f'd'\n)\n", 'a = "ab"\nb = f"{a}cd"\n'),
    ],
    ids=["linter-that-fixes", "uncovered-file", "duplicate-import", "string-prefix", "joined-strings"],
)
def test_attribution_line_that_a_linter_or_formatter_deletes_is_the_tasks(
    workspace, monkeypatch, command, source, expected
):
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", 60)
    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", 1000)
    workspace.commit_files({"src/a.py": source, "ruff.toml": "fix = true\n"})
    workspace.journal.begin_write("t", None, analyse_command(command, workspace.directory))
    workspace.write_files({"src/a.py": expected})
    workspace.journal.flush_changes("t")
    attribution = workspace.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (["src/a.py"], [])


@pytest.mark.parametrize("expected", ["new = 1\n", "new = 1\nlimit = 3\nretry_count = 2\n"])
def test_attribution_file_tool_edit_during_a_substitution_is_the_tasks(workspace, monkeypatch, expected):
    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", 1000)
    workspace.commit_files({"src/a.py": "old = 1\nlimit = 3\n"})
    workspace.journal.begin_write("t", ["src/a.py"])
    workspace.journal.begin_write("t", None, analyse_command("sed -i s/old/new/ src/*.py", workspace.directory))
    workspace.write_files({"src/a.py": expected})
    workspace.journal.flush_changes("t")
    attribution = workspace.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (["src/a.py"], [])


def test_attribution_codemod_claims_a_file_that_the_user_saved_early_in_a_long_turn(workspace, monkeypatch):
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", 60)
    workspace.commit_files(FILES)
    save_ns = time.time_ns() - 600 * 10**9
    os.utime(workspace.directory / "user.py", ns=(save_ns, save_ns))
    evidence = analyse_command("generate y=4", workspace.directory)
    workspace.journal.begin_write("t", None, evidence, turn_start_ns=save_ns - 10**9)
    workspace.write_files({"user.py": "y=4\n"})
    workspace.journal.flush_changes("t")
    assert workspace.journal.get_attribution("t").task_paths == ["user.py"]


def test_stored_code_is_redacted_and_bounded(workspace):
    token = "ghp_" + "aB3dE6gH9" * 4
    workspace.journal.begin_write("t", None, analyse_command(f"deploy --token {token}", workspace.directory))
    contents = [path.read_bytes() for path in workspace.state_directory.rglob("*") if path.is_file()]
    workspace.journal.flush_changes("t")
    assert any(b"deploy --token" in content for content in contents)
    assert not any(token.encode() in content for content in contents)
    workspace.write_files({"long.sh": "#" * MAX_CODE_BYTES})
    assert analyse_command("sh long.sh; sh absent.sh", workspace.directory).code is None


def test_attribution_quick_codemod_claims_no_file_that_the_user_is_editing(workspace):
    codemod = "import glob\nfor name in glob.glob('[tu]*.py'): open(name, 'a').write('#')\n"
    workspace.commit_files(FILES | {"codemod.py": codemod})
    workspace.run_command("t", "touch first")
    workspace.write_files({"user.py": "y=3\n"})
    workspace.run_command("t", "python3 codemod.py")
    attribution = workspace.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.uncertain) == (["first", "task.py"], ["user.py"])


def test_undo_keeps_a_deletion_during_a_fixer_in_a_file_that_the_user_is_editing(workspace):
    workspace.commit_files(FILES | {"task.py": "import os\nx = 1\n"})
    workspace.run_command("t", "touch first")
    workspace.write_files({"user.py": "y = 1\nlimit = 3\n"})
    workspace.journal.begin_write("t", None, analyse_command("ruff check --fix .", workspace.directory))
    workspace.write_files({"task.py": "x = 1\n", "user.py": "y = 1\n"})
    result = finish_and_undo(workspace, name="t")
    assert (result.restored, result.uncertain) == (["first", "task.py"], ["user.py"])


@pytest.mark.anyio
@pytest.mark.parametrize("first_write", [WriteScope(paths=["schema.json"]), WriteScope()])
async def test_attribution_generator_claims_no_file_that_the_user_saved_since_the_turn_began(
    workspace, monkeypatch, first_write
):
    monkeypatch.setattr(decision, "MAX_QUICK_COMMAND_SECONDS", 60)
    monkeypatch.setattr(recorder, "_RECENT_SAVE_NS", 10**12)
    workspace.commit_files(FILES)
    os.utime(workspace.directory / "task.py", (2**31, 2**31))
    tracker = ChangeTracker(workspace.journal, "t", workspace.directory)
    tracker.mark_turn_start()
    start_ns = time.time_ns()

    def save_file():
        workspace.write_files({"user.py": "y=3\n"})
        return (workspace.directory / "user.py").stat().st_mtime_ns >= start_ns  # the file system's clock lags

    wait_until(save_file)
    await tracker.begin_write(first_write)
    await tracker.begin_write(WriteScope(commands=["generate x=2 y=4"]))
    workspace.write_files({"task.py": "x=2\n", "user.py": "y=4\n"})
    assert await tracker.flush_changes() == ["task.py"]
    assert (await tracker.get_attribution()).uncertain == ["user.py"]


@pytest.mark.skipif(sys.platform != "linux", reason="The file watcher needs inotify.")
@pytest.mark.parametrize("command", ["sed -i s/y/z/ user.py", "codemod"])
def test_undo_keeps_an_unreported_write_through_a_hard_link(workspace, monkeypatch, command):
    monkeypatch.setenv("YAK_FILE_WATCHER", "always")
    workspace.commit_files(FILES)
    workspace.install_program("codemod", "echo z=1 >> user.py")
    workspace.run_command("earlier", "touch first")
    os.link(workspace.directory / "user.py", workspace.root / "link")
    (workspace.root / "link").write_text("y=3\n")
    workspace.run_command("t", command)
    finish_and_undo(workspace, name="t")
    assert workspace.read_files()["user.py"].startswith("y=3\n")


def test_attribution_user_switches_branch_during_quick_command_is_not_the_tasks(workspace):
    workspace.commit_files({"a": "1"})
    workspace.run_shell("git switch -qc other; echo 2 > a; git commit -qam Other")
    workspace.run_command("t", "pytest", "git switch -q -")
    assert workspace.journal.get_change_set("t") is None


def test_attribution_second_write_to_named_path_is_uncertain(project):
    project.run_command("t", "echo x=2 > task.py; pytest", "sleep 1; echo mine >> task.py")
    assert finish_and_undo(project).uncertain == ["task.py"]
    assert project.read_files()["task.py"] == "x=2\nmine\n"


def test_attribution_task_switches_branch_is_the_tasks(project):
    project.run_command("t", "git switch -q other; pytest")
    assert project.journal.flush_changes("t") == ["new.py", "src/other.py", "user.py"]


def test_undo_force_after_plain_undo_reverts_uncertain_paths_of_same_task(project):
    project.run_command("earlier", "echo 1 > earlier")
    project.journal.finish_task("earlier", "")
    project.run_command("t", "echo 1 > made; pytest", "echo y=3 > user.py")
    undo_result = finish_and_undo(project)
    assert (undo_result.task, undo_result.deleted, undo_result.uncertain) == ("t", ["made"], ["user.py"])
    forced = project.journal.undo(None, force=True)
    assert (forced.task, forced.restored, forced.deleted, forced.uncertain) == ("t", ["user.py"], [], [])
    assert project.read_files() == FILES | {"earlier": "1\n"}
    project.journal.undo(forced.checkpoint)
    assert project.read_files()["user.py"] == "y=3\n"


def test_undo_uncertain_change_over_task_change_needs_force(project):
    project.run_command("t", "echo x=2 > task.py")
    project.run_command("t", "pytest", "echo mine >> task.py")
    assert project.journal.get_attribution("t").overwritten == ["task.py"]
    assert finish_and_undo(project).refused == ["task.py"]
    assert project.journal.undo("t", force=True).restored == ["task.py"]
    assert project.read_files() == FILES


def test_attribution_in_worktree_every_change_is_the_tasks(project):
    project.journal = ChangeJournal(project.state_directory, project.directory, is_shared=False)
    project.run_command("t", "pytest", "echo y=3 > user.py")
    assert project.get_changes("t") == {"user.py": "modified"}


def test_undo_check_overwrites_user_edit_restores_it(project):
    project.write_files({"user.py": "mine\n", "build.sh": "cp task.py user.py"})
    project.run_command("t", "sh build.sh", is_check=True)
    attribution = project.journal.get_attribution("t")
    assert (attribution.task_paths, attribution.written_by_checks) == ([], ["user.py"])
    assert "`sh build.sh` rewrote" in attribution.warnings[0]
    finish_and_undo(project)
    assert project.read_files()["user.py"] == "mine\n"


def test_undo_check_reformats_task_file_reverts_it(project):
    project.install_program("lint", "echo 'x = 2' > task.py")
    project.run_command("t", "echo x=2 > task.py")
    project.run_command("t", "lint", is_check=True)
    assert project.journal.get_attribution("t").overwritten == []
    assert finish_and_undo(project).refused == []
    assert project.read_files() == FILES


def test_attribution_user_stashes_task_change_is_overwritten_until_rewritten(project):
    project.run_command("t", "echo broken > task.py")
    project.run_shell("git stash -q; git switch -q other")
    assert project.journal.get_attribution("t").overwritten == ["task.py"]
    project.run_command("t", "echo x=2 > task.py")
    assert project.journal.get_attribution("t").overwritten == []
    assert "broken" not in project.journal.get_change_set("t").patch


def test_describe_stashes_task_stash_is_reported_until_popped(project):
    project.write_files({"user.py": "mine\n", "draft.txt": "draft\n"})
    project.run_command("t", "git stash -qu; pytest")
    (warning,) = project.journal.describe_stashes("t")
    assert warning.endswith("`git stash pop stash@{0}` restores: draft.txt, user.py.")
    project.run_command("t", "git stash pop -q; pytest")
    assert (project.journal.describe_stashes("t"), project.journal.get_change_set("t")) == ([], None)


@pytest.mark.parametrize("edit", ["true", "echo more >> user.py"])
def test_stash_that_follows_a_pop_in_one_command_is_reported(project, edit):
    project.run_shell("echo older > user.py; git stash -q; echo mine > user.py")
    project.run_command("t", "git stash -q")
    project.run_command("t", f"git stash pop -q; {edit}; git stash -qm again")
    (warning,) = project.journal.describe_stashes("t")
    assert warning.endswith("`git stash pop stash@{0}` restores: user.py.")


@pytest.mark.parametrize(
    "command",
    [
        "mv local.db src/",
        "mkdir db && mv local.db db/",
        "mkdir db && mv local.db db",
        "mv local.db data/",
        "mv data kept",
        "mv data/* src",
        "cp local.db main.db && rm local.db",
        "mv local.db main.db && echo more >> main.db",
    ],
)
def test_undo_moved_ignored_file_is_moved_back(project, command):
    project.write_files({"local.db": "rows", "data/table": "cells"})
    expected = project.read_files()
    project.run_command("t", command)
    assert finish_and_undo(project).refused == []
    assert project.read_files() == expected


@pytest.mark.parametrize("script", ["mv data/table src/cells", "cp local.db src/; rm local.db", "gzip local.db"])
@pytest.mark.parametrize("force", [False, True])
def test_undo_ignored_file_moved_by_unknown_program_is_not_deleted(workspace, script, force):
    workspace.commit_files(FILES)
    workspace.write_files({"local.db": "rows", "data/table": "cells"})
    os.utime(workspace.directory / "data/table", (1, 1))
    workspace.install_program("reorganise", script)
    workspace.run_command("t", "reorganise")
    expected = workspace.read_tree()
    assert len(finish_and_undo(workspace, force=force).refused) == 1
    assert workspace.read_tree() == expected


def test_undo_old_path_of_moved_file_in_use_is_refused(project):
    project.write_files({"local.db": "rows"})
    project.run_command("t", "mv local.db src/")
    project.write_files({"local.db": "new rows"})
    assert finish_and_undo(project).refused == ["local.db", "src/local.db"]


def test_revert_in_copy_keeps_user_edits_and_original_tree(project):
    project.run_command("t", "echo x=2 > task.py; rm -r src; echo 1 > src")
    project.write_files({"user.py": "mine\n"})
    expected = project.read_tree()
    copy = shutil.copytree(project.directory, project.root / "copy")
    project.journal.revert_in_copy("t", copy)
    contents = {name: content.decode() for name, (_, content) in project.read_tree(copy).items()}
    assert (contents, project.read_tree()) == (FILES | {"user.py": "mine\n"}, expected)


@pytest.fixture
def case_insensitive_workspace(workspace, monkeypatch):
    """Python's file calls in the directory ignore letter case, as they do on macOS."""
    root = os.fsencode(workspace.directory)
    list_directory = os.listdir

    def resolve_path(path):
        if not isinstance(path, bytes) or not path.startswith(root + b"/"):
            return path
        parent, name = os.path.split(path)
        parent = resolve_path(parent)
        names = list_directory(parent) if os.path.isdir(parent) else []
        return os.path.join(parent, next((stored for stored in names if stored.lower() == name.lower()), name))

    def wrap_function(function):
        return lambda path, *arguments, **options: function(resolve_path(path), *arguments, **options)

    for name in ("lstat", "open", "unlink", "listdir"):
        monkeypatch.setattr(os, name, wrap_function(getattr(os, name)))
    monkeypatch.setattr(os.path, "lexists", wrap_function(os.path.lexists))
    return workspace


@pytest.mark.parametrize(
    "command", ["git mv ui/button.js ui/Button.js", "mv ui/button.js ui/Button.js", "git mv ui UI"]
)
def test_undo_case_only_rename_on_case_insensitive_file_system_restores_name(case_insensitive_workspace, command):
    workspace = case_insensitive_workspace
    workspace.commit_files({"ui/button.js": "1\n"})
    workspace.run_command("t", command)
    assert list(workspace.get_changes("t").values()) == ["renamed"]
    assert finish_and_undo(workspace).refused == []
    assert workspace.read_files() == {"ui/button.js": "1\n"}
