"""Finds which paths a call of a file utility creates, overwrites or deletes."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from pathlib import Path

from yak.actors.policy.arguments import UNKNOWN, get_option_values, has_option, list_operands, split_option_clusters
from yak.actors.policy.network_rules import HTTP_OPTION_CLUSTERS
from yak.actors.policy.program_rules import iter_path_arguments
from yak.actors.policy.shell_steps import SimpleCommand

TRANSFER_PROGRAMS = ("cp", "mv", "ln", "install", "rsync")
_VALUE_OPTIONS = {
    **dict.fromkeys(("cp", "mv", "ln"), "-t --target-directory -S --suffix"),
    "install": "-t --target-directory -m --mode -o --owner -g --group",
    "rsync": "--exclude --include --filter -f --exclude-from",
    "truncate": "-s --size -r --reference",
    "mkdir": "-m --mode",
    "touch": "-d --date -t -r --reference",
    "unzip": "-d -P",
    "json.tool": "--indent",
}
_OUTPUT_OPTIONS = {
    "sort": "-o --output",
    "curl": "-o --output -D --dump-header",
    "wget": "-O --output-document",
    "git": "--output",
    **dict.fromkeys(("coverage", "javac", "mkdocs", "jekyll", "babel", "tsup", "swc"), "-d --directory"),
    "find": "-fprint -fprint0 -fprintf -fls",
}
_CONVENTIONAL_OUTPUT_OPTION = re.compile(
    r"-o|--?(?:out(?:put)?[\w-]*|dest(?:ination)?|junit-?xml|html|[\w-]*(?:report|log)-?(?:file|dir)|\w+profile"
    r"|(?:target|site|build|dist)-?(?:dir|path))",
    re.IGNORECASE,
)
"""The options with which build and test tools usually name their output."""
_OUTPUT_CLUSTERS = {
    **HTTP_OPTION_CLUSTERS,
    **dict.fromkeys(("cp", "mv", "ln"), re.compile(r"-([afinprsuvR]*)(t)(.*)")),
    "sort": re.compile(r"-([bfghnruV]*)(o)(.*)"),
}
_AWK_OUTPUT = re.compile(r'\bprintf?\b(?:"[^"]*+"|[^;}">])*+>>?\s*"([^"]+)"')
_COMPRESSOR_SUFFIXES = {
    **dict.fromkeys(("gzip", "gunzip"), ".gz"),
    **dict.fromkeys(("bzip2", "bunzip2"), ".bz2"),
    **dict.fromkeys(("xz", "unxz"), ".xz"),
    "zstd": ".zst",
}
_IN_PLACE_OPTION = re.compile(r"-[\dpnlaw]*i.*")


class Effect(Enum):
    """What a call does to a path."""

    CREATE = auto()
    """Creates it if it is absent, and otherwise keeps its content."""
    OVERWRITE = auto()
    """Creates or replaces it, or any file below it."""
    REPLACE = auto()
    """Like `OVERWRITE`, with content that is not the agent's own."""
    EDIT = auto()
    """Rewrites or moves what exists."""
    DELETE = auto()
    DELETE_TREE = auto()
    CHANGE_TREE_MODE = auto()


_OPERAND_EFFECTS = {
    **dict.fromkeys(("rm", "unlink"), Effect.DELETE),
    **dict.fromkeys(("mkdir", "touch"), Effect.CREATE),
    **dict.fromkeys(("tee", "truncate", "sponge"), Effect.OVERWRITE),
}


def iter_file_effects(
    call: SimpleCommand, cwd: Path, expand_word: Callable[[str], list[Path]]
) -> Iterator[tuple[Effect, str]]:
    """Yield each effect of `call` with the word for its path. `expand_word` returns the paths that a word matches."""
    program = call.program
    arguments = _split_clusters(program, call.arguments)
    operands = _list_file_operands(program, arguments)
    for word in get_option_values(arguments, _OUTPUT_OPTIONS.get(program, "")):
        if word != "-":
            yield Effect.OVERWRITE, word
    if program in _COMPRESSOR_SUFFIXES:
        yield from _iter_compressor_effects(program, arguments, operands)
    elif program in ("tar", "bsdtar", "unzip", "zip"):
        yield from _iter_archive_effects(program, arguments, operands)
    elif program in TRANSFER_PROGRAMS:
        yield from _iter_transfer_effects(call._replace(arguments=arguments), operands, cwd, expand_word)
    else:
        yield from ((Effect.OVERWRITE, word) for word in _list_existing_outputs(call, cwd))
        effect, words = _get_operand_effect(program, arguments, operands)
        for word in words:
            is_named_file = not glob.has_magic(word) and UNKNOWN not in word and os.path.isfile(cwd / word)
            yield Effect.DELETE if effect is Effect.DELETE_TREE and is_named_file else effect, word


