"""Judges one call of an installed program by the allow-list."""

import re
from collections.abc import Sequence

from yak.actors.policy.allow_list import RISK_REASONS, ProgramSpec, Risk, find_risk, load_program_specs, match_patterns
from yak.actors.policy.arguments import UNKNOWN, get_operands, has_option, list_operands
from yak.actors.policy.findings import Finding, format_command_rule
from yak.actors.policy.program_rules import is_read_only
from yak.actors.policy.scripts.script_names import has_risky_argument, is_risky_name, is_safe_name
from yak.actors.policy.shell_steps import SimpleCommand

_ESCALATING_OPTIONS = """
    --force -destroy --destroy -replace --prune --delete --all --volumes --rmi --remove-orphans --admin --with-deps
    --break-system-packages --user --fake
"""
"""With one of these, a rule covers the exact call only."""
_SUBCOMMAND = re.compile(r"[A-Za-z][\w:-]*")
_SQLITE_QUERY = re.compile(
    r"(?i)(?:\s*+(?:select\b(?![^;]*\b(?:writefile|edit|load_extension)\b)[^;]*+|pragma \w*(?:info|list|check)\b[^;=]*+"
    r"|\.(?:tables|schema|indexes)\b[\w ]*+)\s*+(?:;|$))++\s*+"
)
_AWK_COMMAND = re.compile(r"""system\s*\(|\|\s*getline|\bprintf?\b(?:"[^"]*"|[^;}"|])*+\|(?!\|)""")
_SED_COMMAND = re.compile(r"(?:^|;)[\d$]*e(?:\s|$)|^s/[^/\n]*+/.*/[gpI]*+e[gpI]*+$")


def judge_call(call: SimpleCommand) -> Finding | None:
    """Return why `call` needs approval whatever its paths are, or None if it does not."""
    program, arguments = call.program, call.arguments
    spec = load_program_specs().get(program)
    if spec is None:
        return None if arguments in (["--version"], ["--help"]) else create_unknown_finding(call)
    if is_read_only(program, arguments) or _is_help_request(spec, arguments) or _is_harmless_special_case(call):
        return None
    if _has_embedded_command(program, arguments):
        return create_risk_finding(call, "code")
    if spec.judges_task_names:
        return _judge_task_names(call, spec)
    if risk := find_risk(spec, arguments):
        return create_risk_finding(call, risk)
    if match_patterns(f"{spec.safe},{spec.read_only}", spec, arguments):
        return None
    if match_patterns(spec.runs_code, spec, arguments):
        return judge_arguments(call)
    return create_risk_finding(call, spec.risk) if spec.risk else create_unknown_finding(call)


def judge_arguments(call: SimpleCommand, *names: str) -> Finding | None:
    """Judge a `call` that runs the project's own code by its arguments and by `names`."""
    if has_risky_argument([*names, *call.arguments]):
        return Finding(
            "The command's name or arguments suggest an effect that can't be undone.", format_exact_rule(call)
        )
    return None


def judge_script_name(call: SimpleCommand, name: str) -> Finding | None:
    """Judge the script `name`, which `call` runs and whose commands are not known."""
    if is_safe_name(name):
        return None
    reason = f"What the script{_quote_name(name)} runs is not known."
    return Finding(reason, format_exact_rule(call), is_unknown_program=not is_risky_name(name))


def create_risk_finding(call: SimpleCommand, risk: Risk) -> Finding:
    """Return the finding that `call` has `risk`. Its rule is the exact call, unless `broad_rules` lists it."""
    rule = format_exact_rule(call)
    spec = load_program_specs().get(call.program)
    if risk == "host":
        rule = None
    elif spec and not call.has_input and not _has_escalating_option(call):
        for words in match_patterns(spec.broad_rules, spec, call.arguments):
            subcommand = [word for word in words if word != "$"]
            if call.arguments[: len(subcommand)] == subcommand:  # a global option may select another target
                rule = format_command_rule([call.program, *subcommand])
    return Finding(RISK_REASONS[risk], rule)


