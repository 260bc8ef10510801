"""Classifies Git commands: those that only read, those that only add, and those that need approval."""

import re
from collections.abc import Sequence
from pathlib import Path

from yak.actors.policy.arguments import (
    UNKNOWN,
    find_first_operand,
    get_operands,
    get_option_values,
    has_option,
    parse_word_set,
)

_READ_ONLY_SUBCOMMANDS = parse_word_set("""
    status log diff show blame annotate grep shortlog describe rev-parse rev-list ls-files ls-tree cat-file merge-base
    name-rev for-each-ref show-ref show-branch diff-tree diff-files diff-index check-ignore check-attr count-objects
    cherry range-diff whatchanged version var check-ref-format check-mailmap patch-id stripspace verify-commit
    verify-tag
""")
_ADDITIVE_SUBCOMMANDS = parse_word_set("""
    add stage commit mv rm merge cherry-pick revert apply am init switch checkout restore reset branch tag stash bisect
    worktree notes format-patch archive bundle fsck help hash-object merge-tree write-tree
""")
_DOWNLOADING_VERBS = {
    "remote": {"show", "update"},
    "submodule": {"init", "update", "summary"},
    "lfs": {"fetch", "pull", "checkout", "env"},
}
_SCRATCH_SUBCOMMANDS = parse_word_set("checkout restore reset clean rm mv commit")
"""These affect only the working tree that they run in, and its branch."""
_PROGRAM_OPTIONS = {
    "grep": "-O --open-files-in-pager",
    "archive": "--remote --exec",
    "init": "--template",
    "clone": "-u --upload-pack -c --config --template",
    **dict.fromkeys(("fetch", "ls-remote"), "--upload-pack --exec"),
}
"""Options that name a program to run, or a setting that can."""
_FETCH_VALUE_OPTIONS = "--depth --deepen -j --jobs --shallow-since --filter"
_FETCH_OVERWRITING_OPTIONS = "-f --force -u --update-head-ok -P --refmap --stdin"
_REMOTE_NAME = re.compile(r"\w[\w.-]*")
_HARMLESS_REFSPEC = re.compile(r"[^:]*|[^:]*:refs/remotes/.*|(?:refs/)?(?:pull|merge-requests)/\d+/head:[\w/-]*\d+")
_PLAIN_REF = re.compile(r"\w[\w./-]*(?::\w[\w./-]*)?")
_GENERAL_RULES = {
    "git push": parse_word_set("-u --set-upstream -q --quiet -v --verbose -n --dry-run --porcelain --no-progress"),
    "git pull": parse_word_set("--ff-only --ff --no-rebase --no-edit -q --quiet -v --verbose"),
}
"""Rules that cover any named remote and branch, with the options that they allow."""
_LISTING_VERBS = {
    "stash": {"list", "show"},
    "worktree": {"list"},
    "remote": {"", "get-url"},
    "submodule": {"", "status"},
    "notes": {"", "list", "show"},
    "lfs": {"ls-files", "status"},
    "bisect": {"log"},
    "sparse-checkout": {"list"},
}
_LISTING_OPTIONS = "-l --list --contains --no-contains --merged --no-merged --points-at"
_REF_EDITING_OPTIONS = (
    "-d -D -m -M -c -C -f -u --delete --move --copy --force --set-upstream-to --unset-upstream --edit-desc"
)
_DISCARDING_OPTIONS = {
    "commit": "--amend",
    "reset": "--hard --soft --mixed --merge --keep",
    "checkout": "-f -B -p --force --patch --ours --theirs --pathspec-from-file",
    "switch": "-f -C --force --force-create --discard-changes",
    "branch": "-d -D -f -m -M -C --delete --force --move",
    "tag": "-d -f --delete --force",
    "rm": "-r -f --force",
    "mv": "-f --force",
    "apply": "-R --reverse",
    "stash": "-a --all",
    "worktree": "-B",
    "submodule": "-f --force --remote",
    **dict.fromkeys(("merge", "cherry-pick", "revert", "am"), "--abort --skip"),
}
_DISCARDING_VERBS = {
    "stash": {"drop", "clear"},
    "worktree": {"remove", "prune"},
    "bisect": {"run"},
    "notes": {"remove", "prune"},
}
_HARMLESS_SETTING = re.compile(
    r"(?:color|advice|user|log|status|init)\.[\w.]+=.*|core\.(?:quotepath|autocrlf)=\w+|commit\.gpgsign=\w+"
    r"|(?:diff\.(?:renames|noprefix|algorithm)|merge\.conflictstyle|core\.filemode|gc\.auto|tag\.gpgsign)=\w+"
    r"|(?:core\.(?:pager|editor)|pager\.\w+)=(?:cat|true|false|)",
    re.IGNORECASE,
)


