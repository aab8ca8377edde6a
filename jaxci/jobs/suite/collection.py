"""Collects a phase's files, and plans their tests."""

from collections.abc import Callable, Sequence
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.jobs.suite.journal import Journal
from jaxci.jobs.suite.lists import Lists
from jaxci.jobs.suite.request import Request
from jaxci.jobs.suite.site import require_start
from jaxci.model import MULTI, SINGLE, Expectation, Expected, Outcome, TestPlanned
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.messages import Collected, File, Message, Report
from jaxci.suite.seat import Circumstances

_MAX_COPIES = 4
_NOWHERE = Circumstances((), 0.0)
# JAX takes the number of CPU devices only before its backend starts, which another file may do.
_SETS_UP_BACKEND = (
    b"request_cpu_devices",
    b"jax_num_cpu_devices",
    b"xla_force_host_platform_device_count",
)


def source_of(file: File) -> bytes:
    try:
        return Path(file.path).read_bytes()
    except OSError:  # Collecting it will say why.
        return b""


def needs_own_process(file: File) -> bool:
    source = source_of(file)
    return any(sign in source for sign in _SETS_UP_BACKEND)


def _missing(trouble: Report | None) -> Report:
    if trouble:
        return Report(Outcome.NOT_RUN, f"its file {trouble.outcome.words}: {trouble.message}")
    return Report(Outcome.NOT_RUN, "it is on the golden list, and is no longer collected")


class Collection:
    """Files with multi-device tests are collected again under the lease that those run in,
    since the number of devices can decide which there are."""

    def __init__(
        self,
        request: Request,
        lists: Lists,
        journal: Journal,
        marker: str,
        rerun: Callable[[File], tuple[str, str, str]],
    ) -> None:
        self.backlog = Backlog()
        self.for_multi: list[File] = []
        self._request = request
        self._lists = lists
        self._journal = journal
        self._marker = marker
        self._rerun = rerun
        self._phase = SINGLE
        self._pending: set[File] = set()
        self._put_off: set[File] = set()  # Skipped whole on one device.
        self._known: dict[File, set[str]] = {}  # What the single phase took, for `for_multi`.

    def begin(self, phase: str, files: Sequence[File], seats: int) -> None:
        # With few files, the other workers import what they will share, and so start sooner.
        whole = not self._request.isolate and not any(file.selectors for file in files)
        copies = min(seats // len(files), _MAX_COPIES) if files and whole else 1
        self._phase, self._pending = phase, set(files)
        self.backlog = Backlog([*map(Task, files)] * max(1, copies))

    def listed(self, file: File) -> list[str]:
        def is_selected(name: str) -> bool:
            return any(name == s or name.startswith((f"{s}::", f"{s}[")) for s in file.selectors)

        ids = filter(self._lists.sharding.takes, self._lists.listed(file.id))
        return [id for id in ids if not file.selectors or is_selected(id.partition("::")[2])]

    def reported(self, task: Task, report: Report, circumstances: Circumstances) -> None:
        assert task.file
        require_start(report, circumstances)
        self.answered(task, Collected(absent=self.listed(task.file), trouble=report))

    def answered(self, task: Task, answer: Message) -> None:
        file = task.file
        assert file
        assert isinstance(answer, Collected)
        if file not in self._pending:
            return
        self._pending.remove(file)
        if answer.unknown and not answer.absent:
            raise UsageError(f"pytest says: {answer.unknown.strip()}", "Check the node id.")
        if self._phase == MULTI:
            tests = answer.tests if file in self._put_off else answer.multi
            known = self._known.pop(file)
            tests, absent = (
                [id for id in ids if id not in known] for ids in (tests, answer.absent)
            )
            self._plan(file, MULTI, tests, absent, answer.trouble)
        else:
            self._plan_single(file, answer)

    def _plan_single(self, file: File, found: Collected) -> None:
        multi = set(found.multi)
        single = [id for id in found.tests if id not in multi]
        skipped = found.trouble is not None and not found.trouble.outcome.is_failure
        if skipped and not found.tests and self._marker.encode() in source_of(file):
            self._put_off.add(file)
        elif not multi:
            self._plan(file, SINGLE, single, found.absent, found.trouble)
            return
        self.for_multi.append(file)
        self._known[file] = set(single)
        self._plan(file, SINGLE, single, [], None)
        # Planned now as well, so that an interrupted run accounts for them.
        if not any(
            r.planned.phase == MULTI for r in self._journal.recorder.run.cases(file.id).values()
        ):
            self._plan(file, MULTI, found.multi or [file.id], [], None)

    def _plan(
        self, file: File, phase: str, tests: list[str], absent: list[str], trouble: Report | None
    ) -> None:
        whole = "" if trouble or self._request.shard[1] == 1 else digest(*sorted(tests))
        tests = [id for id in tests if id == file.id or self._lists.sharding.takes(id)]
        missing = [id for id in absent if self._lists.skip.reason(id) is None]
        settled = dict.fromkeys(missing, _missing(trouble))
        if trouble:
            settled[file.id] = trouble
        recorder, cases = self._journal.recorder, [*tests, *settled]
        recorder.emit(
            TestPlanned(file.id, phase, cases=cases, rerun_parts=self._rerun(file), collected=whole)
        )
        self._expect(file, cases, missing)
        for id in cases:
            if (reason := self._lists.skip.reason(id)) is not None:
                settled[id] = Report(Outcome.SKIPPED, f"on the skip list: {reason}")
        for id, report in settled.items():
            if not recorder.run.cases(file.id)[id].attempts:
                self._journal.record(file.id, id, report, _NOWHERE)

    def _expect(self, file: File, cases: list[str], missing: list[str]) -> None:
        listed, gone = set(self._lists.listed(file.id)), set(missing)
        expected = {
            id: Expectation.PASS if id in gone else self._lists.expectation(id, id in listed)
            for id in cases
        }
        for expectation in Expectation:
            if ids := [id for id in cases if expected[id] is expectation]:
                self._journal.recorder.emit(Expected(file.id, expectation, ids))
