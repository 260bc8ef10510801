"""Draws a turn. Finished blocks scroll away as ordinary output, and only the last lines are redrawn."""

import threading
import time
from collections import deque
from contextlib import ExitStack

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text
from rich.theme import Theme

from yak.cli.chat.markdown import MarkdownStream, render_markdown
from yak.cli.chat.typeahead import TypeaheadBuffer
from yak.cli.output import terminal
from yak.cli.output.diffs import print_diff
from yak.cli.output.task_stream import TaskStreamPrinter
from yak.wire.a2a.types import join_text_parts

_MIN_FRAME_INTERVAL_SECONDS = 0.08
_MAX_FOLDED_PROGRESS_LINES = 3


class ChatRenderer:
    """Draws the text and the tool progress of a turn.

    Text chunks are only queued. A thread draws frames, so the cost depends on the duration, not on the chunk count.
    """

    def __init__(self, typeahead: TypeaheadBuffer) -> None:
        self.console = Console(theme=Theme({"markdown.code": "cyan"}), markup=False, emoji=False, highlight=False)
        self.is_unfolded = False
        """Whether tool progress is printed in full, instead of as one summary line."""
        self._typeahead = typeahead
        self._lock = threading.RLock()
        self._chunks: deque[str] = deque()
        self._markdown = MarkdownStream()
        self._pending_progress: list[str] = []
        """The progress messages since the last text."""
        self._folded_progress: list[str] = []
        """The progress messages of this turn that were printed only as a summary."""
        self._turn_start_time = 0.0
        self._spinner = Spinner("dots", style="cyan")
        self._exit_stack: ExitStack | None = None

    def begin_turn(self) -> None:
        """Reset the elapsed time and the folded progress."""
        self._folded_progress = []
        self._turn_start_time = time.monotonic()

    def start_drawing(self) -> None:
        """Capture the keyboard and start the drawing thread, unless it is running."""
        if self._exit_stack:
            return
        exit_stack = ExitStack()
        self._exit_stack = exit_stack
        exit_stack.enter_context(self._typeahead.capture_keys())
        live = Live(
            None, console=self.console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        exit_stack.enter_context(live)
        exit_stack.callback(live.update, Group())
        stop_event = threading.Event()
        thread = threading.Thread(target=self._draw_frames, args=(live, stop_event), daemon=True)
        thread.start()
        exit_stack.callback(thread.join)
        exit_stack.callback(stop_event.set)

    def stop_drawing(self) -> None:
        """Restore the terminal, and print all pending text and progress."""
        if exit_stack := self._exit_stack:
            self._exit_stack = None
            exit_stack.close()
        self.flush_text()
        self._flush_progress()

    def append_text(self, text: str) -> None:
        """Queue a chunk of Markdown for the next frame."""
        self.start_drawing()
        if self._pending_progress:
            self._flush_progress()
        self._chunks.append(text)

    def flush_text(self) -> None:
        """Print all queued Markdown, including the unfinished block."""
        with self._lock:
            self._print_lines(render_markdown(self.console, self._pop_finished_blocks()))
            self._print_lines(render_markdown(self.console, self._markdown.flush_buffer()))

    def append_progress(self, text: str) -> None:
        """Queue a progress message for the next frame."""
        self.start_drawing()
        with self._lock:
            self._pending_progress.append(terminal.strip_control_characters(text).strip())

    def toggle_folding(self) -> None:
        """Fold or unfold progress. Printed lines cannot change, so unfolding prints what the latest turn folded."""
        with self._lock:
            self.is_unfolded = not self.is_unfolded
            if self.is_unfolded:
                self._print_progress(self._folded_progress)
                self._folded_progress = []

    def _flush_progress(self) -> None:
        with self._lock:
            messages = self._pending_progress
            self._pending_progress = []
            if self.is_unfolded or len(messages) < 2:
                self._print_progress(messages)
            else:
                self._folded_progress += messages
                summary = f"▸ {len(messages)} steps: {', '.join(dict.fromkeys(messages))}"
                self._print_lines([self._render_single_line(summary)])

    def _pop_finished_blocks(self) -> str:
        return self._markdown.append_chunk("".join(self._chunks.popleft() for _ in range(len(self._chunks))))

    def _print_progress(self, messages: list[str]) -> None:
        self._print_lines([Text(f"· {message}", "dim") for message in messages])

    def _print_lines(self, lines: list[Text]) -> None:
        if lines:
            self.console.print(Text("\n").join([Text(), *lines]))

    def _draw_frames(self, live: Live, stop_event: threading.Event) -> None:
        interval_seconds = _MIN_FRAME_INTERVAL_SECONDS
        while not stop_event.wait(interval_seconds):
            start_cpu_time = time.thread_time()
            with self._lock:
                if self._typeahead.poll_keys():
                    self.toggle_folding()
                finished_lines = render_markdown(self.console, self._pop_finished_blocks())
                live.update(self._render_frame(), refresh=not finished_lines)
                self._print_lines(finished_lines)
            # Limit drawing to a fifth of one core.
            interval_seconds = max(_MIN_FRAME_INTERVAL_SECONDS, 4 * (time.thread_time() - start_cpu_time))

    def _render_frame(self) -> Group:
        """Return the redrawn region. It is shorter than the screen: a line that scrolls off cannot be erased."""
        width, height = self.console.size
        max_line_count = max(1, height - 5)
        lines = render_markdown(self.console, self._markdown.get_tail(max_line_count, width))
        progress_count = max_line_count if self.is_unfolded else _MAX_FOLDED_PROGRESS_LINES
        lines += [self._render_single_line(f"· {message}") for message in self._pending_progress[-progress_count:]]
        self._spinner.update(text=self._render_single_line(self._format_status_line()))
        frame = Group(Text(), *lines[-max_line_count:], self._spinner)
        if typed_text := self._typeahead.preview:
            frame.renderables.append(self._render_single_line(f"next: {typed_text[-width + 8 :]}"))
        return frame

    def _format_status_line(self) -> str:
        parts = [f"{time.monotonic() - self._turn_start_time:.0f} s"]
        if len(self._pending_progress) > _MAX_FOLDED_PROGRESS_LINES:
            parts.append(f"{len(self._pending_progress)} steps")
        parts.append("Ctrl+C cancels")
        parts.append("Ctrl+O folds" if self.is_unfolded else "Ctrl+O unfolds")
        return " · ".join(parts)

    def _render_single_line(self, text: str) -> Text:
        line = Text(terminal.escape_control_characters(" ".join(text[:1000].split())), "dim")
        line.truncate(self.console.width - 2, overflow="ellipsis")
        return line


class ChatStreamPrinter(TaskStreamPrinter):
    """Prints a task's stream through a `ChatRenderer`."""

    def __init__(self, renderer: ChatRenderer) -> None:
        super().__init__(is_streaming=True, on_progress=renderer.append_progress)
        self._renderer = renderer
        renderer.begin_turn()

    def start_output(self) -> None:
        """Show the spinner before the first event arrives."""
        self._renderer.start_drawing()

    def stop_output(self) -> None:
        """Restore the terminal, so that other output can follow."""
        self._renderer.stop_drawing()

    def print_result(self) -> None:
        """Print the response of a slash command as a table, a patch or text. A task's result is already printed."""
        if not self.message:
            return
        data = self.message.parts[-1].data or {}
        if "commands" in data:
            terminal.print_table(["COMMAND", "EFFECT"], data["commands"].items())
        elif data.get("patch"):
            print_diff(data["patch"])
            for warning in data.get("notes", []):
                terminal.print_stderr(warning)
        else:
            terminal.print_stdout(join_text_parts(self.message.parts))

    def _write_text(self, text: str) -> None:
        self._renderer.append_text(text)

    def _end_text(self) -> None:
        self._renderer.flush_text()
