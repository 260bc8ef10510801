"""Records which task each fan-out made in each agent, so that a fan-out of `/undo` reverts only those."""

from itertools import groupby
from typing import Literal, NamedTuple

from yak.cli.client.store import open_client_store
from yak.wire.ids import generate_id
from yak.wire.state.paths import HostPaths

UndoState = Literal["pending", "refused", "uncertain", "done"]
"""`refused`: an undo refused a path. `uncertain`: it left only paths that need `--force`."""


class FanOutEntry(NamedTuple):
    """One agent's part of a fan-out. `checkpoint_id` names a task or an applied worktree, or is empty."""

    fan_out_id: str
    agent: str
    checkpoint_id: str
    undo_state: UndoState


class FanOutRecords:
    """The stored fan-outs of one host. Each method raises `ClientStoreError` if the store is unusable."""

    def __init__(self, paths: HostPaths) -> None:
        self._paths = paths

    def create_fan_out(self, catalog: str | None, agents: list[str]) -> str:
        """Store a fan-out to `agents` and return its id. `catalog` is None for `--all`."""
        fan_out_id = generate_id()
        with open_client_store(self._paths) as store:
            rows = [(fan_out_id, catalog, agent) for agent in agents]
            store.executemany("INSERT INTO fan_outs (id, catalog, agent) VALUES (?, ?, ?)", rows)
        return fan_out_id

    def set_checkpoint(self, fan_out_id: str, agent: str, checkpoint_id: str) -> None:
        """Store the id that `/undo` takes to revert the fan-out in `agent`."""
        with open_client_store(self._paths) as store:
            statement = "UPDATE fan_outs SET checkpoint_id = ? WHERE id = ? AND agent = ?"
            store.execute(statement, (checkpoint_id, fan_out_id, agent))

    def set_undo_state(self, entry: FanOutEntry, undo_state: UndoState) -> None:
        """Store how far `entry` has been undone."""
        with open_client_store(self._paths) as store:
            statement = "UPDATE fan_outs SET undo_state = ? WHERE id = ? AND agent = ?"
            store.execute(statement, (undo_state, entry.fan_out_id, entry.agent))

    def list_fan_outs(self, catalog: str | None) -> list[list[FanOutEntry]]:
        """Return the fan-outs to `catalog` or to all agents, newest first. With no `catalog`, return every one."""
        query = """
            SELECT id, agent, checkpoint_id, undo_state FROM fan_outs
            WHERE :catalog IS NULL OR catalog IS NULL OR catalog = :catalog ORDER BY rowid DESC
        """
        with open_client_store(self._paths) as store:
            entries = list(map(FanOutEntry._make, store.execute(query, {"catalog": catalog})))
        return [list(group) for _, group in groupby(entries, key=lambda entry: entry.fan_out_id)]
