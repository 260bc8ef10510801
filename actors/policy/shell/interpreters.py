"""Finds the source code that a call of an interpreter runs."""

import re
from typing import NamedTuple

from yak.actors.policy.arguments import find_first_operand, get_option_values
from yak.actors.policy.shell_steps import SimpleCommand

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish"})


class InterpreterSpec(NamedTuple):
    """The command-line syntax of an interpreter."""

    code_options: str
    """Options whose value is source code."""
    value_options: str = ""
    check_options: str = ""
    """Options with which it only checks syntax, or runs tests."""
    is_javascript: bool = False


class SourceCall(NamedTuple):
    """What an interpreter runs: inline `code`, or the file at `path`. With neither, it reads standard input."""

    code: str | None
    path: str | None
    arguments: list[str]
    is_javascript: bool


_NODE = InterpreterSpec(
    "-e --eval -p --print",
    "-r --require --import --loader --env-file --input-type --conditions --project -P --tsconfig --config --ext",
    "--test --check -c",
    is_javascript=True,
)
_INTERPRETERS = {
    **dict.fromkeys(("python", "pypy", "pypy3", "ipython"), InterpreterSpec("-c", "-W -X")),
    **dict.fromkeys(("node", "nodejs", "tsx", "ts-node", "ts-node-esm", "vite-node", "babel-node"), _NODE),
    **dict.fromkeys(("nodemon", "jiti", "zx", "bun", "deno"), _NODE),
    "ruby": InterpreterSpec("-e", "-I -r", "-c"),
    "perl": InterpreterSpec("-e -E", "-I", "-c"),
    "php": InterpreterSpec("-r", "-d -c", "-l -m -i -S --ini"),
    **dict.fromkeys(("lua", "luajit", "elixir", "julia", "rscript"), InterpreterSpec("-e")),
}
_INTERPRETERS_BY_SUFFIX = {
    "py": "python",
    "rb": "ruby",
    "pl": "perl",
    "php": "php",
    **dict.fromkeys(("js", "mjs", "cjs", "ts", "mts", "tsx"), "node"),
    **dict.fromkeys(("sh", "bash", "zsh"), "sh"),
}


def find_interpreter(path: str, source: str) -> str | None:
    """Return the interpreter of the script at `path`, from the shebang in `source` or from its suffix."""
    shebang = source.partition("\n")[0] if source.startswith("#!") else ""
    for word in re.split(r"[^a-z-]+", shebang):
        if word in SHELLS or word in _INTERPRETERS:
            return word
    return _INTERPRETERS_BY_SUFFIX.get(path.rpartition(".")[2]) if "." in path else None


def find_source_call(call: SimpleCommand) -> SourceCall | None:
    """Return the source that `call` runs, or None if it is not the call of an interpreter on source code."""
    spec = _INTERPRETERS.get(call.program)
    arguments = call.arguments
    if spec is None or call.is_read_only or (call.program == "nodemon" and {"-x", "--exec"}.intersection(arguments)):
        return None
    if call.program == "deno" and arguments[:1] == ["eval"]:
        arguments = ["-e", *arguments[1:]]
    elif spec is _NODE and arguments[:1] in (["run"], ["watch"]):
        arguments = arguments[1:]
    elif call.program in ("bun", "deno") and not any(
        re.search(r"^-e$|\.[cm]?[jt]sx?$", word) for word in arguments[:2]
    ):
        return None
    arguments = [word for argument in arguments for word in _split_code_option(argument, spec)]
    index = find_first_operand(arguments, f"{spec.code_options} {spec.value_options}")
    options = arguments[:index]
    if code := get_option_values(options, spec.code_options):
        return SourceCall("\n".join(code), None, [], spec.is_javascript)
    if set(spec.check_options.split()).intersection(options):
        return SourceCall("", None, [], spec.is_javascript)
    if "-" in options or index >= len(arguments) or arguments[index] == "/dev/stdin":
        return SourceCall(call.stdin, None, [], spec.is_javascript)
    return SourceCall(None, arguments[index], arguments[index + 1 :], spec.is_javascript)


def _split_code_option(argument: str, spec: InterpreterSpec) -> list[str]:
    """Reduce a cluster that ends in a code option, such as `-pe` or `-uc`, to that option."""
    is_cluster = re.fullmatch(r"-[0-9alnpiwuBIS]+[a-zE]", argument) and f"-{argument[-1]}" in spec.code_options.split()
    return [f"-{argument[-1]}"] if is_cluster else [argument]
