"""A batch that a model works on, through approvals to pushed branches, and one that an MCP client starts."""

import re
import shlex

import pytest

from tests.e2e.test_mcp import connect_tools
from tests.support.host import run_git, write_files
from tests.support.model_server import TextReply, call_shell

GIT_CONFIG = "[user]\nname = Test\nemail = test@example.invalid\n"
FILES = {"main.py": "old_api()\n"}
MIGRATION = 'eval "$(echo sed) -i s/old_api/new_api/ main.py"'
"""The policy cannot tell what this runs, so it asks."""


def get_results(status):
    return {entry["agent"]: (entry["state"], entry["verdict"]) for entry in status["agents"]}


def test_migration_with_grouped_approvals_and_a_retry(copilot_host, model):
    host = copilot_host
    write_files(host.root, {"home/.gitconfig": GIT_CONFIG})
    flags = ("--check", "grep -q api main.py", "--max-repairs", "0")
    workspaces = {name: host.add_agent(name, *flags, files=FILES) for name in ("api", "cli")}
    workspaces["web"] = host.add_agent("web", *flags, files=FILES | {"extra.py": "old_api()\n"})
    for name, workspace in workspaces.items():
        run_git(host.root, "clone", "-q", "--bare", workspace, f"{name}.git")
        run_git(workspace, "remote", "add", "origin", host.root / f"{name}.git")
    write_files(workspaces["api"], {"main.py": "old_api(unfinished)\n"})
    prompt = model.add_script("Leave old_api", call_shell(MIGRATION), TextReply("Migrated."))
    hint = model.add_script(
        "Other files call it too", call_shell("sed -i s/old_/new_/ main.py extra.py"), TextReply("OK")
    )

    arguments = ("batch", "run", "new-api", prompt, "--all", "--jobs", "2", "--accept", "! grep -q old_api *.py")
    run_output = host.run_program("yakctl", *arguments, expect=3).stdout
    assert "new-api: 3 waiting\nnext: yakctl inbox" in run_output
    inbox_output = host.run_program("yakctl", "inbox").stdout
    assert "3 identical approvals" in inbox_output
    host.run_program(*shlex.split(re.search("yakctl reply g-.*", inbox_output)[0]))

    assert get_results(host.run_yakctl_json("batch", "wait", "new-api", expect=1)) == {
        "api": ("committed", "verified"),
        "cli": ("committed", "verified"),
        "web": ("failed", "broken"),
    }
    assert run_git(workspaces["web"], "branch", "--list", "new-api") == ""
    assert get_results(host.run_yakctl_json("batch", "retry", "new-api", hint))["web"] == ("committed", "verified")
    groups = host.run_yakctl_json("batch", "diff", "new-api")["groups"]
    assert [group["agents"] for group in groups] == [["api", "cli"], ["web"]]
    assert run_git(workspaces["api"], "show", "new-api:main.py") == "new_api()\n"
    assert (workspaces["api"] / "main.py").read_text() == "old_api(unfinished)\n"

    publish_arguments = ("yakctl", "batch", "publish", "new-api", "--push-only", "--yes")
    host.run_program(*publish_arguments, "--limit", "1")
    assert "new-api: 2 committed, 1 published" in host.run_program("yakctl", "batch", "status", "new-api").stdout
    host.run_program(*publish_arguments)
    for name in workspaces:
        assert run_git(host.root / f"{name}.git", "show", "new-api:main.py") == "new_api()\n"


@pytest.mark.anyio
async def test_script_from_mcp_waits_for_a_person(host):
    write_files(host.root, {"home/.gitconfig": GIT_CONFIG})
    host.add_agent("api", files=FILES)
    async with connect_tools(host, "http") as tools:
        assert "one of `text`" in await tools.call_expecting_error("run_batch", name="new-api", agents=["api"])
        assert "one of `agents`" in await tools.call_expecting_error("run_batch", name="new-api", text="Do it")
        await tools("run_batch", name="new-api", script=MIGRATION, catalog="default", checks=False)
        status = await tools("show_batch", name="new-api")
        assert status["states"] == {"waiting": 1}
        assert "leave approvals to the user" in status["next"]

        assert MIGRATION in host.run_program("yakctl", "inbox").stdout
        host.run_program("yakctl", "reply", status["agents"][0]["task"], "approve")
        host.run_program("yakctl", "batch", "wait", "new-api")
        assert "yakctl batch publish new-api" in (await tools("show_batch", name="new-api"))["next"]
        assert "+new_api()" in (await tools("diff_batch", name="new-api"))["groups"][0]["patch"]
        assert (await tools("list_batches"))["batches"][0]["states"] == {"committed": 1}
