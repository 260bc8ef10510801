"""The search for a tag skips the processes that existed before it, and no process that reuses a pid."""

import subprocess
import sys
import uuid

import pytest

from yak.wire.system.processes import PROCESS_TAG_VARIABLE, find_tagged_processes, list_process_keys


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has process keys")
def test_only_a_process_with_an_earlier_key_is_skipped():
    tag = f"host/agent/1/check-{uuid.uuid4().hex}/"
    command = ["/bin/sh", "-c", "echo; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={PROCESS_TAG_VARIABLE: tag}, **pipes) as process:
        process.stdout.readline()
        keys = list_process_keys()
        assert find_tagged_processes(tag, keys) == []
        keys_before_reuse = {(name, inode + 1) for name, inode in keys}
        assert [found.pid for found in find_tagged_processes(tag, keys_before_reuse)] == [process.pid]
