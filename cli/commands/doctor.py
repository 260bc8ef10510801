"""`yakctl doctor`: checks the prerequisites of a first task, and says how to fix those that are missing."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from yak.actors.backends.copilot.sdk.download import find_cached_runtime
from yak.cli.app.group import GlobalOptions, command
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.client.discovery import fetch_agents, find_current_agent, get_model_mismatch_warning
from yak.cli.output import terminal
from yak.cli.output.toolchains import summarize_toolchain
from yak.supervisor.registry.config import AgentConfig, HostConfig, read_config
from yak.wire.backends.diagnosis import check_agent_program, check_program, list_installed_programs
from yak.wire.backends.programs import PROGRAMS
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.models.toolchains import ToolchainInfo
from yak.wire.protocol.control import AgentInfo, CheckModel, GetStatus, GetToolchain, HostStatus
from yak.wire.providers.available_models import check_model
from yak.wire.providers.default_model import select_default_model
from yak.wire.settings import ModelSettings
from yak.wire.state.paths import HostPaths, get_environment_port
from yak.wire.system.git import run_git
from yak.wire.text import format_list


class Diagnostic(Struct):
    """The result of one check, as `--json` prints it."""

    name: str
    ok: bool
    detail: str
    """The finding or, if the check failed, the cause and the fix."""


@command("doctor")
def run_diagnostics(options: GlobalOptions) -> int:
    """Check the backends, model, Git, port and toolchain."""
    diagnostics = list(_iterate_diagnostics(options))
    all_ok = all(diagnostic.ok for diagnostic in diagnostics)
    if options.json:
        terminal.print_json({"ok": all_ok, "checks": diagnostics})
    else:
        rows = ([result.name, "ok" if result.ok else "FAILED", result.detail] for result in diagnostics)
        terminal.print_table(["CHECK", "RESULT", "DETAIL"], rows)
    return ExitCode.DONE if all_ok else ExitCode.FAILED


def _iterate_diagnostics(options: GlobalOptions) -> Iterator[Diagnostic]:
    host: HostStatus | None = None
    agents: list[AgentInfo] = []
    try:
        with suppress(HostUnavailableError), ControlClient(options.paths) as client:
            host = client.call(GetStatus(), HostStatus)
            agents = fetch_agents(client)
            yield from _diagnose_toolchain(client)
            if warning := get_model_mismatch_warning(client):
                yield Diagnostic("host", ok=False, detail=warning)
    except YakError as error:
        yield Diagnostic("host", ok=False, detail=error.message)
    yield from _diagnose_backends(options.paths, host, agents)
    for agent in agents:
        if agent.status == "failed":
            yield Diagnostic(
                f"agent {agent.id}", ok=False, detail=f"{agent.error} Then run `yakctl restart {agent.id}`."
            )
    yield _run_probe("git", _probe_git)
    try:
        config = read_config(options.paths.config)
    except YakError as error:
        config = HostConfig()
        yield Diagnostic("config", ok=False, detail=error.message)
    if ignored_keys := _list_ignored_keys(config):
        yield Diagnostic("config", ok=True, detail=f"These keys have no effect: {format_list(ignored_keys, 10)}.")
    if host:
        yield Diagnostic("port", ok=True, detail=f"The host serves {host.url} (pid {host.pid}).")
    else:
        port = options.port or config.port
        yield _run_probe("port", lambda: _probe_port(port or get_environment_port(os.environ)))


def _list_ignored_keys(config: HostConfig) -> list[str]:
    agent_keys = [f"{key} of {agent.id}" for agent in config.agents.values() for key in agent.other_keys]
    model_keys = [f"{key} of defaultModel" for key in config.other_model_keys]
    return [*config.other_keys, *model_keys, *agent_keys]


def _diagnose_backends(paths: HostPaths, host: HostStatus | None, agents: list[AgentInfo]) -> Iterator[Diagnostic]:
    """Yield the results of the backends that agents use, and of each other program that is installed.

    Copilot is checked unless every agent that needs a model has another backend.
    """
    configs = [AgentConfig(agent.id, Path(agent.workspace_path), agent.settings) for agent in agents]
    if not host:
        with suppress(YakError):  # the check of the config file reports it
            configs = list(read_config(paths.config).agents.values())
    used_backends = {config.settings.backend for config in configs}
    if "copilot" in used_backends or used_backends <= {"echo"}:
        yield _run_probe("runtime", partial(_probe_runtime, host))
        yield _run_probe("model", partial(_probe_host_model if host else _probe_local_model, paths))
        if host:
            yield from _diagnose_agent_models(paths, agents, host.model)
    for name, config in _select_probed_agents(configs).items():
        local_probe = partial(check_agent_program, config.settings, config.workspace, os.environ)
        yield _run_probe(name, partial(_probe_host_model, paths, config.id) if host else local_probe)
    for program in list_installed_programs(os.environ):
        if (backend := program.backend) not in used_backends:
            finding = _run_probe(backend, partial(check_program, program, os.environ)).detail
            detail = f"{finding} No agent uses it; `yakctl set ID --backend {backend}` does."
            yield Diagnostic(backend, ok=True, detail=detail)


def _select_probed_agents(configs: list[AgentConfig]) -> dict[str, AgentConfig]:
    """Return, by the name of its check, one agent for each of Claude Code and Codex, and each one with a command."""
    selected_configs: dict[str, AgentConfig] = {}
    for config in configs:
        if config.settings.backend in PROGRAMS:
            selected_configs[config.settings.backend] = config
        elif config.settings.backend == "acp":
            selected_configs[f"command of {config.id}"] = config
    return selected_configs


def _diagnose_agent_models(
    paths: HostPaths, agents: list[AgentInfo], host_model: ModelSettings
) -> Iterator[Diagnostic]:
    """Yield a result for each agent with a provider or a provider's model of its own. Equal settings share a probe."""
    results: dict[ModelSettings, Diagnostic] = {}
    for agent in agents:
        model = agent.settings.with_defaults(host_model)
        has_own_model = agent.settings.provider_url or (model.provider_url and model != host_model)
        if has_own_model and agent.settings.backend == "copilot":
            name = f"model of {agent.id}"
            if model not in results:
                results[model] = _run_probe(name, partial(_probe_host_model, paths, agent.id))
            yield structs.replace(results[model], name=name)


