"""Finds what Python, JavaScript, Ruby, Perl or PHP source plainly does. It matches patterns, and proves nothing."""

import os
import re
import shlex
from collections.abc import Iterator

from yak.actors.policy.allow_list import Risk
from yak.actors.policy.arguments import UNKNOWN

MAX_CALL_COUNT = 500
_MAX_ARGUMENTS_LENGTH = 2000

_STRINGS = r"""'''.*?'''|\"\"\".*?\"\"\"|(?<!\\)(?:'(?:\\.|[^'\\\n])*+'|"(?:\\.|[^"\\\n])*+"|`(?:\\.|[^`\\])*+`)"""
_HASH_TOKEN = re.compile(rf"(?<!\$)#[^\n]*|(?:\b[rbfRBF]{{1,2}})?({_STRINGS})", re.DOTALL)
_SLASH_TOKEN = re.compile(rf"(?<![\\:])//[^\n]*|(?<!\S)/\*.*?(?:\*/|\Z)|({_STRINGS})", re.DOTALL)
_LITERAL = re.compile(r"«(\d+)»")
"""Stands for a string literal in masked source."""
_IMPORT_ALIAS = re.compile(r"\b(rmtree|unlink|system|subprocess|os|requests|httpx) as (\w+)")
_CALL_START = r"(?:\s*\(|\s+(?=«))"
_PROCESS_CALL = re.compile(
    r"(?:\bsubprocess\.\w+|\bos\.(?:system|popen)|(?<![.\w])(?:system|shell_exec|passthru)"
    rf"|\b(?:exec|spawn|execFile)Sync|\bexeca\w*|\bDeno\.Command|\bBun\.spawn){_CALL_START}|\$(?=«)"
)
_PROCESS_HELPER_CALL = re.compile(
    r"(?:(?<![.\w])(?:run|sh|call|check_call|check_output|Popen|run_\w+)|\b(?:exec|execFile|spawn))\("
)
_DELETE_CALL = re.compile(
    r"(?:\b(?P<recursive>rmtree|rmSync|rmdirSync|rimraf\w*|removeSync|emptyDir\w*|rm_rf|rm_r|remove_tree|Deno\.remove"
    r"|(?:fs\w*|promises)\.rm|(?<=\)\.)rm|(?<![.\w])rm)|\bos\.remove|\bunlink(?:Sync)?|\bFile\.delete)"
    rf"(?:{_CALL_START}|\s+(?=glob\b))"
)
_FILE_CALL = re.compile(
    r"(?:(?<![.\w])open|\b(?:read|write|append)File(?:Sync)?|\.(?:read|write)_(?:text|bytes)"
    r"|\b(?P<overwrites>createWriteStream|os\.truncate|truncateSync|Bun\.write|writeTextFile(?:Sync)?"
    r"|to_(?:csv|json|parquet|pickle|excel)))\("
)
_TRANSFER_CALL = re.compile(
    r"\b(?:(?P<moves>shutil\.move|os\.(?:rename|replace)|renameSync|(?:fs|promises)\.rename)"
    r"|shutil\.copy(?:2|file|tree)?|copyFile(?:Sync)?|cpSync)\("
)
_RECEIVER = re.compile(r"((?:\w+\.)*\w+(?:\([^()]*\))?(?:\.expanduser\(\))?|\([^()]*(?:\(\)[^()]*)?\))\.?$")
_PATH_NOISE = re.compile(r"\b(?:pathlib\.)?Path\b|\b(?:os\.)?path\.(?:join|resolve|expanduser)|\.expanduser|\bstr\b")
_HOME = re.compile(r"(?<![\w.])(?:\w++\.)*+(?:home|homedir)\(\)|process\.env\.HOME")
_TEMPORARY = re.compile(r"tempfile|mkdtemp|tmpdir|TemporaryDirectory|mktmpdir")
_SQL_CALL = re.compile(r"\b(?:execute\w*|exec|query|run|prepare|text|raw|sql|\$executeRaw\w*)\(?\s*«(\d+)»")
_DESTRUCTIVE_SQL = re.compile(r"(?i)(?:^|;)\s*(?:drop\s+\w+|truncate\s|delete\s+from|alter\s+table|update\s+\S+\s+set)")
_RISKY_CODE: dict[Risk, re.Pattern[str]] = {
    "database": re.compile(
        r"\b(?:drop_all|drop_?[dD]atabase|drop_collection|delete_?[mM]any|flush(?:all|db|All|Db)|delete_all|destroy_all)\b"
        r"|\.objects\.[^\n]{0,200}\.(?:delete|update)\(|\.query\b[^\n]{0,200}\.delete\("
        r"|\.executescript\((?!\s*«)|\.destroy\(\s*\{\s*(?:where|truncate)\b|\.sync\(\s*\{\s*(?:force|alter):\s*true"
        r"|\bdb\.session\.delete\(|\bRedis\([^()]*\)\.delete\("
        r"|\.(?:dropTable\w*|dropCollection|dropSchema|drop_tables?)\(|\.migrate\.(?:rollback|down|latest)\("
    ),
    "network": re.compile(
        r"\b(?:requests|httpx|axios|got|ky|superagent|HTTP|Session\(\)|Client\(\))\.(?:post|put|patch|delete)\w*\b"
        r"|\b(?:urlopen|Request)\([^\n]{0,200}\bdata\s*=|\b(?:import|from) (?:smtplib|paramiko|ftplib|fabric)\b"
    ),
    "deploy": re.compile(r"\b(?:import|from) (?:boto3|google\.cloud|azure|kubernetes|docker|stripe)\b"),
    "process": re.compile(r"\b(?:os\.kill(?:pg)?|[pP]rocess\.kill)\((?!os\.getpid|process\.pid|-?\w+\.pid)"),
    "host": re.compile(r"\b(?:import|from) yak\.cli\b"),
}
_DATABASE_SETUP_CALL = re.compile(
    r"(?i)(?<!def )(?<!function )\b(?:init|reset|drop|clear|wipe|recreate|seed|truncate)_?(?:db|database|tables)\("
)
_CLOUD_PACKAGE = re.compile(r"aws-sdk|@aws-sdk/.*|@google-cloud/.*|@azure/.*|@kubernetes/.*|firebase-admin|dockerode")
_HTTP_CLIENT = re.compile(r"\bfetch\(|\b(?:urllib|requests|httpx|aiohttp|axios|https?\.request|HTTPS?Connection)\b")
_HTTP_METHOD = re.compile(r"(?:\bmethod\s*[:=]|\.request\()\s*«(\d+)»")


