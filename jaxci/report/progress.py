"""Live progress on stderr: a status line on a terminal, plain lines elsewhere."""

import sys
import time
from contextlib import suppress
from types import TracebackType

from jaxci.text import printable

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0
# A run that ends sooner, as a cached one does, never pays for loading the bar.
_DELAY_SECONDS = 1.0


class Progress:
    def __init__(self) -> None:
        self.done = self.total = self.failed = 0
        self._status = ""
        self._is_terminal = sys.stderr.isatty()
        self._next_redraw = time.monotonic() + _DELAY_SECONDS
        self._bar: _Bar | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.progress.stop()

    def line(self, text: str) -> None:
        """Prints a line that stays."""
        with suppress(OSError):  # A closed pipe must not cost the run its results.
            if self._bar:
                self._bar.progress.console.out(printable(text), highlight=False)
            else:
                print(printable(text), file=sys.stderr, flush=True)

    def status(self, text: str, counted: bool = False) -> None:
        """Says what is going on now, which on a terminal replaces what was said before."""
        if self._is_terminal:
            self._status = printable(text)
        elif time.monotonic() >= self._next_redraw:
            self._next_redraw = time.monotonic() + _LOG_SECONDS
            self.line(self._counts() + text if counted else text)

    def _counts(self) -> str:
        failed = f", {self.failed} failed" if self.failed else ""
        return f"{self.done}/{self.total}{failed}  " if self.total else ""

    def tick(self) -> None:
        if self._is_terminal and time.monotonic() >= self._next_redraw:
            self._next_redraw = time.monotonic() + _REDRAW_SECONDS
            self._bar = self._bar or _Bar()
            with suppress(OSError):
                self._bar.show(self.done, self.total, self._counts() + self._status)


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
