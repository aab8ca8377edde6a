"""Finds the tests, and gives each its phase and its lease spec, or the reason why it cannot run."""

from collections.abc import Callable
from typing import NamedTuple

from jaxci.bazel import events as bep
from jaxci.bazel.flags import take_flag
from jaxci.bazel_test.plan import BazelTestPlan
from jaxci.config.project import Project
from jaxci.devices.needs import need_of
from jaxci.devices.ranks import lease_spec, rank_count
from jaxci.errors import MachineError
from jaxci.model import (
    MULTI,
    SINGLE,
    Attempt,
    AttemptFinished,
    Cause,
    Need,
    Outcome,
    Problem,
    TestPlanned,
)
from jaxci.results.events import Recorder
from jaxci.standalone.lease_spec import LeaseSpec
from jaxci.workspace.runner import BAZEL_LOG, Runner


class Test(NamedTuple):
    label: str
    need: Need
    spec: LeaseSpec


class Phase(NamedTuple):
    name: str
    tests: list[Test]
    by_tag: bool  # Whether the tag filter selects exactly these.


class TargetListing:
    def __init__(
        self, plan: BazelTestPlan, project: Project, recorder: Recorder, rerun: Callable[[str], str]
    ) -> None:
        self._plan = plan
        self._project = project
        self._recorder = recorder
        self._rerun = rerun
        self._tags: dict[str, list[str]] = {}
        self._incompatible: set[str] = set()
        self._broken: dict[str, str] = {}
        self._specs: dict[Need, LeaseSpec] = {}
        # False after an error that the same patterns would meet again, or if an rc file has a tag
        # filter that a phase's would replace. The phases then name their targets one by one.
        self._patterns_work = True

    def phases(self, runner: Runner) -> list[Phase]:
        """The phases that have something to run. Every other test has its outcome by now."""
        end = runner.run(self._plan.listing(), self._on_event)
        for label, message in self._broken.items():
            self._recorder.emit(TestPlanned(label, rerun=self._rerun(label)))
            self._finish(label, Outcome.BUILD_FAILED, message, BAZEL_LOG)
        # --nobuild always makes `bazel test` exit 1, so only its messages tell a real error.
        if end.errors or not end.finished or end.status not in (1, 4):
            self._patterns_work = False
            self._recorder.emit(end.problem())
        if not end.finished:
            return []
        labels = sorted(self._tags.keys() - self._broken.keys())
        needs = {label: need_of(label, self._tags[label], self._project) for label in labels}
        phases = [self._phase(name, needs) for name in self._plan.request.phases]
        if self._plan.pool.inventory.executor:  # A command has one set of execution properties.
            phases = [part for phase in phases for part in _by_need(phase)]
        return [phase for phase in phases if phase.tests]

    def _on_event(self, event: bep.BuildEvent) -> None:
        match event:
            case bep.TestFound():
                self._tags[event.label] = event.tags
            case bep.Incompatible():
                self._incompatible.add(event.label)
            case bep.BuildFailed():
                self._broken[event.label] = event.message
            case bep.Options():
                in_force = take_flag(event.flags, "test_tag_filters")[0] or ""
                self._patterns_work &= in_force == self._plan.tag_filter

    def _phase(self, name: str, needs: dict[str, Need]) -> Phase:
        members = [label for label, need in needs.items() if _phase_of(need) == name]
        self._recorder.emit(*(TestPlanned(label, name, self._rerun(label)) for label in members))
        tests = [test for label in members if (test := self._runnable(label, needs[label]))]
        tagged = {label for label in needs if self._plan.multi_tag in self._tags[label]}
        selected = (tagged if name == MULTI else needs.keys() - tagged) - self._incompatible
        can_use_tags = self._patterns_work and self._plan.can_select_by_tag(name)
        return Phase(name, tests, can_use_tags and selected == {test.label for test in tests})

    def _runnable(self, label: str, need: Need) -> Test | None:
        if label in self._incompatible:
            self._finish(label, Outcome.SKIPPED, "incompatible with this build configuration")
        elif obstacle := self._plan.placing.obstacle(self._tags[label]):
            self._finish(label, Outcome.NOT_RUN, obstacle)
        elif not need.is_single and self._plan.pool.has_one_device():
            self._finish(label, Outcome.SKIPPED, "the multi phase needs more than one device")
        elif need.processes is None and self._has_room_for_one_process(need):
            self._finish(label, Outcome.SKIPPED, "there is room for only one of its processes")
        elif need.has_ranks and self._plan.pool.inventory.executor:
            self._finish(label, Outcome.NOT_RUN, "a remote worker cannot start its processes")
        else:
            try:
                if need not in self._specs:
                    self._specs[need] = lease_spec(self._plan.pool, need)
                return Test(label, need, self._specs[need])
            except MachineError as error:
                self._finish(label, Outcome.NOT_RUN, "this machine can never meet its need")
                self._recorder.emit(Problem(Cause.MACHINE, f"{label} cannot run. {error}"))
        return None

    def _has_room_for_one_process(self, need: Need) -> bool:
        return bool(self._plan.pool.inventory.executor) or rank_count(self._plan.pool, need) == 1

    def _finish(self, label: str, outcome: Outcome, message: str, log: str = "") -> None:
        attempt = Attempt(outcome, message=message, log=log)
        self._recorder.emit(AttemptFinished(label, label, attempt))


def _by_need(phase: Phase) -> list[Phase]:
    needs = dict.fromkeys(test.need for test in phase.tests)
    groups = [[test for test in phase.tests if test.need == need] for need in needs]
    return [Phase(phase.name, tests, phase.by_tag and len(groups) == 1) for tests in groups]


def _phase_of(need: Need) -> str:
    return SINGLE if need.is_single else MULTI
