"""Finds why the paths and Git calls of a shell command need approval."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from yak.actors.policy import git_rules, program_rules
from yak.actors.policy.arguments import UNKNOWN, get_operands, get_option_values, has_option, parse_word_set
from yak.actors.policy.file_effects import TRANSFER_PROGRAMS, resolve_link_targets
from yak.actors.policy.file_searches import SearchTracker
from yak.actors.policy.findings import Finding, format_command_rule, format_exact_rule
from yak.actors.policy.paths.created_files import list_temporary_directories
from yak.actors.policy.paths.data_loss import find_repository
from yak.actors.policy.paths.path_rules import PathChecker, is_directory_write_rule
from yak.actors.policy.shell_steps import Redirect, SimpleCommand, Step, SubshellBoundary
from yak.actors.policy.stash_rules import StashModel
from yak.actors.policy.write_rules import WriteChecker

_OPERAND_READERS = parse_word_set("""
    cp rsync tar unzip zipinfo javap java javac gcc g++ cc c++ clang clang++ nm objdump ldd python node grep rg find
""")
"""These may write, but not to an installed dependency that they name, unless `iter_file_effects` says so."""
_PROGRAM_MODIFIERS = parse_word_set("chmod chown chgrp strip patchelf shred sed perl")
_DIRECTORY_SEARCHERS = parse_word_set("grep egrep fgrep rg ag fd find tree du")
_REMOTE_SUBCOMMANDS = parse_word_set("push pull fetch clone ls-remote submodule lfs subtree")
_MKTEMP_RESULT = "tmp.yak-mktemp-"


def may_write(step: Step) -> bool:
    """Return whether `step` may change a file."""
    if isinstance(step, Redirect):
        return step.is_write and step.path not in ("/dev/null", "/dev/stdout", "/dev/stderr")
    return isinstance(step, SimpleCommand) and not step.is_read_only


def iter_command_findings(
    command: str, steps: list[Step], paths: PathChecker, task_stashes: Collection[str]
) -> Iterator[Finding]:
    """Yield the findings on the paths and Git calls in the `steps` of `command`. Raise `CommandParseError`."""
    findings = list(_CommandAnalyzer(paths, StashModel(command, task_stashes)).iter_findings(steps))
    if not findings and any(map(may_write, steps)):
        paths.claim_mentioned_paths(command)
    for finding in dict.fromkeys(findings):
        if finding.rule and is_directory_write_rule(finding.rule, paths.root):
            yield Finding(finding.reason, format_exact_rule(command))
        else:
            yield finding


class _CommandAnalyzer:
    """Checks the steps of one command, and tracks its working directory."""

    def __init__(self, paths: PathChecker, stash: StashModel) -> None:
        self._stash = stash
        self._paths = paths
        self._writes = WriteChecker(paths)
        self._cwd = paths.root
        self._previous_cwd = paths.root
        self._directory_stack: list[Path] = []
        self._searches = SearchTracker()
        self._previous_call: SimpleCommand | None = None

    def iter_findings(self, steps: list[Step]) -> Iterator[Finding]:
        """Yield the findings on `steps`."""
        outer_directories = []
        has_written = False
        for index, step in enumerate(steps):
            match step:
                case SubshellBoundary.ENTER:
                    outer_directories.append(self._cwd)
                case SubshellBoundary.LEAVE:
                    self._cwd = outer_directories.pop()
                case Redirect():
                    yield from self._check_word(step.path, self._cwd, is_write=step.is_write)
                    if step.is_write:
                        yield from self._writes.check_redirect(step.path, self._cwd, self._searches.latest_search)
                case SimpleCommand(program="cd" | "pushd" | "popd"):
                    yield from self._change_directory(step, may_be_created=has_written)
                case SimpleCommand():
                    yield from self._check_call(step)
                    if not step.is_read_only:
                        search = self._searches.find_search(step, steps, index)
                        yield from self._writes.check_call(step, self._cwd, search, self._format_exact_rule(step))
            self._searches.add_step(step)
            if isinstance(step, SimpleCommand):
                self._previous_call = step
            has_written = has_written or may_write(step)

    def _change_directory(self, call: SimpleCommand, *, may_be_created: bool) -> Iterator[Finding]:
        if call.program == "popd":
            target = self._directory_stack.pop() if self._directory_stack else self._cwd
        elif "-" in call.arguments:
            target = self._previous_cwd
        else:
            target = self._cwd / self._expand_top_level((get_operands(call.arguments) or [os.path.expanduser("~")])[0])
        if call.program == "pushd":
            self._directory_stack.append(self._cwd)
        if self._paths.is_scratch_path(target):  # if `cd` fails, the next step runs in the workspace
            is_claimed = self._paths.created_files.is_claimed_by_call(Path(os.path.realpath(target)))
            may_be_created = is_claimed or _MKTEMP_RESULT in str(target)
        if may_be_created or os.path.isdir(target) or not target.name.isprintable() or "*" in target.name:
            self._previous_cwd = self._cwd
            self._cwd = target
        if not _is_temporary_directory(target):
            yield from self._paths.check_access(target, is_write=False)

    def _expand_top_level(self, word: str) -> str:
        """Return `word` with the value of a leading `$(git rev-parse --show-toplevel)`."""
        call = self._previous_call
        if call and [call.program, *call.arguments] == ["git", "rev-parse", "--show-toplevel"] and word[:1] == UNKNOWN:
            return f"{find_repository(Path(os.path.realpath(self._cwd))) or self._paths.root}{word[1:]}"
        return word

    def _check_call(self, call: SimpleCommand) -> Iterator[Finding]:
        cwd = self._cwd
        arguments = resolve_link_targets(call, cwd)
        if "/" in call.path and Path(call.path).parent.name not in ("bin", "sbin", ".bin", "shims"):
            yield from self._check_word(call.path, cwd, is_write=False)
        if call.program == "mktemp":
            self._claim_mktemp_result(arguments)
        elif call.program == "git":
            global_options = git_rules.split_arguments(arguments)[0]
            cwd = cwd.joinpath(*get_option_values(global_options, "-C"))
            yield from self._check_git_call(call, cwd)
            arguments = arguments[len(global_options) :]
        if reason := self._stash.check_call(call, cwd):
            yield Finding(reason)
        reads_only_metadata = call.program in program_rules.METADATA_READERS and call.is_read_only
        opens_file = not reads_only_metadata and "check-ignore" not in arguments[:1]
        words = list(program_rules.iter_path_arguments(call.program, arguments))
        if _is_temporary_directory(cwd) and call.program in _DIRECTORY_SEARCHERS and not words:
            words = ["."]
        if not call.is_read_only and not _is_temporary_directory(cwd) and not self._is_writable_directory(cwd):
            yield from self._paths.check_access(cwd, is_write=True)
        for word in words:
            if _is_url_path(word) or (_is_temporary_directory(cwd / word) and _skips_entries(call, word)):
                continue
            findings = list(self._check_word(word, cwd, is_write=not call.is_read_only, opens_file=opens_file))
            if findings and (not _is_input(call, word) or any(self._check_word(word, cwd, is_write=False))):
                yield from findings

    def _is_writable_directory(self, directory: Path) -> bool:
        directory = Path(os.path.realpath(directory))
        return directory.is_relative_to(self._paths.root) or self._paths.is_scratch_path(directory)

    def _check_git_call(self, call: SimpleCommand, cwd: Path) -> Iterator[Finding]:
        global_options = git_rules.split_arguments(call.arguments)[0]
        git_directories = get_option_values(global_options, "--git-dir --work-tree")
        for directory in git_directories if _is_temporary_directory(cwd) else (".", *git_directories):
            yield from self._check_word(directory, cwd, is_write=False)
        repository = find_repository(Path(os.path.realpath(cwd))) or cwd
        is_scratch = not git_directories and self._paths.is_scratch_path(repository)
        if reason := git_rules.find_approval_reason(call.arguments, cwd, is_scratch_repository=is_scratch):
            general_rule = git_rules.get_general_rule(call.arguments) if repository == self._paths.root else None
            connects = git_rules.split_arguments(call.arguments)[1] in _REMOTE_SUBCOMMANDS
            rule = general_rule or self._format_exact_rule(call)
            yield Finding(reason, rule, needs_git_variables=connects and call.is_indirect)

    def _claim_mktemp_result(self, arguments: list[str]) -> None:
        directory = (get_option_values(arguments, "-p --tmpdir") or [tempfile.gettempdir()])[0]
        template = next((word for word in arguments if "XXX" in word), "tmp.XXXXXXXXXX")
        suffix = "".join(get_option_values(arguments, "--suffix"))
        pattern = re.sub(r"X{3,}", lambda match: "?" * len(match[0]), template) + suffix
        path = Path(os.path.realpath(self._cwd / directory / pattern))
        if _is_temporary_directory(path.parent) and "*" not in pattern:
            self._paths.created_files.mktemp_patterns[str(path)] += 1

    def _format_exact_rule(self, call: SimpleCommand) -> str | None:
        """Return the rule for `call` in the current directory, and in no other."""
        rule = format_command_rule([call.program, *call.arguments])
        cwd = Path(os.path.realpath(self._cwd))
        if rule is None or cwd == self._paths.root:
            return rule
        directory = cwd.relative_to(self._paths.root) if cwd.is_relative_to(self._paths.root) else cwd
        prefix = format_command_rule(["cd", str(directory)])
        return prefix and f"{prefix} && {rule}"

    def _check_word(self, word: str, cwd: Path, *, is_write: bool, opens_file: bool = True) -> Iterator[Finding]:
        if word.startswith(f"{UNKNOWN}/.."):  # the parent of an unknown directory, which may be the workspace
            word = word[2:]
        is_inside = Path(os.path.normpath(cwd / word)).is_relative_to(self._paths.root)
        paths = self._writes.expand_word(word, cwd, expands_unknown=not is_inside)
        if paths and cwd / word not in paths:
            paths.insert(0, cwd / word)
        for path in paths:
            yield from self._paths.check_access(path, is_write=is_write, opens_file=opens_file)


def _is_temporary_directory(path: Path) -> bool:
    return Path(os.path.realpath(path)) in list_temporary_directories()


def _is_input(call: SimpleCommand, word: str) -> bool:
    """Return whether `call` only reads or runs `word`, apart from its effects in `iter_file_effects`."""
    if word in get_option_values(call.arguments, "-o -d") or call.program in _PROGRAM_MODIFIERS:
        return False
    is_program = os.path.isabs(word) and os.path.basename(os.path.dirname(word)) == "bin" and os.path.isfile(word)
    return is_program or call.program in _OPERAND_READERS


def _skips_entries(call: SimpleCommand, directory: str) -> bool:
    """Return whether `call` opens none of the entries of its operand `directory`, except those that it names."""
    if call.program in TRANSFER_PROGRAMS:
        return call.arguments[-1] == directory and not has_option(call.arguments, "-t --target-directory")
    return call.program in ("mktemp", "df") or (call.program == "ls" and not has_option(call.arguments, "-R"))


def _is_url_path(word: str) -> bool:
    """Return whether `word` is an absolute path whose first component does not exist, as in `--base /api/v1`."""
    return word.startswith("/") and not re.search(r"[*?[]", word) and not os.path.lexists("/" + word.split("/")[1])
