"""Resolves the calls of Make, just, Task, Poe, tox, Composer, Deno and similar to the commands that they run."""

import configparser
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

lazy import yaml

from yak.actors.checks.definitions.manifests import parse_table
from yak.actors.checks.definitions.recipes import JUSTFILES, MAKEFILES, list_recipe_lines
from yak.actors.policy.allow_list import find_risk, load_program_specs, match_patterns
from yak.actors.policy.arguments import UNKNOWN, get_operands, get_option_values, list_operands
from yak.actors.policy.scripts.script_files import Script, ScriptFiles
from yak.actors.policy.shell_steps import SimpleCommand

MAX_INCLUDE_COUNT = 20
MAX_TASK_VALUE_COUNT = 1000

_MAKE_DEFAULTS = "CC = cc\nCXX = c++\nAR = ar\nRM = rm -f\nCURDIR = .\n"
_MAKE_REFERENCE = re.compile(r"\$\$|\$[({](\w+)[)}]|\$\(shell |\$\((?:[^()]|\([^()]*\))*+\)|\$[@<^*?]")
_TASKFILES = ("Taskfile.yml", "Taskfile.yaml", "taskfile.yml", "taskfile.yaml")
_TEMPLATE = re.compile(r"\{\{.{0,1000}?\}\}")
_COMMAND_KEYS = ("cmd", "cmds", "shell", "command", "sequence", "composite", "defer")
_REFERENCE_KEYS = ("deps", "dependencies", "task", "ref")


def list_task_scripts(call: SimpleCommand, cwd: Path, files: ScriptFiles) -> list[Script] | None:
    """Return the scripts that `call` runs in `cwd`, or None if it does not call a task runner's task."""
    resolve = _RESOLVERS.get(call.program)
    if resolve is None or call.arguments in (["--version"], ["--help"]):
        return None
    return resolve(call.arguments, cwd, files)


def _resolve_make(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script]:
    directory = cwd.joinpath(*get_option_values(arguments, "-C --directory"))
    source = files.read_first_file(directory, tuple(get_option_values(arguments, "-f --file")) or MAKEFILES)
    for name in " ".join(re.findall(r"(?m)^-?include +(.*)", source)).split()[:MAX_INCLUDE_COUNT]:
        source += "\n" + files.read_file(directory / name)
    operands = list_operands(arguments, "-C --directory -f --file -I -o -W")
    overrides = [operand for operand in operands if "=" in operand]
    targets = [operand for operand in operands if operand not in overrides and not operand.isdigit()]
    if arguments[-2:] == ["-j", UNKNOWN] or UNKNOWN in get_option_values(arguments, "-j"):
        targets.remove(UNKNOWN)
    targets = targets or re.findall(r"(?m)^\.DEFAULT_GOAL *:?= *(\S+)", source)[-1:]
    immediate_commands = re.findall(r"(?m)^(?:export )?\w+ *::?= *(\$\(shell .*\))\s*$", source)
    scripts = [Script("build", f": {_convert_make_line(line)}", directory) for line in immediate_commands]
    if {"-n", "--dry-run", "--just-print", "-q"}.intersection(arguments):
        return scripts
    source = "\n".join([_MAKE_DEFAULTS, source, *overrides])
    for target in targets or [""]:
        lines = list_recipe_lines("make", source, [target] if target else [])
        if lines:
            texts = [_convert_make_line(line.text.lstrip("\t @+-")) for line in lines]
            scripts += [Script(target or "all", text, directory) for text in texts]
        else:
            scripts.append(Script(target or "all", None, directory))
    return scripts


def _convert_make_line(line: str) -> str:
    """Return `line` as shell text. A function or an automatic variable becomes UNKNOWN."""

    def convert_reference(match: re.Match[str]) -> str:
        return f"${{{match[1]}}}" if match[1] else {"$$": "$", "$(shell ": "$("}.get(match[0], UNKNOWN)

    return _MAKE_REFERENCE.sub(convert_reference, line)


def _resolve_just(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script]:
    if arguments[:1] in (["-l"], ["--list"], ["--summary"], ["--show"], ["--dump"], ["-n"], ["--dry-run"], ["--fmt"]):
        return []
    source = files.read_first_file(cwd, tuple(get_option_values(arguments, "-f --justfile")) or JUSTFILES)
    operands = [operand for operand in list_operands(arguments, "-f --justfile") if "=" not in operand]
    recipes = [*operands[:1], *(name for name in operands[1:] if list_recipe_lines("just", source, [name]))]
    name = " ".join(operands) or "default"
    lines = list_recipe_lines("just", source, recipes)
    if lines is None:
        return [Script(name, None, cwd)]
    return [Script(name, _TEMPLATE.sub(UNKNOWN, line.text.lstrip("@-")), cwd) for line in lines]


def _resolve_taskfile(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script]:
    if arguments[:1] in (["-l"], ["--list"], ["-a"], ["--list-all"]):
        return []
    directory = cwd.joinpath(*get_option_values(arguments, "-d --dir"))
    source = files.read_first_file(directory, tuple(get_option_values(arguments, "-t --taskfile")) or _TASKFILES)
    try:
        tasks = dict(yaml.safe_load(source)["tasks"])
    except yaml.YAMLError, TypeError, KeyError, ValueError:
        tasks = {}
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    names = [name for name in list_operands(own_arguments, "-d --dir -t --taskfile") if "=" not in name]
    return _list_table_scripts(tasks, names or ["default"], directory)


def _resolve_poe(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script]:
    tasks = parse_table("pyproject.toml", files.read_file(cwd / "pyproject.toml"), "tool", "poe", "tasks")
    return _list_table_scripts(tasks, get_operands(arguments)[:1], cwd)


