"""Finds and kills the shell processes of one turn, among all processes that a runtime has started."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from yak.wire.system.process_environment import get_process_environment
from yak.wire.system.processes import find_tagged_processes, kill_until_none_left

SESSION_ID_VARIABLE = "YAK_SESSION"
"""Exported before each command, a sub-agent's too. It holds the id of the conversation's session."""
_RUNTIME_SESSION_VARIABLE = "COPILOT_AGENT_SESSION_ID"


class ShellProcessTracker:
    """Tracks the shell processes that a session starts after construction. Every method blocks for milliseconds.

    Create it before the turn's first command: the processes that exist by then belong to earlier turns.
    """

    def __init__(self, process_tag: str, session_id: str) -> None:
        self._process_tag = process_tag
        self._session_id = session_id
        self._preexisting_processes = self._find_session_processes()

    def find_processes(self) -> set[psutil.Process]:
        """Return the running processes of the turn, with their descendants."""
        return self._find_session_processes() - _add_descendants(self._preexisting_processes)

    def kill_processes(self, known_processes: set[psutil.Process]) -> None:
        """Kill `known_processes`, the turn's current processes, and any that they fork meanwhile."""
        kill_until_none_left(lambda: known_processes | self.find_processes())

    def _find_session_processes(self) -> set[psutil.Process]:
        shells = {}
        for process in find_tagged_processes(self._process_tag):
            env = get_process_environment(process)
            if "COPILOT_CLI" in env:  # MCP servers also get the session id, but not this variable
                shells[process] = env
        # A shell exposes only its initial environment, so a sub-agent's shell is identified through its children.
        session_ids: set[str | None] = {self._session_id}
        for env in shells.values():
            if env.get(SESSION_ID_VARIABLE) == self._session_id:
                session_ids.add(env.get(_RUNTIME_SESSION_VARIABLE))
        return _add_descendants(
            process for process, env in shells.items() if env.get(_RUNTIME_SESSION_VARIABLE) in session_ids
        )


def is_listening(pid: int) -> bool:
    """Return whether `pid` or a descendant listens on a TCP port, and is therefore unlikely to exit by itself."""
    with suppress(psutil.Error):
        process_tree = _add_descendants([psutil.Process(pid)])
        return any(
            connection.status == psutil.CONN_LISTEN
            for process in process_tree
            for connection in process.net_connections("tcp")
        )
    return False


def _add_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    process_tree: set[psutil.Process] = set()
    for process in processes:
        if process not in process_tree:
            with suppress(psutil.Error):
                process_tree.update([process, *process.children(recursive=True)])
    return process_tree