def _list_existing_outputs(call: SimpleCommand, cwd: Path) -> list[str]:
    """Return the values of conventional output options that name an existing path other than `cwd`."""
    if call.is_read_only:
        return []
    names = (argument.partition("=")[0] for argument in call.arguments)
    words = get_option_values(call.arguments, " ".join(filter(_CONVENTIONAL_OUTPUT_OPTION.fullmatch, names)))
    return [word for word in words if cwd / word != cwd and os.path.lexists(cwd / word)]


def _get_operand_effect(program: str, arguments: list[str], operands: list[str]) -> tuple[Effect, list[str]]:
    if program == "rm" and has_option(arguments, "-r -R --recursive"):
        return Effect.DELETE_TREE, operands
    if program in _OPERAND_EFFECTS:
        return _OPERAND_EFFECTS[program], operands
    if program in ("chmod", "chown", "chgrp") and has_option(arguments, "-R --recursive"):
        return Effect.CHANGE_TREE_MODE, operands[1:] or operands  # a mode such as `-x` is not among the operands
    if _edits_in_place(program, arguments):
        return Effect.EDIT, list(iter_path_arguments(program, arguments))
    if program == "dd":
        return Effect.OVERWRITE, get_option_values(arguments, "of")
    if (program in ("venv", "virtualenv") or [program, *operands[:1]] == ["uv", "venv"]) and "--clear" in arguments:
        return Effect.DELETE, operands[-1:]
    return Effect.OVERWRITE, _list_outputs(program, arguments, operands)


def _list_outputs(program: str, arguments: list[str], operands: list[str]) -> list[str]:
    match program:
        case "uniq" | "json.tool":
            return operands[1:][-1:]
        case "git" if operands[:2] == ["bundle", "create"]:
            return operands[2:3]
        case "zipfile" | "tarfile" if has_option(arguments, "-e --extract"):
            return operands[1:] or ["."]
        case "awk" | "gawk" | "mawk":
            return _AWK_OUTPUT.findall(" ".join(arguments))
        case "vite" if "--emptyOutDir" in arguments:
            return get_option_values(arguments, "--outDir")
    return []


def _split_clusters(program: str, arguments: list[str]) -> list[str]:
    """Return `arguments` with each option that names an output as a word of its own, as `-u -o` for `-uo`."""
    cluster = _OUTPUT_CLUSTERS.get(program)
    return split_option_clusters(arguments, cluster) if cluster else arguments


def _list_file_operands(program: str, arguments: Sequence[str]) -> list[str]:
    return list_operands(arguments, _VALUE_OPTIONS.get(program, ""), is_posix=True)


def _edits_in_place(program: str, arguments: Sequence[str]) -> bool:
    match program:
        case "sed":
            return has_option(arguments, "-i -I --in-place")
        case "perl" | "ruby":
            return any(map(_IN_PLACE_OPTION.fullmatch, arguments))
        case "awk" | "gawk":
            return "inplace" in arguments
        case "yq":
            return has_option(arguments, "-i --inplace --in-place")
    return program in ("patch", "dos2unix", "unix2dos")


