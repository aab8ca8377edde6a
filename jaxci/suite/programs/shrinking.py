"""Finds the program that made a test fail, and cuts it down while it fails in the same way."""

import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from jaxci.host.listener import notify
from jaxci.model import Outcome
from jaxci.results.causes import cause_of
from jaxci.results.reduction import Reduction
from jaxci.results.run import TestResult
from jaxci.standalone.worker.program_capture import RAISED, RUNNING, WRONG
from jaxci.suite.programs.messages import (
    EnterBlock,
    KeepProgram,
    LoadProgram,
    PartOfProgram,
    Trying,
)
from jaxci.suite.programs.server import WRONG_ANSWER, ProgramServer, cause_of_try
from jaxci.text import plural


class Shrinker:
    def __init__(self, server: ProgramServer, output: Path, timeout: float, budget: float) -> None:
        self._server, self._output, self._timeout = server, output, timeout
        self._budget, self._deadline = budget, 0.0
        self._blocks: list[int] = []  # For each operation in `main`, its number of blocks.

    def reduce(self, captured: Path, failure: TestResult) -> Reduction | None:
        """Returns None if no program of the test fails by itself."""
        if not (reduction := self._first_fault(captured, failure)):
            return None
        notify(f"{plural(reduction.operations, 'operation')}: {reduction.cause}")
        self._deadline = time.monotonic() + self._budget
        announced = reduction.operations
        while any(self._keeps_the_fault(edit, reduction) for edit in self._edits()):
            if reduction.operations <= announced // 2:
                notify(f"down to {plural(announced := reduction.operations, 'operation')}")
        reduction.is_out_of_time = time.monotonic() > self._deadline
        return reduction

    def _first_fault(self, captured: Path, failure: TestResult) -> Reduction | None:
        attempt = failure.last
        for name in (RUNNING if attempt.outcome.is_fatal else RAISED, WRONG):
            if not (captured / name / "module.mlir").exists():
                continue
            started = time.monotonic()
            request = LoadProgram(str(captured / name), compare=name == WRONG)
            tried = self._server.ask(replace(request, seconds=self._timeout))
            cause = cause_of_try(tried)
            # A test can also raise on purpose, and fail later for another reason.
            is_the_tests = {
                RUNNING: tried.outcome is attempt.outcome,
                RAISED: _headline(tried.message) == _headline(attempt.message),
                WRONG: cause == WRONG_ANSWER,
            }
            if cause and is_the_tests[name]:
                # A part may hang where the whole did not, and must not use up the budget.
                if tried.outcome is not Outcome.TIMED_OUT:
                    self._timeout = min(self._timeout, 30 + 10 * (time.monotonic() - started))
                self._keep()
                message = tried.difference or tried.message
                return Reduction(failure.id, cause, message, tried.size, tried.size, tried.keys)
        return None

    def _edits(self) -> Iterator[Trying]:
        """As in delta debugging: halves, then quarters and so on, and all but each of those."""
        count = len(self._blocks)
        everything, size = range(count), count
        while size > 1 and (size := (size + 1) // 2):
            parts = [everything[start : start + size] for start in range(0, count, size)]
            yield from (PartOfProgram(list(part)) for part in parts)
            for part in parts if len(parts) > 2 else ():
                yield PartOfProgram([index for index in everything if index not in part])
        for operation, blocks in enumerate(self._blocks):
            yield from (EnterBlock(operation, block) for block in range(blocks))

    def _keeps_the_fault(self, edit: Trying, reduction: Reduction) -> bool:
        if time.monotonic() > self._deadline:
            return False
        compare = reduction.cause == WRONG_ANSWER
        tried = self._server.ask(replace(edit, seconds=self._timeout, compare=compare))
        reduction.tries += 1
        if cause_of_try(tried) != reduction.cause:
            return False
        self._keep()
        reduction.operations, reduction.keys = tried.size, tried.keys
        reduction.message = tried.difference or tried.message
        return True

    def _keep(self) -> None:
        self._blocks = self._server.ask(KeepProgram(str(self._output))).blocks


def _headline(message: str) -> str:
    return cause_of(Outcome.FAILED, message, "")
