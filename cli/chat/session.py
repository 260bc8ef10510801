"""Routes each line of a chat to an agent or a local command, for both terminals and pipes."""

import re
import sys
from collections.abc import Callable, Iterator

from yak.cli.app.errors import INTERRUPTED_EXIT_CODE, create_too_large_error
from yak.cli.app.group import GlobalOptions
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.client.discovery import connect_to_host, fetch_agents
from yak.cli.output import terminal
from yak.cli.setup.first_task import NoModelCallback, send_with_model_setup
from yak.cli.tasks.follow import follow_task
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.models.slash_commands import CHAT_COMMANDS
from yak.wire.protocol.control import AgentInfo
from yak.wire.protocol.operations import MAX_REQUEST_BYTES, SendMessage

_MENTION_PATTERN = re.compile(r"@(?P<agent>[\w-]+(?:[:,;]\S*)?)(?:\s+(?P<text>.*))?", re.DOTALL)
"""`@web:` is a mistyped mention, which is refused. `@types/node` and `@a.py` are text."""


class ChatSession:
    """The current agent and context of a chat. An interactive prompt replaces `follow_task` and `toggle_tools`."""

    def __init__(self, options: GlobalOptions, agent: str, context_id: str) -> None:
        self.options = options
        self.has_ended = False
        self.follow_task: Callable[[str, SendMessage, NoModelCallback], int] = self._follow_plain_task
        self.toggle_tools: Callable[[], None] = lambda: None
        self._context_id = context_id
        self._require_agent(agent)
        self.agent = agent

    def list_agents(self) -> list[AgentInfo]:
        """Return the registered agents. Raise `HostUnavailableError` if the host is not running."""
        with ControlClient(self.options.paths) as client:
            return fetch_agents(client)

    def handle_line(self, line: str) -> int:
        """Execute `line`, and return the exit code that `yakctl run` would. Print errors instead of raising them."""
        try:
            line.encode()
            return self._dispatch_line(line.rstrip())
        except UnicodeEncodeError:
            failure = YakError(ErrorCode.INVALID_PARAMS, "The message is not UTF-8, and was not sent. Convert it.")
        except YakError as error:
            failure = error
        except BrokenPipeError:
            raise
        except OSError as error:
            failure = YakError(ErrorCode.INTERNAL_ERROR, str(error))
        terminal.print_stderr(failure.message)
        return failure.error_code.exit_code

    def _dispatch_line(self, line: str) -> int:
        mention = _MENTION_PATTERN.fullmatch(line)
        match line.split(maxsplit=2):
            case []:
                pass
            case ["/exit" | "/quit"]:
                self.has_ended = True
            case ["/tools"]:
                self.toggle_tools()
            case ["/agent", *arguments]:
                self._run_agent_command(arguments)
            case ["/exit" | "/quit" | "/tools" as command_name, *_]:
                raise YakError(ErrorCode.INVALID_PARAMS, f"{command_name} takes nothing after it.")
            case _ if mention and not mention["text"]:
                self._switch_agent(mention["agent"])
            case _ if mention:
                hint = " To send text that begins with @, put a space first."
                return self._send_message(mention["agent"], mention["text"], hint)
            case _:
                return self._send_message(self.agent, line)
        return ExitCode.DONE

    def _run_agent_command(self, arguments: list[str]) -> None:
        if len(arguments) > 1:
            raise YakError(ErrorCode.INVALID_PARAMS, "/agent takes one name. To send it a message: @NAME TEXT")
        if arguments:
            self._switch_agent(arguments[0].removeprefix("@"))
            return
        rows = [
            ["*" if agent.id == self.agent else "", agent.id, agent.status, agent.workspace_path]
            for agent in self._start_host_and_list_agents()
        ]
        terminal.print_table(["", "AGENT", "STATUS", "WORKSPACE"], rows)

    def _switch_agent(self, agent: str) -> None:
        self._require_agent(agent)
        self.agent = agent

    def _send_message(self, agent: str, text: str, unknown_agent_hint: str = "") -> int:
        self._require_agent(agent, unknown_agent_hint)

        def send(on_no_model: NoModelCallback) -> int:
            return self.follow_task(agent, SendMessage.from_text(text, context_id=self._context_id), on_no_model)

        exit_code = send_with_model_setup(self.options, agent, send)
        if text == "/help":
            terminal.print_stdout("\n".join(f"{name:<14}{summary}" for name, summary in CHAT_COMMANDS.items()))
            terminal.print_stdout(f"{'@NAME':<14}Switch to that agent; with text, send it only this message.")
        return exit_code

    def _follow_plain_task(self, agent: str, operation: SendMessage, on_no_model: NoModelCallback) -> int:
        return follow_task(self.options, agent, operation, on_no_model=on_no_model)

    def _require_agent(self, agent_id: str, hint: str = "") -> None:
        if all(agent.id != agent_id for agent in self._start_host_and_list_agents()):
            raise YakError(ErrorCode.NOT_FOUND, f"No agent is named {agent_id}. `yakctl list` shows them.{hint}")

    def _start_host_and_list_agents(self) -> list[AgentInfo]:
        """Return the registered agents, starting the host first if it has exited."""
        try:
            return self.list_agents()
        except HostUnavailableError:
            connect_to_host(self.options, start=True).close()
            return self.list_agents()


def run_piped_chat(session: ChatSession) -> int:
    """Handle each message on stdin, and return the exit code of the first one that did not succeed."""
    first_exit_code = 0
    for message in _read_stdin_messages():
        exit_code = session.handle_line(message)
        if exit_code == INTERRUPTED_EXIT_CODE:
            return exit_code
        first_exit_code = first_exit_code or exit_code
        if session.has_ended:
            break
    return first_exit_code


def _read_stdin_messages() -> Iterator[str]:
    """Yield each line of stdin. A line that ends in a backslash continues on the next."""
    message = b""
    while sys.stdin and (line := sys.stdin.buffer.readline(MAX_REQUEST_BYTES + 1)):
        if len(message) + len(line) > MAX_REQUEST_BYTES:
            raise create_too_large_error()
        message += line.rstrip(b"\r\n")
        if message.endswith(b"\\"):
            message = message[:-1] + b"\n"
        else:
            yield message.decode("utf-8-sig", "surrogateescape")
            message = b""
    yield message.decode("utf-8-sig", "surrogateescape")
