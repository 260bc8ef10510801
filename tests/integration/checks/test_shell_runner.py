import asyncio
import os

import psutil
import pytest

from yak.actors.shell.runner import MAX_END_BYTES, TRUNCATION_MARKER, CommandResult, run_command
from yak.wire.system.processes import PROCESS_TAG_VARIABLE

ENV = {"PATH": os.defpath, PROCESS_TAG_VARIABLE: "runner-test/"}
START_BACKGROUND_PROCESS = "set -m; sleep 100 & echo $! > pid; echo started"


def has_background_process_exited(directory):
    try:
        return psutil.Process(int((directory / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_command_gets_no_stdin_and_only_the_given_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "s")
    command = f"cat; echo [$SECRET] ${{{PROCESS_TAG_VARIABLE}%%check-*}}; printf '\\xff' >&2; exit 3"
    assert asyncio.run(run_command(command, tmp_path, ENV, 30)) == CommandResult(3, "[] runner-test/\n\ufffd")


@pytest.mark.parametrize(("suffix", "timeout", "exit_code"), [("", 60, 0), ("; sleep 100", 1, None)])
def test_background_process_is_killed_on_exit_or_timeout(tmp_path, suffix, timeout, exit_code):
    assert asyncio.run(run_command(START_BACKGROUND_PROCESS + suffix, tmp_path, ENV, timeout)) == CommandResult(
        exit_code, "started\n"
    )
    assert has_background_process_exited(tmp_path)


@pytest.mark.parametrize("loop_iteration_count", [2, 3, 4, 20])
def test_background_process_is_killed_on_early_cancel(tmp_path, loop_iteration_count):
    os.mkfifo(tmp_path / "ready")

    async def cancel_command():
        command_task = asyncio.create_task(
            run_command(f"{START_BACKGROUND_PROCESS} > ready; sleep 100", tmp_path, ENV, 60)
        )
        for _ in range(loop_iteration_count):
            await asyncio.sleep(0)
        (tmp_path / "ready").read_text()  # blocks the event loop, which may not have finished starting the command
        command_task.cancel()
        await asyncio.wait([command_task], timeout=10)
        return command_task.cancelled()

    assert asyncio.run(cancel_command())
    assert has_background_process_exited(tmp_path)


def test_long_output_is_truncated_in_the_middle(tmp_path):
    output = asyncio.run(run_command("echo first; yes | head -c 20000000; echo last", tmp_path, ENV, 60)).output
    assert output.startswith("first\n") and output.endswith("last\n")
    assert len(output) == 2 * MAX_END_BYTES + len(TRUNCATION_MARKER)
