import json
import os
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.host import BIN_DIRECTORY, build_message, get_task_state
from tests.support.model_server import TextReply, call_shell
from yak.supervisor.processes.caller_origin import TERMINAL_ORIGIN, OriginResolver
from yak.wire.protocol import control
from yak.wire.system.processes import PROCESS_TAG_VARIABLE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells which process calls.")


def test_exited_process_is_not_taken_for_the_user():
    resolver = OriginResolver(SimpleNamespace(process_tag="host/", runtime_count=1, get_agent_ids_by_pid=dict))
    assert resolver.resolve_process(os.getpid()) == TERMINAL_ORIGIN
    with subprocess.Popen(["true"], env=os.environ | {PROCESS_TAG_VARIABLE: "host/app/1/"}) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert resolver.resolve_process(process.pid) is None  # a zombie
    assert resolver.resolve_process(process.pid) is None


def test_agent_shell_command_can_neither_approve_nor_manage(copilot_host, model):
    host = copilot_host
    careful = host.add_agent("careful", "--policy", "ask", "--catalog", "team")
    host.add_agent("private", "--backend", "echo")
    bold = host.add_agent("bold", "--policy", "open", "--catalog", "team")
    model.add_script("This was approved", call_shell("touch made"), TextReply("Made."))
    paused_task = host.send("careful", model.add_script("make it", call_shell("touch made"), TextReply("Made.")))
    assert get_task_state(paused_task) == "INPUT_REQUIRED"

    draft = ("--title", "Confidential", "--goal", "Choose.", "--type", "decision")
    host.run_yakctl_json("request", "new", "-a", "private", *draft)

    yakctl = BIN_DIRECTORY / "yakctl"
    token = host.run_yakctl_json("token")["token"]
    body = {"message": build_message("approve", taskId=paused_task["id"])}
    curl = (
        f"curl -s --noproxy '*' -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))} "
        f"{host.url}/agents/careful/message:send"
    )
    # Without --request, yakctl itself refuses the approval, and the host's check is never reached.
    inbox_entry, private_entry = host.call_control(control.ListInbox())
    assert "Confidential" in private_entry["question"]
    approve_command = f"{yakctl} reply {paused_task['id']} approve --request {inbox_entry['requestId'][-8:]}"
    management_commands = ["set careful --policy open", "add .", "remove careful", "restart careful", "stop"]
    expected_outputs = {
        approve_command: "An agent may write only",
        f"env -u {PROCESS_TAG_VARIABLE} {approve_command}": "An agent may write only",
        curl: "An agent may write only",
        f"env -u {PROCESS_TAG_VARIABLE} {curl} -H 'Authorization: Bearer {token}'": "An agent may write only",
        **{f"{yakctl} {arguments}": "a command of the agent bold" for arguments in management_commands},
        f"{yakctl} run hello -a private": "may not contact private",
        f"{yakctl} inbox": "touch made",
        f"{yakctl} run make it -a careful 2>&1 | grep -o 'reply .*' | xargs {yakctl}": "Only a person can approve",
    }
    script = "\n".join(f"{command} > {index}.txt 2>&1" for index, command in enumerate(expected_outputs))
    assert (
        get_task_state(host.send("bold", model.add_script("try it", call_shell(script), TextReply("Tried."))))
        == "COMPLETED"
    )
    for index, (command, expected) in enumerate(expected_outputs.items()):
        output = (bold / f"{index}.txt").read_text()
        assert expected in output, command
        assert "Confidential" not in output, command
    assert host.get_agent("careful")["settings"] == {"policy": "ask"}
    assert not (careful / "made").exists()

    host.http.close()  # The user opens a new connection while runtimes are alive
    host.http = type(host.http)(base_url=host.url, timeout=60, trust_env=False)
    assert get_task_state(host.send("careful", "approve", taskId=paused_task["id"])) == "COMPLETED"
    assert (careful / "made").exists()
    host.run_yakctl_json("set", "careful", "--policy", "guarded")
