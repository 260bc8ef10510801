"""Drives a backend directly, in place of an actor."""

import asyncio
import os
import uuid
from contextlib import asynccontextmanager

import psutil
from copilot.rpc import TasksPromoteToBackgroundRequest
from msgspec.structs import replace

from tests.support.acp_commands import build_agent_command
from tests.support.agent_programs import build_agent_environment
from tests.support.host import build_isolated_environment, create_repository, wait_until
from yak.actors.backends.base import MAIN_CONVERSATION, Permission, TurnInput, TurnPaused
from yak.actors.backends.registry import create_backend
from yak.actors.redaction.redactor import Redactor, get_redactor, install_redactor
from yak.wire.backends.programs import PROGRAMS
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, find_tagged_processes


class RecordingListener:
    """A `TurnListener` that records its calls. `get_refusal` returns the reason to refuse an action, or None."""

    guards_credentials = True
    max_outage_count = 3

    def __init__(self, get_refusal=lambda _: None):
        self.messages = [[]]
        """The chunks of text, with a new list after each `reset_text`."""
        self.progress_lines = []
        self.usage = []
        self.costs = []
        self.observed_calls = []
        self.outages = []
        self.actions = []
        self._get_refusal = get_refusal

    @property
    def response_text(self):
        return "".join(self.messages[-1])

    def append_text(self, delta):
        self.messages[-1].append(delta)

    def reset_text(self):
        self.messages.append([])

    def report_progress(self, line):
        self.progress_lines.append(line)

    def start_tool_call(self, call):
        self.progress_lines.append(call.title or call.tool)

    def update_tool_call(self, call_id, update):
        pass

    def record_usage(self, input_tokens, output_tokens):
        self.usage.append((input_tokens, output_tokens))

    def record_cost(self, cost_usd):
        self.costs.append(cost_usd)

    async def track_whole_turn(self):
        pass

    async def observe_tool_call(self, call):
        self.observed_calls.append(call)

    async def wait_for_provider(self, outage):
        self.outages.append(outage)
        if len(self.outages) > self.max_outage_count:
            raise TurnPaused(outage)

    async def authorize_tool_call(self, *actions, requires_approval=False):
        self.actions += actions
        return Permission(next((reason for reason in map(self._get_refusal, actions) if reason is not None), None))

    async def flush_changes(self, *finished_actions):
        pass

    async def call_tool(self, name, arguments):
        if arguments.get("pause"):
            raise TurnPaused(name)
        return f"{name} got {arguments}"

    async def request_input(self, question, choices, *, allow_freeform):
        raise TurnPaused(question, choices, allow_freeform)


class BackendFixture:
    """A backend with a workspace, a state directory and a scripted model."""

    def __init__(self, root, model, backend_name):
        self.root = root
        self.workspace = create_repository(root / "repo")
        self.backend = None
        self._backend_name = backend_name
        self._model_settings = ModelSettings("scripted", model.url, prompt_profile="full")
        if backend_name in PROGRAMS:
            self._model_settings = ModelSettings()

    @property
    def processes(self):
        return find_tagged_processes(os.environ[PROCESS_TAG_VARIABLE])

    @property
    def runtime_process(self):
        return next(child for child in psutil.Process().children() if child in self.processes)

    async def restart(self, model_overrides=None, **settings):
        """Replace the backend by a new instance with `settings`, on the same state directory."""
        if self.backend:
            await self.backend.close()
        if self._backend_name == "acp":
            settings.setdefault("agent_command", build_agent_command(self._model_settings.provider_url))
        config = ActorConfig(
            agent="repo",
            workspace=str(self.workspace),
            state_directory=str(self.root / "state"),
            settings=AgentSettings(backend=self._backend_name, **settings),
            model=replace(self._model_settings, **(model_overrides or {})),
        )
        install_redactor(Redactor(self.workspace))
        self.backend = create_backend(config)

    async def run_turn(self, prompt, conversation=MAIN_CONVERSATION, *, listener=None, **turn_fields):
        """Run one turn, and return its listener."""
        listener = listener or RecordingListener()
        await self.backend.run_turn(TurnInput(conversation, self.workspace, prompt, **turn_fields), listener)
        return listener

    def start_turn(self, prompt, conversation=MAIN_CONVERSATION):
        return asyncio.create_task(self.run_turn(prompt, conversation))

    def redact(self, text):
        """Return `text` as the model sees it."""
        get_redactor().refresh()
        return get_redactor().redact(text)

    async def wait_for_pid(self, file_name):
        """Return the pid that a command writes to `file_name` in the workspace."""
        path = self.workspace / file_name
        return int(await asyncio.to_thread(wait_until, lambda: path.exists() and path.read_text().strip()))

    async def move_command_to_background(self):
        """Do what the Copilot runtime does once a command has run for 30 seconds."""
        tasks = self.backend.runners[MAIN_CONVERSATION].session.rpc.tasks
        async with asyncio.timeout(60):  # the command may start before the runtime lists it
            while not (candidates := [task for task in (await tasks.list()).tasks if task.can_promote_to_background]):
                await asyncio.sleep(0.02)
        assert (await tasks.promote_to_background(TasksPromoteToBackgroundRequest(candidates[0].id))).promoted

    def find_processes(self, name):
        """Return the backend's processes that are called `name`."""
        matches = {process for process in psutil.process_iter(["name"]) if process.info["name"] == name}
        return matches & set(self.processes)


@asynccontextmanager
async def open_backend(backend_name, root, model, runtime_path, monkeypatch):
    """Yield a `BackendFixture` in an offline, clean environment. Afterwards, assert that no process is left."""
    if backend_name in PROGRAMS:
        env = build_agent_environment(backend_name, root / "home", model.origin)
    else:
        env = build_isolated_environment(root / "home") | {"COPILOT_CLI_PATH": str(runtime_path)}
    env[PROCESS_TAG_VARIABLE] = f"{uuid.uuid4()}/repo/1/"
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    fixture = BackendFixture(root, model, backend_name)
    await fixture.restart()
    try:
        yield fixture
    finally:
        await fixture.backend.close()
    wait_until(lambda: not fixture.processes)
