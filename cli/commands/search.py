"""`yakctl search`: searches the workspace of one agent or of many, with no model."""

lazy from concurrent.futures import ThreadPoolExecutor

import msgspec

from yak.cli.app.arguments import read_text, text_argument
from yak.cli.app.errors import error_to_json
from yak.cli.app.group import GlobalOptions, command
from yak.cli.app.options import fan_out_options
from yak.cli.client.connection import HostUnavailableError
from yak.cli.client.discovery import resolve_fan_out_agents, resolve_or_register_agent
from yak.cli.client.search import search_workspace
from yak.cli.output import terminal
from yak.cli.output.search_results import format_hits
from yak.wire.errors import ExitCode, YakError


@command("search")
@text_argument
@fan_out_options
def search_repositories(
    options: GlobalOptions,
    *,
    text_arguments: tuple[str, ...],
    agent: str | None,
    catalog: str | None,
    all_agents: bool,
    jobs: int,
) -> int:
    """Find passages in a repository, with no model. With `-`, TEXT is read from stdin."""
    query = read_text(text_arguments)
    agents = resolve_fan_out_agents(options, agent, catalog, all_agents=all_agents)
    if agents is not None:
        return _search_agents(options, agents, query, jobs)
    result = search_workspace(options, resolve_or_register_agent(options, agent), query)
    if options.json:
        terminal.print_json(result)
    elif result.hits:
        terminal.print_stdout(format_hits(result))
    else:
        terminal.print_stderr("Nothing matches.")
    return ExitCode.DONE


def _search_agents(options: GlobalOptions, agents: list[str], query: str, jobs: int) -> int:
    """Search `agents` concurrently, print their hits in order, and return the first failure's exit code."""
    hits: list[object] = []
    errors: list[object] = []
    exit_code = ExitCode.DONE
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = {agent: pool.submit(search_workspace, options, agent, query) for agent in agents}
        for agent, future in futures.items():
            try:
                result = future.result()
            except HostUnavailableError:
                raise
            except YakError as error:
                terminal.print_stderr(f"Could not search {agent}: {error.message}")
                errors.append({"agent": agent, **error_to_json(error)})
                exit_code = exit_code or error.error_code.exit_code
                continue
            hits += [{"agent": agent, **msgspec.to_builtins(hit)} for hit in result.hits]
            if result.hits and not options.json:
                terminal.print_stdout(format_hits(result, f"{agent}: ") + "\n")
    finally:
        pool.shutdown(cancel_futures=True)
    if options.json:
        terminal.print_json({"hits": hits, "errors": errors})
    elif not hits:
        terminal.print_stderr("Nothing matches." if agents else "There are no agents to search. See `yakctl add`.")
    return exit_code
