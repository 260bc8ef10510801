"""A script with no checks gives the same results in the script worker as in an actor."""

import psutil
import pytest

from tests.support.batches import BatchClient, add_remote, commit_files, resolve_ref
from tests.support.git_versions import require_program
from tests.support.host import (
    BIN_DIRECTORY,
    create_repository,
    is_process_alive,
    read_tree,
    run_git,
    wait_until,
    write_files,
)
from tests.support.packages import run_command
from yak.actors.script_worker.secrets import JobRedactor
from yak.wire.models.batches import BatchStatus
from yak.wire.protocol.batch_commands import MAX_WAIT_SECONDS, WaitForBatch

PASSWORD = "c0rrect-h0rse-battery-9"
OLD_PASSWORD = "0ld-and-c0mmitted-77"
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
AGENTS = ("worker", "actor")
FILES = {
    ".gitignore": "*.log\n",
    ".gitattributes": "*.bat text eol=crlf\n",
    "run.bat": "old\r\n",
    "notes.txt": "old\n",
    "moved.txt": "one\ntwo\nthree\n",
    "deleted.txt": "deleted\n",
    "test_app.py": "def test_app():\n    assert 1 + 1 == 2\n",
}


def add_agents(host, *flags):
    """Return two equal repositories by agent. The second has a commit hook, so its actor runs the script."""
    workspaces = {agent: host.add_agent(agent, *flags, files=FILES) for agent in AGENTS}
    write_files(workspaces["actor"], {".git/hooks/post-commit": "#!/bin/sh\n"})
    (workspaces["actor"] / ".git/hooks/post-commit").chmod(0o755)
    return workspaces


def run_in_both(batch, workspaces, script):
    """Run `script`, assert that both results are equal, and return the worker's entry."""
    entries = batch.run(*AGENTS, script=script, checks=False)
    assert [bool(entries[agent].task) for agent in AGENTS] == [False, True]

    def describe_result(agent):
        entry = entries[agent]
        commit = entry.commit and run_git(workspaces[agent], "log", "--format=%T %an %B", f"main..{batch.name}")
        return entry.state, entry.verdict, entry.changed_files, commit and commit.partition("Verdict:")[0]

    assert describe_result("worker") == describe_result("actor")
    return entries["worker"]


def list_changes(workspace, branch="change"):
    return run_git(workspace, "diff", "--name-status", "main", branch).splitlines()


def test_both_commit_the_same_files(host):
    batch = BatchClient(host)
    workspaces = add_agents(host)
    script = (
        "git grep -lz old | xargs -0 sed -i s/old/new/; git mv moved.txt renamed.txt; git commit -qm Own;"
        "rm deleted.txt;"
        "echo x | tee ignored.log 'ü x.txt' .env; mkdir node_modules; touch node_modules/x; chmod +x notes.txt;"
        "ln -s notes.txt link; git init -q nested; git config user.name Script"
    )

    entry = run_in_both(batch, workspaces, script)

    assert (entry.state, entry.verdict) == ("committed", "unverified")
    assert list_changes(workspaces["worker"]) == [
        *("D\tdeleted.txt", "A\tlink", "M\tnotes.txt", "R100\tmoved.txt\trenamed.txt", "M\trun.bat"),
        'A\t"\\303\\274 x.txt"',
    ]
    assert [group.agents for group in batch.diff().groups] == [["actor", "worker"]]
    assert not [*host.state_directory.rglob("script-*"), *workspaces["worker"].glob(".git/yakd*")]


def test_both_keep_the_scripts_branches_and_tags_out_of_the_repository(host):
    workspaces = add_agents(host)
    for workspace in workspaces.values():
        run_git(workspace, "switch", "-qc", "wip")
    script = "git switch -q main; git rm -q deleted.txt; git commit -qm Own; git tag v1; git switch -qc change"

    entry = run_in_both(BatchClient(host), workspaces, script)
    BatchClient(host, "failing").run(*AGENTS, script="git switch -q main; touch x; exit 1", checks=False)

    assert entry.state == "committed"
    for workspace in workspaces.values():
        assert run_git(workspace, "for-each-ref", "--format=%(refname:short) %(subject)").splitlines() == [
            *("change Change", "main Start", "wip Start")
        ]
        run_git(workspace, "switch", "-q", "main")  # the failed task's worktree does not have it checked out


