import asyncio
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import wait_until, write_files
from tests.support.model_server import TextReply, call_shell
from yak.actors.backends.base import MAIN_CONVERSATION, TurnInput
from yak.actors.backends.copilot.sandbox.caches import list_writable_caches
from yak.actors.changes.git.repository import get_git_directories
from yak.actors.shell.library_access import build_access_variables
from yak.actors.worktrees.isolation import activate_common_directory, create_common_directory
from yak.wire.errors import YakError
from yak.wire.system.git import run_git_checked

pytestmark = pytest.mark.anyio


async def run_sandboxed(agent, directory, command, variables):
    """Return the exit code and output of `command`, or skip the test if the sandbox cannot run."""
    try:
        return await agent.backend.run_sandboxed(directory, command, variables)
    except YakError as error:
        if "sandbox cannot run here" not in error.message:
            raise
        pytest.skip(error.message)


async def test_sandboxed_commands_write_only_to_the_workspace(agent, model, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://a:hush@127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (agent.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))  # which commands may write to
    outside = agent.root / "home/outside"
    for prompt in ("write first", "write after a resume"):
        await agent.restart(sandbox=True)
        try:
            await agent.run_turn(
                model.add_script(prompt, call_shell(f"env > inside; touch {outside}"), TextReply("Done."))
            )
        except YakError as error:
            if "sandbox cannot run here" not in error.message:
                raise
            pytest.skip(error.message)
        assert not outside.exists()
        shell_env = (agent.workspace / "inside").read_text()
        assert "YAK_SESSION=" in shell_env
        assert "hush" not in shell_env
        (agent.workspace / "inside").unlink()
    turn = agent.start_turn(model.add_script("linger", call_shell("setsid sleep 543 & echo $$ > started; sleep 543")))
    await agent.wait_for_pid("started")
    await asyncio.to_thread(wait_until, lambda: len(agent.find_processes("sleep")) == 2)
    turn.cancel()
    await asyncio.wait([turn])
    await asyncio.to_thread(wait_until, lambda: not agent.find_processes("sleep"))


async def test_programs_run_through_links_and_the_files_beside_them_stay_hidden(agent, monkeypatch):
    home = agent.root / "home"
    programs = ["tools/1.0/tool", "deep/er/still/3.15/bin/absolute", "manager/versions/1.0/bin/relative", "far/chained"]
    write_files(home, {name: f"#!/bin/sh\necho {Path(name).name}\n" for name in programs})
    write_files(
        home, {"tools/1.0/notes": "hush", "deep/er/still/3.15/notes": "hush", "manager/shims/x": "", "bin/x": ""}
    )
    for name in programs:
        (home / name).chmod(0o755)
    links = {
        "tools/current": "1.0",
        "tools/tool": "current/tool",
        "bin/tool": "../tools/tool",
        # The sandbox shows these three links, since all of `manager` is readable for its shims.
        "manager/versions/3.15": home / "deep/er/still/3.15",
        "manager/versions/latest": "1.0",
        "manager/chained": "../far/chained",
        "bin/chained": home / "manager/chained",
    }
    for link, target in links.items():
        (home / link).symlink_to(target)
    entries = [
        str(home / name)
        for name in ("bin", "manager/shims", "manager/versions/3.15/bin", "manager/versions/latest/bin")
    ]
    monkeypatch.setenv("PATH", os.pathsep.join([*entries, os.environ["PATH"]]))
    (agent.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))
    await agent.restart(sandbox=True)
    command = "tool; absolute; relative; chained; cat ~/tools/*/notes ~/deep/er/still/*/notes 2> /dev/null"
    _, output = await run_sandboxed(agent, agent.workspace, command, {})
    assert output.split() == ["tool", "absolute", "relative", "chained"]


