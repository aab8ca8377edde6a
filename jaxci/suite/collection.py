"""Collects a phase's files, and plans their tests."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from jaxci.devices.needs import suite_needs
from jaxci.errors import UsageError
from jaxci.host.cache import digest
from jaxci.job.recording import CannotResume
from jaxci.model import Expectation, Expected, Need, Notice, Outcome, TestPlanned, Waiver, phase_of
from jaxci.results.identities import identity, split_identity
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.expectations import NOWHERE, Expectations
from jaxci.suite.journal import Journal
from jaxci.suite.lists import Lists
from jaxci.suite.messages import Answer, AttemptReport, Collected, File, Role
from jaxci.suite.request import SuiteRequest
from jaxci.suite.slot import AttemptContext
from jaxci.suite.worker_host import WorkerHost, require_start
from jaxci.text import plural

_MAX_COPIES = 4
_ADVICE = "Bring it back, put it on a skip list, or take it off the list with `jaxci accept`"
_HIDDEN = "PYTEST_ADDOPTS, pytest's configuration or a hook deselected it"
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


class Collection:
    """Every file is collected under the default lease first.

    One with tests that need another lease is collected again under that, since the number of
    devices can decide which tests there are. Its last collection shows which are missing.
    """

    def __init__(
        self,
        request: SuiteRequest,
        host: WorkerHost,
        lists: Lists,
        journal: Journal,
        rerun: Callable[[File], tuple[str, str, str]],
        has_other_options: bool,
    ) -> None:
        self.backlog = Backlog()
        self.later: dict[Need, list[File]] = {}  # The collections that are still to come.
        self._request = request
        self._host = host
        self._lists = lists
        self._journal = journal
        self.expectations = Expectations(lists, journal)
        self._rerun = rerun
        self._has_other_options = has_other_options
        self._with_rules = suite_needs(host.config.project)
        self._marked_ranks: dict[str, Need] = {}
        self._need = Need()
        self._pending: set[File] = set()
        self._awaiting_control: dict[File, tuple[list[str], Collected]] = {}
        self._put_off: set[File] = set()  # Skipped whole under the default lease.
        self._taken: dict[File, set[str]] = {}  # What earlier phases planned, for `later`.

    def begin(self, need: Need, files: Sequence[File], slots: int) -> None:
        # With few files, the other workers import what they will share, and so start sooner.
        whole = not self._request.isolate and not any(file.selectors for file in files)
        copies = min(slots // len(files), _MAX_COPIES) if files and whole else 1
        self._need, self._pending = need, set(files)
        self.backlog = Backlog([*map(Task, files)] * max(1, copies))

    def listed(self, file: File) -> list[str]:
        return self.expectations.ids_to_look_for(file)

    def reported(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        assert task.file
        require_start(report, context)
        self.answered(task, Collected(absent=self._selected(task.file), trouble=report))

    def _selected(self, file: File) -> list[str]:
        """The listed tests of a file whose worker died before it could say which are wanted."""
        starts = tuple(f"{file.id}::{name}{end}" for name in file.selectors for end in ("::", "["))
        return [id for id in self.listed(file) if not starts or f"{id}::".startswith(starts)]

    def answered(self, task: Task, answer: Answer) -> None:
        file = task.file
        assert file
        assert isinstance(answer, Collected)
        if task.role is Role.CONTROL:
            # What is there without the typed options was left out by them, and so on purpose.
            narrowed = {identity(id, answer.parameters.get(id, "")) for id in answer.tests}
            self._plan_last(file, *self._awaiting_control.pop(file), narrowed | set(answer.tests))
            return
        if file not in self._pending:
            return
        self._pending.remove(file)
        if answer.unknown and not answer.absent:
            raise UsageError(f"pytest says: {answer.unknown.strip()}", "Check the node id.")
        if self._host.config.settings.allows(Waiver.VARYING_PARAMETERS):
            answer = replace(answer, parameters={})
        self.expectations.match(file, answer)
        tests = self._share_out(file, answer)
        if self._comes_again(file):
            self._taken.setdefault(file, set()).update(tests)
            self._plan(file, self._need, tests, answer)
        elif self._has_other_options and not answer.trouble and self._missing(file, answer):
            self._awaiting_control[file] = tests, answer
            self.backlog.append(Task(file, alone=True, role=Role.CONTROL))
        else:
            self._plan_last(file, tests, answer, narrowed=set())

    def _comes_again(self, file: File) -> bool:
        return any(file in files for files in self.later.values())

    def _share_out(self, file: File, found: Collected) -> list[str]:
        """Returns the tests for this phase, and puts the others off until theirs."""
        self._marked_ranks |= {id: Need(d, processes=p) for id, (p, d) in found.processes.items()}
        marked, taken = set(found.multi), self._taken.get(file, set())
        by_need: dict[Need, list[str]] = {}
        for id in found.tests:
            if id not in taken:
                by_need.setdefault(self._placeable(self._need_of(id, id in marked)), []).append(id)
        tests = by_need.pop(self._need, [])
        if self._need != Need():
            # Some tests exist only under this lease, and no later phase would take them.
            listed = self.expectations.listed(file)
            for need, ids in by_need.items():
                if file not in self.later.get(need, ()):
                    tests += [id for id in ids if file in self._put_off or id in listed]
            return tests
        if found.trouble and not found.trouble.outcome.is_failure and not found.tests:
            has_marker = self._host.spec.setup.marker.encode() in source_of(file)
            if (need := self._placeable(self._need_of(file.id, has_marker))) != Need():
                self._put_off.add(file)
                by_need[need] = [file.id]
        planned = {r.planned.phase for r in self._journal.recorder.run.cases(file.id).values()}
        for need, ids in by_need.items():
            self.later.setdefault(need, []).append(file)
            # Planned now as well, so that an interrupted run accounts for them.
            if phase_of(need) not in planned:
                self._plan(file, need, ids, None)
        return tests

    def _need_of(self, id: str, is_multi: bool) -> Need:
        return self._with_rules(id, self._marked_ranks.get(id) or Need(None if is_multi else 1))

    def _placeable(self, need: Need) -> Need:
        return Need() if self._lacks_devices(need) else need

    def _lacks_devices(self, need: Need) -> bool:
        """On a machine with one device, a test for several is skipped, as a Bazel test is."""
        return (need.devices or 1) * (need.processes or 1) > 1 and self._host.pool.has_one_device()

    def _missing(self, file: File, found: Collected) -> dict[str, str]:
        """The tests that had to be there and are not, each with the reason."""
        if found.trouble:
            gone = f"its file {found.trouble.outcome.words}: {found.trouble.message}"
        elif not file.undiscovered:
            gone = f"it is on the golden list, and is no longer collected. {_ADVICE}"
        elif Path(file.path).exists():
            gone = f"pytest's configuration or a conftest now ignores its file. {_ADVICE}"
        else:
            gone = f"its file has moved or gone. {_ADVICE}"
        listed, taken = self.expectations.listed(file), self._taken.get(file, set())
        reasons = dict.fromkeys(found.named, f"it was asked for, and {_HIDDEN}")
        reasons |= {id: f"{_HIDDEN}. {_ADVICE}" for id in found.hidden if id in listed}
        reasons |= dict.fromkeys(self.expectations.absent(file, found), gone)
        return {
            test: reason
            for test, reason in reasons.items()
            if test not in taken and self._lists.skip.reason(split_identity(test)[0]) is None
        }

    def _plan_last(
        self, file: File, tests: list[str], found: Collected, narrowed: set[str]
    ) -> None:
        missing = {id: why for id, why in self._missing(file, found).items() if id not in narrowed}
        absent = set(self.expectations.absent(file, found))
        may_have_moved = not (found.trouble or (file.undiscovered and Path(file.path).exists()))
        if self._host.config.settings.allows(Waiver.HIDDEN_TESTS):
            waived = missing.keys() & (absent if file.undiscovered else found.hidden)
            missing = {id: why for id, why in missing.items() if id not in waived}
            if waived:
                text = f"Not judged: {plural(len(waived), 'hidden test')} in {file.id}."
                self._journal.recorder.emit(Notice(text))
        lost = {test: why for test, why in missing.items() if may_have_moved and test in absent}
        self.expectations.close_file(file, found, lost)
        settled = {
            test: AttemptReport(Outcome.NOT_RUN, why)
            for test, why in missing.items()
            if test not in lost and self._lists.sharding.takes(split_identity(test)[0])
        }
        if found.trouble:
            settled[file.id] = found.trouble
        deselected = sum(id not in missing and id not in narrowed for id in found.hidden)
        self._taken.pop(file, None)
        self._plan(file, self._need, tests, found, settled, deselected)

    def _plan(
        self,
        file: File,
        need: Need,
        tests: list[str],
        found: Collected | None,
        settled: dict[str, AttemptReport] | None = None,
        deselected: int = 0,
    ) -> None:
        """`settled` has the outcomes that are known without running anything."""
        recorder, listed = self._journal.recorder, self.expectations.listed(file)
        settled, phase = dict(settled or {}), phase_of(need)
        collected = self._digest(tests, found) if found and not found.trouble else ""
        earlier = recorder.run.collected.get((file.id, phase))
        if found and earlier and earlier.collected != collected:
            raise CannotResume(
                f"{file.id} has other tests or parameters than in the run to resume.",
                "Resume it in the environment that it had, or leave out --resume.",
            )
        own = [id for id in tests if id == file.id or self._lists.sharding.takes(id)]
        others = set(tests).difference(own)
        expected = {id: self._lists.expectation(id, listed.get(id)) for id in (*tests, file.id)}
        on_list = listed.keys() | self._lists.listed(file.id).keys()
        expected |= {
            id: Expectation.PASS if id in on_list else None for id in settled.keys() - {file.id}
        }
        numbered = found.parameters if found else {}
        cases = [*own, *settled]
        recorder.emit(
            TestPlanned(
                file.id,
                phase,
                cases=cases,
                rerun_parts=self._rerun(file),
                collected=collected,
                deselected=deselected,
                in_other_shards=len(others),
                listed_in_other_shards=sum(expected[id] is Expectation.PASS for id in others),
                parameters={id: numbered[id] for id in cases if id in numbered},
            )
        )
        for expectation in Expectation:
            if ids := [id for id in cases if expected[id] is expectation]:
                recorder.emit(Expected(file.id, expectation, ids))
        for id, report in (settled | self._skipped(need, cases, own)).items():
            if not recorder.run.cases(file.id)[id].attempts:
                self._journal.record(file.id, id, report, NOWHERE)

    def _skipped(self, need: Need, cases: list[str], tests: list[str]) -> dict[str, AttemptReport]:
        skipped = {}
        for id in tests:
            own = self._need_of(id, False)
            if self._lacks_devices(own):
                source = "its marker" if id in self._marked_ranks else "[[devices.needs]]"
                skipped[id] = AttemptReport(
                    Outcome.SKIPPED, f"{source} gives it more than one device"
                )
            elif own.has_ranks and own != need:
                text = f"it needs {own}, and is collected only with {need}"
                skipped[id] = AttemptReport(Outcome.NOT_RUN, text)
        for id in cases:
            if (reason := self._lists.skip.reason(id)) is not None:
                skipped[id] = AttemptReport(Outcome.SKIPPED, f"on the skip list: {reason}")
        return skipped

    def _digest(self, tests: list[str], found: Collected) -> str:
        if self._host.config.settings.allows(Waiver.VARYING_PARAMETERS):
            return digest(*sorted(tests))
        signatures = dict(zip(found.tests, found.signatures, strict=True))
        return digest(*(f"{id} {signatures[id]}" for id in sorted(tests)))
