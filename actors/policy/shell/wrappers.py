"""Finds the command inside a command such as `env`, `timeout` or `uv run`."""

import re
from typing import NamedTuple

from yak.actors.policy.arguments import find_first_operand


class WrapperSpec(NamedTuple):
    """The syntax of a program that runs another command."""

    value_options: str = ""
    """Options that take the next word."""
    operand_count: int = 0
    """The number of operands before the command."""
    may_write: bool = True


_UV = WrapperSpec(
    "--with --from --python -p --project --directory --group --extra --package --env-file --index "
    "--with-requirements --with-editable --only-group"
)
_NPX = WrapperSpec("-p --package -w --workspace --prefix --filter -F -C --dir -c --call")
_WRAPPERS = {
    "env": WrapperSpec("-u --unset -C --chdir -S --split-string", may_write=False),
    "timeout": WrapperSpec("-s --signal -k --kill-after", operand_count=1, may_write=False),
    "xargs": WrapperSpec("-I -n -P -L -d -s -a -E --max-args --max-procs --delimiter --arg-file", may_write=False),
    "nice": WrapperSpec("-n", may_write=False),
    "stdbuf": WrapperSpec("-i -o -e", may_write=False),
    "time": WrapperSpec("-f -o"),
    "exec": WrapperSpec("-a"),
    "watch": WrapperSpec("-n"),
    "flock": WrapperSpec("-w", operand_count=1),
    **dict.fromkeys(("command", "builtin"), WrapperSpec(may_write=False)),
    **dict.fromkeys(("nohup", "setsid", "busybox", "xvfb-run", "corepack", "coproc"), WrapperSpec()),
    **dict.fromkeys(("cross-env", "chronic", "unbuffer", "caffeinate"), WrapperSpec()),
    **dict.fromkeys(("dotenv", "dotenv-cli"), WrapperSpec("-e -f -v")),
    **dict.fromkeys(("shx", "valgrind", "rbenv exec", "pyenv exec", "asdf exec", "composer exec"), WrapperSpec()),
    **dict.fromkeys(("c8", "nyc"), WrapperSpec("-r --reporter -x --exclude -n --include -o --lines --require")),
    **dict.fromkeys(("cprofile", "pdb"), WrapperSpec("-o -s")),
    "coverage run": WrapperSpec("--source --include --omit --rcfile --data-file"),
    "rustup run": WrapperSpec(operand_count=1),
    "ionice": WrapperSpec("-c -n"),
    "strace": WrapperSpec("-e -o -p -s"),
    "direnv exec": WrapperSpec(operand_count=1),
    **dict.fromkeys(("uv run", "uvx", "uv tool run"), _UV),
    **dict.fromkeys(
        ("npx", "bunx", "npm exec", "pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx", "bun x", "npm x"), _NPX
    ),
    **dict.fromkeys(
        ("poetry run", "pipenv run", "pdm run", "hatch run", "pipx run", "rye run", "pixi run"), WrapperSpec("--spec")
    ),
    **dict.fromkeys(("bundle exec", "stack exec", "cabal exec"), WrapperSpec()),
    "conda run": WrapperSpec("-n --name -p"),
}
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def unwrap_command(program: str, arguments: list[str]) -> tuple[WrapperSpec, list[str], list[str]] | None:
    """Return the wrapper's syntax, its own arguments and the command that it runs; None if `program` is no wrapper."""
    if program == "python":
        arguments = [word for argument in arguments for word in _split_module_option(argument)]
        start = find_first_operand(arguments, "-W -X")
        if "-m" not in arguments[:start]:
            return None
        return WrapperSpec(), arguments[:start], arguments[start:]
    if program in ("c8", "nyc") and arguments[:1] in (["report"], ["check-coverage"], ["merge"]):
        return None
    global_options = _NPX.value_options if program in ("npm", "pnpm") else _UV.value_options
    subcommand_index = find_first_operand(arguments, global_options) if program not in _WRAPPERS else 0
    for word_count in range(3):
        if wrapper := _WRAPPERS.get(" ".join([program, *arguments[subcommand_index : subcommand_index + word_count]])):
            start = subcommand_index + word_count
            start += find_first_operand(arguments[start:], wrapper.value_options) + wrapper.operand_count
            while start < len(arguments) and ASSIGNMENT.match(arguments[start]):
                start += 1
            return wrapper, arguments[:start], arguments[start:]
    return None


def _split_module_option(argument: str) -> list[str]:
    """Split Python's `-mNAME` into `-m` and `NAME`."""
    if re.fullmatch(r"-m[\w.]+", argument):
        return ["-m", argument[2:]]
    return [argument]