class SourceScanner:
    """Scans source code with its comments removed and its string literals masked."""

    def __init__(self, source: str, *, is_javascript: bool) -> None:
        self._literals: list[str] = []
        self._backtick_commands: list[str] = []
        self._is_javascript = is_javascript
        token = _SLASH_TOKEN if is_javascript else _HASH_TOKEN
        self._code = token.sub(self._mask_token, source.replace("«", " "))
        for name, alias in _IMPORT_ALIAS.findall(self._code)[:MAX_CALL_COUNT]:
            self._code = re.sub(rf"(?<![\w.]){alias}(?=[.(])", name, self._code)

    def find_risk(self, *, is_inline: bool) -> Risk | None:
        """Return the risk of a call that changes a database, a remote service or another process.

        With `is_inline`, a call such as `init_db()` counts by its name. A server's own file makes one at each start.
        """
        code = self._code
        is_in_memory = any(":memory:" in literal or literal == "sqlite://" for literal in self._literals)
        for risk, pattern in _RISKY_CODE.items():
            if pattern.search(code) and not (risk == "database" and is_in_memory):
                return risk
        has_destructive_sql = any(map(_DESTRUCTIVE_SQL.search, self._find_literals(_SQL_CALL)))
        if not is_in_memory and (has_destructive_sql or (is_inline and _DATABASE_SETUP_CALL.search(code))):
            return "database"
        methods = {method.upper() for method in self._find_literals(_HTTP_METHOD)}
        if _HTTP_CLIENT.search(code) and methods & {"POST", "PUT", "PATCH", "DELETE"}:
            return "network"
        if self._is_javascript and any(map(_CLOUD_PACKAGE.fullmatch, self._literals)):
            return "deploy"
        return "process" if "psutil" in code and re.search(r"\.(?:kill|terminate)\(", code) else None

    def iter_commands(self, *, includes_reads: bool) -> Iterator[str]:
        """Yield shell text that is equivalent to each subprocess and file operation whose operand is known."""
        yield from self._backtick_commands
        calls = list(self._iter_calls(_PROCESS_CALL))
        if "subprocess" in self._code or any(literal.endswith("child_process") for literal in self._literals):
            calls += self._iter_calls(_PROCESS_HELPER_CALL)
        yield from filter(None, (self._format_process(arguments) for _, arguments in calls))
        for match, arguments in self._iter_calls(_DELETE_CALL):
            is_method = not arguments or arguments[0].startswith("missing_ok")
            path = self._evaluate_path(self._get_receiver(match) if is_method else arguments[0])
            if UNKNOWN not in path or not _TEMPORARY.search(self._code):
                yield shlex.join(["rm", "-r", path] if match["recursive"] else ["rm", path])
        for match, arguments in self._iter_calls(_TRANSFER_CALL):
            paths = list(map(self._evaluate_path, arguments[:2]))
            if len(paths) == 2 and UNKNOWN not in "".join(paths):
                yield shlex.join(["mv" if match["moves"] else "cp", *paths])
        for match, arguments in self._iter_calls(_FILE_CALL):
            path = self._evaluate_path(self._get_receiver(match) if match[0][0] == "." else "".join(arguments[:1]))
            mode = self._evaluate_text(arguments[1]) if match[0] == "open(" and len(arguments) > 1 else match[0]
            is_write = bool(match["overwrites"] or re.match(r"\.?[wax]", mode))
            if UNKNOWN not in path and (is_write or includes_reads):
                yield f": {'>>' if is_write else '<'} {shlex.quote(path)}"

    def _mask_token(self, match: re.Match[str]) -> str:
        if not (token := match[1]):
            return ""
        quote_length = 3 if token[:3] in ("'''", '"""') else 1
        text = re.sub(r"""\\(['"])""", r"\1", token[quote_length:-quote_length])
        is_template = match[0][0] in "fF`"
        text = re.sub(r"[$#]?\{[^{}]*\}" if is_template else r"[$#]\{[^{}]*\}", UNKNOWN, text)
        if token[0] == "`" and not self._is_javascript:
            self._backtick_commands.append(text)
        self._literals.append(text)
        return f"«{len(self._literals) - 1}»"

    def _find_literals(self, pattern: re.Pattern[str]) -> list[str]:
        return [self._literals[int(index)] for index in pattern.findall(self._code)]

    def _iter_calls(self, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], list[str]]]:
        for count, match in enumerate(pattern.finditer(self._code)):
            if count > MAX_CALL_COUNT:
                raise ValueError(f"The source has more than {MAX_CALL_COUNT} calls to check.")
            if not self._code.endswith(("def ", "function "), 0, match.start()):
                text = self._code[match.end() : match.end() + _MAX_ARGUMENTS_LENGTH]
                yield match, _split_arguments(text if match[0].endswith("(") else re.split(r"[\n;]", text)[0])

    def _get_receiver(self, match: re.Match[str]) -> str:
        receiver = _RECEIVER.search(self._code[max(0, match.start() - 200) : match.start()])
        return receiver[1] if receiver else ""

    def _resolve_variable(self, expression: str) -> str:
        """Return the value of `expression` if it is a variable with one assignment, and otherwise `expression`."""
        if not expression.isidentifier():
            return expression
        values = re.findall(rf"(?<![\w.]){expression}\s*=(?!=)\s*(\[[^\]]*\]|[^\n;]*)", self._code)
        return values[0].strip() if len(values) == 1 else expression

    def _evaluate_text(self, expression: str) -> str:
        expression = self._resolve_variable(expression)
        if match := _LITERAL.match(expression):
            is_complete = expression[match.end() :] in ("", ".split()")
            return self._literals[int(match[1])] + ("" if is_complete else UNKNOWN)
        return {"sys.executable": "python", "process.execPath": "node"}.get(expression, UNKNOWN)

    def _evaluate_path(self, expression: str, depth: int = 0) -> str:
        expression = _PATH_NOISE.sub("", _HOME.sub("~", self._resolve_variable(expression)))
        parts = []
        for part in re.findall(r"[^\s(),/]+", expression):
            if part.isidentifier() and depth < 3 and self._resolve_variable(part) != part:
                parts.append(self._evaluate_path(part, depth + 1))
            else:
                parts.append(part if part == "~" else self._evaluate_text(part))
        return os.path.expanduser("/".join(parts)) or UNKNOWN

    def _format_process(self, arguments: list[str]) -> str:
        """Return the command that a subprocess call with `arguments` runs; empty if its program is not known."""
        words: list[str] = []
        for index, argument in enumerate(map(self._resolve_variable, arguments)):
            if argument.startswith("["):
                words += map(self._evaluate_text, _split_arguments(argument[1:]))
                break
            if index and not _LITERAL.match(argument):
                break
            words.append(self._evaluate_text(argument))
        if not words or words[0].startswith(UNKNOWN):
            return ""
        return words[0] if len(words) == 1 else shlex.join(words)


def _split_arguments(text: str) -> list[str]:
    """Return the comma-separated expressions in `text`, up to the first unmatched closing bracket."""
    arguments = [""]
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            break
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    return [argument.strip() for argument in arguments if argument.strip()]
