"""`/search`, which needs no model and waits in no queue."""

from msgspec import to_builtins

from yak.actors.commands.base import CommandContext, CommandResponse


async def search_workspace(context: CommandContext) -> CommandResponse:
    """Return the passages of the workspace that match the argument."""
    result = await context.actor.search.search(context.argument)
    paragraphs = [f"{hit.path}:{hit.line}\n    " + hit.text.replace("\n", "\n    ") for hit in result.hits]
    if not paragraphs:
        paragraphs.append("No passage matches." if context.argument else "Say what to look for: /search TEXT")
    if result.partial:
        paragraphs.append("The workspace is still being indexed. Search again for complete results.")
    return CommandResponse("\n\n".join(paragraphs), to_builtins(result))
