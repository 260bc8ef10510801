"""Follows a shell command, and the project scripts that it runs, to collect evidence of what it writes."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from yak.actors.changes.authorship.evidence import Evidence, FormatterRun, Phase
from yak.actors.checks.baselines.outside_state import has_write_call
from yak.actors.checks.definitions.manifests import read_script
from yak.actors.policy import git_rules
from yak.actors.policy.arguments import (
    UNKNOWN,
    CommandParseError,
    get_operands,
    get_option_values,
    has_option,
    parse_word_set,
)
from yak.actors.policy.program_rules import iter_path_arguments
from yak.actors.policy.shell.state import ParserState
from yak.actors.policy.shell.wrappers import unwrap_command
from yak.actors.policy.shell_steps import Redirect, SimpleCommand, Step, SubshellBoundary
from yak.actors.redaction.redactor import get_redactor
from yak.actors.writers import programs
from yak.actors.writers.claims import ClaimCollector, expand_glob
from yak.actors.writers.project_scripts import find_project_scripts
lazy from yak.actors.policy.shell.parser import parse_shell_command

MAX_SCRIPT_COUNT = 20
_PATH_TOKEN = re.compile(r"[\w.@+/-]+")
_QUOTED_TEXT = re.compile(r"""["']([^"'\n]+)["']""")
_LOOP = re.compile(r"\bdone\b")
_SNAPSHOT_UPDATE_VARIABLE = re.compile(r"\b(?:INSTA_UPDATE|UPDATE_(?:SNAP|GOLDEN|EXPECT)[A-Z_]*+)=(?!no|0|false)")
_INPUT_REDIRECT = re.compile(r"(?<!<)<\s*([\w./-]+)")
_PATCHED_PATH = re.compile(r"(?m)^(?:\+\+\+|---|rename from|rename to) (?:[ab]/)?([^\t\n]+)")
_REFLOG_VERBS = {"switch": "checkout", "bisect": "checkout"}
_GIT_TREE_WRITERS = parse_word_set("checkout switch merge pull rebase cherry-pick revert am bisect reset stash commit")
_SLOW_GIT_VERBS = parse_word_set("merge pull rebase cherry-pick revert am bisect commit")
"""These use the network or run hooks."""


def analyse_command(command: str, directory: Path, *, claims_operands: bool = True) -> Evidence:
    """Return what `command` is known to write when it runs in `directory`. Runs nothing; blocks to read scripts.

    Without `claims_operands`, an existing file is not an output just because it is an unknown program's operand.
    """
    analyser = _Analyser(directory, claims_operands=claims_operands)
    analyser.add_script(command, directory)
    return analyser.claims.build_evidence()


def analyse_tool_arguments(arguments: str, directory: Path) -> Evidence:
    """Return the paths in `directory` that the JSON `arguments` of a tool call name."""
    analyser = _Analyser(directory)
    analyser.add_opaque_step(is_check=False)
    for text in _QUOTED_TEXT.findall(arguments):
        analyser.claims.add_path(text, directory, is_streamed=True)
    analyser.claims.evidence.add_code(arguments)
    return analyser.claims.build_evidence()


class _Analyser:
    def __init__(self, root: Path, *, claims_operands: bool = True) -> None:
        self._claims_operands = claims_operands
        self.claims = ClaimCollector(root)
        self._evidence = self.claims.evidence
        self._script_count = 0
        self._is_in_check_script = False
        self._copy_sources: list[tuple[str, Path]] = []
        """The operands that `cp` has read so far, each with its working directory."""
        self._quoted_globs: set[str] = set()

    def add_opaque_step(self, *, is_check: bool, is_probe: bool = False, is_test_runner: bool = False) -> None:
        """Record a step that may take long, and may write files that it does not name.

        With `is_probe`, its code has no write call of its own.
        """
        is_unknown = not (is_check or self._is_in_check_script)
        self._evidence.is_complete = False
        self._evidence.runs_unknown_writer |= is_unknown
        self._evidence.writes_unknown_text |= is_unknown
        self._evidence.removes_lines |= not is_test_runner  # a linter may be configured to fix what it finds
        self._evidence.has_unnamed_writes |= is_unknown and not is_probe
        self.claims.add_slow_step()

    def add_script(self, text: str, directory: Path) -> None:
        self._script_count += 1
        self._evidence.add_code(text)
        state = ParserState()
        try:
            steps = parse_shell_command(text, state)
        except CommandParseError, ValueError:
            self.add_opaque_step(is_check=False)
            return
        self._quoted_globs = (self._quoted_globs | state.quoted_globs) - state.unquoted_globs
        self._evidence.updates_snapshots |= bool(_SNAPSHOT_UPDATE_VARIABLE.search(text))
        self.claims.has_loop |= bool(_LOOP.search(text))
        caller_control_flow = self.claims.control_flow
        outer_directories: list[Path] = []
        for index, step in enumerate(steps):
            if not isinstance(step, SubshellBoundary):
                self.claims.control_flow = caller_control_flow | step.control_flow
            match step:
                case SubshellBoundary.ENTER:
                    outer_directories.append(directory)
                case SubshellBoundary.LEAVE:
                    directory = outer_directories.pop()
                case Redirect(is_write=True):
                    self._evidence.writes_unknown_text |= not step.path.startswith("/dev/")
                    self.claims.add_path(step.path, directory, is_streamed=_streams_output(steps[index:]))
                case SimpleCommand(program="cd" | "pushd"):
                    directory /= (get_operands(step.arguments) or [UNKNOWN])[0]
                case SimpleCommand(program="popd"):
                    directory /= UNKNOWN
                case SimpleCommand():
                    self._add_call(step, directory, text)
        self.claims.control_flow = caller_control_flow

    def _add_call(self, call: SimpleCommand, directory: Path, script: str) -> None:
        program = call.program
        if call.is_read_only:
            if program == "sleep":
                self.claims.add_slow_step()
            return
        self._evidence.updates_snapshots |= programs.is_snapshot_update(program, call.arguments)
        self._evidence.preserves_times |= program in programs.TIME_PRESERVING
        self._evidence.file_names.update(programs.get_package_file_names(program, call.arguments))
        if program in ("sed", "perl"):
            for pattern in filter(glob.has_magic, iter_path_arguments(program, call.arguments)):
                self._evidence.globbed_paths.update(self.claims.resolve_word(pattern, directory))
        if program in programs.FILE_UTILITIES:
            self._add_file_utility(program, call.arguments, directory)
        elif extensions := programs.get_formatted_extensions(program, call.arguments):
            self._add_formatter(extensions, call, directory)
        elif program == "git":
            self._add_git_call(call.arguments, directory, script)
        elif not self._add_project_script(call, directory) and not _is_wrapper(call):
            self._add_other_program(program, call.arguments, directory, script)
            self._add_program_code(call, directory)

    def _add_program_code(self, call: SimpleCommand, directory: Path) -> None:
        """Record the arguments of an unknown program as literals, and the text of its script file, if it has one."""
        if not (programs.is_check_command(call.program, call.arguments) or programs.get_inline_code(call.arguments)):
            self._evidence.add_code(repr(call.arguments))
        if call.program in programs.INTERPRETERS and not programs.is_check_command(call.program, call.arguments):
            for name in get_operands(call.arguments)[:1]:
                self._evidence.add_code(read_script(directory / name))
        elif "/" in call.path and (text := read_script(directory / call.path)).startswith("#!"):
            self._evidence.add_code(text)

    def _add_file_utility(self, program: str, arguments: list[str], directory: Path) -> None:
        if program == "export":
            return
        self._evidence.removes_lines |= not programs.is_plain_substitution(program, arguments)
        self._evidence.removes_any_line |= program == "sed" and not programs.is_plain_substitution(program, arguments)
        words = list(iter_path_arguments(program, arguments))
        if program in ("cp", "mv", "ln", "install"):
            self._add_transfer(program, arguments, directory)
        else:
            is_recursive = has_option(arguments, "-r -R --recursive") and program != "sed"
            for word in words:
                self.claims.add_path(word, directory, is_streamed=program == "tee", recursive=is_recursive)
        if program not in ("mkdir", "rmdir", "tee") and any(UNKNOWN in word for word in words):
            if self.claims.slow_step_count:
                self._evidence.runs_unknown_writer |= not self._is_in_check_script
            else:
                self._evidence.writes_unnamed_at_start |= not self._is_in_check_script
        if program == "sed" and any(re.match(r"-i.|--in-place=", argument) for argument in arguments):
            self._evidence.add_unnamed_writes()  # it also writes backup files
        if program == "sed":  # Its script may be computed, or come from a file.
            self._evidence.writes_unknown_text |= has_option(arguments, "-f --file") or any(
                UNKNOWN in argument and argument not in words for argument in arguments
            )
        if program == "rm":  # `cp a b; rm a` is a move
            for word, source_directory in self._copy_sources:
                self._evidence.moved_paths.update(self.claims.resolve_word(word, source_directory))

    def _add_transfer(self, program: str, arguments: Sequence[str], directory: Path) -> None:
        """Record a copy, move or link from its source operands to its destination."""
        words = get_operands(arguments)
        if not words:
            return
        destination = (get_option_values(arguments, "-t --target-directory") or words[-1:])[0]
        sources = [word for word in words if word != destination]
        is_into_directory = len(sources) > 1 or destination.endswith("/") or os.path.isdir(directory / destination)
        matches = [match for source in sources for match in expand_glob(source, directory)]
        copies = []
        if is_into_directory and not has_option(arguments, "-T"):
            copies = [(match, os.path.join(destination, os.path.basename(match.rstrip("/")))) for match in matches]
        if not copies or not os.path.lexists(directory / destination):
            copies += [(match, destination) for match in matches or [UNKNOWN]]
        for source, target in copies:
            self.claims.add_copy(source, target, directory)
        if program != "mv":
            self._copy_sources += [(source, directory) for source in sources]
            return
        for source in sources:
            self.claims.add_path(source, directory, recursive=True)
        for word in [*sources, *(target for _, target in copies[: len(matches) or 1])]:
            self._evidence.moved_paths.update(self.claims.resolve_word(word, directory))

    def _add_formatter(self, extensions: list[str], call: SimpleCommand, directory: Path) -> None:
        self._evidence.is_complete = False
        self.claims.slow_step_count += 1  # it delays the steps after it, but `has_slow_step` excludes formatters
        matches = [match for word in get_operands(call.arguments) for match in expand_glob(word, directory)]
        targets = [match for match in matches if os.path.exists(directory / match)] or ["."]
        paths = [path for target in targets for path in self.claims.resolve_word(target, directory)]
        is_fixer = programs.is_fixer(call.program, call.arguments)
        phases = {Phase.END} if self._evidence.has_slow_step else {Phase.START, Phase.END}
        self._evidence.formatters.append(FormatterRun(paths, list(map(str.encode, extensions)), is_fixer, phases))

    def _add_git_call(self, arguments: list[str], directory: Path, script: str) -> None:
        options, verb, verb_arguments = git_rules.split_arguments(arguments)
        directory = directory.joinpath(*get_option_values(options, "-C"))
        words = get_operands(verb_arguments)
        if verb in ("add", "branch", "tag"):
            return
        self._evidence.add_unnamed_writes()
        self._evidence.removes_lines = True
        if verb in _SLOW_GIT_VERBS:
            self.claims.slow_step_count += 1
        if verb == "mv":
            self._add_transfer("mv", verb_arguments, directory)
        elif verb in ("apply", "am"):
            self._add_patch(words, directory, script)
        elif verb in ("rm", "restore", "checkout"):
            for word in words:
                self.claims.add_path(word, directory, recursive=verb == "rm")
        elif verb not in _GIT_TREE_WRITERS:
            self._add_other_program("git", arguments, directory, script)
            if verb == "clone" and words:
                self.claims.add_path(os.path.basename(words[-1]).removesuffix(".git"), directory, is_streamed=True)
        creates_branch = verb in ("checkout", "switch") and has_option(verb_arguments, "-b -c") and len(words) == 1
        if verb in _GIT_TREE_WRITERS and not creates_branch:
            self._evidence.git_verbs.add(_REFLOG_VERBS.get(verb, verb))

    def _add_patch(self, patch_files: list[str], directory: Path, script: str) -> None:
        self._evidence.writes_unknown_text = True
        patch_files = [*patch_files, *_INPUT_REDIRECT.findall(script)]
        for text in script, *(read_script(directory / name) for name in patch_files):
            for name in _PATCHED_PATH.findall(text):
                self.claims.add_path(name, directory)

    def _add_project_script(self, call: SimpleCommand, directory: Path) -> bool:
        """Follow the package script, Make target or shell script that `call` runs. Return False if there is none."""
        scripts, script_directory = find_project_scripts(call, directory)
        if not any(scripts) or self._script_count >= MAX_SCRIPT_COUNT:
            return False
        self._evidence.is_complete = False  # the manifests are read approximately
        was_in_check_script = self._is_in_check_script
        self._is_in_check_script |= programs.is_check_command(call.program, call.arguments)
        for script in scripts:
            self.add_script(script, script_directory)
        self._is_in_check_script = was_in_check_script
        return True

    def _add_other_program(self, program: str, arguments: list[str], directory: Path, script: str) -> None:
        self.add_opaque_step(
            is_check=programs.is_check_command(program, arguments),
            is_probe=_is_probe(program, arguments, directory, script),
            is_test_runner=programs.is_test_runner(program, arguments),
        )
        for word in get_option_values(arguments, programs.OUTPUT_OPTIONS):
            self.claims.add_path(word, directory, is_streamed=True, recursive=True)
        words = list(iter_path_arguments(program, arguments))
        if program == "patch":
            self._add_patch(get_option_values(arguments, "-i --input"), directory, script)
        elif program in programs.INTERPRETERS or program in programs.SHELLS:
            words = _find_interpreter_outputs(words, arguments, script)
        reads_operands = program in programs.OPERAND_READERS or programs.has_check_name(program, arguments)
        if reads_operands or not self._claims_operands:
            words = [word for word in words if not _may_be_input(word, directory)]
        quoted_globs = self._quoted_globs | {word.partition("=")[2] for word in self._quoted_globs}
        for word in words:
            is_pattern = word in quoted_globs and not os.path.lexists(directory / word)
            if not (is_pattern or os.path.isdir(directory / word) or _is_secret(word, directory)):
                self.claims.add_path(word, directory, is_streamed=True)


def _is_wrapper(call: SimpleCommand) -> bool:
    return unwrap_command(call.program, [*call.arguments, "true"]) is not None


def _is_probe(program: str, arguments: list[str], directory: Path, script: str) -> bool:
    """Return whether this call, in the shell text `script`, runs Python or JavaScript code that has no write call."""
    if program not in ("python", "node"):
        return False
    operands = [word for word in get_operands(arguments) if word != "-"]
    code = " ".join(programs.get_inline_code(arguments))
    if not code:
        code = read_script(directory / operands[0]) if operands else script.partition("<<")[2]
    return bool(code) and UNKNOWN not in code and not has_write_call(code)


def _is_secret(word: str, directory: Path) -> bool:
    """Return whether the operand `word` is a secret, which must not be stored as a path."""
    return not os.path.lexists(directory / word) and bool(get_redactor().find_spans(word))


def _may_be_input(word: str, directory: Path) -> bool:
    return UNKNOWN in word or any(os.path.lexists(directory / match) for match in (word, *expand_glob(word, directory)))


def _streams_output(steps: Sequence[Step]) -> bool:
    """Return whether the first call in `steps` may write to its redirected output for long."""
    call = next((step for step in steps if isinstance(step, SimpleCommand)), None)
    return call is not None and (not call.is_read_only or call.program in programs.SHELLS or _is_wrapper(call))


def _find_interpreter_outputs(path_arguments: list[str], arguments: list[str], script: str) -> list[str]:
    """Return the words that an interpreter, called with `arguments` in the shell text `script`, may write."""
    if code := programs.get_inline_code(arguments):
        return path_arguments + _find_quoted_paths(" ".join(code))
    if not path_arguments:
        return _find_quoted_paths(script.partition("<<")[2])
    if has_option(arguments, "--test --check"):
        return []
    return path_arguments[1:]  # the first is the script


def _find_quoted_paths(code: str) -> list[str]:
    return [text for text in _QUOTED_TEXT.findall(code) if _PATH_TOKEN.fullmatch(text)]
