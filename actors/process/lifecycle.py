"""Opens an actor's log, lock, store and sockets, runs it, and shuts it down."""

import asyncio
import faulthandler
import logging
import os
import signal
import socket
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import uvloop
from msgspec import json, msgpack

from yak.actors.actor import Actor
from yak.actors.context import ActorContext
from yak.actors.redaction.logs import redact_logs
from yak.actors.redaction.redactor import Redactor, install_redactor
from yak.actors.redaction.stored_keys import mask_stored_keys
from yak.actors.tasks.store import TaskStore
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import LaunchConfig, Ping, Shutdown, ShutdownComplete, ToActor
from yak.wire.protocol.sockets import AsyncSocket
from yak.wire.state.disk_space import DISK_FULL_CAUSE, is_disk_full_error
from yak.wire.state.files import try_lock
from yak.wire.state.paths import ACTOR_LOG_FILE, TASK_STORE_FILE
from yak.wire.state.removal_marker import delete_removal_marker, has_removal_marker
from yak.wire.state.temporary_files import delete_temporary_files
from yak.wire.system.import_guard import build_upgrade_error, install_import_guard
from yak.wire.system.process_marks import set_process_mark
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, kill_tagged_processes
from yak.wire.version import BUILD_ID

log = logging.getLogger(__name__)

MAX_LOG_BYTES = 2 * 1024 * 1024
_STDERR_DESCRIPTOR = 2
_LOCK_TIMEOUT_SECONDS = 5.0
_ORPHAN_TIMEOUT_SECONDS = 2.0
_decode_launch_config = json.Decoder(LaunchConfig).decode
_decode_frames = msgpack.Decoder(list[ToActor]).decode


def run_actor(liveness_socket: socket.socket) -> None:
    """Run the actor whose `LaunchConfig` is on `liveness_socket`, and write back an error that no restart would fix."""
    with liveness_socket.makefile("rb") as reader:
        line = reader.readline()
    if not line.endswith(b"\n"):
        return  # the host died before it had sent the config
    launch = _decode_launch_config(line)
    os.environ[PROCESS_TAG_VARIABLE] = launch.process_tag
    agent_directory = Path(launch.config.state_directory)
    try:
        try:
            if launch.build != BUILD_ID:
                raise build_upgrade_error()
            install_import_guard("actors", "wire")  # unless the zygote has
            agent_directory.mkdir(0o700, parents=True, exist_ok=True)
            _open_log(agent_directory)
            _lock_store(agent_directory)
            set_process_mark(launch.process_tag, agent_directory)
            uvloop.run(_run_until_stopped(launch, liveness_socket))
        except* (YakError, sqlite3.DatabaseError, OSError) as group:
            log.exception("The actor cannot continue.")
            with suppress(OSError):
                liveness_socket.sendall(_format_fatal_error(group, agent_directory).encode(errors="replace"))
    except Exception:
        log.exception("The actor crashed.")
    finally:
        kill_tagged_processes(launch.process_tag)


async def _run_until_stopped(launch: LaunchConfig, liveness_socket: socket.socket) -> None:
    config = launch.config
    agent_directory = Path(config.state_directory)
    store = TaskStore(agent_directory / TASK_STORE_FILE if config.persistent else None)
    delete_temporary_files(agent_directory)  # a killed actor's, and before the runtime creates its own
    supervisor_socket = AsyncSocket.connect_dealer(launch.address, launch.process_tag.encode())
    with closing(supervisor_socket):
        async with asyncio.TaskGroup() as task_group:
            install_redactor(Redactor(Path(config.workspace)))
            mask_stored_keys()
            redact_logs()
            context = ActorContext(config, store, supervisor_socket.send, task_group)
            if launch.has_runtime_slot:
                context.backend_manager.prestart_runtime()
            actor = Actor(context)
            actor.recover()
            if config.persistent and has_removal_marker(agent_directory):
                _cancel_removed_tasks(context, agent_directory)
            log.info("Started, as process %d.", os.getpid())
            sender = task_group.create_task(context.outbox.run())
            receiver = task_group.create_task(_receive_frames(supervisor_socket, actor, agent_directory))
            disconnect_monitor = task_group.create_task(_stop_on_disconnect(liveness_socket, actor, context))
            await actor.stopped.wait()
            sender.cancel()
            receiver.cancel()
            store.close()
            kill_tagged_processes(launch.process_tag)
            log.info("Stopped.")
            supervisor_socket.send(msgpack.encode([ShutdownComplete()]))
            await disconnect_monitor


def _cancel_removed_tasks(context: ActorContext, agent_directory: Path) -> None:
    """Cancel the tasks that were active when the agent was removed. Call it before the event loop can start one."""
    for task in list(context.task_manager.active_tasks.values()):
        context.task_runner.cancel_task(task)
    context.outbox.commit()
    context.store.database.sync()
    delete_removal_marker(agent_directory)


async def _receive_frames(supervisor_socket: AsyncSocket, actor: Actor, agent_directory: Path) -> None:
    while True:
        for (body,) in await supervisor_socket.receive():
            for frame in _decode_frames(body.buffer):
                actor.handle_frame(frame)
                if isinstance(frame, Ping) and os.fstat(_STDERR_DESCRIPTOR).st_size > MAX_LOG_BYTES:
                    _open_log(agent_directory)


async def _stop_on_disconnect(liveness_socket: socket.socket, actor: Actor, context: ActorContext) -> None:
    """Stop the actor when the host closes `liveness_socket`. Raise `YakError` if it does not stop in time."""
    liveness_socket.setblocking(False)  # noqa: FBT003 (positional-only)
    with suppress(ConnectionError):
        await asyncio.get_running_loop().sock_recv(liveness_socket, 1)
    context.ledger_client.close()
    actor.handle_frame(Shutdown("stop"))
    try:
        async with asyncio.timeout(_ORPHAN_TIMEOUT_SECONDS):
            await actor.stopped.wait()
    except TimeoutError:
        raise YakError(ErrorCode.UNAVAILABLE, "The host has disconnected, and a turn did not stop.") from None


def _open_log(agent_directory: Path) -> None:
    """Rotate the log if it is too large, and make it stderr, so that it also gets tracebacks and stack dumps."""
    path = agent_directory / ACTOR_LOG_FILE
    with suppress(FileNotFoundError):
        if path.stat().st_size > MAX_LOG_BYTES:
            path.replace(f"{path}.1")
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(descriptor, _STDERR_DESCRIPTOR)
    os.close(descriptor)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("yak").setLevel(logging.INFO)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)


def _lock_store(agent_directory: Path) -> None:
    """Lock the store until this process exits. Wait briefly, because the previous actor may still be exiting."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while try_lock(agent_directory) is None:
        if time.monotonic() > deadline:
            raise YakError(ErrorCode.CONFLICT, f"Another process holds the task store in {agent_directory}.")
        time.sleep(0.005)


def _format_fatal_error(error: BaseException, agent_directory: Path) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _format_fatal_error(error.exceptions[0], agent_directory)
    if is_disk_full_error(error, agent_directory):
        return f"Its state in {agent_directory} cannot be written, because {DISK_FULL_CAUSE}. Nothing was deleted."
    if isinstance(error, YakError):
        return error.message
    path = agent_directory / TASK_STORE_FILE if isinstance(error, sqlite3.DatabaseError) else agent_directory
    return f"Its state in {path} cannot be used: {error}. Nothing was deleted."
