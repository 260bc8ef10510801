"""Parses JavaScript and TypeScript with the parser that Node.js ships, and runs none of it."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from msgspec import DecodeError, json

SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
TIMEOUT_SECONDS = 20

_DIALECT_MARKER = re.compile(r"</[\w>]|/>|@flow\b")
"""JSX or Flow, which the parser rejects."""
_PARSER_PROGRAM = r"""
const { stripTypeScriptTypes } = require("node:module");
function findError(source) {
  try {
    require("node:vm").compileFunction(source); // faster, and accepts what strict mode forbids
    return "";
  } catch {}
  try {
    stripTypeScriptTypes(source);
  } catch (error) {
    if (error.code === "ERR_INVALID_TYPESCRIPT_SYNTAX") {
      const line = /^:(\d+)/.exec(error.stack);
      return (line ? `line ${line[1]}: ` : "") + error.message.split(/\n|\. /)[0].replace(/\.$/, "");
    }
  }
  return "";
}
console.log(JSON.stringify(JSON.parse(require("node:fs").readFileSync(0, "utf8")).map(findError)));
"""


def find_script_errors(sources: dict[str, str], directory: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return the first syntax error of each of `sources`, by path; an empty string if it has none. Blocks.

    It runs the `node` that `directory` and `env` select, and returns nothing if that fails.
    """
    sources = {path: source for path, source in sources.items() if not _DIALECT_MARKER.search(source)}
    if not sources:
        return {}
    try:
        process = subprocess.run(
            ["node", "--eval", _PARSER_PROGRAM],
            input=json.encode(list(sources.values())),
            cwd=directory,
            env=env,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
            check=True,
        )
        return dict(zip(sources, json.decode(process.stdout, type=list[str]), strict=True))
    except OSError, subprocess.SubprocessError, DecodeError:
        return {}
