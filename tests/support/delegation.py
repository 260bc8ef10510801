"""Sets up agents that send work requests to each other."""

import itertools

from tests.support.model_server import ToolCall

_catalog_numbers = itertools.count()


def create_catalog(create_agent, *flags_per_agent):
    """Create one agent for each tuple in `flags_per_agent`, all in one new catalog, and return them."""
    catalog = f"team-{next(_catalog_numbers)}"
    return [create_agent("--catalog", catalog, *flags) for flags in flags_per_agent]


def call_request_tool(provider, goal, **fields):
    """Return a step that opens a request to the agent `provider`. `fields` add or replace tool arguments."""
    return ToolCall(
        "yak_request", **{"to": provider.id, "type": "capability", "title": "slug()", "goal": goal} | fields
    )
