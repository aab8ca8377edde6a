"""Finds the tests that skipped only because their lease was smaller than the machine."""

from collections.abc import Sequence

from jaxci.model import Outcome
from jaxci.results.run import Run
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.messages import Answer, AttemptReport, Collected, File
from jaxci.suite.slot import AttemptContext
from jaxci.text import plural

_MAX_NAMES = 10


class SkipCheck:
    """Starts such tests again with all devices, to see whether they still skip.

    Their outcomes there do not count, and one that had skipped before it computed anything is
    ended at its first computation.
    """

    def __init__(self, run: Run, files: Sequence[File], device_count: int) -> None:
        self.backlog = Backlog()
        self._device_count = device_count
        self._would_run: list[str] = []
        for file in files:
            for result in run.cases(file.id).values():
                last = result.last
                had = max(len(last.devices), last.devices_seen)
                is_small = result.outcome is Outcome.SKIPPED and had < device_count
                if is_small and last.counted_devices and not last.off_device:
                    test = "" if result.id == file.id else result.id
                    self.backlog.append(Task(file, test, until_computation=not last.backends))

    def listed(self, file: File) -> list[str]:
        return []

    def answered(self, task: Task, answer: Answer) -> None:
        if task.file and isinstance(answer, Collected) and answer.tests:
            self._would_run.append(task.file.id)

    def reported(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        if task.test and report.outcome not in (Outcome.SKIPPED, Outcome.NOT_RUN):
            self._would_run.append(task.test)

    def advice(self, marker: str) -> list[str]:
        if not (ids := sorted(self._would_run)):
            return []
        more = f" and {len(ids) - _MAX_NAMES} more" if len(ids) > _MAX_NAMES else ""
        return [
            f"{plural(len(ids), 'test')} skipped only for want of devices, and would run with all "
            f"{self._device_count} of this machine: {', '.join(ids[:_MAX_NAMES])}{more}. "
            f"Use the mark `{marker}`, or [[devices.needs]] in jaxci.toml."
        ]
