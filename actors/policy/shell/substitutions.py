"""Predicts the output of the command substitutions that scripts commonly use to compute a path."""

import os
import tempfile

from yak.actors.policy.arguments import UNKNOWN, get_operands, has_option
from yak.actors.policy.shell_steps import SimpleCommand, Step


def evaluate_substitution(steps: list[Step], start: int) -> str:
    """Return the output of the substitution whose steps begin at the index `start`, or UNKNOWN."""
    # The steps of a nested substitution precede the call that takes its output.
    calls = [step for step in steps[start:] if isinstance(step, SimpleCommand)]
    if not calls:
        return UNKNOWN
    call = calls[-1]
    operands = get_operands(call.arguments)
    is_single = all(earlier.program in ("dirname", "realpath", "readlink") for earlier in calls[:-1])
    match call.program, operands:
        case "pwd", [] if len(calls) == 1:
            return "."
        case "pwd", [] if calls[-2].program == "cd":
            directory = "".join(get_operands(calls[-2].arguments))
            return os.path.normpath(directory) if os.path.isabs(directory) else UNKNOWN
        case "dirname", [path] if is_single and os.path.isabs(path) and UNKNOWN not in path:
            return os.path.dirname(path)
        case "realpath" | "readlink", [path] if is_single and os.path.isabs(path):
            return path
        case "which", [name] if is_single:
            return f"{UNKNOWN}/{name}"
        case "jobs", [] if is_single:
            return "%1"
        case "mktemp", _ if is_single and (not operands or has_option(call.arguments, "-t")):
            if not has_option(call.arguments, "-p --tmpdir"):
                return os.path.join(tempfile.gettempdir(), f"tmp.yak-mktemp-{start}")
    return UNKNOWN
