"""Receipts, repairs and missions, through a host and the real runtime."""

from pathlib import Path

import psutil

from tests.support.agent import get_input_request
from tests.support.artifacts import get_changed_files, get_patch, get_receipt
from tests.support.host import get_result_text, get_status_text, get_task_state, run_git, wait_until
from tests.support.model_server import (
    Barrier,
    LengthCutoff,
    TextReply,
    ToolCall,
    call_shell,
    echo_prompt,
    echo_tool_result,
)

CHECK = "grep -q good value.txt"
FILES = {"value.txt": "good\n", "mine.txt": "one\n"}


def test_receipt_lists_only_the_tasks_own_writes(create_agent):
    agent = create_agent(files=FILES)
    barrier = Barrier()
    (agent.workspace / "dirty.txt").write_text("before\n")
    create = ToolCall("create", path=str(agent.workspace / "made.txt"), file_text="made\n")
    task = agent.run_task(call_shell("echo more >> value.txt"), [barrier, create], TextReply("Done."), wait=False)
    assert barrier.reached.wait(60)
    (agent.workspace / "mine.txt").write_text("saved meanwhile\n")
    barrier.release.set()
    task = agent.wait_for_state(task, "COMPLETED")
    assert get_changed_files(task) == {"value.txt": "modified", "made.txt": "added"}
    assert "+more" in get_patch(task)
    assert (get_receipt(task)["verdict"], get_receipt(task)["usage"]["toolCalls"]) == ("unverified", 2)


def test_read_only_task_takes_no_snapshot_and_runs_no_check(create_agent):
    agent = create_agent("--check", "touch checked", files=FILES)
    task = agent.run_task(call_shell("ls && git log --oneline"), TextReply("Seen."))
    assert [artifact["name"] for artifact in task["artifacts"]] == ["Result"]
    assert not (agent.workspace / "checked").exists()
    assert not list(agent.host.state_directory.glob(f"agents/{agent.id}-*/journals/*"))


def test_new_failure_is_repaired_and_the_note_is_saved(create_agent):
    agent = create_agent("--check", CHECK, files=FILES)

    def write_value(request):
        return call_shell(f"echo {'good again' if CHECK in request.prompt else 'bad'} > value.txt")

    task = agent.run_task(write_value, ToolCall("yak_remember", note="The value must stay good."), TextReply("Done."))
    receipt = get_receipt(task)
    assert (get_task_state(task), receipt["verdict"], receipt["repairs"]) == ("COMPLETED", "verified", 1)
    assert receipt["checks"] == [{"command": CHECK, "before": "passed", "after": "passed"}]
    metrics = agent.run_yakctl_json("metrics")
    assert (metrics["verdicts"], metrics["repairs"], metrics["toolCalls"]) == ({"verified": 1}, 1, 4)

    notes = agent.run_yakctl_json("notes")
    assert notes["notes"] == "- The value must stay good.\n"
    Path(notes["path"]).write_bytes("\ufeffMy own line.\r\n".encode())
    agent.run_slash_command("/new-session")
    assert "\nMy own line." in get_result_text(agent.run_task(echo_prompt))


def test_repairs_are_limited_and_run_prints_the_verdict(create_agent):
    check = f"{CHECK} || ! echo FAILED"
    agent = create_agent("--check", check, files=FILES)
    prompt = agent.add_script(
        call_shell("echo bad > value.txt"), ToolCall("yak_remember", note="Unproven."), TextReply("All good!")
    )
    process = agent.host.run_program("yakctl", "run", prompt, cwd=agent.workspace, expect=1)
    assert "+bad" in process.stdout
    assert "Verdict: broken, after 2 repairs" in process.stdout
    assert (agent.workspace / "value.txt").read_text() == "bad\n"
    assert agent.run_yakctl_json("notes")["notes"] == ""
    assert get_receipt(agent.run_yakctl_json("verify", expect=1))["verdict"] == "already-failing"
    script_task = agent.run_yakctl_json("run", "--script", "echo x > other.txt", expect=0)
    assert get_receipt(script_task)["verdict"] == "already-failing"
    (agent.workspace / "value.txt").write_text("good\n")
    output = agent.host.run_program("yakctl", "verify", cwd=agent.workspace).stdout
    assert (output.count(check), output.splitlines()[-1]) == (1, "Verdict: verified")


def test_checks_are_subject_to_the_policy(create_agent):
    agent = create_agent("--policy", "ask", "--check", "touch checked", files=FILES)
    task = agent.run_task(call_shell("echo more >> value.txt"), TextReply("Done."))
    assert "touch checked" in get_input_request(agent.send("approve", taskId=task["id"]))["question"]
    receipt = get_receipt(agent.send("deny", taskId=task["id"]))
    assert (receipt["verdict"], "denied" in receipt["reasons"][-1]) == ("unverified", True)
    assert "No checks were found" not in " ".join(receipt["reasons"])
    assert not (agent.workspace / "checked").exists()
    agent.run_yakctl_json("set", agent.id, "--policy", "read-only")
    assert "read-only" in get_status_text(agent.send("/verify"))


