"""Writes and reads `events.jsonl`, the append-only log from which all reports are derived."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from jaxci.errors import UsageError
from jaxci.model import Cause, Event, Problem, RunStarted
from jaxci.results.directory import EVENTS, ResultsDirectory
from jaxci.results.run import Run
from jaxci.text import printable

FORMAT = 1


class Recorder:
    """Appends each event to the log at once, and applies it to `run`."""

    def __init__(self, file: BinaryIO, run: Run) -> None:
        self._file = file
        self._encoder = msgspec.json.Encoder()
        self.run = run

    def emit(self, *events: Event) -> None:
        self._file.write(self._encoder.encode_lines(events))
        self._file.flush()
        for event in events:
            self.run.apply(event)


def drop_cut_line(path: Path) -> None:
    """Removes the incomplete last line that a kill can leave, so that events can be appended."""
    with path.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def withdraw_reports(path: Path, reason: str) -> None:
    """Removes an earlier run's reports, so that CI does not publish them for a failed command.

    An earlier run keeps its events and logs, so it can be resumed, but is no longer green.
    """
    directory = ResultsDirectory(path)
    directory.remove_reports()
    if directory.holds_run() and (path / EVENTS).stat().st_size:
        drop_cut_line(path / EVENTS)
        text = f"A later command that was to write these results failed: {reason}"
        with (path / EVENTS).open("ab") as file:
            file.write(msgspec.json.encode(Problem(Cause.USAGE, printable(text))) + b"\n")


def read_run(path: Path) -> Run:
    if not path.is_file():
        inner = ", ".join(str(log.parent) for log in sorted(path.parent.glob(f"*/{EVENTS}"))[:5])
        advice = f"Name a run with --results-dir{f', such as {inner}' if inner else ''}."
        raise UsageError(f"There is no {path}.", advice)
    events = _read_events(path)
    first = next(events, None)
    if not isinstance(first, RunStarted):
        raise UsageError(f"{path} does not start a run.", "Name a results directory of jaxci's.")
    if first.format > FORMAT:
        raise UsageError(f"{path} has format {first.format}.", "Read it with a newer jaxci.")
    run = Run(first.context)
    for event in events:
        run.apply(event)
    return run


def run_in(directory: Path) -> Run | None:
    try:
        return read_run(directory / EVENTS)
    except UsageError:
        return None


def _read_events(path: Path) -> Iterator[Event]:
    decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    yield decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                # A kill can cut the last line short, and nothing else.
                if line.endswith(b"\n"):
                    raise UsageError(
                        f"{path}, line {number}, is damaged: {error}.", "Run the tests again."
                    ) from None
