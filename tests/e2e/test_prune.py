"""`yakctl prune` deletes all of an old task and keeps what is needed, and dead Copilot sessions are deleted."""

import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.e2e.test_breaking_changes import WRONG_SLUG, Library
from tests.support.agent import AgentClient, get_input_request
from tests.support.batches import BatchClient
from tests.support.delegation import create_catalog
from tests.support.host import get_task_state, wait_until
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import TextReply, ToolCall, call_shell
from tests.support.terminal import spawn_on_terminal
from yak.cli.client.connection import ControlClient
from yak.wire.errors import YakError
from yak.wire.models.pruning import PruneResult
from yak.wire.protocol.control import CallAgent, PruneTasks
from yak.wire.protocol.operations import PruneAgentTasks
from yak.wire.state.paths import HostPaths
from yak.wire.state.sessions import SessionStore

MARKER = "zebra-crossing"


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()


def prune_agents(*agents, before=None):
    command = PruneTasks(before or datetime.now(UTC), [agent.id for agent in agents])
    return agents[0].host.call_control(command, PruneResult)


def get_agent_directory(agent):
    return HostPaths.locate(None, None, agent.host.env).get_agent_directory(agent.id, agent.workspace)


def list_task_ids(agent):
    page = agent.host.http.get(f"/agents/{agent.id}/tasks").raise_for_status().json()
    task_ids = {task["id"] for task in page.get("tasks", [])}
    assert page.get("totalSize", 0) == len(task_ids)
    return task_ids


def list_session_directories(agent):
    """Return the runtime's directories of the sessions that ran in the workspace or in a worktree of `agent`."""
    files = (agent.host.root / "home/.copilot/session-state").glob("*/workspace.yaml")
    prefixes = (f"{agent.workspace}\n", str(get_agent_directory(agent)))
    return {file.parent for file in files if any(prefix in file.read_text() for prefix in prefixes)}


def list_kept_reasons(result):
    return {task.id: task.reason for agent in result.agents for task in agent.kept}


def create_file(agent, name, **options):
    return agent.run_task(call_shell(f"echo new > {name}"), TextReply("Done."), **options)


def test_nothing_of_a_pruned_task_stays_on_disk(copilot_host, model):
    host = copilot_host
    agent = AgentClient(host, model, files={"notes.txt": "Old text\n"})
    prompt = model.add_script(MARKER, call_shell(f"echo {MARKER} > notes.txt"), TextReply(f"Wrote {MARKER}."))
    parts = [{"text": f"{prompt} {'padding ' * 5000}"}]
    task = agent.post_parts(parts, {"Idempotency-Key": MARKER}).json()["task"]
    agent.run_slash_command("/undo")
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as webhook:
        config = {"url": f"http://127.0.0.1:{webhook.server_port}/{MARKER}"}
        host.http.post(f"/agents/{agent.id}/tasks/{task['id']}/pushNotificationConfigs", json=config).raise_for_status()
        assert "push notification" in list_kept_reasons(prune_agents(agent))[task["id"]]
        webhook.handle_request()
    wait_until(lambda: host.call_control(PruneTasks(datetime.now(UTC), dry_run=True), PruneResult).tasks)
    directory = get_agent_directory(agent)
    blob_directory = directory / "journals/workspace/git"

    def read_blobs():
        command = ["git", "--git-dir=.", "cat-file", "--batch-all-objects", "--batch"]
        return subprocess.check_output(command, cwd=blob_directory).decode(errors="replace")

    assert MARKER in read_blobs()
    assert [row["id"] for row in host.run_yakctl_json("history")] == [task["id"]]
    assert host.run_yakctl_json("prune", "--older-than", "90d")["tasks"] == 0
    preview = host.run_yakctl_json("prune", "--older-than", "0s", "--dry-run")
    assert (preview["tasks"], preview["conversations"], list_task_ids(agent)) == (1, 1, {task["id"]})

    result = host.run_yakctl_json("prune", "--older-than", "0s")

    assert (result["tasks"], result["conversations"], list_task_ids(agent)) == (1, 1, set())
    assert result["freedBytes"] > 80_000
    assert MARKER not in read_blobs()
    files = [*host.state_directory.rglob("*"), *(host.root / "home/.copilot").rglob("*")]
    assert [file for file in files if file.is_file() and MARKER.encode() in file.read_bytes()] == []
    assert host.run_yakctl_json("history") == []
    host.stop()
    with closing(sqlite3.connect(directory / "tasks.sqlite3")) as database:
        for table in ("tasks", "entries", "sends", "push_configs", "tool_calls", "change_states"):
            assert database.execute(f"SELECT * FROM {table}").fetchall() == []


