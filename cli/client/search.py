"""Searches an agent's workspace."""

from yak.cli.app.group import GlobalOptions
from yak.cli.client.connection import ControlClient
from yak.cli.output import terminal
from yak.wire.models.search import SearchResult
from yak.wire.protocol.control import CallAgent
from yak.wire.protocol.operations import SearchWorkspace


def search_workspace(options: GlobalOptions, agent: str, query: str) -> SearchResult:
    """Return the hits for `query` in the workspace of `agent`, and warn if its index is incomplete."""
    with ControlClient(options.paths) as client:
        result = client.call(CallAgent(agent, SearchWorkspace(query)), SearchResult)
    if result.partial:
        terminal.print_stderr(f"{agent} is still being indexed, so passages may be missing.")
    return result