def create_unknown_finding(call: SimpleCommand) -> Finding:
    """Return the finding that the allow-list lacks `call`. Its rule is the program and its subcommand."""
    words = [call.path or call.program, *get_operands(call.arguments)[:1]]
    if format_command_rule(words) and not _SUBCOMMAND.fullmatch(words[-1]):
        del words[1:]
    is_known_program = call.program in load_program_specs()
    name = " ".join([call.program, *words[1:]]) if is_known_program else call.program
    rule = format_exact_rule(call) if is_known_program and len(words) == 1 else format_command_rule(words)
    return Finding(f"The program{_quote_name(name)} is not known to be safe.", rule, is_unknown_program=True)


def format_exact_rule(call: SimpleCommand) -> str | None:
    """Return the rule for exactly `call`, or None if its standard input may change what it does."""
    return None if call.has_input else format_command_rule([call.path or call.program, *call.arguments])


def _has_escalating_option(call: SimpleCommand) -> bool:
    removes_volumes = call.arguments[:1] == ["compose"] and has_option(call.arguments, "-v")
    has_unknown_word = any(argument.startswith(UNKNOWN) for argument in call.arguments)
    return removes_volumes or has_unknown_word or has_option(call.arguments, _ESCALATING_OPTIONS)


def _quote_name(name: str) -> str:
    return f" `{name}`" if re.fullmatch(r"[\w .:+-]{1,60}", name, re.ASCII) else ""


def _is_help_request(spec: ProgramSpec, arguments: Sequence[str]) -> bool:
    has_subcommands = bool(spec.safe or spec.read_only)
    options = [argument for argument in arguments if argument.startswith("-")]
    return spec.risk != "host" and options == ["--help"] and (has_subcommands or len(arguments) == 1)


def _is_harmless_special_case(call: SimpleCommand) -> bool:
    arguments = call.arguments
    if call.program == "kill":  # of the shell's own jobs, or with no signal
        if arguments[:1] in (["-0"], ["-l"]):
            return not any(argument.startswith("-") for argument in arguments[1:])
        signal_length = 2 if arguments[:1] == ["-s"] else int(bool(arguments) and arguments[0].startswith("-"))
        return all(re.fullmatch(r"--|-?%[\d%+-]*", target) for target in arguments[signal_length:])
    if call.program == "rsync":  # the path rules judge a local copy
        return not any(":" in word or UNKNOWN in word for word in arguments) and not has_option(arguments, "-e --rsh")
    if call.program == "sqlite3" and not call.has_input and not has_option(arguments, "-cmd -init --cmd --init"):
        queries = get_operands(arguments)[1:]
        return bool(queries) and all(_SQLITE_QUERY.fullmatch(query) and "\n." not in query for query in queries)
    return False


def _has_embedded_command(program: str, arguments: Sequence[str]) -> bool:
    if program in ("awk", "gawk", "mawk"):
        return any(map(_AWK_COMMAND.search, arguments))
    return program in ("sed", "gsed") and any(map(_SED_COMMAND.search, arguments))


def _judge_task_names(call: SimpleCommand, spec: ProgramSpec) -> Finding | None:
    """Judge a build tool that runs each of its operands as a task."""
    if risk := find_risk(spec, [argument for argument in call.arguments if argument.startswith("-")]):
        return create_risk_finding(call, risk)
    for task in list_operands(call.arguments, spec.value_options):
        if risk := find_risk(spec, [task]):
            return create_risk_finding(call, risk)
        if "=" in task or match_patterns(spec.safe, spec, [task]):
            continue
        # In `:db:test`, the first part is a subproject.
        name = task.rpartition(":")[2] if call.program in ("gradle", "gradlew") else task
        if finding := judge_script_name(call, name):
            return finding
    return None
