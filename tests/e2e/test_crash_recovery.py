"""Kills every kind of process during real turns."""

import os
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import yak.wire
from tests.support.host import get_result_text, get_status_text, get_task_state, is_process_alive, wait_until
from tests.support.model_server import Barrier, TextReply, call_shell


def start_blocked_turn(host, model, workspace):
    """Start a turn that runs two background commands and blocks halfway through its answer.

    Return the task and the pids of the commands.
    """
    barrier = Barrier()
    background_command = (
        "(setsid sleep 600 >/dev/null 2>&1 & echo $! > pids); sleep 600 >/dev/null 2>&1 & echo $! >> pids"
    )
    prompt = model.add_script("the long job", call_shell(background_command), [TextReply("Half of it"), barrier])
    task = host.send("app", prompt, wait=False)
    wait_until(lambda: get_result_text(host.get_task("app", task["id"])), timeout=60)
    return task, [int(pid) for pid in (workspace / "pids").read_text().split()]


@pytest.mark.parametrize("killed_process", ["runtime", "actor", "host", "host, with the actor stopped"])
def test_kill_fails_the_running_turn_and_queued_tasks_still_run(copilot_host, model, killed_process):
    host = copilot_host
    workspace = host.add_agent("app")
    started_task, background_pids = start_blocked_turn(host, model, workspace)
    queued_tasks = [host.send("app", f"queued {ordinal}", wait=False) for ordinal in ("first", "second")]
    actor = psutil.Process(host.get_agent("app")["pid"])
    (runtime,) = actor.children()
    if "stopped" in killed_process:
        actor.suspend()
    {"runtime": runtime, "actor": actor}.get(killed_process, host.process).kill()
    wait_until(lambda: not any(map(is_process_alive, [runtime.pid, *background_pids])))
    if killed_process.startswith("host"):
        wait_until(lambda: not is_process_alive(actor.pid))
        host.start()
    wait_until(
        lambda: any("queued second" in request.prompt for request in model.requests)
    )  # without any client request
    ended_task = host.get_task("app", started_task["id"])
    assert (get_task_state(ended_task), get_result_text(ended_task)) == ("FAILED", "Half of it")
    assert ("runtime ended" if killed_process == "runtime" else "interrupted") in get_status_text(ended_task)
    queued_results = [
        get_result_text(host.wait_for_state("app", task["id"], "COMPLETED")) for task in queued_tasks
    ] == [
        "OK",
        "OK",
    ]
    assert queued_results
    assert [request.prompt.split()[-1] for request in model.requests] == ["job", "job", "first", "second"]


def test_calls_in_progress_at_an_actor_kill_return_the_stored_state(create_agent):
    agent = create_agent()
    barrier = Barrier()
    host = agent.host
    with ThreadPoolExecutor() as pool:
        stream_future = pool.submit(list, host.stream(agent.id, agent.add_script([TextReply("Partly"), barrier])))
        assert barrier.reached.wait(60)
        send_future = pool.submit(host.send, agent.id, "next in line")
        wait_until(lambda: host.get_agent(agent.id)["queued"])
        os.kill(host.get_agent(agent.id)["pid"], signal.SIGKILL)
        assert get_task_state(stream_future.result()[-1]["statusUpdate"]) == "FAILED"
        assert sum("task" in event for event in stream_future.result()) == 1
        assert get_result_text(send_future.result()) == "OK"


@pytest.mark.usefixtures("disable_fork_server")
def test_zygote_kill_affects_no_actor(host):
    host.add_agent("one", "--backend", "echo")
    host.add_agent("two", "--backend", "echo")
    host.send("one", "a")
    actor = psutil.Process(host.get_agent("one")["pid"])
    actor.parent().kill()
    assert [get_result_text(host.send(agent_id, "b")) for agent_id in ("one", "two")] == ["b", "b"]
    assert (host.get_agent("one")["pid"], host.get_agent("two")["restarts"]) == (actor.pid, 0)
    host.run_program("yakd", "stop")
    assert not is_process_alive(actor.pid)


@pytest.mark.usefixtures("disable_fork_server")
def test_launches_pending_at_a_zygote_kill_count_as_no_restart(host):
    agent_ids = [f"agent-{number}" for number in range(8)]
    host.register_agents(agent_ids, backend="echo")
    (zygote,) = host.process.children()
    zygote.suspend()
    with ThreadPoolExecutor(len(agent_ids)) as pool:
        tasks = pool.map(host.send, agent_ids, agent_ids)
        wait_until(lambda: all(agent.status == "starting" for agent in host.list_agents()))
        zygote.kill()
        assert list(map(get_result_text, tasks)) == agent_ids
    assert [agent.restarts for agent in host.list_agents()] == [0] * len(agent_ids)


