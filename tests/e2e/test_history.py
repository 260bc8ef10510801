"""The history lists, searches and totals the tasks of all agents, and its index follows their task stores."""

import shutil
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support.host import HostProcess, create_repository, is_process_alive, run_git, wait_until
from tests.support.saved_state import restore_state
from yak.wire.errors import YakError
from yak.wire.protocol import control
from yak.wire.protocol.history_commands import ListHistory
from yak.wire.protocol.history_feed import FeedCursor
from yak.wire.protocol.operations import ReadSummaries

SECRET = "q7Zr2-mK9xW4vB8nT3"


def list_history(host, **filters):
    page = host.call_control(ListHistory(**filters))
    assert page["incomplete"] == {}
    return page["tasks"]


def list_titles(host, **filters):
    return [task["title"] for task in list_history(host, **filters)]


def kill_process(pid):
    psutil.Process(pid).kill()
    wait_until(lambda: not is_process_alive(pid))


@pytest.fixture
def echo_host(host):
    host.register_agents(["app", "lib"], backend="echo")
    return host


def test_history_lists_filters_and_totals_all_agents(echo_host):
    host = echo_host
    host.call_control(control.UpdateAgent("lib", catalog="shop"))
    host.send("app", "Fix the\nLRUCache")
    host.send("lib", "Größe 100%")
    assert [(task["agent"], task["title"], task["state"]) for task in host.run_yakctl_json("history")] == [
        ("lib", "Größe 100%", "completed"),
        ("app", "Fix the LRUCache", "completed"),
    ]
    assert list_titles(host, text="cache FIX") == ["Fix the LRUCache"]
    assert list_titles(host, text="GRÖSSE %") == list_titles(host, catalog="shop") == ["Größe 100%"]
    assert list_titles(host, text="cache", agent="lib") == []
    assert host.run_yakctl_json("history", "--since", "2999-01-01") == []
    table = host.run_program("yakctl", "history", "--since", "1d", "--limit", "1")
    assert "Größe" in table.stdout
    assert "--limit shows more" in table.stderr
    totals = host.run_yakctl_json("history", "--totals")
    assert [(row["key"], row["tasks"]) for row in totals["agents"]] == [("app", 1), ("lib", 1)]
    assert "yesterday" in host.run_program("yakctl", "history", "--since", "yesterday", expect=2).stderr
    host.run_program("yakctl", "history", "-a", "unknown", expect=5)
    with pytest.raises(YakError, match="Only the host"):
        host.call_control(control.CallAgent("app", ReadSummaries(FeedCursor())))


def test_task_id_works_from_any_directory_and_history_follows_its_changes(host):
    workspace = host.add_agent("app", files={"a.txt": "a\n"})
    run_git(workspace, "config", "user.name", "Test")
    run_git(workspace, "config", "user.email", "test@example.com")
    other_workspace = host.add_agent("lib")
    task_id = host.run_yakctl_json("run", "-a", "app", "--script", "echo b > a.txt")["id"]
    (task,) = list_history(host)
    assert (task["verdict"], task["changes"], task["fileCount"]) == ("unverified", "pending", 1)
    host.run_yakctl_json("worktree", "apply", task_id, cwd=other_workspace)
    assert list_history(host)[0]["changes"] == "applied"
    assert host.run_yakctl_json("show", task_id)["id"] == task_id
    assert "+b" in host.run_program("yakctl", "diff", task_id[-8:], cwd=other_workspace).stdout
    undo = host.run_yakctl_json("undo", task_id[-8:], cwd=other_workspace)
    assert list_history(host)[0]["undone"]
    table = host.run_program("yakctl", "tasks", cwd=workspace).stdout
    assert table.splitlines()[1].split()[1:4] == ["completed", "(undone)", "unverified"]
    host.run_yakctl_json("undo", "-a", "app", undo["checkpoint"])
    commit = host.run_yakctl_json("commit", task_id[-8:], "--branch", "fix")["commit"]
    (task,) = list_history(host, text="a.txt")
    assert (task["undone"], task["committed"], task["commit"]) == (False, True, commit)
    assert "has ended" in host.run_program("yakctl", "cancel", task_id[-8:], expect=4).stderr
    assert "yakctl history" in host.run_program("yakctl", "show", "0123abcd", expect=5).stderr
    assert "last eight characters" in host.run_program("yakctl", "show", task_id[-4:], expect=5).stderr
    assert host.get_agent("lib")["pid"] is None


