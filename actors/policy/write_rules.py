"""Finds why the writes and deletions of a shell command need approval."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from yak.actors.policy.arguments import UNKNOWN, CommandParseError
from yak.actors.policy.file_effects import Effect, iter_file_effects
from yak.actors.policy.file_searches import FileSearch
from yak.actors.policy.findings import Finding
from yak.actors.policy.paths.path_rules import PathChecker
from yak.actors.policy.paths.regenerable import is_regenerable
from yak.actors.policy.shell_steps import SimpleCommand
from yak.wire.system.workspace_files import EXCLUDED_DIRECTORIES

MAX_GLOB_MATCH_COUNT = 20_000
_MAX_FILE_NAME_BYTES = 255
_UNKNOWN_PATH_REASON = "The command deletes or overwrites a path that is known only when it runs."
_TREE_REASONS = {
    Effect.DELETE_TREE: "The command deletes recursively, and not only caches, build output or the agent's own files.",
    Effect.CHANGE_TREE_MODE: "The command changes permissions recursively.",
}
_SCRATCH_NAME = re.compile(r"(?:^|[._-])(?:te?mp|scratch)(?:$|[\d._-])")


class WriteChecker:
    """Checks the file effects of one command. Methods raise `CommandParseError` past MAX_GLOB_MATCH_COUNT."""

    def __init__(self, paths: PathChecker) -> None:
        self._paths = paths
        self._data_loss = paths.data_loss
        self._match_count = 0

    def expand_word(self, word: str, cwd: Path, *, expands_unknown: bool = True) -> list[Path]:
        """Return the paths that `word` matches, or else itself. With `expands_unknown`, unknown text matches any."""
        if any(len(name.encode()) > _MAX_FILE_NAME_BYTES for name in word.split("/")):
            return []
        pattern = word.replace(UNKNOWN, "*") if expands_unknown else word
        if not glob.has_magic(pattern):
            return [cwd / word]
        paths = [cwd]
        for name in Path(pattern).parts:  # one component at a time, so that `*/../*/../*` stops at the limit too
            children = []
            for parent in paths:
                matches = glob.glob(name, root_dir=parent, include_hidden=pattern != word)
                children += [parent / match for match in matches]
                self._match_count += len(matches)
                if self._match_count > MAX_GLOB_MATCH_COUNT:
                    raise CommandParseError
            paths = children
        if os.path.lexists(cwd / word):  # such as `app/[id]`, in quotes
            paths.append(cwd / word)
        return paths or [cwd / word]

    def check_redirect(self, word: str, cwd: Path, search: FileSearch | None) -> Iterator[Finding]:
        """Yield the findings on a redirection of output to `word`. `search` bounds the unknown text in it."""
        if _has_unknown_directory(word, cwd):
            yield from self._check_search_results(Effect.OVERWRITE, search, cwd, rule=None)
        else:
            for path in self.expand_word(word, cwd):
                yield from self._paths.check_file_write(path)

    def check_call(
        self, call: SimpleCommand, cwd: Path, search: FileSearch | None, rule: str | None
    ) -> Iterator[Finding]:
        """Yield the findings on the effects of `call`, each with `rule`. `search` bounds its unknown words."""
        if call.program == "find" and "-delete" in call.arguments:
            yield from self._check_search_results(Effect.DELETE_TREE, search, cwd, rule)
        paths_by_effect: dict[Effect, list[Path]] = {}
        for effect, word in iter_file_effects(call, cwd, lambda source: self._expand_source(source, cwd)):
            if word == "{}" and UNKNOWN in call.arguments:  # the placeholder of `xargs -I`
                continue
            if not _has_unknown_directory(word, cwd):
                paths_by_effect.setdefault(effect, []).extend(self.expand_word(word, cwd))
            elif effect is not Effect.CREATE:
                is_result = effect not in _TREE_REASONS or word.removeprefix("./") == UNKNOWN
                yield from self._check_search_results(effect, search if is_result else None, cwd, rule)
        findings = [
            finding for effect, paths in paths_by_effect.items() for finding in self._check_paths(effect, paths, rule)
        ]
        yield from findings
        if findings:
            if call.program == "mv":  # moving the user's data does not make it the agent's
                self._paths.created_files.new_claims.clear()
            return
        self._claim_paths(paths_by_effect)

    def _claim_paths(self, paths_by_effect: dict[Effect, list[Path]]) -> None:
        for effect in (Effect.CREATE, Effect.OVERWRITE, Effect.EDIT):
            for path in paths_by_effect.get(effect, ()):
                if effect is not Effect.EDIT or os.path.lexists(path):
                    self._paths.claim_workspace_path(path)

    def _expand_source(self, word: str, cwd: Path) -> list[Path]:
        return [cwd / word] if _has_unknown_directory(word, cwd) else self.expand_word(word, cwd)

    def _check_paths(self, effect: Effect, paths: list[Path], rule: str | None) -> Iterator[Finding]:
        for path in paths:
            yield from self._paths.check_access(path, is_write=True)
        if effect in (Effect.REPLACE, Effect.DELETE) and any(path.parent == Path("/dev") for path in paths):
            yield Finding("The command replaces or deletes a device.", rule)
        elif effect in _TREE_REASONS:
            if not (all(map(self._may_be_disposable, paths)) and self._data_loss.is_disposable(paths)):
                yield Finding(_TREE_REASONS[effect], rule)
        elif effect is not Effect.CREATE and (reason := self._data_loss.find_overwrite_reason(paths)):
            yield Finding(reason, rule)

    def _may_be_disposable(self, path: Path) -> bool:
        """Decide on a path that is outside the workspace or absent. An earlier step may move data to an absent one."""
        path = Path(os.path.realpath(path))
        root = self._paths.root
        if not path.is_relative_to(root):
            return self._paths.is_scratch_path(path)
        if os.path.lexists(path) or self._paths.created_files.is_claimed_by_call(path):
            return True
        return is_regenerable(path, root) or bool(_SCRATCH_NAME.search(str(path.relative_to(root))))

    def _check_search_results(
        self, effect: Effect, search: FileSearch | None, cwd: Path, rule: str | None
    ) -> Iterator[Finding]:
        is_deletion = effect in (Effect.DELETE, Effect.DELETE_TREE)
        if search is None or UNKNOWN in str(cwd) or (is_deletion and not search.directories):
            yield Finding(_TREE_REASONS.get(effect, _UNKNOWN_PATH_REASON), rule)
            return
        directories = [path for word in search.directories for path in self.expand_word(word, cwd)]
        if findings := [finding for path in directories for finding in self._paths.check_access(path, is_write=True)]:
            yield from findings
            yield Finding(_TREE_REASONS.get(effect, _UNKNOWN_PATH_REASON), rule)
            return

        def is_leaf(directory: Path) -> bool:
            is_history = directory.name in (".git", ".jj")
            is_excluded = directory.name in EXCLUDED_DIRECTORIES and not (is_deletion and is_history)
            return is_excluded or (is_deletion and search.matches_name(directory.name))

        results = [
            entry
            for directory in directories
            for entry in self._data_loss.iter_entries(Path(os.path.realpath(directory)), is_leaf)
            if search.matches_name(entry.name) and (effect in _TREE_REASONS or is_deletion or os.path.isfile(entry))
        ]
        if is_deletion or effect in _TREE_REASONS:
            if not self._data_loss.is_disposable(results):
                yield Finding(_TREE_REASONS.get(effect, _TREE_REASONS[Effect.DELETE_TREE]), rule)
        elif reason := self._data_loss.find_overwrite_reason(results):
            yield Finding(reason, rule)


def _has_unknown_directory(word: str, cwd: Path) -> bool:
    return word.removeprefix("./").startswith(UNKNOWN) or (not word.startswith("/") and UNKNOWN in str(cwd))
