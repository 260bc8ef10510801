"""Parses Makefiles and justfiles into the commands that a target runs."""

import re
from collections.abc import Iterator

from msgspec import Struct

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
JUSTFILES = ("justfile", "Justfile", "JUSTFILE", ".justfile")
RECIPE_FILES = {"make": MAKEFILES, "just": JUSTFILES}
"""The files that each program looks for, in order."""
MAX_DEPTH = 50
MAX_VARIABLE_LENGTH = 1000

_MAKE_VARIABLE = re.compile(r"\$[({](\w+)[)}]")
_MAKE_HEADER = re.compile(r"([^\s:=#][^:=#]*)::?(?![:=])([^;#=]*)(?:;(.*)|#.*|=.*)?$")
_JUST_VARIABLE = re.compile(r"\{\{ *(\w+) *\}\}")
_JUST_HEADER = re.compile(r"""@?([\w-]++)((?:'[^']*'|"[^"]*"|[^:'"])*+):(?!=)([^#]*)""")
_JUST_OPTIONAL_PARAMETER = re.compile(r"""\*\$?[\w-]+|[+*]?\$?(?<![\w-])[\w-]++=(?:'.*?'|".*?"|\S+)""")
_RECURSIVE_CALL = re.compile(r"(?:make|\bjust) (\S+)")


class RecipeLine(Struct, frozen=True):
    """A shell command of a recipe."""

    text: str
    """The line with its prefix, such as the `-` that ignores a failure."""
    failure_pattern: str
    """Matches the error message that Make or just prints when this line fails."""

    @property
    def command(self) -> str:
        """The line as the shell gets it."""
        return self.text.lstrip("\t @+-").replace("$$", "$")


class _Rule(Struct):
    prerequisites: list[str] = []
    lines: list[RecipeLine] = []
    has_required_parameter: bool = False


def list_recipe_lines(program: str, source: str, targets: list[str]) -> list[RecipeLine] | None:
    """Return the lines that `program`, "make" or "just", runs for `targets`, in order.

    No targets select the first rule. Return None if `source` does not define all of `targets`.
    """
    rules = _parse_rules(program, source)
    targets = targets or [name for name in rules if not name.startswith(".")][:1]
    if not targets or not rules.keys() >= set(targets):
        return None
    visited_targets = set()

    def visit_target(target: str, depth: int) -> Iterator[RecipeLine]:
        if target in visited_targets or target not in rules or depth > MAX_DEPTH:
            return
        visited_targets.add(target)
        for prerequisite in rules[target].prerequisites:
            yield from visit_target(prerequisite, depth + 1)
        yield from rules[target].lines

    return [line for target in targets for line in visit_target(target, 0)]


def get_recipe_texts(program: str, source: str, targets: list[str] | tuple[str, ...]) -> dict[str, str]:
    """Return, for each of `targets`, its commands and those of the targets that it needs or calls.

    The text is empty for a target that `source` does not define, or that has a required parameter.
    """
    # A new version number does not change what a recipe checks, so that variable stays unexpanded.
    rules = _parse_rules(program, source, unexpanded_variable="VERSION")
    rules = {name: rule for name, rule in rules.items() if not rule.has_required_parameter}
    return {target: _join_reachable_commands(rules, target) for target in targets}


def has_prerequisites(program: str, source: str, target: str) -> bool:
    """Return whether `target` needs another, whose commands may come from a pattern rule or an included file."""
    return bool(_parse_rules(program, source).get(target, _Rule()).prerequisites)


def get_make_recipe(makefile: str, target: str) -> str:
    """Return the commands of the Make `target`, and those of the targets that it needs or calls."""
    return get_recipe_texts("make", makefile, [target])[target]


def _join_reachable_commands(rules: dict[str, _Rule], target: str) -> str:
    reached_targets = [target] if target in rules else []
    text = ""
    for name in reached_targets:
        commands = "".join(f"{line.text}\n" for line in rules[name].lines)
        text += commands
        for other in (*rules[name].prerequisites, *_RECURSIVE_CALL.findall(commands)):
            if other in rules and other not in reached_targets:
                reached_targets.append(other)
    return text


def _parse_rules(program: str, source: str, unexpanded_variable: str = "") -> dict[str, _Rule]:
    variables = dict(re.findall(r"(?m)^(?:export )?(\w+) *[:?+]*= *(.*)", source.replace("\\\n", " ")))
    variables.pop(unexpanded_variable, None)
    if program == "just":
        # A string literal's quotes are not part of its value.
        variables = {name: re.sub(r"""^(['"])(.*)\1\s*$""", r"\2", value) for name, value in variables.items()}
        return _parse_justfile(_iterate_lines(source, _JUST_VARIABLE, variables))
    return _parse_makefile(_iterate_lines(source, _MAKE_VARIABLE, variables | {"MAKE": "make"}))


def _iterate_lines(source: str, reference: re.Pattern[str], variables: dict[str, str]) -> Iterator[tuple[int, str]]:
    """Yield each logical line with its number, with every match of `reference` expanded from `variables`."""
    line_number = 1
    for raw_line in re.split(r"(?<!\\)\n", source):
        line = raw_line.replace("\\\n", " ")
        for _ in range(3):  # a value can refer to another variable
            line = reference.sub(lambda match: variables.get(match[1], match[0])[:MAX_VARIABLE_LENGTH], line)
        yield line_number, line
        line_number += raw_line.count("\n") + 1


def _parse_makefile(lines: Iterator[tuple[int, str]]) -> dict[str, _Rule]:
    rules: dict[str, _Rule] = {}
    current_targets: list[str] = []
    for line_number, line in lines:
        command = line if line.startswith("\t") else ""
        if header := _MAKE_HEADER.match(line):
            current_targets = header[1].split()
            for target in current_targets:
                rules.setdefault(target, _Rule()).prerequisites += header[2].split()
            command = header[3] or ""
        command = command.strip()
        if command and not command.startswith("#"):
            for target in current_targets:
                rules[target].lines.append(RecipeLine(command, rf":{line_number}: {re.escape(target)}\] Error"))
    return rules


def _parse_justfile(lines: Iterator[tuple[int, str]]) -> dict[str, _Rule]:
    """Parse the recipes. One that starts with a shebang is a single script, and becomes one line."""
    rules: dict[str, _Rule] = {}
    name = ""
    for line_number, line in lines:
        if header := _JUST_HEADER.match(line):
            name = header[1]
            rules[name] = _Rule(
                prerequisites=re.findall(r"[\w-]+", header[3]),
                has_required_parameter=bool(_JUST_OPTIONAL_PARAMETER.sub("", header[2]).strip()),
            )
        elif name and line.startswith((" ", "\t")) and not re.match(r"\s*(?:#(?!!)|$)", line):
            recipe = rules[name].lines
            if recipe and recipe[0].text.startswith("#!"):
                recipe[0] = RecipeLine(f"{recipe[0].text}\n{line.strip()}", rf"`{name}` failed with")
            else:
                recipe.append(RecipeLine(line.strip(), rf"`{name}` failed on line {line_number}\b"))
    return rules
