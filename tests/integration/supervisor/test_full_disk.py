"""A disk that is really full. Each scenario runs in a private mount namespace, with a tmpfs as its directory."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from tests.support.in_process_actor import run_actor
from tests.support.router import open_echo_supervisor, send_echo, wait_until
from yak.actors.policy.actions import WriteAction
from yak.cli.client.daemon import save_host_options
from yak.supervisor.processes import recovery
from yak.wire.a2a.types import TaskState, join_text_parts
from yak.wire.errors import YakError
from yak.wire.settings import HostOptions

UNSHARE_COMMAND = ["unshare", "--user", "--map-root-user", "--mount"]


def fill_disk(directory):
    """Create a file that takes all the free space of the disk of `directory`, and return its path."""
    path = directory / "filler"
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    return path


async def check_agents_recover(directory):
    recovery.DISK_POLL_SECONDS = 0.01
    async with open_echo_supervisor(directory, "awake", "asleep") as supervisor:
        await send_echo(supervisor, "awake", "acknowledged")
        save_host_options(supervisor.paths, supervisor.options)
        filler_path = fill_disk(directory)
        save_host_options(supervisor.paths, supervisor.options)  # as in a restart
        with pytest.raises(YakError, match="No space left"):
            save_host_options(supervisor.paths, HostOptions(max_awake=1))
        with pytest.raises(YakError, match="the disk is full"):
            supervisor.batches.store.require_disk_space()
        for agent_id in ("awake", "asleep"):
            with pytest.raises(YakError, match="the disk is full"):
                for _ in range(3):  # a process that closes a database frees the space of its log
                    fill_disk(directory)
                    await send_echo(supervisor, agent_id, "refused")
        filler_path.unlink()
        await wait_until(lambda: supervisor.pool.is_advertised("awake") and supervisor.pool.is_advertised("asleep"))
        for agent_id in ("awake", "asleep"):
            assert (await send_echo(supervisor, agent_id, "again")).status.state is TaskState.COMPLETED


async def check_edit_is_refused(directory):
    path = directory / "workspace/file.txt"
    filler_paths = []

    async def edit_file(listener):
        if not filler_paths:
            filler_paths.append(fill_disk(directory / "workspace"))
        assert (await listener.authorize_tool_call(WriteAction(str(path), "+edited"))).refusal is None
        path.write_text("edited\n" * 1000)

    async with run_actor(directory, edit_file, edit_file, check_consumers=False) as actor:
        mount_tmpfs(directory / "workspace", "2m")
        path.write_text("original\n")
        status = (await actor.send("edit")).status
        assert f"{path} was not written, because the disk is full" in join_text_parts(status.message.parts)
        assert path.read_text() == "original\n"
        filler_paths[0].unlink()
        assert (await actor.send("edit")).status.state is TaskState.COMPLETED


def mount_tmpfs(directory, size):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory], check=True)


@pytest.mark.parametrize("scenario", [check_agents_recover, check_edit_is_refused])
def test_full_disk_is_named_and_needs_no_restart(tmp_path, scenario):
    probe = [*UNSHARE_COMMAND, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("unshare cannot mount a tmpfs in a user namespace")
    module = "tests.integration.supervisor.test_full_disk"
    command = [*UNSHARE_COMMAND, sys.executable, "-m", module, scenario.__name__, tmp_path]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    if sys.argv[1] == check_agents_recover.__name__:
        mount_tmpfs(sys.argv[2], "8m")
    anyio.run(globals()[sys.argv[1]], Path(sys.argv[2]))
