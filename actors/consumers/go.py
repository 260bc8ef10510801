"""Substitutes a Go module through a go.work outside the consumer's tree, which a wrapper of `go` selects."""

import asyncio
import re
import shlex
from pathlib import Path

from msgspec import Struct, json

from yak.actors.checks.definitions.manifests import read_text
from yak.actors.consumers.go_workspace import GoProject, find_project, read_module_path, write_workspace
from yak.actors.consumers.program_wrapper import find_program, install_wrapper
from yak.actors.consumers.sibling_packages import add_sibling_edges
from yak.actors.consumers.substitution import NotLoadedError, Substitution, SubstitutionContext, SubstitutionError

_STATE_VARIABLE = "YAK_GO_SUBSTITUTION"
_DOWNLOAD_ERROR = re.compile(
    r"(?<!\S)(?:(?>\S+?@v)\S+: (?:module lookup disabled|verifying |reading |Get |invalid version"
    r"|unrecognized import path)|\S+\.go:\d+:\d+: module lookup disabled).*"
)
_WRAPPER = """\
go={program}
if [ "$1" = -C ]; then cd "$2" || exit; shift 2; fi
case $1 in mod | get | work) exec "$go" "$@" ;; esac  # these edit the project's own manifests
list_imports() {{
    "$go" list -e -deps -test -f '{{{{with .Module}}}}{{{{.Dir}}}}{{{{else}}}}{{{{.ImportPath}}}}{{{{end}}}}' "$@"
}}
directory=$(pwd -P)
while [ -n "$directory" ] && [ ! -f "$directory/go.mod" ] && [ ! -f "$directory/go.work" ]; do
    directory=${{directory%/*}}
done
case $directory in
{project_cases}
    *) exec "$go" "$@" ;;
esac
GOFLAGS="$("$go" env GOFLAGS) -mod=readonly"
export GOWORK GOFLAGS
for argument; do
    shift
    case $argument in -mod=*) ;; *) set -- "$@" "$argument" ;; esac
done
case $1 in build | run | test | vet) list_project_imports >>{imports_file} 2>/dev/null ;; esac
exec "$go" "$@"
"""


class _State(Struct):
    """What all Go substitutions so far need. Go takes one go.work, so a later wrapper replaces an earlier one."""

    program: str
    imports_file: str
    """The wrapper appends the module directory of each imported package, or the import path if it has no module."""
    consumer_directories: list[str] = []
    libraries: dict[str, str] = {}
    """The directory of each substituted module path."""


async def substitute_go(context: SubstitutionContext) -> Substitution:
    """Make the consumer's `go` commands build with the modules in `context.library_root`. It writes only to scratch."""
    context = await asyncio.to_thread(add_sibling_edges, context)
    libraries = {edge.package: context.library_root / edge.provider_directory for edge in context.edges}
    if encoded_state := context.variables.get(_STATE_VARIABLE):
        state = json.decode(encoded_state, type=_State)
    else:
        state = _State(find_program(context, "go"), str(context.scratch_directory / "go-imports"))
    state.libraries |= {module: str(directory) for module, directory in libraries.items()}
    state.consumer_directories += [str(context.consumer_root / edge.consumer_directory) for edge in context.edges]
    variables = await asyncio.to_thread(_write_files, context, state)

    async def require_loaded() -> None:
        await asyncio.to_thread(_require_imported, libraries, Path(state.imports_file))

    return Substitution(variables | {_STATE_VARIABLE: json.encode(state).decode()}, require_loaded, _explain_failure)


def _write_files(context: SubstitutionContext, state: _State) -> dict[str, str]:
    libraries = {module: Path(directory) for module, directory in state.libraries.items()}
    for module, directory in libraries.items():
        if read_module_path(directory) != module:
            raise SubstitutionError(f"This version of the library does not declare the Go module {module}.")
    projects = dict.fromkeys(find_project(Path(directory).resolve()) for directory in state.consumer_directories)
    project_cases = [
        _format_project_case(project, write_workspace(project, libraries, context.scratch_directory / f"go-{index}"))
        for index, project in enumerate(projects)
    ]
    script = _WRAPPER.format(
        program=shlex.quote(state.program),
        project_cases="\n".join(project_cases),
        imports_file=shlex.quote(state.imports_file),
    )
    return install_wrapper(context, "go", script)


def _format_project_case(project: GoProject, workspace_file: Path) -> str:
    directories = dict.fromkeys([project.manifest.parent, *project.module_directories])
    pattern = " | ".join(shlex.quote(str(directory)) for directory in directories)
    packages = shlex.join(f"{directory}/..." for directory in project.module_directories)
    return (
        f"    {pattern})\n"
        f"        GOWORK={shlex.quote(str(workspace_file))}\n"
        f"        list_project_imports() {{ list_imports {packages}; }} ;;"
    )


def _explain_failure(output: str) -> str:
    error = _DOWNLOAD_ERROR.search(output)
    return f"Go could not download a required module ({error[0][:200]})." if error else ""


def _require_imported(libraries: dict[str, Path], imports_file: Path) -> None:
    names = ", ".join(libraries)
    if not imports_file.exists():
        raise NotLoadedError(f"No check ran `go` from PATH in a module that depends on {names}.")
    lines = set(read_text(imports_file).splitlines())
    for module, directory in libraries.items():
        has_missing_package = any(f"{line}/".startswith(f"{module}/") for line in lines)
        if str(directory) in lines or has_missing_package:
            return
    raise NotLoadedError(f"Go imported no package from the substitute for {names}.")
