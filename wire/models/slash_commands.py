"""The slash commands' names and summaries, for `/help`, the extended card and completion. The actor runs them."""

SLASH_COMMANDS = {
    "/help": "List these commands.",
    "/status": "Show the model, and how much work is running and queued.",
    "/models": "List the models that the provider or the sign-in offers.",
    "/policy": "Show what runs without asking; also `check COMMAND`, `list`, `allow RULE` and `revoke RULE`.",
    "/ask": "Ask a question. It is read-only, and runs beside other work.",
    "/search": "Find passages in the workspace. It needs no model.",
    "/plan": "Plan some work, and carry it out once you approve.",
    "/mission": "Improve at most three files: tests, dead-code, simplify or performance.",
    "/verify": "Run the project's checks, with no model; with `--consumers`, also those of its consumers.",
    "/diff": "Show what a task changed, or else all that is not committed.",
    "/transcript": "Show the tool calls of the latest task, or of a given one, with their output.",
    "/commit": "Commit the latest task's changes, or a given one's; also `--branch NAME` and `--message TEXT`.",
    "/undo": "Revert the latest task's changes, or those of a task or since a checkpoint.",
    "/checkpoint": "Mark a point, with an optional label, that /undo can go back to.",
    "/checkpoints": "List what can be undone.",
    "/metrics": "Show verdicts, repairs, durations, tool calls and tokens; with `last`, of the last task.",
    "/notes": "Show the notes that the agent keeps on the project.",
    "/worktree": "List the worktrees; with `diff`, `apply` or `discard` and a name, act on one.",
    "/new-session": "Start a new conversation, with no history.",
    "/compact": "Summarise the conversation so far, to free context.",
}
CHAT_COMMANDS = {
    "/agent": "List the agents; with a name, switch to it.",
    "/tools": "Unfold or fold tool activity.",
    "/exit": "Leave the chat.",
}
"""The slash commands that the chat handles without an agent, with their help."""
