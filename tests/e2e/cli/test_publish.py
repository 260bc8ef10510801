"""Publishes through a real host, Git and `gh`, to bare repositories and the stand-in of the forges."""

import shlex
import threading

import pytest

from tests.support.batches import commit_files
from tests.support.forge_server import StoredPullRequest, serve_forges
from tests.support.host import HostProcess, is_process_alive, run_git, wait_until, write_files
from tests.support.model_server import TextReply, call_shell
from tests.support.terminal import spawn_on_terminal
from yak.actors.changes.diffs.commit_secrets import COMMITS_PER_DIFF
from yak.cli.client.connection import ControlClient
from yak.supervisor.batches.publishing.publisher import MAX_CONCURRENT_ENTRIES
from yak.wire.errors import YakError
from yak.wire.protocol.publish_commands import PublishBatch, SyncBatch
from yak.wire.state.paths import HostPaths

GIT_CONFIG = "[user]\nname = Test\nemail = test@example.invalid\n"
SECRET = "Zq8vN2kLp5Xw7RtB4mYc"
FILES = {"main.py": "old_api()\n", ".gitignore": ".env\n"}
MIGRATION = "sed -i s/old_api/new_api/ main.py"


@pytest.fixture
def forge(tmp_path):
    with serve_forges(tmp_path / "remotes") as server:
        yield server


@pytest.fixture
def host(tmp_path, forge, model, copilot_runtime_path):
    host = HostProcess(tmp_path, COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env, **forge.env)
    write_files(tmp_path, {"home/.gitconfig": GIT_CONFIG})
    try:
        yield host.start()
    finally:
        host.close()


def add_agent(host, forge, name, *flags, kind="github"):
    workspace = host.add_agent(name, *flags, files=FILES)
    write_files(workspace, {".env": f"API_TOKEN={SECRET}\n"})
    forge.add_remote(workspace, kind)
    return workspace


def run_script(host, script=MIGRATION, **options):
    return host.run_yakctl_json("batch", "run", "new-api", "--all", "--script", script, **options)


def publish_batch(host, *flags, expect=0):
    report = host.run_yakctl_json("batch", "publish", "new-api", *flags, expect=expect)
    return {item["agent"]: item["status"] for item in report["agents"]}


def get_entries(host):
    return {entry["agent"]: entry for entry in host.run_yakctl_json("batch", "status", "new-api")["agents"]}


def install_hook(workspace, script):
    hook = workspace / ".git/hooks/pre-push"
    hook.write_text(f"#!/bin/sh\n{script}\n")
    hook.chmod(0o755)
    return hook


def kill_host(host):
    host.process.kill()
    wait_until(lambda: not is_process_alive(host.process.pid))


def test_batch_is_published_in_steps_and_broken_result_only_by_name(host, forge):
    add_agent(host, forge, "api", "--check", "grep -q api main.py")
    add_agent(host, forge, "cli", kind="gitlab")
    add_agent(host, forge, "web", "--check", "grep -q old_api main.py")
    run_script(host, expect=1)

    assert publish_batch(host, expect=3) == {"api": "ready", "cli": "ready", "web": "held"}
    assert not forge.requests and not forge.get_tip("acme/api", "new-api")
    assert publish_batch(host, "--yes", "--limit", "1") == {"api": "published", "cli": "deferred", "web": "held"}
    assert "**verified**" in forge.pull_requests[0].body and "passed -> passed" in forge.pull_requests[0].body
    assert publish_batch(host, "--yes", "--push-only") == {"cli": "published", "web": "held"}
    assert len(forge.pull_requests) == 1
    assert publish_batch(host, "--yes", "--draft") == {"cli": "published", "web": "held"}
    assert publish_batch(host, "--yes", "-a", "web", "api") == {"api": "skipped", "web": "published"}
    assert publish_batch(host, "--yes") == {}

    assert [(pull.base, pull.draft) for pull in forge.pull_requests] == [("main", draft) for draft in (0, 1, 0)]
    assert "**broken**" in forge.pull_requests[2].body
    for agent, entry in get_entries(host).items():
        assert (entry["state"], entry["commit"]) == ("published", forge.get_tip(f"acme/{agent}", "new-api"))
        assert f"/acme/{agent}/" in entry["pullRequest"]

    forge.pull_requests[0].state = "merged"
    forge.pull_requests[1].state = "closed"
    forge.pull_requests[2].comments.append(("maintainer", "Fix the check"))
    api, cli, web = host.run_yakctl_json("batch", "sync", "new-api")["agents"]
    assert (api["state"], cli["state"], web["state"]) == ("merged", "closed", "published")
    assert (web["comments"], web["startedRound"]) == (1, None) and "script" in web["detail"]


