"""Expands a check into its steps through package scripts, recipes and shell scripts, without running anything."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import tree_sitter_bash
from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Language, Node, Parser

from yak.actors.checks.definitions.manifests import GRADLE_SETTINGS_FILES, decode_manifest
from yak.actors.checks.definitions.recipes import JUSTFILES, MAKEFILES, list_recipe_lines
from yak.actors.checks.definitions.scripts import list_lifecycle_scripts, parse_package_scripts

MAX_DEPTH = 60
MAX_SCRIPT_COUNT = 300
MAX_FILE_BYTES = 1 << 20

_BASH = Language(tree_sitter_bash.language())
_SETUP_COMMANDS = re.compile(r"echo|printf|true|:|exit|return|set|shift|trap|popd|mkdir|rm|rimraf|umask|shopt")
_LAUNCHERS = re.compile(
    r"^(?:(?:\w+=\S*|env|exec|time|cross-env|npx|bundle exec|(?:pnpm|yarn|npm) exec|(?:uv|poetry|pdm) run)"
    r"(?: --[\w=-]+)* )+"
)
_ERREXIT = re.compile(r"(?m)^#!.* -\w*e|\bset ++(?:-\w*e|.{0,200}errexit)")
_SINGLE_STEP_PATH = re.compile(r"node_modules/|venv/|(?:mvnw|gradlew)$|\btest_\w+\.py$|\.test\.\w+$")
"""Installed tools and test files, whose child processes are not steps of the check."""
_ORCHESTRATORS = re.compile(
    r"(?:turbo|nx|lerna|run-[sp]|npm-run-all|tox|nox|grunt|gulp|task|hatch|xargs|composer)\b"
    r"|(?:pnpm|yarn|bun) (?:.* )?(?:-r|--recursive|--filter|workspaces?)\b"
    r"|rake\b(?! (?:test|spec)$)|mvnw? (?:.* )?(?:verify|package|install|deploy)\b"
    r"|gradlew? (?:.* )?(?:build|check)\b(?!.*--continue)"
)
"""Programs that run several tasks, which cannot be listed, and stop at the first that fails."""


class Step(Struct, frozen=True):
    """A command that a check runs."""

    command: str
    is_conditional: bool = False
    """Whether it is skipped when an earlier step fails."""
    evidence_pattern: str = "(?!)"
    """A match in the output proves that the step started."""
    is_placeholder: bool = False
    """Whether the step represents whatever else `command` runs, which cannot be listed."""


def list_steps(command: str, directory: Path | None) -> list[Step]:
    """Return the steps of `command` in order. Without `directory`, no file is read. Blocks."""
    try:
        return _StepExpander(directory).expand_script(command)
    except _ExpansionLimitError:
        return _make_opaque_steps(command)


class _ExpansionLimitError(Exception):
    """The scripts are too many or nested too deeply."""


def _make_opaque_steps(command: str) -> list[Step]:
    return [Step(command), Step(command, is_conditional=True, is_placeholder=True)]


def _chain_groups(groups: list[list[Step]]) -> list[Step]:
    """Join groups of steps, each of which runs only if the earlier ones pass."""
    steps: list[Step] = []
    for group in groups:
        steps += [replace(step, is_conditional=True) for step in group] if steps else group
    return steps


def _add_evidence(steps: list[Step], pattern: str) -> list[Step]:
    return [replace(steps[0], evidence_pattern=f"{steps[0].evidence_pattern}|{pattern}"), *steps[1:]] if steps else []


def _get_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _pop_option(arguments: list[str], *names: str) -> str:
    """Remove an option and its value from `arguments`, and return the value or the empty string."""
    for index, argument in enumerate(arguments):
        name, separator, value = argument.partition("=")
        if name in names:
            del arguments[index]
            return value if separator or index == len(arguments) else arguments.pop(index)
    return ""


class _StepExpander:
    """Walks the syntax tree of shell scripts, and tracks their working directory."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._depth = 0
        self._script_count = 0

    def expand_script(self, script: str, subdirectory: str = "", *, errexit: bool = False) -> list[Step]:
        self._script_count += 1
        if self._script_count > MAX_SCRIPT_COUNT:
            raise _ExpansionLimitError
        directory = self._directory
        self._change_directory(subdirectory)
        # The grammar can crash on some non-ASCII characters.
        root = Parser(_BASH).parse(script.encode("ascii", errors="replace") + b"\n").root_node
        steps = self._expand_node(root, errexit=errexit or bool(_ERREXIT.search(script)))
        self._directory = directory
        if not steps and re.search(r"\bexit\b", script):
            return [Step(script.strip())]
        return steps

    def _change_directory(self, subdirectory: str) -> None:
        if self._directory:
            self._directory /= subdirectory

    def _read_file(self, *paths: str) -> str:
        """Return the text of the first of `paths` that can be read, or the empty string."""
        for path in paths:
            with suppress(OSError, ValueError):
                if self._directory and (self._directory / path).is_file():
                    with (self._directory / path).open("rb") as file:
                        return decode_manifest(file.read(MAX_FILE_BYTES))
        return ""

    def _expand_node(self, node: Node, *, errexit: bool) -> list[Step]:
        if node.type in ("comment", "variable_assignment", "declaration_command", "file_redirect", "heredoc_redirect"):
            return []
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _ExpansionLimitError
        directory = self._directory
        if node.type in ("command", "test_command"):
            steps = self._expand_command(_get_text(node))
        else:
            steps = self._expand_children(node, errexit=errexit)
        if node.type == "subshell":
            self._directory = directory
        self._depth -= 1
        return steps

    def _expand_children(self, node: Node, *, errexit: bool) -> list[Step]:
        can_stop = any(child.type == "&&" for child in node.children) or (errexit and node.type != "pipeline")
        steps: list[Step] = []
        for child in node.named_children:
            child_steps = self._expand_node(child, errexit=errexit)
            steps = _chain_groups([steps, child_steps]) if can_stop else steps + child_steps
            can_stop |= bool(re.search(r"\b(?:exit|return|break)\b", _get_text(child))) and child.type != "comment"
        if node.type == "do_group" and can_stop and steps:
            steps.append(replace(steps[-1], is_conditional=True, is_placeholder=True))
        return steps

    def _expand_command(self, text: str) -> list[Step]:
        try:
            program, *arguments = shlex.split(_LAUNCHERS.sub("", text))
        except ValueError:
            return [Step(text)]
        name = os.path.basename(program)
        if name in ("cd", "pushd"):
            if arguments and not re.search(r"[$`~]", arguments[-1]):
                self._change_directory(arguments[-1])
            return [Step(text)] if self._directory and not os.path.isdir(self._directory) else []
        if _SETUP_COMMANDS.fullmatch(name):
            return []
        if _ORCHESTRATORS.match(" ".join([name, *arguments])) or self._skips_modules(name, arguments):
            return _make_opaque_steps(text)
        if name in ("npm", "pnpm", "yarn", "bun"):
            return self._expand_package_script(text, name, arguments)
        if name in ("make", "gmake", "just"):
            return self._expand_recipes(text, name, arguments)
        if name in ("sh", "bash", "dash", "zsh", "source", "."):
            return self._expand_shell(text, arguments)
        is_interpreter = re.fullmatch(r"python[\d.]*|node|ruby", name)
        return self._expand_executable(text, arguments[0] if is_interpreter and arguments else program)

    def _expand_executable(self, text: str, path: str) -> list[Step]:
        source = "" if _SINGLE_STEP_PATH.search(path) else self._read_file(path)
        if "/" in path and re.match(r"#!.*\b(?:ba|da|z)?sh\b", source):
            return self.expand_script(source) or [Step(text)]
        if "\0" not in source and re.search(r"\b(?:subprocess|child_process|os\.system)\b", source):
            return _make_opaque_steps(text)
        return [Step(text)]

    def _skips_modules(self, name: str, arguments: list[str]) -> bool:
        """Return whether Maven or Gradle skips the remaining modules after a failure without saying so."""
        if name in ("gradle", "gradlew"):
            return "--continue" not in arguments and "include" in self._read_file(*GRADLE_SETTINGS_FILES)
        is_quiet = "-q" in arguments or "--quiet" in arguments
        return name in ("mvn", "mvnw") and is_quiet and "<modules>" in self._read_file("pom.xml")

    def _expand_shell(self, text: str, arguments: list[str]) -> list[Step]:
        flags = "".join(argument for argument in arguments if re.fullmatch(r"-[a-z]+", argument))
        operands = [argument for argument in arguments if not argument.startswith("-") and argument != "pipefail"]
        if operands and operands[0].endswith("/activate"):
            return []
        script = operands[0] if "c" in flags and operands else self._read_file(*operands[:1])
        if not script:
            return _make_opaque_steps(text)
        return self.expand_script(script, errexit="e" in flags) or [Step(text)]

    def _expand_package_script(self, text: str, manager: str, arguments: list[str]) -> list[Step]:
        if manager == "npm" and any(re.match(r"-ws?$|--workspace", argument) for argument in arguments):
            return [Step(text)]  # npm runs every workspace, and names the script that failed in each
        subdirectory = _pop_option(arguments, "--prefix", "--dir", "--cwd", "-C")
        names = [argument for argument in arguments if argument[:1] != "-" and argument not in ("run", "run-script")]
        scripts = parse_package_scripts(self._read_file(os.path.join(subdirectory, "package.json")))
        if not scripts and self._directory is None:
            return _make_opaque_steps(text)
        if not names or names[0] not in scripts:
            return self._expand_command(shlex.join(names)) if names and manager != "npm" else [Step(text)]
        groups = []
        for name in list_lifecycle_scripts(names[0]):
            if script := scripts.get(name):
                groups.append(_add_evidence(self.expand_script(script, subdirectory), rf"^[>$] {re.escape(script)}"))
        return _chain_groups(groups)

    def _expand_recipes(self, text: str, program: str, arguments: list[str]) -> list[Step]:
        subdirectory = _pop_option(arguments, "-C", "--directory")
        file = _pop_option(arguments, "-f", "--file", "--justfile")
        default_files = JUSTFILES if program == "just" else MAKEFILES
        file_names = [file] if file else default_files
        source = self._read_file(*(os.path.join(subdirectory, name) for name in file_names))
        targets = [argument for argument in arguments if not re.match(r"-|\d+$|\w+=", argument)]
        lines = list_recipe_lines(program, source, targets)
        if lines is None:
            return _make_opaque_steps(text)
        return _chain_groups(
            [_add_evidence(self.expand_script(line.command, subdirectory), line.failure_pattern) for line in lines]
        )