def test_both_report_the_same_outcomes(host):
    workspaces = add_agents(host, "--check-timeout", "2")
    cases = [
        ("echo x > ignored.log", "unchanged", None, ""),
        (
            "echo KEY=1 > .env",
            "unchanged",
            "unverified",
            "Credential files that Git does not track are not committed: .env.",
        ),
        ("rm test_app.py", "committed", "unverified", ""),
        ("echo cause; exit 3", "failed", None, "The script exited with 3.\ncause"),
        ("sleep 600", "failed", None, "The script timed out.\nThe limit is --check-timeout, 2 s."),
    ]
    for index, (script, *expected) in enumerate(cases):
        entry = run_in_both(BatchClient(host, f"case-{index}"), workspaces, script)
        assert [entry.state, entry.verdict, entry.detail] == expected

    assert "test_app was deleted" in run_git(workspaces["worker"], "log", "-1", "--format=%B", "case-2").replace(
        "\n", " "
    )
    host.run_program("yakctl", "set", "worker", "--policy", "read-only")
    assert "read-only" in BatchClient(host).run("worker", script="touch x", checks=False)["worker"].detail


def test_both_keep_secrets_out_of_output_messages_and_diffs(host):
    workspaces = add_agents(host)
    for workspace in workspaces.values():
        commit_files(workspace, {"old.env": f"DB_PASSWORD={OLD_PASSWORD}\n"})
        run_git(workspace, "rm", "-q", "old.env")
        run_git(workspace, "commit", "-qm", "Remove it")
    failing = BatchClient(host, "failing")
    entries = failing.run(*AGENTS, script=f"git show HEAD^:old.env; echo {TOKEN}; exit 1", checks=False)
    assert [entry.detail.count("[yakd-redacted:") for entry in entries.values()] == [2, 2]

    for workspace in workspaces.values():
        write_files(workspace, {".env": f"DB_PASSWORD={PASSWORD}\n"})
    batch = BatchClient(host)
    batch.run(*AGENTS, script=f"echo {PASSWORD} > copy.txt; echo new > notes.txt", checks=False)

    for workspace in workspaces.values():
        assert "[yakd-redacted:" in (message := run_git(workspace, "log", "-1", "--format=%B", "change"))
        assert PASSWORD not in message
    patches = [group.patch for group in batch.diff().groups for _ in group.agents]
    assert [("+new" in patch, PASSWORD in patch) for patch in patches] == [(True, False)] * 2