def test_history_is_complete_after_kills_and_wakes_no_actor(echo_host):
    host = echo_host
    host.send("app", "first")
    assert list_titles(host) == ["first"]
    host.send("app", "second")
    kill_process(host.get_agent("app")["pid"])
    assert list_titles(host) == ["second", "first"]
    host.send("lib", "third")
    kill_process(host.process.pid)
    result = host.run_program("yakctl", "history")
    assert "Started the host" in result.stderr
    assert list_titles(host) == ["third", "second", "first"]
    host.stop()
    host.start()
    assert list_titles(host) == ["third", "second", "first"]
    assert [agent.pid for agent in host.list_agents()] == [None, None]


def test_index_is_rebuilt_after_deletion_damage_or_deleted_tasks(echo_host):
    host = echo_host
    for text in ("first", "second"):
        host.send("app", text)
    assert list_titles(host) == ["second", "first"]
    index_path = host.state_directory / "history.sqlite3"
    damage_functions = [
        index_path.unlink,
        lambda: index_path.write_bytes(b"not a database" * 500),
        lambda: index_path.write_bytes(index_path.read_bytes()[:2048].ljust(index_path.stat().st_size, b"\xff")),
    ]
    for damage_index in damage_functions:
        host.stop()
        damage_index()
        assert list_titles(host.start()) == ["second", "first"]
    host.stop()
    (store_path,) = host.state_directory.glob("agents/app-*/tasks.sqlite3")
    with closing(sqlite3.connect(store_path)) as connection, connection:
        connection.execute("DELETE FROM tasks WHERE seq = 1")
    assert list_titles(host.start()) == ["second"]
    host.send("lib", "third")
    store_path.write_bytes(b"not a database" * 500)
    result = host.run_program("yakctl", "history")
    assert "third" in result.stdout
    assert "The history of app is incomplete" in result.stderr


def test_history_follows_a_move_and_a_removal(echo_host):
    host = echo_host
    host.send("app", "first")
    assert list_titles(host) == ["first"]
    workspace = shutil.move(host.root / "repos" / "app", host.root / "moved")
    host.call_control(control.MoveAgent(str(workspace), "app"))
    assert list_titles(host) == ["first"]
    host.call_control(control.RemoveAgent("app"))
    host.call_control(control.AddAgent(str(create_repository(host.root / "other")), "app"))
    assert list_titles(host) == []
    host.call_control(control.RemoveAgent("app"))
    host.call_control(control.AddAgent(str(workspace), "app"))
    assert list_titles(host) == ["first"]


@pytest.mark.parametrize("is_asleep", [False, True])
def test_index_holds_only_redacted_text(host, is_asleep):
    host.add_agent("app", "--backend", "echo", files={".env": f"DB_PASSWORD={SECRET}\n"})
    host.send("app", f"{'x ' * 95}{SECRET} {'y ' * 890}{SECRET}")
    if is_asleep:
        host.stop()
        (host.state_directory / "history.sqlite3").unlink(missing_ok=True)
        host.start()
    assert "[yakd-" in list_titles(host)[0]
    for path in host.state_directory.glob("history.sqlite3*"):
        assert SECRET[:8].lower().encode() not in path.read_bytes().lower()


def test_tasks_of_the_released_format_are_indexed_without_an_actor(tmp_path):
    saved_tasks = restore_state(tmp_path, "http://127.0.0.1:9")
    for path in tmp_path.glob("state/agents/*/summary.json"):
        path.unlink()  # so that the host resumes no task
    (tmp_path / "state" / "ledger.sqlite3").unlink()
    with closing(HostProcess(tmp_path)) as host:
        tasks = {task["id"]: task for task in list_history(host.start())}
        assert not any(agent.pid for agent in host.list_agents())
    by_name = {name: tasks[saved["task"]["id"]] for name, saved in saved_tasks.items() if "task" in saved}
    assert (by_name["undone"]["undone"], by_name["verified"]["undone"]) == (True, False)
    assert (by_name["broken"]["verdict"], by_name["worktree"]["changes"]) == ("broken", "pending")
    assert by_name["verified"]["usage"]["inputTokens"] > 0