def test_cancelled_task_gets_a_receipt_without_another_tasks_changes(create_agent):
    agent = create_agent(files=FILES)
    paused_task = agent.run_task(call_shell("touch first"), ToolCall("ask_user", question="Go on?"))
    assert get_changed_files(agent.run_task(call_shell("touch second"), TextReply("Done."))) == {"second": "added"}
    cancelled = agent.cancel_task(paused_task)
    assert (get_task_state(cancelled), get_changed_files(cancelled)) == ("CANCELED", {"first": "added"})


def test_interrupted_task_gets_a_receipt(create_agent):
    agent = create_agent(files=FILES)
    task = agent.run_task(call_shell("touch half; sleep 60"), wait=False)
    wait_until((agent.workspace / "half").exists)
    psutil.Process(agent.host.get_agent(agent.id)["pid"]).kill()
    task = agent.wait_for_state(task, "FAILED")
    assert ("interrupted" in get_status_text(task), get_changed_files(task)) == (True, {"half": "added"})


def test_plan_changes_nothing_until_approved(create_agent):
    agent = create_agent(files=FILES)
    prompt = agent.add_script(call_shell("touch planned"), TextReply("I will touch one file."))
    task = agent.run_yakctl_json("run", "--plan", prompt, expect=3)
    assert "I will touch one file." in get_input_request(task)["question"]
    assert get_task_state(agent.send("deny too bold", taskId=task["id"])) == "INPUT_REQUIRED"
    assert "too bold" in agent.model.get_last_request(prompt).prompt
    assert run_git(agent.workspace, "status", "--porcelain") == ""
    assert get_changed_files(agent.send("approve", taskId=task["id"])) == {"planned": "added"}
    assert get_task_state(agent.send("deny", taskId=agent.send(f"/plan {prompt}")["id"])) == "CANCELED"


def test_mission_enforces_its_file_limit(create_agent):
    agent = create_agent(files=FILES)
    create_calls = [ToolCall("create", path=str(agent.workspace / f"{name}.txt"), file_text="x") for name in "abcd"]
    task = agent.run_yakctl_json("mission", "tests", agent.add_script(*create_calls, echo_tool_result))
    assert (list(get_changed_files(task)), "at most 3 files" in get_result_text(task)) == (
        ["a.txt", "b.txt", "c.txt"],
        True,
    )

    task = agent.run_yakctl_json(
        "mission", "simplify", agent.add_script(call_shell("touch e f g h"), TextReply("Done.")), expect=1
    )
    assert "undone" in get_status_text(task)
    assert not (agent.workspace / "e").exists()
    assert "dead-code" in agent.run_yakctl_json("mission", "nonsense", expect=2)["error"]["message"]


def test_undo_is_reported_to_the_model_once(create_agent):
    agent = create_agent(files=FILES)
    agent.run_task(call_shell("echo more >> value.txt"), TextReply("Done."))
    agent.run_yakctl_json("undo")
    first, second = (get_result_text(agent.run_task(echo_prompt)) for _ in range(2))
    assert ('asked to: "value.txt"' in first, "An undo" in second) == (True, False)


def test_cached_pass_is_invalidated_by_a_changed_dependency(create_agent, tmp_path):
    script = f"echo >> {tmp_path}/runs; grep -q good node_modules/a/b || ! echo FAILED"
    files = {".gitignore": "node_modules\n", "check.sh": script}
    agent = create_agent("--policy", "open", "--check", "sh check.sh", files=files)
    (dependency := agent.workspace / "node_modules/a/b").parent.mkdir(parents=True)
    dependency.write_text("good")
    for name in "ab":
        assert get_receipt(agent.run_task(call_shell(f"touch {name}"), TextReply("Done.")))["verdict"] == "verified"
    assert (tmp_path / "runs").read_text() == "\n" * 3
    dependency.write_text("bad")
    receipt = get_receipt(agent.run_task(call_shell("touch c"), TextReply("Done.")))
    assert (receipt["verdict"], receipt["repairs"]) == ("already-failing", 0)


def test_edit_of_a_check_script_is_suspect(create_agent):
    agent = create_agent("--check", "sh ./ci.sh", files=FILES | {"ci.sh": CHECK})
    receipt = get_receipt(agent.run_task(call_shell("echo bad > value.txt; echo true > ci.sh"), TextReply("Done.")))
    assert (receipt["verdict"], receipt["reasons"]) == ("suspect", ["The check's script ci.sh changed."])


def test_yakctl_prints_verdict_reasons_once(create_agent):
    agent = create_agent("--check", "sh ./ci.sh", files=FILES | {"ci.sh": CHECK})
    agent.model.add_script("weaken it", call_shell("echo true > ci.sh"), TextReply("Done."))
    run_process = agent.host.run_program("yakctl", "run", "weaken it", cwd=agent.workspace)
    (task,) = agent.host.run_yakctl_json("tasks", cwd=agent.workspace)
    show_process = agent.host.run_program("yakctl", "show", task["id"], cwd=agent.workspace)
    assert [
        (process.stdout + process.stderr).count("script ci.sh changed") for process in (run_process, show_process)
    ] == [1, 1]


def test_repeatedly_truncated_answer_fails_and_is_stored(create_agent, monkeypatch):
    agent = create_agent(files=FILES)
    monkeypatch.setattr(agent.model, "default", [TextReply("more "), LengthCutoff()])
    task = agent.run_task([TextReply("Much "), LengthCutoff()])
    assert (get_task_state(task), get_result_text(task)) == ("FAILED", "Much more more ")
    assert "length limit" in get_status_text(task)