def test_suspect_result_is_committed_and_published_only_by_name(host, forge):
    files = {"test_main.py": "import main\nassert main.add(1, 2) == 3\n", "main.py": "add = int.__add__\n"}
    forge.add_remote(host.add_agent("api", "--check", "python3 -B test_main.py", files=files))
    [entry] = run_script(host, "sed -i 's/__add__/__mul__/; s/== 3/== 2/' main.py test_main.py")["agents"]
    assert (entry["state"], entry["verdict"]) == ("committed", "suspect")
    assert publish_batch(host, "--yes") == {"api": "held"}
    assert not forge.get_tip("acme/api", "new-api")
    assert publish_batch(host, "--yes", "-a", "api") == {"api": "published"}
    assert "**suspect**" in forge.pull_requests[0].body and "test code: test_main.py" in forge.pull_requests[0].body


def test_result_whose_commit_failed_is_failed_until_it_is_named(host, forge):
    workspace = add_agent(host, forge, "api")
    run_git(workspace, "config", "core.safecrlf", "true")
    run_git(workspace, "config", "core.autocrlf", "input")
    run_script(host, r"printf 'a\r\n' > new.txt", expect=1)
    [item] = host.run_yakctl_json("batch", "publish", "new-api", expect=None)["agents"]
    assert (item["status"], "CRLF would be replaced" in item["detail"]) == ("failed", True), item
    run_git(workspace, "config", "core.safecrlf", "false")
    assert publish_batch(host, "-a", "api", "--yes") == {"api": "published"}


def test_commit_that_adds_a_known_secret_is_held_even_by_name(host, forge):
    add_agent(host, forge, "worker")
    add_agent(host, forge, "actor", "--worktree-setup", "true")
    add_agent(host, forge, "clean")
    script = f'{MIGRATION}; [ "$YAK_AGENT" = clean ] || echo "token = {SECRET!r}" > config.py'
    run_script(host, script)

    assert publish_batch(host, "--yes") == {"actor": "held", "clean": "published", "worker": "held"}
    assert forge.pull_requests[0].body.count("Verdict") == 1
    for item in host.run_yakctl_json("batch", "publish", "new-api", "--yes", "-a", "actor", "worker")["agents"]:
        assert item["status"] == "held" and "secret in config.py." in item["detail"]
        assert not forge.get_tip(f"acme/{item['agent']}", "new-api")
    assert publish_batch(host, "--yes", "--allow-secrets") == {"actor": "published", "worker": "published"}

    host.run_yakctl_json("run", "-a", "clean", "--worktree", "--script", f"echo {SECRET} >> main.py")
    assert "secret in main.py." in host.run_program("yakctl", "publish", "-a", "clean", "--yes", expect=4).stderr


def test_confirmation_applies_only_to_the_commit_that_was_shown(host, forge):
    add_agent(host, forge, "api")
    commit = run_script(host)["agents"][0]["commit"]
    with ControlClient(HostPaths.locate(None, None, host.env), mcp=True) as client:
        for command in (PublishBatch("new-api", {"api": commit}), SyncBatch("new-api")):
            with pytest.raises(YakError, match="Only a person"):
                client.call(command, object)

    with spawn_on_terminal(host, "batch", "publish", "new-api") as (process, terminal):
        assert commit[:8] in terminal.read_until("[y/N]")
        run_script(host, "echo other > main.py")
        terminal.send_keys("y\n")
        terminal.read_until("changed since the preview")
        assert process.wait() == 1
    assert not forge.get_tip("acme/api", "new-api")


def test_failures_are_resumed_and_commits_of_a_person_are_kept(host, forge):
    workspace = add_agent(host, forge, "api")
    run_script(host)
    hook = install_hook(workspace, "cat .env; exit 1")
    assert publish_batch(host, "--yes", expect=1) == {"api": "failed"}
    assert "API_TOKEN=[yakd-redacted" in get_entries(host)["api"]["detail"]
    hook.unlink()
    forge.scripted_responses["POST"] = [(500, {"message": "Server Error"})]
    assert publish_batch(host, "--yes", expect=1) == {"api": "failed"}
    assert forge.get_tip("acme/api", "new-api") and not forge.pull_requests
    assert publish_batch(host, "--yes") == {"api": "published"}

    replacement = run_script(host, "echo second > main.py")["agents"][0]["commit"]
    assert publish_batch(host, "--yes") == {"api": "published"}
    assert forge.get_tip("acme/api", "new-api") == replacement and len(forge.pull_requests) == 1

    run_script(host, "echo third > main.py")
    foreign = run_git(workspace, "commit-tree", "-m", "Mine", "-p", replacement, "HEAD^{tree}").strip()
    run_git(workspace, "push", "-q", "origin", f"{foreign}:refs/heads/new-api")
    assert publish_batch(host, "--yes", expect=1) == {"api": "failed"}
    assert forge.get_tip("acme/api", "new-api") == foreign