def _resolve_deno(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script] | None:
    if arguments[:1] != ["task"]:
        return None
    source = re.sub(r"(?m)^\s*//.*", "", files.read_first_file(cwd, ("deno.json", "deno.jsonc")))
    return _list_table_scripts(parse_table("deno.json", source, "tasks"), get_operands(arguments)[1:2], cwd)


def _resolve_composer(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script] | None:
    spec = load_program_specs()["composer"]
    if find_risk(spec, arguments) or match_patterns(spec.safe, spec, arguments):
        return None
    names = [name for name in list_operands(arguments, spec.value_options) if name not in ("run", "run-script")]
    directory = cwd.joinpath(*get_option_values(arguments, spec.value_options))
    tasks = parse_table("composer.json", files.read_file(directory / "composer.json"), "scripts")
    return _list_table_scripts(tasks, names[:1], directory)


def _list_table_scripts(tasks: dict[str, Any], names: list[str], directory: Path) -> list[Script]:
    """Return the commands of the tasks `names` in the table `tasks`, and of the tasks that they refer to."""
    scripts = []
    names = list(names)
    for name in names:  # grows
        commands = []
        for text, is_reference in _iter_task_values(tasks.get(name)):
            reference = text.removeprefix("@")
            if is_reference or (reference in tasks and reference != name):
                names += [] if reference in names else [reference]
                commands.append(":")
            elif not re.fullmatch(r"[\w\\]+::\w+", text):  # a PHP callback
                commands.append(_TEMPLATE.sub(UNKNOWN, reference))
        scripts += [Script(name, command, directory) for command in commands] or [Script(name, None, directory)]
    return scripts


def _iter_task_values(task: object) -> Iterator[tuple[str, bool]]:
    """Yield each string in the definition `task`, and whether it names another task."""
    pending = [(task, False)]
    for value, is_reference in pending:  # grows, without end if YAML aliases form a cycle
        if len(pending) > MAX_TASK_VALUE_COUNT:
            raise ValueError(f"A task has more than {MAX_TASK_VALUE_COUNT} values.")
        if isinstance(value, str):
            yield value, is_reference
        elif isinstance(value, list):
            pending += [(item, is_reference) for item in value]
        elif isinstance(value, dict):
            pending += [(value[key], key in _REFERENCE_KEYS) for key in _COMMAND_KEYS + _REFERENCE_KEYS if key in value]


def _resolve_tox(arguments: list[str], cwd: Path, files: ScriptFiles) -> list[Script]:
    if arguments[:1] in (["-l"], ["-a"], ["-av"], ["list"], ["l"], ["config"]):
        return []
    if arguments[:1] in (["exec"], ["e"]) and "--" in arguments:
        return [Script("exec", shlex.join(arguments[arguments.index("--") + 1 :]), cwd)]
    config = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        config.read_string(files.read_first_file(cwd, tuple(get_option_values(arguments, "-c")) or ("tox.ini",)))
    except configparser.Error:
        config.clear()
    default_names = config.get("tox", "envlist", fallback=config.get("tox", "env_list", fallback="py"))
    scripts = []
    for name in re.findall(r"[\w.-]+", ",".join(get_option_values(arguments, "-e")) or default_names):
        commands: list[str] = []
        for key in ("commands_pre", "commands", "commands_post"):
            text = config.get(f"testenv:{name}", key, fallback=config.get("testenv", key, fallback=""))
            commands += filter(None, map(_convert_tox_line, text.replace("\\\n", " ").splitlines()))
        # A name such as `3.15` or `pypy3` selects an interpreter for the tests.
        name = "test" if re.fullmatch(r"(?:py)*[\d.]*t?", name) else name
        scripts += [Script(name, command, cwd) for command in commands] or [Script(name, None, cwd)]
    return scripts


def _convert_tox_line(line: str) -> str:
    line = re.sub(r"^(?:[\w!,{}-]+: +)?(?:[-!] +)?", "", line.strip())  # a factor condition, and an exit code prefix
    line = line.replace("{envpython}", "python").replace("{toxinidir}", ".").replace("{tox_root}", ".")
    return re.sub(r"\{[^{}]*\}", UNKNOWN, re.sub(r"\{posargs:?([^{}]*)\}", r"\1", line))


def _resolve_nox(arguments: list[str], cwd: Path, _files: ScriptFiles) -> list[Script]:
    if arguments[:1] in (["-l"], ["--list"]):
        return []
    own_arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    names = [*list_operands(own_arguments, "-p --python -f"), *get_option_values(own_arguments, "--session --sessions")]
    return [Script(name, None, cwd) for name in names or ["default"]]


def _resolve_command_operands(arguments: list[str], cwd: Path, _files: ScriptFiles) -> list[Script]:
    """Resolve a program whose operands are shell commands."""
    value_options = """
        -n --names -c --prefix-colors -p -s --success -w --warmup -r --runs -m --export-json --export-markdown
    """
    commands = [*list_operands(arguments, value_options), *get_option_values(arguments, "--prepare --setup --cleanup")]
    return [Script("", re.sub(r"^(npm|pnpm|yarn|bun):", r"\1 run ", command), cwd) for command in commands]


_RESOLVERS: dict[str, Callable[[list[str], Path, ScriptFiles], list[Script] | None]] = {
    "make": _resolve_make,
    "gmake": _resolve_make,
    "just": _resolve_just,
    "task": _resolve_taskfile,
    "poe": _resolve_poe,
    "deno": _resolve_deno,
    "composer": _resolve_composer,
    "tox": _resolve_tox,
    "nox": _resolve_nox,
    "invoke": _resolve_nox,
    "concurrently": _resolve_command_operands,
    "hyperfine": _resolve_command_operands,
}
