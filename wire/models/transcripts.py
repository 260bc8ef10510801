"""The transcript of a task: its tool calls and the host's commands, and their text form."""

from typing import Literal

from msgspec import Struct

type CallStatus = Literal[
    "waiting",
    "running",
    "background",
    "detached",
    "completed",
    "failed",
    "timed-out",
    "refused",
    "denied",
    "not-run",
    "canceled",
    "interrupted",
]
type CallSource = Literal["model", "sub-agent", "host"]


class TranscriptEntry(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """One call. Its text is redacted, and has no control characters except newlines and tabs."""

    tool: str
    command: str | None = None
    path: str | None = None
    detail: str | None = None
    """The main argument that is neither a command nor a path, such as a search pattern or a URL."""
    source: CallSource
    status: CallStatus
    exit_code: int | None
    """None unless the call is a command that has exited."""
    seconds: float
    """The time that the call ran, without its wait for approval or for the baseline checks."""
    output: str
    """The end of the output."""
    omitted_characters: int = 0
    """How much output precedes `output`, and was dropped."""
    omitted_calls: int = 0
    """In the first entry: how many earlier calls were dropped."""

    @property
    def argument(self) -> str:
        """The command or, for another tool, its detail and path."""
        return self.command or " in ".join(filter(None, [self.detail, self.path]))


def format_transcript(entries: list[TranscriptEntry]) -> str:
    """Return `entries` as text. Only the heading of a call is unindented, so that output cannot imitate one."""
    if not entries:
        return "The task has no recorded tool calls."
    paragraphs = [_format_entry(entry) for entry in entries]
    if omitted_count := entries[0].omitted_calls:
        paragraphs.insert(0, f"[{omitted_count:,} earlier calls dropped]")
    return "\n\n".join(paragraphs)


def _format_entry(entry: TranscriptEntry) -> str:
    tool = entry.tool if entry.source == "model" else f"{entry.tool} ({entry.source})"
    outcome = entry.status if entry.exit_code is None else f"exit {entry.exit_code}"
    lines = [f"{tool} · {outcome} · {entry.seconds:.1f} s"]
    prefix = "$ " if entry.command else ""
    lines += [f"  {prefix}{line}" for line in entry.argument.splitlines()[:1]]
    lines += [f"  > {line}" for line in entry.argument.splitlines()[1:]]
    if entry.omitted_characters:
        lines.append(f"  [{entry.omitted_characters:,} characters of output dropped]")
    lines += [f"  | {line}" for line in entry.output.splitlines()]
    return "\n".join(lines)