def test_newer_task_keeps_its_undo_and_its_conversation(create_agent):
    agent = create_agent()
    first = create_file(agent, "first.txt")
    before = datetime.now(UTC)
    second = create_file(agent, "second.txt")

    result = prune_agents(agent, before=before)

    assert (result.tasks, result.conversations, list_task_ids(agent)) == (1, 0, {second["id"]})
    assert agent.run_slash_command("/undo")["deleted"] == ["second.txt"]
    assert (agent.workspace / "first.txt").exists()
    prompt = agent.add_script(TextReply("Done."))
    assert get_task_state(agent.send(prompt)) == "COMPLETED"
    assert first["history"][0]["parts"][0]["text"] in agent.model.get_last_request(prompt).text


def test_attachments_are_deleted_with_their_task_while_the_conversation_stays(create_agent):
    agent = create_agent()

    def attach_file(name, *steps):
        parts = [{"text": agent.add_script(*steps, TextReply("Done."))}, {"raw": "dGV4dA==", "filename": name}]
        return agent.post_parts(parts).json()["task"]

    def list_attachments():
        return {path.name.partition("-")[2] for path in get_agent_directory(agent).glob("attachments/*/*")}

    attach_file("old.txt")
    waiting_task = attach_file("waiting.txt", call_shell("git push nowhere"))
    assert (prune_agents(agent).conversations, list_attachments()) == (0, {"waiting.txt"})
    before = datetime.now(UTC)
    agent.send("deny", taskId=waiting_task["id"])
    attach_file("new.txt")
    assert (prune_agents(agent, before=before).tasks, list_attachments()) == (0, {"waiting.txt", "new.txt"})


def test_needed_tasks_are_kept_and_named(create_agent):
    agent = create_agent()
    worktree_task = create_file(agent, "new.txt", metadata={"worktree": True})
    batch = BatchClient(agent.host, f"prune-{agent.id}")
    entry = batch.run(agent.id, text=agent.add_script(call_shell("echo new > b.txt"), TextReply("Done.")))[agent.id]
    assert (entry.state, list_session_directories(agent)) == ("committed", set())
    waiting_task = agent.run_task(ToolCall("ask_user", question="Which?"), TextReply("Done."))
    agent.run_yakctl_json("ask", agent.add_script(TextReply("Yes.")))

    result = prune_agents(agent)

    assert (result.tasks, result.conversations) == (1, 1)
    assert list_kept_reasons(result) == {
        worktree_task["id"]: f"Its worktree {worktree_task['id'][-8:]} is not applied or discarded.",
        entry.task: f"{agent.id} is committed in the batch {batch.name}.",
        waiting_task["id"]: "It has not ended.",
    }
    assert get_input_request(agent.get_task(waiting_task)) == get_input_request(waiting_task)
    assert get_task_state(agent.send("Red", taskId=waiting_task["id"])) == "COMPLETED"
    assert agent.run_slash_command("/worktree apply")["files"] == ["new.txt"]
    batch.discard()
    assert (prune_agents(agent).tasks, list_session_directories(agent)) == (3, set())
    assert get_task_state(create_file(agent, "later.txt")) == "COMPLETED"


def test_task_of_an_open_request_is_kept(create_agent):
    app, library = create_catalog(create_agent, ("--requests", "person"), ())
    ledger = LedgerClient(app.host)
    goal = library.add_script(call_shell("echo new > slug.py"), TextReply("Built."))
    request = ledger.wait_for_request(ledger.create_request(app.id, library.id, goal=goal))
    task = library.wait_for_state(request["tasks"][0], "COMPLETED")

    result = prune_agents(app, library)

    assert (result.tasks, list_kept_reasons(result)) == (0, {task["id"]: f"The request {request['id']} is open."})
    assert result.requests.deleted == 0

    app.host.run_yakctl_json("request", "withdraw", request["id"], "-a", app.id)
    arguments = ("prune", "--older-than", "0s", "-a", app.id, "-a", library.id)
    wait_until(
        lambda: "Would delete 1 ended request." in app.host.run_program("yakctl", *arguments, "--dry-run").stdout
    )
    assert app.host.run_yakctl_json(*arguments)["requests"]["deleted"] == 1
    app.host.run_program("yakctl", "request", "show", request["id"], expect=5)


