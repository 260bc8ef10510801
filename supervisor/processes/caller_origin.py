"""Identifies the agent behind a calling process, by the process tag of that process or of an ancestor.

Only Linux reports which process is calling. Like the policy, this catches mistakes and is no security boundary: a
process that drops its tag and detaches from its parents is treated as the user's.
"""

import os
import re
import sys
from contextlib import suppress

from yak.supervisor.processes.pool import ActorPool
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.system.process_environment import read_environment_block
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, list_process_keys

TERMINAL_ORIGIN = CallerOrigin("terminal")
HTTP_ORIGIN = CallerOrigin("http")
_SOCKET_LINK = re.compile(r"socket:\[(\d+)\]")
_KERNEL_PIDS = (0, 2)
"""The parent pids of init and of kernel threads."""


class OriginResolver:
    """Resolves the origin of a connection. It reads /proc, so call it at most once per connection."""

    def __init__(self, pool: ActorPool) -> None:
        self._pool = pool
        self._tag_pattern = re.compile(
            rf"(?:^|\0){PROCESS_TAG_VARIABLE}={re.escape(pool.process_tag)}([^/\0]+)/".encode()
        )
        self._owner_cache: dict[tuple[int, int], str | None] = {}
        """The agent id of each process, by pid and /proc inode. A reused pid has a different inode."""

    def resolve_process(self, pid: int | None) -> CallerOrigin | None:
        """Return the origin of a control socket client with `pid`, or None if it has exited and may be an agent's."""
        if pid and self._may_agents_run_commands():
            agent_id = self._find_owner(pid, self._pool.get_agent_ids_by_pid())
            if agent_id:
                return CallerOrigin("agent", agent_id)
            if not _read_proc_file(pid, "cmdline"):  # It becomes empty together with the environment.
                return None
        return TERMINAL_ORIGIN

    def list_agent_sockets(self) -> dict[int, CallerOrigin]:
        """Return the origin of each socket that an agent's process has open, by inode.

        The kernel does not report the owner of a socket, so the agents' processes are searched.
        """
        if sys.platform != "linux" or not self._may_agents_run_commands():
            return {}
        return {
            inode: CallerOrigin("agent", agent_id)
            for pid, agent_id in self._list_agent_processes()
            for inode in _list_socket_inodes(pid)
        }

    def _may_agents_run_commands(self) -> bool:
        """Return False if no runtime, task or script runs. Every caller is then the user, and /proc is not read."""
        pool = self._pool
        return bool(pool.runtime_count or pool.script_count) or any(
            handle.summary.running for handle in pool.handles.values()
        )

    def _list_agent_processes(self) -> list[tuple[int, str]]:
        """Return the pid and agent id of every agent's processes except the actors."""
        actor_agent_ids = self._pool.get_agent_ids_by_pid()
        previous_cache = self._owner_cache
        self._owner_cache = {}
        cache_keys = sorted((int(name), inode) for name, inode in list_process_keys())
        agent_processes = []
        for cache_key in cache_keys:
            pid = cache_key[0]
            if pid in actor_agent_ids:
                continue
            is_cached = cache_key in previous_cache
            agent_id = previous_cache[cache_key] if is_cached else self._find_owner(pid, actor_agent_ids)
            self._owner_cache[cache_key] = agent_id
            if agent_id:
                agent_processes.append((pid, agent_id))
        return agent_processes

    def _find_owner(self, pid: int, actor_agent_ids: dict[int, str]) -> str | None:
        """Return the agent id of the actor or the process tag that `pid` or an ancestor has, or None.

        Actors are matched by pid, because /proc shows the zygote's environment for a forked actor.
        """
        while pid not in _KERNEL_PIDS:
            if pid in actor_agent_ids:
                return actor_agent_ids[pid]
            if match := self._tag_pattern.search(read_environment_block(pid)):
                return match[1].decode(errors="replace")
            if not (stat_line := _read_proc_file(pid, "stat")):
                return None
            pid = int(stat_line.rpartition(b")")[2].split()[1])  # The parent pid is the second field after the name.
        return None


def _read_proc_file(pid: int, name: str) -> bytes | None:
    """Return the content of /proc/`pid`/`name`, or None if the process has exited or belongs to another user."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()
    return None


def _list_socket_inodes(pid: int) -> list[int]:
    inodes = []
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if match := _SOCKET_LINK.fullmatch(os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                    inodes.append(int(match[1]))
    return inodes