def split_arguments(arguments: Sequence[str]) -> tuple[Sequence[str], str, Sequence[str]]:
    """Return Git's global options, the subcommand and the subcommand's arguments."""
    index = find_first_operand(arguments, "-C -c --git-dir --work-tree --namespace --config-env")
    subcommand = arguments[index] if index < len(arguments) else "version"
    return arguments[:index], subcommand, arguments[index + 1 :]


def is_read_only(arguments: Sequence[str]) -> bool:
    """Return whether `git ARGUMENTS` is known to write nothing."""
    global_options, subcommand, subcommand_arguments = split_arguments(arguments)
    if _changes_settings(global_options) or has_option(
        subcommand_arguments, "--output --open-files-in-pager --ext-diff"
    ):
        return False
    operands = get_operands(subcommand_arguments)
    match subcommand:
        case "grep":
            return not has_option(subcommand_arguments, "-O")
        case "branch" | "tag":
            return not has_option(subcommand_arguments, _REF_EDITING_OPTIONS) and (
                not operands or has_option(subcommand_arguments, _LISTING_OPTIONS)
            )
        case "config":
            if has_option(subcommand_arguments, "-e --edit --unset-all --remove-section") or operands[:1] == ["edit"]:
                return False
            return (
                len(operands) < 2 or operands[0] == "get" or has_option(subcommand_arguments, "--get-all --get-regexp")
            )
        case "reflog":
            return UNKNOWN not in "".join(operands) and not {"expire", "delete", "drop", "write"}.intersection(operands)
        case "symbolic-ref":
            return len(operands) == 1 and not has_option(subcommand_arguments, "-d --delete")
        case "clean":
            return has_option(subcommand_arguments, "-n --dry-run") and not has_option(subcommand_arguments, "-e")
        case "stash":
            return bool(subcommand_arguments) and subcommand_arguments[0] in _LISTING_VERBS[subcommand]
    verb = operands[0] if operands else ""
    return subcommand in _READ_ONLY_SUBCOMMANDS or verb in _LISTING_VERBS.get(subcommand, ())


def find_approval_reason(arguments: Sequence[str], cwd: Path, *, is_scratch_repository: bool = False) -> str | None:
    """Return why `git ARGUMENTS` needs approval when it runs in `cwd`, or None if it does not.

    `is_scratch_repository` means that the agent created the working tree, in the temporary directory.
    """
    global_options, subcommand, subcommand_arguments = split_arguments(arguments)
    if _changes_settings(global_options):
        return "The command changes Git's settings, which can make it run other programs."
    if has_option(subcommand_arguments, _PROGRAM_OPTIONS.get(subcommand, "")):
        return "An option makes Git run other programs."
    if is_read_only(arguments) or subcommand in _READ_ONLY_SUBCOMMANDS:
        return None
    operands = get_operands(subcommand_arguments)
    if subcommand in ("fetch", "ls-remote", "clone"):
        return _find_download_reason(subcommand, subcommand_arguments)
    if is_scratch_repository and _is_local_change(subcommand, subcommand_arguments):
        return None
    is_download = bool(operands) and operands[0] in _DOWNLOADING_VERBS.get(subcommand, ())
    is_listed = subcommand in _ADDITIVE_SUBCOMMANDS or (is_download and ":" not in "".join(operands))
    if not is_listed or _discards_work(subcommand, subcommand_arguments, cwd):
        return "The Git command may publish, rewrite or discard work, or change Git's own files."
    return None


