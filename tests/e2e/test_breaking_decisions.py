"""A person decides on a breaking change, and a batch runs libraries before their consumers."""

import shlex

import pytest

from tests.e2e.test_breaking_changes import SLUG, WRONG_SLUG, Library, call_write
from tests.support.agent import AgentClient
from tests.support.artifacts import get_receipt
from tests.support.batches import BatchClient
from tests.support.forge_server import serve_forges
from tests.support.host import HostProcess, run_git, wait_until, write_files
from tests.support.model_server import FakeModelServer, TextReply, call_shell
from yak.cli.client.connection import ControlClient
from yak.wire.errors import YakError
from yak.wire.protocol.batch_commands import DecideBreakingChange
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import SendMessage
from yak.wire.state.paths import HostPaths

RENAMED_SLUG = SLUG.replace("def slug", "def slugify")
ALIASED_SLUG = f"{RENAMED_SLUG}\n\nslug = slugify\n"
ADAPT_COMMAND = "sed -i 's/[.]slug(/.slugify(/' test_project.py"
DONE = TextReply("Done.")


@pytest.fixture(scope="module")
def forge(tmp_path_factory):
    with serve_forges(tmp_path_factory.mktemp("remotes")) as server:
        yield server


@pytest.fixture(scope="module")
def create_agent(tmp_path_factory, copilot_runtime_path, forge):
    root = tmp_path_factory.mktemp("decisions")
    with FakeModelServer() as model:
        host = HostProcess(root, COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env, **forge.env)
        write_files(root, {"home/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})
        try:
            host.start()
            yield lambda *flags, files=None: AgentClient(host, model, *flags, files=files)
        finally:
            host.close()


def list_entries(agent):
    return agent.run_yakctl_json("inbox", "-a", agent.id)


def send_choice(agent, choice, *replies):
    """Answer the only inbox entry of `agent`, with a note that the model answers with `replies`."""
    (entry,) = list_entries(agent)
    return agent.host.run_yakctl_json("reply", entry["id"][-8:], choice, agent.add_script(*replies or [DONE]))


def make_compatible(agent, *replies):
    return agent.wait_for_state({"id": send_choice(agent, "compatible", *replies)["newTask"]}, "COMPLETED")


def test_entry_survives_a_kill_follows_undo_and_is_answered_once(create_agent):
    library = Library(create_agent)
    agent = library.agent
    host = agent.host
    app = library.add_consumer()
    task = library.change_module(RENAMED_SLUG)
    host.process.kill()
    wait_until(lambda: not host.list_processes())  # or the next host would wake the actor, to mask its logs
    host.start()

    (entry,) = list_entries(agent)
    assert (entry["id"], entry["kind"], entry["choices"]) == (task["id"], "breaking", ["compatible", "adapt", "accept"])
    assert f"  {app.id}: " in entry["question"]
    assert "test_slug" in entry["question"]
    assert host.get_agent(agent.id)["pid"] is None
    undo = agent.run_yakctl_json("undo")
    assert list_entries(agent) == []
    agent.run_yakctl_json("undo", undo["checkpoint"])
    assert list_entries(agent) == [entry]
    run_git(agent.workspace, "stash")
    assert list_entries(agent) == []
    run_git(agent.workspace, "stash", "pop")
    assert list_entries(agent) == [entry]

    command = DecideBreakingChange(agent.id, entry["id"], entry["requestId"], "accept")
    with (
        ControlClient(HostPaths.locate(None, None, host.env), mcp=True) as client,
        pytest.raises(YakError, match="Only a person"),
    ):
        client.call(command, object)
    with pytest.raises(YakError, match="Only the host"):
        host.call_control(CallAgent(agent.id, SendMessage(b"{}", library_baseline=str(app.workspace))))
    assert "compatible, adapt, accept" in host.run_program("yakctl", "reply", entry["id"], "yes", expect=2).stderr
    host.run_program("yakctl", "reply", entry["id"], "Accept, version 2 drops it")

    assert list_entries(agent) == []
    assert "accept: version 2 drops it" in host.run_program("yakctl", "show", entry["id"], "-a", agent.id).stdout
    with pytest.raises(YakError, match="no longer waits"):
        host.call_control(command)
    wait_until(lambda: not library.list_exports())


def test_compatibility_is_checked_against_the_library_before_the_first_change(create_agent):
    library = Library(create_agent)
    agent = library.agent
    app = library.add_consumer()
    task = library.change_module(RENAMED_SLUG, metadata={"worktree": True})

    make_compatible(agent, DONE)
    assert "has not made it compatible" in list_entries(agent)[0]["question"]
    prompt = agent.model.get_last_request("Make the library compatible").prompt
    assert f'[{{"consumer":"{app.id}","newlyFailing":[' in prompt
    assert get_receipt(make_compatible(agent, call_write("NOTES.md", "Renamed."), DONE))["verdict"] == "breaking"
    receipt = get_receipt(make_compatible(agent, call_write(library.module_path, ALIASED_SLUG), DONE))

    assert (receipt["verdict"], receipt["worktree"]) == ("verified", task["id"][-8:])
    assert [report["verdict"] for report in receipt["consumers"]] == ["verified"]
    assert (agent.workspace / library.module_path).read_text() == SLUG
    assert list_entries(agent) == []


def test_entry_follows_apply_and_ends_with_discard(create_agent):
    library = Library(create_agent)
    agent = library.agent
    library.add_consumer()
    library.change_module(WRONG_SLUG, metadata={"worktree": True})
    assert "in the worktree" in list_entries(agent)[0]["question"]
    agent.run_slash_command("/worktree discard --yes")
    assert (list_entries(agent), library.list_exports()) == ([], [])

    library.change_module(WRONG_SLUG, metadata={"worktree": True})
    checkpoint = agent.run_slash_command("/worktree apply")["checkpoint"]
    assert "in the workspace" in list_entries(agent)[0]["question"]
    agent.run_slash_command(f"/undo {checkpoint}")
    assert list_entries(agent) == []


def test_committed_change_is_fixed_on_its_branch_and_returns_if_the_fix_is_discarded(create_agent):
    library = Library(create_agent)
    agent = library.agent
    library.add_consumer()
    task = library.change_module(RENAMED_SLUG, metadata={"worktree": True})
    commit = agent.run_yakctl_json("commit", task["id"], "--branch", "rename")["commit"]
    assert "in the branch rename" in list_entries(agent)[0]["question"]

    receipt = get_receipt(make_compatible(agent, call_write(library.module_path, ALIASED_SLUG), DONE))

    assert (receipt["verdict"], receipt["base"], list_entries(agent)) == ("verified", commit, [])
    agent.run_slash_command("/worktree discard --yes")
    assert [entry["id"] for entry in list_entries(agent)] == [task["id"]]


def test_adapting_batch_runs_against_the_changed_library(create_agent, forge):
    library = Library(create_agent)
    app = library.add_consumer("--max-repairs", "0")
    library.add_consumer(body="pass")
    forge.add_remote(app.workspace)
    task = library.change_module(RENAMED_SLUG, metadata={"worktree": True})

    name = send_choice(library.agent, "adapt", call_write("NOTES.md", "Nothing to do."), DONE)["batch"]

    assert list_entries(library.agent) == []
    (entry,) = app.run_yakctl_json("batch", "wait", name, expect=1)["agents"]
    assert (entry["agent"], entry["state"], entry["verdict"]) == (app.id, "failed", "broken")
    assert "+def slugify" in app.model.get_last_request("Adapt this repository").prompt
    instruction = app.model.add_script("Use the new name, slugify", call_shell(ADAPT_COMMAND), DONE)
    (entry,) = app.run_yakctl_json("batch", "retry", name, instruction)["agents"]
    assert entry["state"] == "committed"
    assert [(wait["agent"], wait["task"]) for wait in entry["waitsFor"]] == [(library.agent.id, task["id"])]
    assert f"Waits for {library.agent.id} (task " in app.host.run_program("yakctl", "batch", "status", name).stdout
    app.run_yakctl_json("batch", "publish", name, "--yes")
    assert f"- `{library.agent.id}`: no pull request yet" in forge.pull_requests[-1].body
    app.run_yakctl_json("batch", "discard", name, "--yes")
    assert not list(app.host.state_directory.glob(f"batch-libraries/**/{library.name}"))


def build_rename_script(library, consumer_command):
    rename_command = f"printf %s {shlex.quote(RENAMED_SLUG)} > {library.module_path}"
    return f"if [ -d {library.name} ]; then {rename_command}; else {consumer_command}; fi"


def test_batch_that_adapts_its_own_consumers_needs_no_decision(create_agent, forge):
    library = Library(create_agent)
    agent = library.agent
    app = library.add_consumer()
    for member in (agent, app):
        forge.add_remote(member.workspace)
    batch = BatchClient(agent.host, "rename")

    entries = batch.run(app.id, agent.id, script=build_rename_script(library, ADAPT_COMMAND))

    assert (entries[agent.id].verdict, entries[agent.id].held) == ("breaking", False)
    assert (entries[app.id].state, entries[app.id].verdict) == ("committed", "verified")
    assert list_entries(agent) == []
    report = agent.run_yakctl_json("batch", "publish", "rename", "--yes")
    items = {item["agent"]: item for item in report["agents"]}
    url = items[agent.id]["pullRequest"]
    assert [wait["pullRequest"] for wait in items[app.id]["waitsFor"]] == [url]
    assert f"- `{agent.id}`: {url}" in forge.pull_requests[-1].body
    forge.pull_requests[-2].state = "merged"
    agent.run_yakctl_json("batch", "sync", "rename")
    assert batch.wait()[app.id].waits_for == []


@pytest.mark.parametrize("choice", ["compatible", "adapt", "accept"])
def test_breaking_commit_is_held_until_it_is_resolved(create_agent, choice):
    library = Library(create_agent)
    agent = library.agent
    app = library.add_consumer()
    batch = BatchClient(agent.host, f"held-{choice}")
    entries = batch.run(app.id, agent.id, script=build_rename_script(library, "true"))
    assert (entries[agent.id].held, entries[agent.id].breaks) == (True, [app.id])
    assert f"still fails against the changed library {agent.id}" in entries[app.id].detail
    assert f"in the batch {batch.name}" in list_entries(agent)[0]["question"]
    call = call_shell(ADAPT_COMMAND) if choice == "adapt" else call_write(library.module_path, ALIASED_SLUG)

    decision = send_choice(agent, choice, call, DONE)

    BatchClient(agent.host, decision["batch"] or batch.name).wait()
    entry = batch.wait()[agent.id]
    assert (entry.state, entry.held, entry.breaks) == ("committed", False, [])
    assert entry.verdict == ("verified" if choice == "compatible" else "breaking")
    expected_source = ALIASED_SLUG if choice == "compatible" else RENAMED_SLUG
    assert run_git(agent.workspace, "show", f"{batch.name}:{library.module_path}") == expected_source
    assert list_entries(agent) == []


def test_cycle_and_failed_library_block_nothing(create_agent):
    library = Library(create_agent)
    agent = library.agent
    app = library.add_consumer()
    agent.run_yakctl_json("deps", "add", agent.id, app.id)

    entries = BatchClient(agent.host, "cycle").run(app.id, agent.id, script=f"test ! -d {library.name} && touch new.py")

    assert (entries[agent.id].state, entries[app.id].state) == ("failed", "committed")
    assert f"The library {agent.id} failed in this batch" in entries[app.id].detail
    assert entries[app.id].waits_for == []


def test_consumer_stays_queued_while_its_library_waits_for_a_person(create_agent):
    library = Library(create_agent)
    agent = library.agent
    app = library.add_consumer()
    prompt = agent.add_script(call_shell('eval "$(echo true)"'), DONE)

    status = agent.run_yakctl_json("batch", "run", "paused", prompt, "-a", app.id, "-a", agent.id, expect=3)

    entries = {entry["agent"]: entry for entry in status["agents"]}
    assert (entries[agent.id]["state"], entries[app.id]["state"]) == ("waiting", "queued")
    assert [wait["agent"] for wait in entries[app.id]["waitsFor"]] == [agent.id]
    assert {entry.state for entry in BatchClient(agent.host, "paused").cancel().values()} == {"failed"}