def test_both_mask_a_partly_quoted_key_and_only_one_wakes_for_a_diff(host):
    key_lines = [f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8c{index:02}" for index in range(9)]
    key = "\n".join(["-----BEGIN PRIVATE KEY-----", *key_lines, "-----END PRIVATE KEY-----\n"])
    sources = {f"main_{index}.py": f"token = '{TOKEN}'\n" for index in range(20)}
    for workspace in add_agents(host).values():
        commit_files(workspace, {"notes.txt": key, ".env": "MODE=a\n", **sources})
    batch = BatchClient(host)
    batch.run(*AGENTS, script="echo line | tee -a notes.txt main_*.py; echo OTHER=private-value >> .env", checks=False)
    wait_until(lambda: not any(agent.pid for agent in host.list_agents()))

    patches = [group.patch for group in batch.diff().groups for _ in group.agents]

    assert [patch.count("+line\n") for patch in patches] == [21, 21]
    assert [secret for secret in (TOKEN, key_lines[-1], "private-value") if secret in "".join(patches)] == []
    started_actors = [log.parent.name.partition("-")[0] for log in host.state_directory.glob("agents/*/actor.log")]
    assert started_actors == ["actor"]


def test_job_redactor_knows_the_password_of_a_nested_repository(tmp_path):
    workspace = create_repository(tmp_path / "repo")
    nested_repository = create_repository(workspace / "vendor_copy")
    run_git(nested_repository, "remote", "add", "origin", f"https://user:{PASSWORD}@example.invalid/a.git")
    assert PASSWORD not in JobRedactor(workspace, []).redact_data(f"+password {PASSWORD}")


def test_both_follow_global_filters_and_signing(host):
    require_program("git-lfs")
    batch = BatchClient(host)
    unsigned_batch = BatchClient(host, "unsigned")
    workspaces = add_agents(host)
    key = host.root / "key"
    run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    with (host.root / "home/.gitconfig").open("a") as config:
        config.write(f"signingKey = {key}\n[gpg]\nformat = ssh\n[commit]\ngpgSign = true\n")
        config.write('[filter "lfs"]\nprocess = git-lfs filter-process\nrequired = true\n')
    for workspace in workspaces.values():
        commit_files(workspace, {".gitattributes": "*.bin filter=lfs\n"})

    run_in_both(batch, workspaces, "echo large > data.bin")

    workspace = workspaces["worker"]
    assert run_git(workspace, "show", "change:data.bin").startswith("version https://git-lfs")
    assert [path.read_text() for path in workspace.glob(".git/lfs/objects/*/*/*")] == ["large\n"]
    assert "SSH SIGNATURE" in run_git(workspace, "cat-file", "commit", "change")
    key.unlink()
    host.add_agent("plain")
    entry = unsigned_batch.run("plain", script="touch x", checks=False)["plain"]
    assert (entry.task, "It could not be signed" in entry.detail) == (None, True)


def test_a_script_cannot_reach_the_users_state_or_act_as_a_person(host):
    batch = BatchClient(host)
    workspace = host.add_agent("worker", files=FILES)
    run_git(workspace, "tag", "v1")
    write_files(workspace, {"notes.txt": "stashed\n"})
    run_git(workspace, "stash")
    write_files(workspace, {"notes.txt": "staged\n"})
    run_git(workspace, "add", "notes.txt")

    def read_state():
        return {path: content for path, content in read_tree(workspace).items() if "objects" not in path.parts}

    state = read_state()
    script = (
        "git describe --tags; git stash clear; git reset -q --hard; git config core.editor x; git branch -qD main;"
        f"git gc -q --prune=now; {BIN_DIRECTORY}/yakctl batch discard change --yes; exit 1"
    )

    detail = batch.run("worker", script=script, checks=False)["worker"].detail

    assert "v1" in detail
    assert "The agent worker may" in detail
    assert read_state() == state
    assert run_git(workspace, "show", ":notes.txt", "stash:notes.txt") == "staged\nstashed\n"


@pytest.mark.parametrize("event", ["cancel", "worker killed", "host killed"])
def test_no_process_of_a_script_outlives_it(host, event):
    batch = BatchClient(host)
    workspace = host.add_agent("worker", files=FILES)
    pid_file = host.root / "pids"
    script = f"echo x >> notes.txt; [ -f {pid_file} ] || {{ setsid sleep 600 & echo $! $PPID > {pid_file}; wait; }}"
    batch.start("worker", script=script, checks=False)
    sleep_pid, worker_pid = map(int, wait_until(lambda: pid_file.exists() and pid_file.read_text().split()))

    if event == "cancel":
        assert batch.cancel()["worker"].state == "failed"
    elif event == "worker killed":
        psutil.Process(worker_pid).kill()
    else:
        host.process.kill()
    wait_until(lambda: not (is_process_alive(sleep_pid) or is_process_alive(worker_pid)))

    if event == "host killed":
        host.start()
    if event == "cancel":
        assert not resolve_ref(workspace, "change")
    else:
        assert batch.wait()["worker"].state == "committed"
        assert run_git(workspace, "show", "change:notes.txt") == "old\nx\n"
    assert not [*host.state_directory.rglob("script-*"), *workspace.glob(".git/yakd*")]


def test_script_that_only_creates_a_credential_file_says_why_nothing_is_committed(host):
    add_agents(host)

    entries = BatchClient(host).run(*AGENTS, script="echo DEBUG=1 > .env", checks=False)

    assert [bool(entries[agent].task) for agent in AGENTS] == [False, True]
    for entry in entries.values():
        assert entry.state == "unchanged"
        assert entry.detail.startswith("Credential files that Git does not track are not committed: .env")


def test_commit_without_a_checked_file_names_it_and_is_unverified(host):
    workspace = host.add_agent("app", "--check", "test -e .npmrc -o ! -e new.txt", files=FILES)
    add_remote(workspace)
    for checks in (True, False):
        batch = BatchClient(host, f"checks-{checks}")
        entry = batch.run("app", script="echo save-exact=true > .npmrc; touch new.txt", checks=checks)["app"]
        assert (entry.verdict, entry.changed_files) == ("unverified", 1)
        (item,) = host.run_yakctl_json("batch", "publish", batch.name, "--push-only", expect=3)["agents"]
        assert entry.detail == item["detail"] == "The commit leaves out .npmrc."


def test_a_delayed_wait_omits_the_intermediate_states_of_a_short_batch(host):
    host.add_agent("worker", files=FILES)
    batch = BatchClient(host)
    batch.start("worker", script="touch x", checks=False)

    status = host.call_control(WaitForBatch(batch.name, "outdated", min_seconds=MAX_WAIT_SECONDS), BatchStatus)

    assert [entry.state for entry in status.agents] == ["committed"]
