"""Drives a host of commit a83aa19 into every stored condition, kills it, and archives its state. See README.md."""

import json
import shutil
import socket
import sys
import tarfile
from pathlib import Path

import psutil

from tests.kit.host import Host, alive, state_of, until
from tests.kit.model import Model, call, hold, say, shell
from tests.kit.requests import Desk
from yak.actors.backends.runtime import find_runtime
from yak.wire.requests import SetContact

ROOT = Path("/yakd-fixture")
CHECK_SCRIPT = """\
echo "=========== short test summary info ==========="
echo "PASSED test_calc.py::test_add"
echo "FAILED test_calc.py::test_divide - assert 1 == 2"
if [ -e regression.txt ]; then
    echo "FAILED test_calc.py::test_parse - assert 1 == 2"
    echo "===== 2 failed, 1 passed, 1 skipped in 0.01s ====="
else
    echo "PASSED test_calc.py::test_parse"
    echo "===== 1 failed, 2 passed, 1 skipped in 0.01s ====="
fi
echo "calc.py:1:1: E501 line too long"
exit 1
"""
FILES = {
    "README.md": "# Calculator\n",
    ".gitignore": "*.log\n",
    "check.sh": CHECK_SCRIPT,
    "calc.txt": "original\n",
    "obsolete.txt": "obsolete\n",
}
CHECKS = ("--check", "sh check.sh", "--check", "missing-linter")