def test_full_store_fails_its_agent_and_keeps_acknowledged_tasks(host):
    host.add_agent("one", "--backend", "echo")
    acknowledged_task = host.send("one", "acknowledged")
    resource.prlimit(host.get_agent("one")["pid"], resource.RLIMIT_FSIZE, (500_000, 500_000))
    with pytest.raises(AssertionError, match="has failed"):
        host.send("one", "x" * 1_000_000)
    assert "tasks.sqlite3 cannot be used" in host.get_agent("one")["error"]
    host.run_yakctl_json("restart", "one")
    assert host.run_yakctl_json("tasks", "-a", "one")[0]["id"] == acknowledged_task["id"]


def test_turn_timeout_fails_the_task_and_kills_its_commands(create_agent):
    agent = create_agent()
    agent.send("warm up")
    agent.run_yakctl_json("set", agent.id, "--turn-timeout", "3")
    task = agent.run_task(call_shell("echo $$ > pid; sleep 600"))
    assert get_task_state(task) == "FAILED"
    assert "deadline of 3 s" in get_status_text(task)
    wait_until(lambda: not is_process_alive(int((agent.workspace / "pid").read_text())), timeout=20)


def test_max_awake_1_queues_turns_but_serves_reads_and_cancels(unstarted_host, copilot_runtime_path, model):
    host = unstarted_host
    barrier = Barrier()
    host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), **model.env}
    host.start("--max-awake", "1")
    host.add_agent("one")
    host.add_agent("two")
    host.send("one", model.add_script("blocked turn", [barrier, TextReply("done")]), wait=False)
    assert barrier.reached.wait(60)
    cancelled_task = host.send("two", "dropped", wait=False)
    queued_task = host.send("two", "waiting", wait=False)
    assert get_task_state(host.run_yakctl_json("cancel", cancelled_task["id"], "-a", "two")) == "CANCELED"
    assert get_task_state(host.get_task("two", queued_task["id"])) == "SUBMITTED"
    barrier.release.set()
    host.wait_for_state("two", queued_task["id"], "COMPLETED")
    wait_until(lambda: host.get_agent("one")["pid"] is None)  # It has lost its runtime, so it sleeps.
    assert len(psutil.Process(host.get_agent("two")["pid"]).children()) == 1
    assert "yakd_runtimes 1.0" in host.http.get("/metrics").text
    host.send("one", "and now")
    assert "blocked turn" in model.get_last_request("and now").text


def test_restart_after_an_upgrade_finishes_the_turn_and_keeps_the_queue(
    unstarted_host, copilot_runtime_path, model, tmp_path
):
    host = unstarted_host
    barrier = Barrier()
    site_packages = tmp_path / "site"
    shutil.copytree(Path(yak.wire.__file__).parents[1], site_packages / "yak")
    host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), "PYTHONPATH": str(site_packages), **model.env}
    host.start().add_agent("app")
    running_task = host.send("app", model.add_script("blocked turn", [barrier, TextReply("finished")]), wait=False)
    queued_task = host.send("app", "queued", wait=False)
    assert barrier.reached.wait(60)
    with (site_packages / "yak/wire/ids.py").open("a") as source:
        source.write("# A later release.\n")
    assert "yakd restart" in host.run_program("yakctl", "list", expect=6).stderr
    with ThreadPoolExecutor() as pool:
        restart_future = pool.submit(host.run_program, "yakd", "restart")
        wait_until(lambda: not host.http.get("/catalog").json()["entries"])
        barrier.release.set()
        restart_future.result()
    assert get_result_text(host.get_task("app", running_task["id"])) == "finished"
    host.wait_for_state("app", queued_task["id"], "COMPLETED")
    assert host.run_yakctl_json("list")[0]["status"] == "ready"


@pytest.mark.usefixtures("disable_fork_server")
def test_turn_completes_in_a_host_with_pythonoptimize(unstarted_host, copilot_runtime_path, model):
    host = unstarted_host
    host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), "PYTHONOPTIMIZE": "1", **model.env}
    host.start().add_agent("app")
    task = host.send("app", model.add_script("list the files", call_shell("ls"), TextReply("listed")))
    assert get_result_text(task) == "listed"
