"""The `chat` command."""

import sys
import uuid

from yak.cli.app.group import GlobalOptions, command, disable_json
from yak.cli.app.options import agent_option, context_option
from yak.cli.client.discovery import resolve_or_register_agent
from yak.cli.output import prompts
from yak.wire.errors import ExitCode
lazy from yak.cli.chat.prompt import ChatPrompt
lazy from yak.cli.chat.session import ChatSession, run_piped_chat


@disable_json
@command("chat")
@agent_option
@context_option
def start_chat(options: GlobalOptions, *, agent: str | None, context_id: str | None) -> int:
    """Talk with a repository. From a pipe, each line is a message."""
    session = ChatSession(options, resolve_or_register_agent(options, agent), context_id or str(uuid.uuid4()))
    if not (prompts.is_interactive() and sys.stdout.isatty()):
        return run_piped_chat(session)
    ChatPrompt(session).run()
    return ExitCode.DONE
