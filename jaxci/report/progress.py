"""The command line's listener: a status line on a terminal, plain lines elsewhere, on stderr."""

import sys
import time
from contextlib import suppress

from jaxci.github import actions
from jaxci.host.listener import Counts, Listener
from jaxci.text import printable

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0
# A run that ends sooner, as a cached one does, never pays for loading the bar.
_DELAY_SECONDS = 1.0


class TerminalListener(Listener):
    def __init__(self) -> None:
        self._status = ""
        self._is_terminal = sys.stderr.isatty()
        self._next_redraw = time.monotonic() + _DELAY_SECONDS
        self._bar: _Bar | None = None

    def section(self, title: str | None) -> None:
        if title:
            actions.fold(title)
        else:
            actions.unfold()

    def notice(self, message: str) -> None:
        self.output(f"jaxci: {message}")

    def output(self, text: str) -> None:
        with suppress(OSError):  # A closed pipe must not cost the run its results.
            if self._bar:
                self._bar.progress.console.out(printable(text), highlight=False)
            else:
                print(printable(text), file=sys.stderr, flush=True)

    def status(self, text: str, counts: Counts) -> None:
        if self._is_terminal:
            self._status = printable(text)
        elif time.monotonic() >= self._next_redraw:
            self._next_redraw = time.monotonic() + _LOG_SECONDS
            self.output(_prefix(counts) + text)

    def tick(self, counts: Counts) -> None:
        if self._is_terminal and time.monotonic() >= self._next_redraw:
            self._next_redraw = time.monotonic() + _REDRAW_SECONDS
            self._bar = self._bar or _Bar()
            with suppress(OSError):
                self._bar.show(counts.done, counts.total, _prefix(counts) + self._status)

    def clear_status(self) -> None:
        bar, self._bar, self._status = self._bar, None, ""
        self._next_redraw = time.monotonic() + _DELAY_SECONDS
        if bar:
            with suppress(OSError):
                bar.progress.stop()


def _prefix(counts: Counts) -> str:
    failed = f", {counts.failed} failed" if counts.failed else ""
    return f"{counts.done}/{counts.total}{failed}  " if counts.total else ""


class _Bar:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        words = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self.progress = progress.Progress(
            progress.BarColumn(bar_width=16),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=words),
            console=Console(stderr=True),
            auto_refresh=False,  # No thread: this process forks.
            transient=True,
            expand=True,
        )
        self._task = self.progress.add_task("", total=None)
        self.progress.start()

    def show(self, done: int, total: int, text: str) -> None:
        self.progress.update(self._task, completed=done, total=total or None, description=text)
        self.progress.refresh()