async def test_toolchain_directory_that_a_command_replaces_by_a_link_grants_nothing(agent, monkeypatch):
    home = agent.root / "home"
    worktree = agent.root / "worktree"
    roots = {"cache": home / ".cache/pypoetry", "workspace": agent.workspace}
    prefixes = {f"{name}-{owner}": root / owner for name, root in roots.items() for owner in ("host", "task", "java")}
    for name, prefix in prefixes.items():
        write_files(prefix, {f"bin/{name}": f"#!/bin/sh\necho {name}\n"})
        (prefix / "bin" / name).chmod(0o755)
    write_files(
        agent.root, {"home/private/notes": "hush", "repo/pyproject.toml": "", "worktree/pom.xml": "", "tmp/a": ""}
    )
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))
    for name, root in roots.items():
        monkeypatch.setenv("PATH", f"{root}/host/bin:{os.environ['PATH']}")
        monkeypatch.setenv("JAVA_HOME" if name == "cache" else "GOROOT", f"{root}/java/bin")
    variables = {"PATH": os.pathsep.join([*(f"{root}/task/bin" for root in roots.values()), os.environ["PATH"]])}
    await agent.restart(sandbox=True)
    command = "cache-host; cache-task; $JAVA_HOME/cache-java; workspace-host; workspace-task; $GOROOT/workspace-java"
    assert (await run_sandboxed(agent, worktree, command, variables))[1].split() == list(prefixes)

    paths = " ".join(map(str, prefixes.values()))
    command = f"set -e; for p in {paths}; do mv $p $p.old; mkdir $p; ln -sr ~/private $p/bin; done"
    assert await run_sandboxed(agent, agent.workspace, command, variables) == (0, "")
    command = f"exec 2> /dev/null; cat ~/private/notes; for p in {paths}; do cat $p/bin/notes; done; echo started"
    for directory in agent.workspace, worktree:
        assert (await run_sandboxed(agent, directory, command, variables))[1].split() == ["started"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only mounts are verified.")
async def test_workspace_path_that_is_replaced_during_a_worktree_turn_grants_nothing(agent, model, monkeypatch):
    worktree = agent.root / "worktree"
    repository = agent.workspace / ".git"
    write_files(agent.root, {"home/private/notes": "hush", "tmp/a": "", "repo/tools/a": "", "repo/.git/lfs/a": ""})
    run_git_checked(agent.workspace, "worktree", "add", "--detach", str(worktree))
    directories = get_git_directories(worktree)
    activate_common_directory(directories, create_common_directory(agent.workspace, directories))
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))
    await agent.restart(sandbox=True)
    write_files(agent.root, {"library/.venv/a": "", "copies/a": ""})
    variables = build_access_variables(agent.root / "copies", [agent.root / "library"])
    assert await run_sandboxed(agent, worktree, "cp ../library/.venv/a . && git add a", variables) == (0, "")

    async def load_environment():
        return SimpleNamespace(overrides={"PATH": f"{agent.workspace}/tools"}, build_prelude=str)

    def replace_and_read(path, _request):
        path.rename(agent.root / "original")
        path.symlink_to(agent.root / "home/private")
        return call_shell(f"cat {path}/notes ~/private/notes")

    def restore_and_list(path, _request):
        path.unlink()
        (agent.root / "original").rename(path)
        return call_shell(f"ls {path}/a")

    paths = [agent.workspace / "tools", repository / "lfs"]
    steps = [partial(step, path) for path in paths for step in (replace_and_read, restore_and_list)]
    prompt = model.add_script("read", *steps, TextReply("Done."))
    turn = TurnInput(MAIN_CONVERSATION, worktree, prompt, load_environment=load_environment)
    await agent.backend.run_turn(turn, RecordingListener())
    results = model.requests[-1].results
    assert "hush" not in str(results)
    assert f"{paths[0]} was replaced" in results[0]
    assert [result.split()[0] for result in results[1::2]] == [f"{path}/a" for path in paths]


