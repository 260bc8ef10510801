"""Removes credential files from the output of the runtime's `grep`, which requests permission only for a directory."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from yak.actors.redaction.search_output import OMISSION_NOTICE, SearchFilter

_SUMMARY_HEADER = re.compile(r"\[grep[ -].*?(?: under (.*?))?(?:; [a-z ]+)?\]")
_FILE_HEADER = re.compile(r"(\S.*) \(\d+ match\(es\)\):")
_COUNT_LINE = re.compile(r" +(\d+)  (.*)")
_SAVED_OUTPUT_NOTICE = re.compile(r"Output too large(?:.* Saved to: (.*/copilot-tool-output-[\w-]+\.txt))?")
_TOO_LARGE_NOTICE = "The search found too much to show. Narrow it with `paths`, `glob` or `head_limit`."


def remove_credential_matches(output: str, arguments: dict[str, Any], directory: Path) -> str:
    """Return the `output` of a `grep` call without the lines from credential files. Blocks.

    No notice, separator or total reveals whether such a file matched. A file that `arguments` names is retained, since
    the policy has allowed reading it.
    """
    search_filter = SearchFilter(directory, arguments.get("paths"))
    if not search_filter.has_directory:
        return output
    if saved_output := _SAVED_OUTPUT_NOTICE.match(output):
        if saved_output[1]:  # the file contains the unfiltered output
            Path(saved_output[1]).unlink(missing_ok=True)
        return _TOO_LARGE_NOTICE
    lines = output.rstrip("\n").split("\n")
    if summary := _SUMMARY_HEADER.fullmatch(lines[0]):
        public_lines = _filter_summary(lines[1:], summary[1] or "", search_filter.is_public_line)
        return "\n".join([*public_lines, _TOO_LARGE_NOTICE, OMISSION_NOTICE])
    return search_filter.filter_output(output)


def _filter_summary(lines: list[str], base_directory: str, is_public: Callable[[str], bool]) -> Iterator[str]:
    """Yield the `lines` known to come from public files. A summarised result has several formats, with totals."""
    is_public_group: bool | None = None
    for line in lines:
        if is_public_group is not None and line.startswith(" "):
            if is_public_group:
                yield line
            continue
        count_line = _COUNT_LINE.fullmatch(line)
        file_header = _FILE_HEADER.fullmatch(line)
        qualified_line = os.path.join(base_directory, f"{count_line[2]}:{count_line[1]}" if count_line else line)
        is_public_line = is_public(os.path.join(base_directory, file_header[1]) if file_header else qualified_line)
        if file_header:
            is_public_group = is_public_line
        if is_public_line:
            yield qualified_line
