"""Judges the environment variables that a command assigns."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from yak.actors.policy.findings import Finding, format_command_rule

type Assignments = list[tuple[str, str]]

_PROXY_VARIABLE = re.compile(r"(?i)(?:https?|all)_proxy|CURL_HOME|WGETRC|XDG_CONFIG_HOME|HOME")
_PROGRAM_VARIABLE = re.compile(
    r"GIT_(?:SSH\w*|CONFIG(?!_NOSYSTEM)\w*|ASKPASS|\w*EDITOR|EXTERNAL_DIFF|PAGER|PROXY_COMMAND|EXEC_PATH)|SSH_ASKPASS|BASH_ENV"
)
_TARGET_VARIABLE = re.compile(
    r"(?i:npm_config_\w+)|TF_\w+|PG[A-Z]+(?<!PASSWORD)|KUBECONFIG|\w*(?:URL|URI|DSN|HOST|PORT|PROFILE|REGISTRY|REPO"
    r"|REPOSITORY|ENV|ENVIRONMENT|STAGE|CONTEXT|REGION|PROJECT|PROJECT_NAME|DATABASE|SETTINGS_MODULE)"
)
_OUTPUT_VARIABLE = re.compile(r"CI|(?:NO|FORCE)_COLOR|TERM|LANG|LC_\w+|\w*PAGER")
_HARMLESS_VALUES = ("", "cat", "true", "false", ":", "/dev/null")


def sets_proxy(assignments: Assignments) -> bool:
    """Return whether `assignments` can make an HTTP client use a proxy or another configuration file."""
    return any(_PROXY_VARIABLE.fullmatch(name) for name, _ in assignments)


def iter_assignment_findings(assignments: Assignments) -> Iterator[Finding]:
    """Yield a finding for each of `assignments` that names a program to run."""
    for name, value in assignments:
        if _PROGRAM_VARIABLE.fullmatch(name) and value not in _HARMLESS_VALUES:
            reason = "The command sets a variable that makes Git or the shell run other programs."
            yield Finding(reason, format_command_rule(["export", f"{name}={value}"]))


def prefix_rule(finding: Finding, assignments: Assignments, command_assignments: Assignments) -> Finding:
    """Put before the rule of `finding` the `assignments` that may select a server, an account or an environment.

    Any environment variable may, among the `command_assignments`, which are those outside project scripts.
    """
    names = {name for name, _ in command_assignments if name.isupper() and not _OUTPUT_VARIABLE.fullmatch(name)}
    words = [f"{name}={value}" for name, value in assignments if name in names or _TARGET_VARIABLE.fullmatch(name)]
    if not finding.rule or not words:
        return finding
    prefix = format_command_rule(["env", *dict.fromkeys(words)])
    return replace(finding, rule=prefix and f"{prefix} {finding.rule}")
