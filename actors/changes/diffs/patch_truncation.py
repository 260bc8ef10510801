"""Shortens a patch for reading, and states in it what is left out."""

import re

_FILE_START = re.compile(r"(?<=\n)(?=diff --git )")
_CONTENT_START = re.compile(r"(?<=\n)(?:@@ |literal |delta )")
_MAX_MARKER_LENGTH = 50
_MAX_SUMMARY_LENGTH = 200


def truncate_patch(patch: str, max_length: int, task_id: str) -> str:
    """Return at most `max_length` characters of `patch`, the patch of `task_id`, in whole lines.

    The files share the length equally, so that a long file does not displace a short one. A truncated file ends in
    a marker, and a truncated patch starts with a line that says how to get all of it.
    """
    if len(patch) <= max_length:
        return patch
    all_sections = _FILE_START.split(patch)
    remaining_length = max_length - _MAX_SUMMARY_LENGTH
    sections = []
    for section in all_sections:
        if (min_length := _get_min_length(section)) > remaining_length:
            break
        remaining_length -= min_length
        sections.append(section)

    indexes = sorted(range(len(sections)), key=lambda index: len(sections[index]) - _get_min_length(sections[index]))
    for finished_count, index in enumerate(indexes):
        min_length = _get_min_length(sections[index])
        share = remaining_length // (len(sections) - finished_count)
        sections[index] = _truncate_section(sections[index], min_length + share)
        remaining_length -= len(sections[index]) - min_length

    summary = f"This patch is truncated to {max_length:,} characters"
    if omitted_count := len(all_sections) - len(sections):
        summary += f", and leaves out the last {omitted_count:,} of its {len(all_sections):,} files"
    return f"{summary}. `yakctl diff {task_id}` prints all of it.\n{''.join(sections)}"


def _get_min_length(section: str) -> int:
    """Return the length that the header of `section` and a marker need, or that of `section` if it is shorter."""
    content = _CONTENT_START.search(section)
    return min(len(section), content.start() + _MAX_MARKER_LENGTH) if content else len(section)


def _truncate_section(section: str, max_length: int) -> str:
    if len(section) <= max_length:
        return section
    end = section.rfind("\n", 0, max_length - _MAX_MARKER_LENGTH) + 1
    return f"{section[:end]}[Lines left out: {section.count('\n', end):,}]\n"
