"""Tells the model that its task runs in a worktree, and what that worktree started from."""

from yak.actors.tasks.execution_state import ExecutionState
from yak.wire.providers.prompt_profiles import ResolvedProfile
from yak.wire.text import quote_json

_COMMIT_RULE = "Leave your changes uncommitted unless the request says otherwise: the host commits or applies them."
_DETAILS = (
    "The user's own tree is elsewhere: use only paths in the working directory. HEAD is detached on purpose, and most "
    "ignored files were not copied."
)


def format_worktree_notice(execution: ExecutionState, profile: ResolvedProfile) -> str:
    """Return the notice for the first turn of a task in a worktree; empty for any other turn."""
    if not execution.worktree or execution.turn.count > 1:
        return ""
    if execution.base_ref:
        location = f"You are in a Git worktree, a clean checkout of {quote_json(execution.base_ref)}."
    else:
        location = "You are in a Git worktree that also holds the user's uncommitted work. Never commit that work."
    if profile == "compact":
        return f"{location} {_COMMIT_RULE}"
    return f"{location} {_DETAILS} {_COMMIT_RULE}"
