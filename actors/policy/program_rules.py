"""Classifies programs other than Git: which calls only read, and which arguments may be paths."""

import re
from collections.abc import Iterator, Sequence

from yak.actors.policy import git_rules
from yak.actors.policy.allow_list import find_risk, load_program_specs, match_patterns
from yak.actors.policy.arguments import (
    UNKNOWN,
    get_operands,
    get_option_values,
    has_option,
    parse_word_set,
)
from yak.actors.policy.network_rules import is_forge_api_read

_PROGRAMS_WITHOUT_PATHS = parse_word_set(
    "echo printf tr seq expr sleep true false : exit basename dirname which type read set break continue"
)
METADATA_READERS = parse_word_set("ls test stat du find tree realpath readlink")
_SED_ADDRESS = r"(?:\d++|\$|/(?:\\.|[^/\\])*+/I?)"
_READ_ONLY_SED_SCRIPT = re.compile(
    rf"(?:[\s;{{}}]|(?:{_SED_ADDRESS}(?:[,~]\+?{_SED_ADDRESS})?)?\s*+!?"
    r"(?:[pdqnN={]|s([/|#,@])(?:(?:\\.|(?!\1)[^\\])*+\1){2}[gpI\d]*+))*+"
)
_READ_ONLY_SED_ARGUMENT = re.compile(r"-[nErsuz]+|-e|--(?:quiet|expression(?:=.*)?)|[^-].*", re.DOTALL)
_AWK_SIDE_EFFECT = re.compile(r"system|getline|@|(?<!\|)\|(?!\|)")

_PATTERN_FIRST_PROGRAMS = parse_word_set("grep egrep fgrep rg ag sed awk gawk jq yq fd")
_TEXT_OPTIONS = parse_word_set("""
    --exclude --exclude-dir --ignore --ignore-pattern --grep --format --pretty --message --regexp --expression
    --testNamePattern --python
""")
_TEXT_OPTIONS_BY_PROGRAM = {
    program: parse_word_set(options)
    for programs, options in {
        "grep egrep fgrep ag": "-e -A -B -C -m",
        "rg fd": "-e -A -B -C -m -g --glob -t -T --type -E",
        "sed node perl ruby": "-e",
        "awk gawk": "-F -v",
        "cut paste": "-d",
        "sort": "-t",
        "find": "-name -iname -path -ipath -wholename -regex -printf",
        "git": "-m -am -S -G -L -e",
        "python": "-c",
        "pytest": "-k -m",
        "tree ls": "-I",
        "curl": "-w --write-out -H --header --noproxy",
        "gh glab": "-q --jq -t --template --search -S",
    }.items()
    for program in programs.split()
}


def normalize_program_name(word: str) -> str:
    """Return the program that `word` runs: `python` for `/usr/bin/Python3.12`, and `yakd` for `yakd@latest`."""
    return re.sub(r"^(python|pip)[\d.]+$|(?<=.)@.*", r"\1", word.rpartition("/")[2].casefold())


def is_read_only(program: str, arguments: Sequence[str]) -> bool:
    """Return whether the call of `program` with `arguments` is known to write nothing."""
    if program == "git":
        return git_rules.is_read_only(arguments) and not any(argument.startswith(UNKNOWN) for argument in arguments)
    spec = load_program_specs().get(program)
    if spec is None or spec.risk == "host":
        return False
    if len(arguments) == 1 and arguments[0] in ("--version", spec.version_option):
        return True
    if program in ("gh", "glab") and is_forge_api_read(arguments):
        return True
    if not match_patterns(spec.read_only, spec, arguments) or find_risk(spec, arguments):
        return False
    if spec.writing_options is None and not spec.unsafe:
        return not (program == "printf" and has_option(arguments[:1], "-v"))
    if has_option(arguments, spec.writing_options or "") or any(argument.startswith(UNKNOWN) for argument in arguments):
        return False
    return _has_read_only_operands(program, arguments)


def _has_read_only_operands(program: str, arguments: Sequence[str]) -> bool:
    match program:
        case "uniq":
            return len(get_operands(arguments)) + arguments.count("-") < 2
        case "sed" | "gsed":
            scripts = get_option_values(arguments, "-e --expression") or get_operands(arguments)[:1]
            has_harmless_options = all(map(_READ_ONLY_SED_ARGUMENT.fullmatch, arguments))
            return has_harmless_options and all(map(_READ_ONLY_SED_SCRIPT.fullmatch, scripts))
        case "awk" | "gawk" | "mawk":
            return not any(
                _AWK_SIDE_EFFECT.search(argument) or ">" in argument.partition("print")[2] for argument in arguments
            )
    return True


def iter_path_arguments(program: str, arguments: Sequence[str]) -> Iterator[str]:
    """Yield each operand and option value in `arguments` that may be a path."""
    if program in _PROGRAMS_WITHOUT_PATHS:
        return
    text_options = _TEXT_OPTIONS | _TEXT_OPTIONS_BY_PROGRAM.get(program, frozenset())
    expects_pattern = (
        program in _PATTERN_FIRST_PROGRAMS
        and not has_option(arguments, "-e -f --regexp --expression --file")
        and "--files" not in arguments
    )
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--" and expects_pattern:
            expects_pattern = False
            next(remaining, None)
        elif argument in text_options:
            next(remaining, None)
        elif argument.startswith("-"):
            yield from _iter_option_paths(argument, text_options)
        elif expects_pattern:
            expects_pattern = False
        elif program == "git" and argument == "grep":
            expects_pattern = "-e" not in arguments
        else:
            yield from _iter_operand_paths(program, argument)


def _iter_option_paths(argument: str, text_options: frozenset[str]) -> Iterator[str]:
    option, separator, value = argument.partition("=")
    if separator and option not in text_options:
        yield value
    elif argument[:2] not in text_options and argument[2:3] in ("/", "."):  # as in `-C../x`
        yield argument[2:]


def _iter_operand_paths(program: str, operand: str) -> Iterator[str]:
    if program in ("bazel", "bazelisk", "buck2") and operand.startswith("//"):  # a label
        return
    name, separator, value = operand.partition("=")
    yield value if separator and name.isidentifier() else operand
    if program in ("docker", "podman") and ":" in operand:  # the host's side of a mount
        yield operand.partition(":")[0]
    if program == "git" and ":" in operand and not operand.startswith(":"):  # as in `HEAD:path`
        yield operand.partition(":")[2]