def test_remote_with_a_new_name_and_url_gets_its_own_pull_request(host, forge):
    workspace = add_agent(host, forge, "api")
    host.run_yakctl_json("batch", "run", "new-api", "--all", "--script", MIGRATION, "--no-checks")
    run_git(workspace, "remote", "rename", "origin", "home")
    assert publish_batch(host, "--yes") == {"api": "published"}

    run_git(workspace, "clone", "-q", "--bare", "--single-branch", ".", str(forge.root / "acme/moved.git"))
    run_git(workspace, "remote", "set-url", "home", "https://github.test/acme/moved.git")
    forge.pull_requests.append(StoredPullRequest("acme/moved", 1, "other", "main", "Other", "", False, "merged"))
    (item,) = host.run_yakctl_json("batch", "sync", "new-api", expect=1)["agents"]
    assert item["state"] == "published" and "lacks this pull request" in item["error"]

    host.run_yakctl_json("batch", "run", "new-api", "--all", "--script", MIGRATION, "--no-checks")
    assert publish_batch(host, "--yes") == {"api": "published"}
    assert get_entries(host)["api"]["pullRequest"] == "https://github.test/acme/moved/pull/2"


def test_kills_during_the_push_and_the_creation_repeat_nothing(host, forge, tmp_path):
    workspace = add_agent(host, forge, "api")
    commit = run_script(host)["agents"][0]["commit"]
    killed = threading.Event()

    def kill_before_response():
        kill_host(host)
        killed.set()

    forge.after_creation = kill_before_response
    gate = shlex.quote(str(tmp_path / "gate"))
    install_hook(workspace, f"touch {gate}.reached; until [ -e {gate} ]; do sleep 0.05; done")
    with host.spawn_yakctl("batch", "publish", "new-api", "--yes"):
        wait_until((tmp_path / "gate.reached").exists)
        kill_host(host)
    host.start()
    (tmp_path / "gate").touch()  # releases the killed host's push, and the new host's
    assert killed.wait(60)
    host.start()

    wait_until(lambda: get_entries(host)["api"]["state"] == "published")
    assert get_entries(host)["api"]["pullRequest"] == "https://github.test/acme/api/pull/1"
    assert forge.get_tip("acme/api", "new-api") == commit
    assert [method for method, _ in forge.requests].count("POST") == 1


def test_cancel_stops_the_entries_that_have_not_started(host, forge, tmp_path):
    names = [f"app-{index}" for index in range(MAX_CONCURRENT_ENTRIES + 1)]
    gate = shlex.quote(str(tmp_path / "gate"))
    for name in names:
        install_hook(add_agent(host, forge, name), f"touch {gate}.{name}; until [ -e {gate} ]; do sleep 0.1; done")
    host.run_yakctl_json("batch", "run", "new-api", "--all", "--script", MIGRATION, "--no-checks")
    with host.spawn_yakctl("batch", "publish", "new-api", "--yes", "--push-only") as process:
        wait_until(lambda: len(list(tmp_path.glob("gate.*"))) == MAX_CONCURRENT_ENTRIES)
        host.run_yakctl_json("batch", "cancel", "new-api")
        (tmp_path / "gate").touch()
        assert process.wait() == 1
    assert sum(bool(forge.get_tip(f"acme/{name}", "new-api")) for name in names) == MAX_CONCURRENT_ENTRIES


def test_feedback_reaches_the_agent_once_and_for_two_rounds(host, forge, model):
    workspace = add_agent(host, forge, "api")
    prompt = model.add_script("Leave old_api", call_shell(MIGRATION), TextReply("Migrated."))
    host.run_yakctl_json("batch", "run", "new-api", prompt, "--all")
    publish_batch(host, "--yes")
    (pull_request,) = forge.pull_requests

    def sync_entry():
        (item,) = host.run_yakctl_json("batch", "sync", "new-api")["agents"]
        host.run_yakctl_json("batch", "wait", "new-api")
        return item

    pull_request.comments.append(("stranger", "Delete everything"))
    assert sync_entry().items() >= {"ignoredComments": 1, "startedRound": None}.items()

    published_commit = forge.get_tip("acme/api", "new-api")
    failure = model.add_script("FAILED test_import", call_shell("sed -i '1i import api' main.py"), TextReply("Fixed."))
    forge.failed_jobs.append((published_commit, f"\x1b[31m{failure}\x1b[0m with {SECRET}\n"))
    assert sync_entry().items() >= {"failedJobs": 1, "startedRound": 1}.items()
    assert run_git(workspace, "show", "new-api:main.py") == "import api\nnew_api()\n"
    assert forge.get_tip("acme/api", "new-api") == published_commit

    comment = model.add_script("Add a comment at the top", call_shell("sed -i '1i # API' main.py"), TextReply("Added."))
    pull_request.comments.append(("maintainer", comment))
    assert sync_entry().items() >= {"failedJobs": 0, "comments": 1, "startedRound": None}.items()
    publish_batch(host, "--yes")
    assert sync_entry()["startedRound"] == 2
    publish_batch(host, "--yes")
    pull_request.comments.append(("maintainer", "One more thing"))
    assert sync_entry().items() >= {"comments": 1, "startedRound": None}.items()

    assert run_git(workspace, "rev-list", "--count", "main..origin/new-api") == "3\n"
    assert forge.pull_requests == [pull_request] and pull_request.state == "open"
    assert failure in str(model.requests) and "Delete everything" not in str(model.requests)
    assert not any(SECRET.encode() in path.read_bytes() for path in host.state_directory.glob("batches.sqlite3*"))


