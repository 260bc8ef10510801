"""Opens or updates the one pull request of a branch, and writes its description."""

import re
from collections.abc import Sequence

from yak.supervisor.forges.api import ForgeError
from yak.supervisor.forges.base import Forge, PullRequest
from yak.wire.models.batches import LibraryWait
from yak.wire.models.receipts import CheckReport, Receipt
from yak.wire.text import format_list, strip_control_characters, truncate_end

_START_MARKER = "<!-- yakd:start -->"
_END_MARKER = "<!-- yakd:end -->"
_MAX_TITLE_LENGTH = 200
_MAX_BLOCK_LENGTH = 10_000
"""Four blocks fit in the 65,536 characters of a GitHub description."""
_MAX_FILE_COUNT = 100
_MAX_TEST_COUNT = 10
_WORD_JOINER = "\u2060"
_GENERATED_SUMMARY = re.compile(r"(?<=\n)\n(?:- .*\n)++\nVerdict: [a-z-]+\.(?:.+\n|\n)(?:.+\n)*+")
"""The files and the verdict that end a generated commit message, and that the receipt repeats."""
_ACTIVE_TEXT = re.compile(
    r"(?<!\w)@(?=\w)"  # a mention
    r"|#(?=\d)|\bGH-(?=\d)|/(?=(?:issues|work_items)/\d)"  # a reference, which a closing keyword needs
    r"|^[ \t]*/(?=[a-z])"  # a GitLab quick action, such as /merge
    r"|<(?=!-- yakd:)",
    re.IGNORECASE | re.MULTILINE | re.ASCII,  # on a forge, a letter outside ASCII ends a word
)


async def ensure_pull_request(
    forge: Forge,
    *,
    branch: str,
    base: str,
    commit: str,
    message: str,
    receipt: Receipt | None,
    draft: bool,
    waits: Sequence[LibraryWait] = (),
) -> PullRequest:
    """Return the pull request of `commit` on `branch`, and open one if there is none. Repeating it changes nothing.

    `message` is the commit's message. In an open pull request, only the text between yakd's markers is updated.
    """
    body = format_body(message, receipt, waits)
    pull_request = await _find_pull_request(forge, branch, commit)
    if pull_request is None:
        try:
            title = format_title(message) or branch
            return await forge.create_pull_request(branch=branch, base=base, title=title, body=body, draft=draft)
        except ForgeError:
            # A server error may follow the creation, and so may "already exists", after a killed host's request.
            pull_request = await _find_pull_request(forge, branch, commit)
            if pull_request is None:
                raise
    new_body = replace_section(pull_request.body, body)
    if pull_request.state == "open" and new_body != pull_request.body:
        await forge.update_body(pull_request.number, new_body)
    return pull_request


async def find_numbered_pull_request(forge: Forge, branch: str, number: int) -> PullRequest | None:
    """Return the pull request `number` if it is from `branch`. A remote with a new URL may reuse the number."""
    return next((item for item in await forge.list_pull_requests(branch) if item.number == number), None)


async def _find_pull_request(forge: Forge, branch: str, commit: str) -> PullRequest | None:
    """Return the open pull request of `branch`, or else one that was merged or closed at `commit`."""
    candidates = await forge.list_pull_requests(branch)
    matches = [item for item in candidates if item.state == "open"]
    matches += [item for item in candidates if item.head_commit == commit]
    return matches[0] if matches else None


def format_title(message: str) -> str:
    """Return the subject of the commit message `message` as a title."""
    return truncate_end(deactivate_text(message.strip().partition("\n")[0]), _MAX_TITLE_LENGTH)


def format_body(message: str, receipt: Receipt | None, waits: Sequence[LibraryWait] = ()) -> str:
    """Return the Markdown description. It omits the output of checks and the worktree, which hold local paths."""
    sections = [_START_MARKER]
    if waits:
        lines = [f"- `{wait.agent}`: {wait.pull_request or 'no pull request yet'}" for wait in waits]
        sections += ["**This waits for a library.** Merge and release these changes first:", "\n".join(lines)]
    if receipt:
        message = _GENERATED_SUMMARY.sub("", f"{message.strip()}\n")
    if description := message.strip().partition("\n")[2].strip():
        sections.append(_format_block(description))
    if receipt:
        sections.append(f"### Receipt\n\nVerdict: **{receipt.verdict}**. Repair turns: {receipt.repairs}.")
        if receipt.reasons:
            sections.append(_format_block("\n".join(receipt.public_reasons)))
        if receipt.checks:
            sections += ["Checks, before and after:", _format_block("\n".join(map(_format_check, receipt.checks)))]
        if receipt.files:
            lines = [f"{file.change:8} {file.path}" for file in receipt.files[:_MAX_FILE_COUNT]]
            if len(receipt.files) > _MAX_FILE_COUNT:
                lines.append(f"and {len(receipt.files) - _MAX_FILE_COUNT} more")
            sections += ["Files:", _format_block("\n".join(lines))]
    return "\n\n".join([*sections, "Opened with yakd.", _END_MARKER])


def replace_section(body: str, section: str) -> str:
    """Return `body` with `section` in place of the text between yakd's markers; unchanged if it lacks them."""
    before, _, rest = body.partition(_START_MARKER)
    _, end_marker, after = rest.partition(_END_MARKER)
    return f"{before}{section}{after}" if end_marker else body


def deactivate_text(text: str) -> str:
    """Return `text` with an invisible character inside each mention, issue reference and quick action.

    A code block is not enough: a title has none, and GitLab finds closing keywords inside one.
    """
    return _ACTIVE_TEXT.sub(lambda match: match[0] + _WORD_JOINER, strip_control_characters(text))


def _format_check(check: CheckReport) -> str:
    lines = [f"{check.command}: {check.before} -> {check.after}"]
    groups = {"newly failing": check.newly_failing, "already failing": check.already_failing, "flaky": check.flaky}
    lines += [f"  {label}: {format_list(tests, _MAX_TEST_COUNT)}" for label, tests in groups.items() if tests]
    return "\n".join(lines)


def _format_block(text: str) -> str:
    """Return `text` as a code block that nothing in it can close."""
    text = deactivate_text(truncate_end(text, _MAX_BLOCK_LENGTH))
    text = re.sub(r"``(?=`)", f"``{_WORD_JOINER}", text)
    return f"```\n{text}\n```"
