"""Resolves the calls of JavaScript package managers and task runners to the package scripts that they run."""

import shlex
from fnmatch import fnmatchcase
from pathlib import Path

from yak.actors.checks.definitions.directories import walk_project
from yak.actors.checks.definitions.manifests import parse_table
from yak.actors.checks.definitions.scripts import list_lifecycle_scripts, parse_package_scripts
from yak.actors.policy.allow_list import find_risk, load_program_specs, match_patterns
from yak.actors.policy.arguments import find_first_operand, get_operands, get_option_values, list_operands
from yak.actors.policy.scripts.script_files import Script, ScriptFiles
from yak.actors.policy.shell_steps import SimpleCommand

MAX_WORKSPACE_DIRECTORY_COUNT = 2000
PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")

_DIRECTORY_OPTIONS = "--prefix -C --dir --cwd"
_FILTER_OPTIONS = "--filter -F --workspace --scope"
_RECURSIVE_OPTIONS = {"-r", "--recursive", "--workspaces", "-ws", "--ws"}
_NPM_SHORTCUTS = {"test": "test", "t": "test", "start": "start", "stop": "stop", "restart": "restart"}
_HOOKS = {
    **dict.fromkeys(("", "install", "i", "ci"), ("preinstall", "install", "postinstall", "prepare")),
    **dict.fromkeys(("pack", "publish"), ("prepack", "prepare", "postpack")),
}