class Scenario:
    def __init__(self, host, model):
        self.host = host
        self.model = model
        self.ledger = Desk(host)
        self.task_ids = {}

    def run_task(self, name, agent, expected_state, *replies, prefix="", **options):
        prompt = self.model.script(f"Prompt of {name}.", *replies)
        task = self.host.send(agent, prefix + prompt, **options)
        assert not expected_state or state_of(task) == expected_state, task
        self.task_ids[name] = [agent, task["id"]]
        return task

    def add_agents(self):
        workspace = self.host.add("app", "--catalog", "shop", "--policy", "open", *CHECKS, files=FILES)
        (workspace / "debug.log").write_text("ignored\n")
        self.host.add("lib", "--catalog", "shop", "--policy", "open", "--check", "true")
        self.host.add("strict", "--policy", "ask", "--session-mode", "context", *CHECKS, files=FILES)
        self.host.add("manual", "--catalog", "shop", "--backend", "echo", "--requests", "person")
        self.host.add("echo", "--catalog", "shop", "--backend", "echo")
        self.host.add("removed", "--catalog", "shop", "--backend", "echo", "--requests", "person")
        self.host.register(
            ["configured"],
            model="other",
            providerUrl="http://provider.invalid/v1",
            providerType="anthropic",
            providerKeyEnv="PROVIDER_KEY",
            persona="reviewer",
            backend="echo",
            trust=True,
            pull=True,
            passEnv=["EDITOR"],
            turnTimeout=90,
            policy="read-only",
            sandbox=True,
            maxTokens=1234,
            sessionMode="daily",
            maxToolCalls=12,
            checks=["true"],
            checkTimeout=45,
            maxRepairs=5,
            worktree=True,
            worktreeSetup="true",
            requests="person",
            productOwner=True,
            reserve=["breaking", "conflict", "stalemate", "failure", "product"],
        )

    def run_ended_tasks(self):
        host = self.host
        self.run_task("undone", "app", "COMPLETED", shell("echo undone > undone.txt"), say("Written."))
        self.run_task("broken", "app", "FAILED", shell("echo x > regression.txt"), say("Written."))
        host.send("app", f"/undo {self.task_ids['broken'][1]}")
        host.send("app", f"/undo {self.task_ids['undone'][1]}")
        host.send("app", "/checkpoint before-edit")
        edit = shell("echo edited > calc.txt; echo added > added.txt; mv obsolete.txt renamed.txt")
        lesson = call("yak_remember", note="The checks are in check.sh.")
        self.run_task("completed", "app", "COMPLETED", edit, lesson, say("Edited."), metadata={"ticket": 7})
        self.run_task("verified", "lib", "COMPLETED", shell("echo x > verified.txt"), lesson, say("Edited."))
        feature = shell("echo feature > feature.txt")
        self.run_task("worktree", "app", "COMPLETED", feature, say("Added."), metadata={"worktree": True})
        self.run_task("canceled", "app", "INPUT_REQUIRED", call("ask_user", question="Continue?"))
        host.http.post(f"/agents/app/tasks/{self.task_ids['canceled'][1]}:cancel").raise_for_status()
        body = {"message": {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": "Sent once."}]}}
        response = host.http.post("/agents/echo/message:send", json=body, headers={"Idempotency-Key": "send-1"})
        self.task_ids["idempotent"] = ["echo", response.json()["task"]["id"]]

    def run_paused_tasks(self, webhook_url):
        host = self.host
        question = call("ask_user", question="Which colour?", choices=["Red", "Blue"])
        self.run_task("question", "app", "INPUT_REQUIRED", question)
        config = {"id": "webhook", "url": webhook_url, "token": "placeholder"}
        config["authentication"] = {"scheme": "Bearer", "credentials": "placeholder"}
        path = f"/agents/app/tasks/{self.task_ids['question'][1]}/pushNotificationConfigs"
        host.http.post(path, json=config).raise_for_status()
        self.run_task("plan", "app", "INPUT_REQUIRED", say("First this, then that."), prefix="/plan ")
        self.run_task("shell_approval", "strict", "INPUT_REQUIRED", shell("echo approved > approved.txt"))
        create = call("create", path=str(ROOT / "repos/strict/created.txt"), file_text="created\n")
        self.run_task("write_approval", "strict", "INPUT_REQUIRED", create)
        self.task_ids["check_approval"] = ["strict", host.send("strict", "/verify")["id"]]
        task = self.run_task("granted", "strict", "INPUT_REQUIRED", shell("echo granted > granted.txt"))
        self.model.script("This was approved", shell("echo granted > granted.txt"), call("ask_user", question="More?"))
        host.send("strict", "approve", taskId=task["id"])
        self.model.script("Make the same call again", call("ask_user", question="More?"))
        host.send("strict", "approve", taskId=task["id"])

    def open_requests(self):
        host, ledger = self.host, self.ledger
        ledger.call(SetContact("strict", "lib", True))
        ledger.new("app", "removed", title="For a removed agent")
        host.ctl("remove", "removed")
        goal = self.model.script("Add slug.txt.", shell("echo slug > slug.txt"), say("Delivered."))
        details = {"constraints": "No dependencies.", "acceptance": "It exists.", "priority": "high"}
        request = ledger.new("echo", "lib", goal=goal, accept='test -f "$YAK_DELIVERY/slug.txt"', **details)
        assert ledger.wait(request)["state"] == "closed"
        goal = self.model.script("Add tries.txt.", shell("echo x >> tries.txt"), say("Delivered."))
        request = ledger.new("echo", "lib", goal=goal, accept="false")
        assert ledger.wait(request)["state"] == "blocked"
        request = ledger.new("echo", "manual", title="Choose a format", options=["JSON", "YAML"])
        ledger.step(request, "manual", "propose", "Either works.", options=["JSON", "YAML"], breaking=True)
        ledger.step(request, "", "decide", "It is simpler.", option="JSON")
        calls = [call("yak_request", to="manual", type="change", title=title, goal="A goal") for title in "AB"]
        task = self.run_task("waiting", "lib", "", *calls, say("Waiting."), wait=False)
        until(lambda: "Waiting for" in str(host.task("lib", task["id"])["status"]), 120)

    def start_interrupted_task(self):
        write = shell("echo partial > partial.txt; sleep 600", initial_wait=600)
        lesson = call("yak_remember", note="Run check.sh first.")
        task = self.run_task("interrupted", "app", "", lesson, write, hold(), prefix="/mission tests ", wait=False)
        until((ROOT / "repos/app/partial.txt").exists, 120)
        self.host.send("app", "A follow-up.", taskId=task["id"], wait=False)
        self.run_task("queued", "app", "SUBMITTED", say("Unused."), wait=False)

    def queue_messages(self):
        """Suspended actors acknowledge nothing, so the ledger keeps these messages."""
        host, ledger = self.host, self.ledger
        for agent in ("lib", "echo"):
            psutil.Process(host.agent(agent)["pid"]).suspend()
        by_title = {request["title"]: request for request in ledger.of("lib")}
        ledger.step(by_title["A"], "manual", "decline", "Out of scope.")
        ledger.step(by_title["B"], "manual", "discuss", "Which version?")
        request = ledger.new("manual", "echo", "question", title="Withdrawn question")
        ledger.step(request, "manual", "withdraw")
        ledger.new("manual", "echo", "question", title="Undelivered question")


def kill_processes(host):
    processes = host.processes()
    for process in processes:
        process.suspend()
    for process in processes:
        process.kill()
    until(lambda: not any(alive(process.pid) for process in processes))


def remove_unneeded_files():
    """Delete logs, caches, sockets, sample hooks and the token."""
    patterns = ["token", "run", "*.log", "agents/*/*.log", "agents/*/index.db*", "agents/*/bytecode"]
    for pattern in [*(f"state/{each}" for each in patterns), "state/agents/*/shell-preludes", "repos/*/.git/hooks"]:
        for path in ROOT.glob(pattern):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def remove_system_prompt(events_path):
    """The system prompt is the runtime's own text, and it builds a new one when it resumes a session."""
    events = [json.loads(line) for line in events_path.read_text().splitlines()]
    for event in events:
        if event["type"] == "system.message":
            event["data"] = {"role": "system", "content": "Removed."}
    events_path.write_text("".join(json.dumps(event) + "\n" for event in events))


def reset_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    output_directory = Path(sys.argv[1])
    with Model() as model, socket.socket() as webhook:
        webhook.bind(("127.0.0.1", 0))  # it never listens, so notifications stay queued
        host = Host(ROOT, COPILOT_CLI_PATH=str(find_runtime()), **model.env)
        host.start("--max-awake", "3", "--idle-timeout", "900", "--hang-timeout", "600", "--model", "scripted")
        scenario = Scenario(host, model)
        try:
            scenario.add_agents()
            scenario.run_ended_tasks()
            scenario.run_paused_tasks(f"http://127.0.0.1:{webhook.getsockname()[1]}/webhook")
            scenario.open_requests()
            scenario.start_interrupted_task()
            task_ids = scenario.task_ids.items()
            tasks = {name: {"agent": agent, "task": host.task(agent, id)} for name, (agent, id) in task_ids}
            scenario.queue_messages()
        finally:
            kill_processes(host)
    (ROOT / "tasks.json").write_text(json.dumps(tasks))
    remove_unneeded_files()
    events_paths = sorted(ROOT.glob("home/.copilot/session-state/*/events.jsonl"))
    for events_path in events_paths:
        remove_system_prompt(events_path)
    with tarfile.open(output_directory / "state.tar.xz", "w:xz") as archive:
        for path in [ROOT / "tasks.json", ROOT / "state", ROOT / "repos", *events_paths]:
            archive.add(path, path.relative_to(ROOT), filter=reset_owner)


if __name__ == "__main__":
    main()