async def test_git_commits_and_its_hooks_and_settings_are_read_only(agent, monkeypatch):
    workspace = agent.workspace
    write_files(agent.root, {"tmp/a": "", "home/.gitconfig": "[user]\nname = A\nemail = a@example.invalid\n"})
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))
    run_git_checked(workspace, "-c", "protocol.file.allow=always", "submodule", "add", str(workspace), "module")
    run_git_checked(workspace, "config", "include.path", "../shared.gitconfig")
    run_git_checked(workspace / "module", "config", "core.hooksPath", "tools/hooks")
    write_files(workspace, {"shared.gitconfig": "", "package/a": "", ".git/hooks/post-commit": "echo hook ran"})
    (workspace / ".git/hooks/post-commit").chmod(0o755)
    for name in "linked", "task":
        run_git_checked(workspace, "worktree", "add", "--detach", str(agent.root / name))
    directories = get_git_directories(agent.root / "task")
    activate_common_directory(directories, create_common_directory(workspace, directories))
    await agent.restart(sandbox=True)
    protected_paths = {
        "repo": ".git/modules/module/{config,hooks/a} .git/worktrees/linked/commondir .git/yakd/*/config *.gitconfig",
        "repo/package": "../.git/modules/module/config",
        "linked": ".git $G/commondir $G/gitdir $C/worktrees/task/commondir",
        "task": ".git $G/commondir $G/gitdir",
        "repo/module": ".git tools/hooks/a",
    }
    for index, (name, paths) in enumerate(protected_paths.items()):
        if name == "repo/module":
            agent.workspace = agent.root / name
            await agent.restart(sandbox=True)
        command = f"""
            exec 2>&1; G=$(git rev-parse --git-dir); C=$(git rev-parse --git-common-dir)
            git switch -qc branch{index} && touch file{index} && git add file{index} && git commit -qm Add && echo done
            exec 2> /dev/null
            git config test.key value && echo configured
            for path in $C/config $C/hooks/a {paths}; do echo >> $path && echo wrote $path; done
            for path in $G $C/config $C/hooks {"tools" * (name == "repo/module")}; do
                mv $path $path.old && echo renamed $path
            done"""
        _, output = await run_sandboxed(agent, agent.root / name, command, {})
        assert output.splitlines() == ["hook ran"] * (name != "repo/module") + ["done"], name


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
async def test_known_caches_are_those_that_the_runtime_mounts_as_writable(agent, model, monkeypatch):
    manifests = "package.json pyproject.toml Cargo.toml go.mod pom.xml build.gradle Gemfile a.csproj CMakeLists.txt"
    write_files(agent.workspace, dict.fromkeys([*manifests.split(), "MODULE.bazel", "conanfile.txt", "deno.json"], ""))
    write_files(agent.root, {"bin/gh": "#!/bin/sh\n", "tmp/a": ""})
    (agent.root / "bin/gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{agent.root}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))
    await agent.restart(sandbox=True)
    with monkeypatch.context() as patch:  # the runtime mounts some only if they exist
        patch.setattr(os.path, "isdir", bool)
        possible_caches = list_writable_caches(os.environ)
    for cache in possible_caches:
        cache.mkdir(parents=True, exist_ok=True)
    command = "awk '$4 ~ /^rw/ {print $2}' /proc/mounts >> mounts"
    await run_sandboxed(agent, agent.workspace, command, {})
    # The manifests select the caches, unless the model's command names a known program.
    await agent.run_turn(model.add_script("list", call_shell(f"gh; {command}"), TextReply("Done.")))
    output = (agent.workspace / "mounts").read_text()
    home = agent.root / "home"
    mount_points = [path for path in map(Path, output.split()) if path.is_relative_to(home) and path.is_dir()]
    caches = set(list_writable_caches(os.environ))
    assert {path for path in mount_points if ".copilot" not in path.parts and caches.isdisjoint(path.parents)} == caches
    assert home / ".npm" in caches


@pytest.mark.parametrize("programs", [["git"], ["git", "bwrap"]])
async def test_missing_sandbox_programs_fail_the_turn_with_the_cause(agent, model, monkeypatch, programs):
    (agent.root / "bin").mkdir()
    for name in filter(shutil.which, programs):
        (agent.root / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(agent.root / "bin"))
    await agent.restart(sandbox=True)
    with pytest.raises(YakError, match=r"sandbox cannot run here.*bubblewrap"):
        await agent.run_turn(model.add_script("write", call_shell("echo > inside"), TextReply("Done.")))
    assert not model.requests


async def test_run_sandboxed_confines_the_command_and_can_be_cancelled(agent, model, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://a:hush@127.0.0.1:1")
    (agent.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(agent.root / "tmp"))
    await agent.restart(sandbox=True)
    outside = agent.root / "home/outside"
    git_config = '[user]\nname = "Ada \\"A\\" L"\n[http]\nextraHeader = hush\n'
    write_files(agent.root / "home", {".gitconfig": git_config, ".config/git/ignore": "*.scratch\n"})
    command = f"env; git config --list; git check-ignore ignored.scratch; cat ~/.gitconfig; touch {outside}; exit 3"
    command = f"exec 2>&1; {command}"  # the runtime may join parts of the two streams within a line
    code, output = await run_sandboxed(agent, agent.workspace, command, {"A": "b c"})
    assert code == 3
    assert {"A=b c", 'user.name=Ada "A" L', "ignored.scratch"} <= set(output.splitlines())
    assert "hush" not in output
    assert not outside.exists()
    assert not model.requests

    running = asyncio.create_task(agent.backend.run_sandboxed(agent.workspace, "sleep 543", {}))
    await asyncio.to_thread(wait_until, lambda: agent.find_processes("sleep"))
    running.cancel()
    await asyncio.to_thread(wait_until, lambda: not agent.find_processes("sleep"))
