import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from yak.supervisor.processes.resource_usage import scan_processes
from yak.wire.system.processes import PROCESS_TAG_VARIABLE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the time of ended children.")

ALLOCATE_SCRIPT = "import sys; buffer = b'x' * 50_000_000; print(flush=True); sys.stdin.read()"
BUSY_LOOP_SCRIPT = "import time\nwhile time.process_time() < 0.3: pass"


def test_agent_usage_includes_its_actor_tagged_processes_and_their_children():
    host_tag = f"host-{os.getpid()}/"
    with ExitStack() as stack:

        def start_process(process_tag, script):
            command = ["sh", "-c", script, sys.executable, ALLOCATE_SCRIPT, BUSY_LOOP_SCRIPT]
            env = os.environ | {PROCESS_TAG_VARIABLE: process_tag}
            process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process).stdout.readline()
            return process.pid

        actor_pid = start_process(host_tag, "echo; read line")
        start_process(f"{host_tag}big/1/", f'env -u {PROCESS_TAG_VARIABLE} "$0" -c "$1"; true')
        start_process(f"{host_tag}big-spender/1/", '"$0" -c "$2"; echo; read line')
        start_process("another-host/big/1/", "echo; read line")
        totals = scan_processes(host_tag, {actor_pid: "big"}).totals
    assert {agent: agent_totals.process_count for agent, agent_totals in totals.items()} == {"big": 3, "big-spender": 1}
    assert totals["big"].memory_bytes > 50e6 > totals["big-spender"].memory_bytes
    assert totals["big-spender"].cpu_seconds > 0.25