def get_general_rule(arguments: Sequence[str]) -> str | None:
    """Return `git push` or `git pull` for a call with a named remote that forces and deletes nothing, else None."""
    global_options, subcommand, subcommand_arguments = split_arguments(arguments)
    rule = f"git {subcommand}"
    if rule not in _GENERAL_RULES or set(global_options) - {"--no-pager"}:
        return None
    operands = [argument for argument in subcommand_arguments if argument not in _GENERAL_RULES[rule]]
    is_plain = all(map(_REMOTE_NAME.fullmatch, operands[:1])) and all(map(_PLAIN_REF.fullmatch, operands[1:]))
    updates_local_branch = subcommand == "pull" and ":" in "".join(operands)
    return rule if is_plain and not updates_local_branch else None


def _find_download_reason(subcommand: str, arguments: Sequence[str]) -> str | None:
    start = find_first_operand(arguments, _FETCH_VALUE_OPTIONS + " -b --branch")
    remote, *refspecs = get_operands(arguments[start:]) or ["origin"]
    if subcommand == "clone":
        is_remote = any(":" in argument or UNKNOWN in argument for argument in (remote, *refspecs))
        return "The command uses the network." if is_remote else None
    if not _REMOTE_NAME.fullmatch(remote):
        return "The command uses the network, and not a configured remote."
    if subcommand == "ls-remote":
        return None
    is_forced = has_option(arguments, _FETCH_OVERWRITING_OPTIONS) or any(
        argument.startswith("--prune-") for argument in arguments
    )
    if is_forced or UNKNOWN in "".join(refspecs) or not all(map(_HARMLESS_REFSPEC.fullmatch, refspecs)):
        return "The Git command may overwrite or discard local branches or tags."
    return None


def _is_local_change(subcommand: str, arguments: Sequence[str]) -> bool:
    if subcommand == "config":
        return bool(_HARMLESS_SETTING.fullmatch("=".join(arguments))) and len(arguments) == 2
    return subcommand in _SCRATCH_SUBCOMMANDS and not has_option(arguments, "-B")


def _changes_settings(global_options: Sequence[str]) -> bool:
    return has_option(global_options, "--config-env --exec-path") or not all(
        map(_HARMLESS_SETTING.fullmatch, get_option_values(global_options, "-c"))
    )


def _discards_work(subcommand: str, arguments: Sequence[str], cwd: Path) -> bool:
    operands = get_operands(arguments)
    if has_option(arguments, _DISCARDING_OPTIONS.get(subcommand, "")) or set(operands[:1]) & _DISCARDING_VERBS.get(
        subcommand, set()
    ):
        return not (subcommand == "rm" and has_option(arguments, "--cached"))
    match subcommand:
        case "restore":
            return not has_option(arguments, "-S --staged") or has_option(arguments, "-W --worktree")
        case "reset":  # to another commit, not of paths
            return (
                len(operands) == 1
                and "--" not in arguments[:-1]
                and operands != ["HEAD"]
                and not (cwd / operands[0]).exists()
            )
        case "checkout" if not has_option(arguments, "-b --orphan"):
            return "--" in arguments or len(operands) > 1 or any(_may_be_path(name, cwd) for name in operands)
    return False


def _may_be_path(name: str, cwd: Path) -> bool:
    """Return whether `name` may be a path, also of a deleted file. A version such as `1.x` is not one."""
    return bool(re.search(f"[*?:{UNKNOWN}]|\\.[a-z]+$(?<!\\d\\.x)", name)) or (cwd / name).exists()