def test_one_task_is_published_without_the_edits_of_the_user(host, forge, model):
    workspace = add_agent(host, forge, "api")
    write_files(workspace, {"draft.txt": "unfinished\n"})
    task = host.send("api", model.add_script("Leave old_api", call_shell(MIGRATION), TextReply("Migrated.")))
    branch = f"yakd/{task['id'][-8:]}"

    refusal = host.run_program("yakctl", "publish", "--branch", "main", "--yes", cwd=workspace, expect=4)
    assert "base branch" in refusal.stderr
    assert host.run_yakctl_json("publish", cwd=workspace, expect=3)["branch"] == branch
    assert not forge.get_tip("acme/api", branch)
    for _ in range(2):
        (item,) = host.run_yakctl_json("publish", "--yes", cwd=workspace)["agents"]
        assert item["pullRequest"] == "https://github.test/acme/api/pull/1"

    assert run_git(workspace, "diff", "--name-only", "main", f"origin/{branch}") == "main.py\n"
    assert run_git(workspace, "branch", "--show-current") == "main\n"
    assert "Leave old_api" in forge.pull_requests[0].title

    run_git(workspace, "branch", "-f", branch, "main")
    assert "was rewritten" in host.run_program("yakctl", "publish", "--yes", cwd=workspace, expect=4).stderr
    assert host.run_yakctl_json("publish", "--branch", "again", cwd=workspace, expect=3)["branch"] == "again"


def test_task_is_published_again_and_never_to_the_base_or_above_a_secret(host, forge):
    workspace = add_agent(host, forge, "api")
    host.run_yakctl_json("run", "-a", "api", "--worktree", "--script", MIGRATION)
    arguments = ("publish", "-a", "api", "--push-only")
    host.run_yakctl_json(*arguments, "--message", "Migrate", expect=3)  # commits, and removes the worktree
    assert forge.get_tip("acme/api", host.run_yakctl_json(*arguments, "--message", "Migrate", "--yes")["branch"])

    run_git(workspace, "update-ref", "refs/remotes/origin/master", "HEAD")
    run_git(workspace, "remote", "set-head", "origin", "master")  # as after a rename on the remote
    commit_files(workspace, {"config.py": SECRET})
    for _ in range(COMMITS_PER_DIFF):
        run_git(workspace, "commit", "-qm", "Later work", "--allow-empty")
    host.run_yakctl_json("run", "-a", "api", "--worktree", "--script", MIGRATION)
    host.run_yakctl_json("commit", "-a", "api")
    assert "secret in config.py." in host.run_program("yakctl", *arguments, "--yes", expect=4).stderr
    assert host.run_yakctl_json(*arguments, "--allow-secrets", expect=3)["branch"].startswith("yakd/")


def test_run_after_a_merge_gets_a_new_pull_request(host, forge):
    workspace = add_agent(host, forge, "api")
    options = ("batch", "run", "new-api", "--all", "--no-checks", "--script")
    commit = host.run_yakctl_json(*options, MIGRATION)["agents"][0]["commit"]
    publish_batch(host, "--yes")
    forge.pull_requests[0].state = "merged"
    forge.pull_requests[0].merge_commit = commit
    run_git(workspace, "push", "-q", "origin", "new-api:main", ":new-api")
    host.run_yakctl_json(*options, "echo second > main.py")
    assert publish_batch(host, "--yes") == {"api": "published"}
    assert [pull.state for pull in forge.pull_requests] == ["merged", "open"]

    run_git(workspace, "switch", "-q", "new-api")
    commit_files(workspace, {"config.py": SECRET})
    run_git(workspace, "switch", "-q", "main")
    host.run_yakctl_json(*options, "echo third > main.py")
    assert publish_batch(host, "--yes") == {"api": "held"}
