"""A tagged process is found in every state that a command passes through."""

import subprocess
import sys
import uuid

import psutil
import pytest

from yak.wire.system.process_environment import get_process_environment
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, find_tagged_processes, list_process_keys

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_process_is_found_while_it_calls_exec(tmp_path):
    (tmp_path / "again").write_text('exec /bin/sh "$0"\n')
    tag = f"host/agent/1/check-{uuid.uuid4().hex}/"
    earlier_keys = list_process_keys()
    env = {"PADDING": "x" * 100_000, PROCESS_TAG_VARIABLE: tag}
    with subprocess.Popen(["/bin/sh", tmp_path / "again"], env=env) as process:
        try:
            results = [[found.pid for found in find_tagged_processes(tag, earlier_keys)] for _ in range(40)]
        finally:
            process.kill()
    assert results == [[process.pid]] * 40


@pytest.mark.parametrize("env", [{}, {"EMPTY": "", "EQUATION": "a=b\né"}])
def test_environment_is_returned_exactly(env):
    with subprocess.Popen(["/bin/cat"], env=env, stdin=subprocess.PIPE) as process:
        assert get_process_environment(psutil.Process(process.pid)) == env