def test_breaking_change_is_kept_until_it_is_gone(create_agent):
    library = Library(create_agent)
    library.add_consumer()
    task = library.change_module(WRONG_SLUG, wait=False)
    library.agent.host.wait_for_state(library.agent.id, task["id"], "COMPLETED", timeout=180)

    assert list_kept_reasons(prune_agents(library.agent)) == {task["id"]: "Its breaking change waits for a decision."}
    library.agent.run_slash_command("/undo")
    assert (prune_agents(library.agent).tasks, library.list_exports()) == (1, [])
    assert library.agent.run_slash_command("/checkpoint")


def test_new_session_deletes_only_the_sessions_that_yakd_created(create_agent):
    agent = create_agent()
    agent.run_task(TextReply("Done."))
    (imported_session,) = list_session_directories(agent)
    directory = get_agent_directory(agent)
    for record in (directory / "created-sessions").iterdir():
        record.unlink()  # An import stores only the session's id.

    assert prune_agents(agent).conversations == 0
    assert SessionStore(directory).get("main").id == imported_session.name
    agent.run_slash_command("/new-session")
    agent.run_task(TextReply("Done."))
    agent.run_yakctl_json("ask", agent.add_script(TextReply("Yes.")))
    assert len(list_session_directories(agent)) == 3
    agent.run_slash_command("/new-session")

    assert list_session_directories(agent) == {imported_session}
    assert (imported_session / "events.jsonl").exists()


def test_session_that_a_kill_left_behind_is_pruned(create_agent):
    agent = create_agent()
    agent.run_task(TextReply("Done."))
    SessionStore(get_agent_directory(agent)).remove("main")  # the first step of `/new-session`
    agent.host.run_program("yakctl", "restart", agent.id)

    result = prune_agents(agent, before=datetime(2020, 1, 1, tzinfo=UTC))

    assert (result.tasks, result.conversations, list_session_directories(agent)) == (0, 1, set())


def test_selection_confirmation_and_sleep(host):
    host.add_agent("app", "--backend", "echo", "--catalog", "shop")
    host.register_agents(["lib", "unused"], backend="echo")
    task_ids = {agent: host.send(agent, "Hello")["id"] for agent in ("app", "lib")}
    host.stop()
    host.start()

    for answer, exit_code in (("n", 4), ("y", 0)):
        with spawn_on_terminal(host, "prune", "--older-than", "0s", "--catalog", "shop") as (process, terminal):
            assert "Would delete 1 task and 0 conversations" in terminal.read_until("[y/N]")
            terminal.send_keys(f"{answer}\n")
            assert process.wait(60) == exit_code

    assert [row["id"] for row in host.run_yakctl_json("history")] == [task_ids["lib"]]
    wait_until(lambda: not any(agent.pid for agent in host.list_agents()))
    host.run_program("yakctl", "prune", "--older-than", "90", expect=2)
    host.run_program("yakctl", "prune", "--older-than", "2999-01-01", expect=2)
    host.run_program("yakctl", "prune", "--older-than", "0s", "-a", "lib", "-a", "missing", expect=5)
    now = datetime.now(UTC)
    with pytest.raises(YakError, match="Only the host"):
        host.call_control(CallAgent("lib", PruneAgentTasks(now, now, False, {}, {})))
    mcp_client = ControlClient(HostPaths.locate(None, None, host.env), mcp=True)
    with mcp_client, pytest.raises(YakError, match="Only a person"):
        mcp_client.call(PruneTasks(now), PruneResult)
    assert host.get_task("lib", task_ids["lib"])


def test_state_of_a_removed_agent_is_deleted_unless_it_has_a_worktree(copilot_host, model):
    host = copilot_host
    plain, isolated = AgentClient(host, model), AgentClient(host, model, "--worktree")
    for agent in plain, isolated:
        create_file(agent, "new.txt")
    before_removal = datetime.now(UTC).isoformat()
    for agent in plain, isolated:
        host.run_yakctl_json("remove", agent.id)
    assert host.run_yakctl_json("prune", "--older-than", before_removal)["removedAgents"] == []

    arguments = ("prune", "--older-than", datetime.now(UTC).isoformat())
    preview = host.run_program("yakctl", *arguments, "--dry-run").stdout
    assert f"Would delete all the state of the removed agent {plain.id}." in preview
    assert list_session_directories(plain)
    results = {result["agent"]: result for result in host.run_yakctl_json(*arguments)["removedAgents"]}
    assert results[plain.id]["freedBytes"] > 0
    assert "has a worktree" in results[isolated.id]["kept"]
    assert list((host.state_directory / "agents").iterdir()) == [get_agent_directory(isolated)]
    assert not list_session_directories(plain)
    assert list_session_directories(isolated)