def _iter_transfer_effects(
    call: SimpleCommand, operands: list[str], cwd: Path, expand_word: Callable[[str], list[Path]]
) -> Iterator[tuple[Effect, str]]:
    program = call.program
    arguments = call.arguments
    directories = [] if program == "rsync" else get_option_values(arguments, "-t --target-directory")
    if program == "ln" and len(operands) == 1:
        directories = directories or ["."]
    if not operands:
        return
    *sources, destination = [*operands, *directories[:1]]
    if program == "mv" or "--remove-source-files" in arguments:
        yield from ((Effect.EDIT, source) for source in sources)
    effect = Effect.REPLACE if program == "mv" else Effect.OVERWRITE
    if program == "ln" and not has_option(arguments, "-f --force"):
        effect = Effect.CREATE
    elif program == "rsync" and any(argument.startswith("--del") for argument in arguments):
        effect = Effect.DELETE_TREE
    if not os.path.isdir(cwd / destination) or has_option(arguments, "-T --no-target-directory"):
        yield effect, destination
        return
    for source in sources:
        if source.endswith("/.") or source == "." or (program == "rsync" and source.endswith("/")):
            yield effect, destination
        else:
            yield from ((effect, os.path.join(destination, path.name)) for path in expand_word(source))


def _iter_compressor_effects(program: str, arguments: list[str], operands: list[str]) -> Iterator[tuple[Effect, str]]:
    """Yield the effects of a program that replaces each operand with its compressed or decompressed form."""
    if has_option(arguments, "-c --stdout -t --test -l --list"):
        return
    suffix = _COMPRESSOR_SUFFIXES[program]
    keeps_input = "--rm" not in arguments if program == "zstd" else has_option(arguments, "-k --keep")
    for word in operands:
        if not keeps_input:
            yield Effect.EDIT, word
        if has_option(arguments, "-f --force"):
            yield Effect.OVERWRITE, word.removesuffix(suffix) if word.endswith(suffix) else word + suffix


def resolve_link_targets(call: SimpleCommand, cwd: Path) -> list[str]:
    """Return the arguments of `call`, with each target of an `ln -s` relative to `cwd` instead of to its link."""
    arguments = call.arguments
    operands = _list_file_operands(call.program, arguments)
    is_symbolic = call.program == "ln" and has_option(arguments, "-s --symbolic")
    if not is_symbolic or len(operands) < 2 or has_option(arguments, "-r --relative -t --target-directory"):
        return arguments
    *targets, link = operands
    is_directory = os.path.isdir(cwd / link) and not has_option(arguments, "-T -n")
    directory = link if is_directory else os.path.dirname(link)
    return [*(os.path.join(directory, target) for target in targets), link]


def _iter_archive_effects(program: str, arguments: list[str], operands: list[str]) -> Iterator[tuple[Effect, str]]:
    """Yield the effects of an archiver. No archive is opened, so extraction may overwrite all of its destination."""
    if program == "unzip":
        if not has_option(arguments, "-l -p -t -v -Z"):
            yield Effect.OVERWRITE, (get_option_values(arguments, "-d") or ["."])[0]
        return
    if program == "zip":
        yield from ((Effect.OVERWRITE, archive) for archive in operands[:1])
        if has_option(arguments, "-m --move"):
            yield from ((Effect.DELETE_TREE, word) for word in operands[1:])
        return
    if arguments and not arguments[0].startswith("-"):  # as in `tar xzf`
        arguments = [f"-{arguments[0]}", *arguments[1:]]
    arguments = [word for argument in arguments for word in _split_archive_option(argument)]
    archives = get_option_values(arguments, "-f --file")
    if has_option(arguments, "-x --extract --get"):
        if not has_option(arguments, "-O --to-stdout"):
            yield Effect.OVERWRITE, os.path.join(".", *get_option_values(arguments, "-C --directory"))
    elif not has_option(arguments, "-t --list"):
        yield from ((Effect.OVERWRITE, archive) for archive in archives)
    if "--remove-files" in arguments:
        yield from (
            (Effect.DELETE_TREE, word) for word in _list_file_operands(program, arguments) if word not in archives
        )


def _split_archive_option(argument: str) -> list[str]:
    """Split tar's `-czf` into `-cz` and `-f`, and `-Cout` into `-C` and `out`."""
    if re.fullmatch(r"-C.+", argument):
        return ["-C", argument[2:]]
    if re.fullmatch(r"-[a-zA-Z]+", argument) and "f" in argument:
        return [argument.replace("f", ""), "-f"]
    return [argument]
