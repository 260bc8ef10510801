"""Turns the expanded words of a call into steps, including those of the commands that it runs in turn."""

import os
import re
from collections.abc import Callable

from yak.actors.policy import program_rules
from yak.actors.policy.arguments import UNKNOWN, find_first_operand, get_option_values, has_option
from yak.actors.policy.shell.interpreters import SHELLS
from yak.actors.policy.shell.state import ParserState
from yak.actors.policy.shell.wrappers import ASSIGNMENT, unwrap_command
from yak.actors.policy.shell_steps import SimpleCommand

SHELL_VALUE_OPTIONS = "-o -O +o -eo -euo -euxo"
_SCRIPT_OPTIONS = "-S --split-string -c --call"
_ALIASES = {
    **dict.fromkeys(("rimraf", "del-cli", "del", "premove"), ("rm", "-r")),
    "docker-compose": ("docker", "compose"),
    "podman-compose": ("podman", "compose"),
}
_FD_EXEC_OPTIONS = frozenset({"-x", "-X", "--exec", "--exec-batch"})
_FIND_EXEC_OPTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})


class CallExpander:
    """Adds calls to `state`. It passes the text of `eval`, `sh -c` and similar to `add_script`."""

    def __init__(self, state: ParserState, add_script: Callable[[str], None]) -> None:
        self._state = state
        self._add_script = add_script

    def add_call(self, words: list[str], stdin: str | None) -> None:
        """Add the steps of the call `words`. `stdin` is the text of its here-document or here-string."""
        if not words:
            return
        path, *arguments = words
        program = program_rules.normalize_program_name(path)
        if re.search(f"[{UNKNOWN}*?]", program):
            self._state.add_unknown_call(arguments)
            return
        if program in _ALIASES:
            self.add_call([*_ALIASES[program], *arguments], stdin)
            return
        is_system_program = os.path.dirname(path) in ("", "/bin", "/usr/bin")
        # The methods below clear `is_read_only` according to the arguments.
        call = SimpleCommand(program=program, arguments=arguments, is_read_only=is_system_program, path=path)
        call = call._replace(has_input=self._state.has_input, stdin=stdin)
        with self._state.enter_level():
            if program == "command" and has_option(arguments[:1], "-v -V"):
                return
            if wrapped := unwrap_command(program, arguments):
                wrapper, options, inner_words = wrapped
                is_read_only = is_system_program and not wrapper.may_write
                self._add_wrapper(call._replace(arguments=options, is_read_only=is_read_only), inner_words, stdin)
            elif program == "eval":
                if UNKNOWN in "".join(arguments):
                    self._state.add_unknown_call(arguments)
                else:
                    self._add_script(" ".join(arguments))
            elif program == "trap":
                self._add_script(" ".join(arguments[:1]))
            elif program in SHELLS:
                self._add_shell(call, stdin)
            else:
                self._add_program(call)

    def _add_wrapper(self, call: SimpleCommand, inner_words: list[str], stdin: str | None) -> None:
        self._state.add_step(call._replace(is_wrapper=True))
        if call.program == "command":  # it bypasses a function, so the name is that of a program too
            self._state.function_names.difference_update(inner_words[:1])
        for assignment in filter(ASSIGNMENT.match, call.arguments):
            self._state.assign_variable(*assignment.split("=", 1))
        with self._state.enter_level(is_subshell=call.program not in ("command", "builtin", "time")):
            for directory in get_option_values(call.arguments, "-C --chdir --directory"):
                self._state.add_step(SimpleCommand("cd", [directory], is_read_only=True))
            for script in get_option_values(call.arguments, "" if call.program == "ionice" else _SCRIPT_OPTIONS):
                self._add_script(" ".join([script, *inner_words]))
            if inner_words and call.program == "xargs":
                inner_words = _treat_rm_as_recursive([*inner_words, UNKNOWN])
            self.add_call(inner_words, stdin)

    def _add_shell(self, call: SimpleCommand, stdin: str | None) -> None:
        index = find_first_operand(call.arguments, SHELL_VALUE_OPTIONS)
        options = call.arguments[:index]
        operands = call.arguments[index:]
        if (operands and not has_option(options, "-c -s")) or has_option(options, "--version"):
            self._state.add_step(call._replace(is_read_only=False))
            return
        script = operands[0] if operands and has_option(options, "-c") else stdin
        if script is None:
            self._state.add_unknown_call([])
            return
        is_read_only = call.is_read_only and UNKNOWN not in script
        self._state.add_step(call._replace(arguments=options, is_read_only=is_read_only, is_wrapper=True))
        self._state.variables |= {str(position): value for position, value in enumerate(operands[1:])}
        with self._state.enter_level(is_subshell=True):
            self._add_script(script)

    def _add_program(self, call: SimpleCommand) -> None:
        if call.program == "find":
            self._extract_find_commands(call.arguments)
        elif call.program in ("fd", "fdfind") and (options := _FD_EXEC_OPTIONS.intersection(call.arguments)):
            words = call.arguments[min(map(call.arguments.index, options)) + 1 :]
            self.add_call(_treat_rm_as_recursive([*words, "./" + UNKNOWN]), None)
        elif call.program == "shift" or (call.program == "set" and "--" in call.arguments):
            self._state.clear_positional_values()
        elif call.program == "read":
            for name in filter(str.isidentifier, call.arguments):
                self._state.assign_variable(name, UNKNOWN)
        is_read_only = call.is_read_only and program_rules.is_read_only(call.program, call.arguments)
        self._state.add_step(call._replace(is_read_only=is_read_only))

    def _extract_find_commands(self, arguments: list[str]) -> None:
        """Add the command of each `-exec` in the `arguments` of `find`, and keep only the option in them."""
        start = -1
        while options := _FIND_EXEC_OPTIONS.intersection(arguments[start + 1 :]):
            start = min(arguments.index(option, start + 1) for option in options)
            terminators = (index for index in range(start, len(arguments)) if arguments[index] in (";", "+"))
            end = next(terminators, len(arguments))
            words = [argument.replace("{}", "./" + UNKNOWN) for argument in arguments[start + 1 : end]]
            self.add_call(_treat_rm_as_recursive(words), None)
            del arguments[start + 1 : end + 1]


def _treat_rm_as_recursive(words: list[str]) -> list[str]:
    """Add `-r` to an `rm`: one of every file that a search finds deletes as much as a recursive one."""
    if words and program_rules.normalize_program_name(words[0]) == "rm":
        return [words[0], "-r", *words[1:]]
    return words