class PackageScriptResolver:
    """Finds the package scripts that one call runs in `cwd`."""

    def __init__(self, call: SimpleCommand, cwd: Path, files: ScriptFiles) -> None:
        self._call = call
        self._cwd = cwd
        self._files = files

    def list_hooks(self) -> list[Script]:
        """Return the project's own scripts that a built-in subcommand, such as `install`, runs."""
        arguments = self._call.arguments
        if self._call.program not in PACKAGE_MANAGERS or self._call.is_read_only or "--ignore-scripts" in arguments:
            return []
        subcommand = "".join(list_operands(arguments, _DIRECTORY_OPTIONS)[:1])
        if not subcommand and self._call.program != "yarn":
            return []
        directory = self._cwd.joinpath(*get_option_values(arguments, _DIRECTORY_OPTIONS))
        scripts = self._read_scripts(directory)
        return [Script(name, scripts[name], directory) for name in _HOOKS.get(subcommand, ()) if name in scripts]

    def list_scripts(self) -> list[Script] | None:
        """Return the scripts that the call names, or None if it names none."""
        program, arguments = self._call.program, self._call.arguments
        if program in PACKAGE_MANAGERS:
            return self._resolve_manager_call(arguments)
        if program == "node" and (names := get_option_values(arguments[:2], "--run")):
            return self._resolve_names(names, [self._find_package(self._cwd)])
        if program in ("run-s", "run-p", "npm-run-all", "npm-run-all2"):
            return self._resolve_names(get_operands(arguments), [self._find_package(self._cwd)])
        if program in ("turbo", "lerna", "nx") and (names := self._list_monorepo_tasks()):
            filters = get_option_values(arguments, _FILTER_OPTIONS)
            return self._resolve_names(names, self._list_packages(self._cwd, filters))
        return None

    def _resolve_manager_call(self, arguments: list[str]) -> list[Script] | None:
        program = self._call.program
        spec = load_program_specs()[program]
        filter_options = f"{_FILTER_OPTIONS} -w" if program == "npm" else _FILTER_OPTIONS
        value_options = f"{spec.value_options} {filter_options}"
        # npm takes its options anywhere before `--`; the others pass those after the script's name to the script.
        own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
        words = arguments[find_first_operand(arguments, value_options) :]
        filters, words = _split_workspace_prefix(words)
        is_explicit = words[:1] in (["run"], ["run-script"])
        if is_explicit:
            words = words[1 + find_first_operand(words[1:], value_options) :]
        if not words or (program == "bun" and arguments[0] in ("-e", "--eval", "-p", "--print")):
            return None
        if not is_explicit:
            if find_risk(spec, words) or match_patterns(f"{spec.safe},{spec.read_only}", spec, words):
                return [Script(words[0], shlex.join([program, *words]), self._cwd)] if filters else None
            if program == "bun" and words[0] in ("test", "build"):
                return []
            if program == "npm" and words[0] not in _NPM_SHORTCUTS:
                return None
            words = [_NPM_SHORTCUTS.get(words[0], words[0]), *words[1:]]
        if program != "npm":
            own_arguments = arguments[: -len(words)]
        directory = self._cwd.joinpath(*get_option_values(own_arguments, _DIRECTORY_OPTIONS))
        filters += get_option_values(own_arguments, filter_options)
        if filters or _RECURSIVE_OPTIONS.intersection(own_arguments):
            packages = self._list_packages(directory, filters)
        else:
            packages = [self._find_package(directory)]
        if program != "npm":
            return self._resolve_script_or_program(words, packages, directory)
        after_separator = words[words.index("--") + 1 :] if "--" in words else []
        script_arguments = [*list_operands(own_arguments, value_options)[1 + is_explicit :], *after_separator]
        return self._resolve_names(words[:1], packages, script_arguments)

    def _resolve_script_or_program(
        self, words: list[str], packages: list[Path], directory: Path
    ) -> list[Script] | None:
        """Resolve a call of pnpm, Yarn or Bun. Without such a script they run a program, and Bun runs a file."""
        name = words[0]
        scripts = self._resolve_names([name], packages, [word for word in words[1:] if word != "--"])
        if scripts[0].text is not None:
            return scripts
        if name in load_program_specs() and name not in ("test", "type", "fmt", "build", "serve"):
            return [Script(name, shlex.join(words), directory)]
        return None if self._call.program == "bun" and "." in name else scripts

    def _list_monorepo_tasks(self) -> list[str]:
        program, arguments = self._call.program, self._call.arguments
        spec = load_program_specs()[program]
        operands = list_operands(arguments, f"{_FILTER_OPTIONS} --concurrency")
        if not operands or find_risk(spec, arguments) or match_patterns(spec.safe, spec, arguments):
            return []
        if program == "turbo":
            return [operand.rpartition("#")[2] for operand in operands if operand not in ("run", "watch")]
        if program == "lerna":
            return operands[1:2] if operands[0] == "run" else []
        if operands[0] in ("run-many", "affected"):
            values = get_option_values(arguments, "-t --target --targets")
            selectors = "-p --projects --exclude --base --head --parallel -c --configuration"
            return ",".join([*values, *list_operands(arguments, selectors)[1:]]).split(",")
        return [operand.partition(":")[2] for operand in operands[1:2]] if operands[0] == "run" else operands[:1]

    def _resolve_names(
        self, names: list[str], packages: list[Path], arguments: list[str] | None = None
    ) -> list[Script]:
        """Return the scripts of `packages` that match the globs `names`, with their hooks."""
        resolved_scripts = []
        for pattern in dict.fromkeys(names):
            matches = []
            for package in packages:
                scripts = self._read_scripts(package)
                for name in (name for name in scripts if name == pattern or fnmatchcase(name, pattern)):
                    texts = scripts | {name: f"{scripts[name]} {shlex.join(arguments or [])}"}
                    hooks = [hook for hook in list_lifecycle_scripts(name) if hook in texts]
                    matches += [Script(name, texts[hook], package) for hook in hooks]
            resolved_scripts += matches or [Script(pattern, None, self._cwd)]
        return resolved_scripts

    def _read_scripts(self, directory: Path) -> dict[str, str]:
        return parse_package_scripts(self._files.read_file(directory / "package.json"))

    def _find_package(self, directory: Path) -> Path:
        candidates = (directory, *directory.parents)
        return next((path for path in candidates if self._files.read_file(path / "package.json")), directory)

    def _list_packages(self, directory: Path, filters: list[str]) -> list[Path]:
        """Return the packages below `directory` that `filters` name, or all if one of them is not a plain name."""
        walk = walk_project(directory, (), MAX_WORKSPACE_DIRECTORY_COUNT)
        packages = [parent for parent, _, files in walk if "package.json" in files and parent != directory]
        packages_by_name: dict[object, Path] = {}
        for package in packages if filters else ():
            name = parse_table("package.json", self._files.read_file(package / "package.json")).get("name")
            packages_by_name |= {str(name): package, str(package.relative_to(directory)): package}
        names = [name.removeprefix("./") for name in filters]
        if names and all(name in packages_by_name for name in names):
            return [packages_by_name[name] for name in names]
        return packages


def _split_workspace_prefix(words: list[str]) -> tuple[list[str], list[str]]:
    """Return the filters that Yarn's `workspace NAME` or `workspaces foreach` stands for, and the remaining words."""
    if words[:1] == ["workspace"]:
        return words[1:2], words[2:]
    if words[:2] in (["workspaces", "foreach"], ["workspaces", "run"]):
        return ["*"], words[2 + find_first_operand(words[2:], "--from --include --exclude -j") :]
    return [], words
