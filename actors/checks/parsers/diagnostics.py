"""Parses the diagnostics of linters, type checkers and compilers, without the line numbers that edits change."""

import re

DIAGNOSTIC_COMMAND_PATTERNS = {
    "tsc": r"(?:vue-)?tsc",
    "eslint": r"eslint",
    "formatter": r"ruff format|black|prettier",
    "ruff": r"ruff|flake8|pylint",
    "mypy": r"mypy",
    "rustc": r"cargo (?:build|check|clippy)",
    "compiler": r"go (?:vet|build)|dotnet build|pyright|rubocop",
}
"""For each tool name in `_FORMATS`, a pattern of the commands that print that format."""

_PATH = r"(?P<path>[^\s:][^:\n]*?\.\w+)"
_DETAILS = r"(?:\n(?:[ \t]+\S.*|\d+ +\|.*|\.\.\.|(?:help|note): .*))*+"
"""The code frame and explanation under a diagnostic."""
_FORMATS = [
    (tool, re.compile(pattern + _DETAILS, re.MULTILINE))
    for tool, pattern in (
        ("tsc", rf"^(?:{_PATH}(?:\(\d+,\d+\):|:\d+:\d+ -) )?error (?P<text>TS\d+: .+)(?:\n\n\d+ .*\n +~+)?"),
        ("ruff", rf"^{_PATH}:\d+:\d+: (?P<text>(?:[A-Z]+\d+|invalid-syntax)\b.+)"),
        ("ruff", r"^(?P<text>[A-Z]+\d+\b.*)\n *--> (?P<path>.+?):\d+:\d+$"),
        ("rustc", r"^(?P<text>error.*)\n *--> (?P<path>.+?):\d+:\d+$"),
        ("mypy", r"^(?P<path>[^\s:][^:\n]*\.pyi?)(?::\d+)*: error: (?P<text>.+)"),
        ("formatter", r"^(?P<text>[Ww]ould reformat|\[warn\]):? (?P<path>\S+)$"),
        ("compiler", rf"^(?:vet: )?{_PATH}:\d+:\d+: (?!warning|note|error|fatal error)(?P<text>.+)"),
        ("compiler", rf"^{_PATH}(?::\d+)*: (?:fatal )?error: (?P<text>.+)"),
        ("compiler", rf"^\[ERROR\] {_PATH}:\[\d+,\d+\] (?P<text>.+)"),
        ("compiler", rf"^e: (?:file://)?{_PATH}:\d+:\d+ (?P<text>.+)"),
    )
]
_INDENTED_FORMAT = re.compile(rf"(?m)^ *+{_PATH}(?:\(\d+,\d+\):|:\d+:\d+ -) error:? (?P<text>.+)")
"""The format of pyright and dotnet, in which an indented line is another diagnostic."""
_ESLINT_FILE = re.compile(r"(?m)^(\S.*)((?:\n +\d+:\d+ +(?:error|warning) .*)++)")
_NOISE = re.compile(
    r"(?m)^(?:Found \d+ errors?\b.*|\[\*\] \d+ fixable.*|No fixes available.*|All checks passed!|Success: no issues.*"
    r"|✖ \d+ problems? .*|  \d+ errors? and \d+ warnings? potentially.*|\d+ errors?, \d+ warnings?.*"
    r"|\d+ files? (?:would be|already) .*|\[warn\] Code style issues.*|Errors  Files(?:\n +\d+ .*)*"
    r"|For more information about .*|Some errors have detailed .*|error: could not compile .*"
    r"| +(?:Compiling|Checking|Finished|Blocking|Locking|Updating|Adding|Download\w+) .*"
    rf"|(?:[^\s:][^:\n]*(?::\d+)+: (?:note|warning)|warning): .*{_DETAILS})$"
)


def extract_findings(output: str) -> tuple[list[tuple[str, str]], str]:
    """Return each finding with the name of its tool, and the part of `output` that they do not account for."""
    findings = []
    severities = ("error", "warning") if "too many warnings" in output else ("error",)
    for path, lines in _ESLINT_FILE.findall(output):
        for severity, text in re.findall(r"\n +\d+:\d+ +(\w+) +(.*)", lines):
            if severity in severities:
                findings.append(("eslint", f"{path}: {' '.join(text.split())}"))
    output = _ESLINT_FILE.sub("", output)
    for tool, pattern in [*_FORMATS, ("compiler", _INDENTED_FORMAT)]:
        for match in pattern.finditer(output):
            text = re.sub(r"\bline \d+|\(\d+ > \d+\)|\[\*\] ", "", match["text"]).strip()
            findings.append((tool, f"{match['path']}: {text}" if match["path"] else text))
        output = pattern.sub("", output)
    return findings, _NOISE.sub("", output)