def _diagnose_toolchain(client: ControlClient) -> Iterator[Diagnostic]:
    """Yield the stored toolchain of the current directory's agent, if there is one and a person asks."""
    with suppress(YakError):
        if agent := find_current_agent(client):
            info = client.call(GetToolchain(agent), ToolchainInfo)
            yield Diagnostic(f"toolchain of {agent}", ok=True, detail=summarize_toolchain(info))


def _run_probe(name: str, probe: Callable[[], str]) -> Diagnostic:
    """Run `probe`, which returns its finding or raises `YakError`."""
    try:
        return Diagnostic(name, ok=True, detail=probe())
    except YakError as error:
        return Diagnostic(name, ok=False, detail=error.message)


def _create_error(message: str) -> YakError:
    return YakError(ErrorCode.MISCONFIGURED, message)


def _probe_runtime(host: HostStatus | None) -> str:
    env = {**os.environ, "COPILOT_CLI_PATH": host.configured_runtime} if host else os.environ
    if runtime := find_cached_runtime(env):
        return str(runtime)
    return "Not fetched yet. The first task fetches it, unless COPILOT_CLI_PATH names a copy."


def _probe_host_model(paths: HostPaths, agent: str | None = None) -> str:
    """Let the running host check the model or the backend, since only it has the keys and the PATH that tasks use."""
    with ControlClient(paths) as client:
        return client.call(CheckModel(agent), str)


def _probe_local_model(paths: HostPaths) -> str:
    """Check the model that a host would have if it were started in this environment."""
    try:
        saved_model = read_config(paths.config).default_model
    except YakError as error:
        raise _create_error("The model is unknown until the config file is corrected.") from error
    settings = select_default_model(ModelSettings.from_environment(os.environ), saved_model)
    return check_model(settings, {**os.environ, **paths.credentials_environment})


def _probe_git() -> str:
    try:
        process = run_git(Path("/"), "--version")
    except OSError as error:
        raise _create_error(f"Git does not run ({error.strerror}). Install it, and put it on PATH.") from error
    if process.returncode:
        raise _create_error(
            f"Git does not run ({process.stderr.decode(errors='replace').strip()}). Install a current one."
        )
    return process.stdout.decode(errors="replace").strip()


def _probe_port(port: int) -> str:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise _create_error(f"Port {port} cannot be used ({cause}). Choose another with --port or YAK_PORT.") from error
    return f"Port {port} is free; no host is running."
