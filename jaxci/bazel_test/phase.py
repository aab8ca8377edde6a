"""Runs one phase: its Bazel command, then a rerun of each failure that was not the test's."""

import time
from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.bazel import events as bep
from jaxci.bazel.cases import Target
from jaxci.bazel_test import attempts
from jaxci.bazel_test.coverage import Coverage
from jaxci.bazel_test.listing import Phase, Test
from jaxci.bazel_test.plan import BazelTestPlan
from jaxci.config.settings import Settings
from jaxci.devices.lockdir import owner_name
from jaxci.devices.ranks import lease_spec
from jaxci.devices.session import Session
from jaxci.devices.testlog import LeaseLog, read_lease_log
from jaxci.errors import MachineError
from jaxci.host.files import read_ends
from jaxci.job.quarantine import Quarantine
from jaxci.model import (
    ActionsCounted,
    Attempt,
    AttemptFinished,
    Cause,
    Event,
    FilesLoaded,
    Interference,
    Need,
    Outcome,
    Problem,
    SoftwareFound,
    Waiver,
)
from jaxci.results.directory import ResultsDirectory
from jaxci.results.events import Recorder
from jaxci.standalone.bazel_evidence import DIGESTS
from jaxci.standalone.digests import Digests
from jaxci.standalone.lease_spec import LeaseSpec
from jaxci.standalone.ledger import Ledger
from jaxci.text import plural
from jaxci.workspace.runner import BAZEL_LOG, BazelExit, Runner

_LOG_END_BYTES = 1 << 20
_INTERFERENCES = {
    Interference.WAITED: "it waited for a device",
    Interference.MEMORY: "it ran out of memory on a shared device",
    Interference.DEVICE: "its device is broken",
    Interference.KILLED: "it was killed from outside",
    Interference.PAUSED: "it was stopped for a while",
}
_PAUSE_SECONDS = 2.0


class Tools(NamedTuple):
    """What all phases of a run share."""

    plan: BazelTestPlan
    runner: Runner
    ledger: Ledger
    session: Session
    quarantine: Quarantine
    recorder: Recorder
    results: ResultsDirectory
    settings: Settings
    versions: dict[str, set[str]]  # Of jax and jaxlib, as the tests imported them.
    coverage: Coverage
    sanitized: set[str]  # The targets that ran code under the sanitizer.


class PhaseRun:
    def __init__(self, tools: Tools, phase: Phase) -> None:
        self._tools = tools
        self._phase = phase
        self._progress = tools.runner.progress
        self._tests = {test.label: test for test in phase.tests}
        self._targets: dict[str, Target] = {}
        self._to_rerun: dict[bep.Shard, Interference] = {}  # With the reason for each.
        self._stale: set[str] = set()  # Targets with a cached result that does not hold here.
        self._digests = Digests(str(tools.session.directory / DIGESTS))
        self._last_tick = time.time()
        self._last_resumed = 0.0  # When this process last went on after being suspended.
        self._reported: set[bep.Shard] = set()
        self._retried_for: defaultdict[str, set[Interference]] = defaultdict(set)
        self._seen: set[Outcome] = set()

    def run(self) -> None:
        tools, phase = self._tools, self._phase
        self._progress.line(f"jaxci: {phase.name} phase: {plural(len(phase.tests), 'target')}")
        specs = {test.label: test.spec for test in phase.tests}
        labels = [] if phase.by_tag else list(specs)
        try:
            self._invoke(specs, tools.plan.phase(phase.name, list(specs.values()), labels))
            if stale := {label: specs[label] for label in sorted(self._stale)}:
                self._progress.line(f"jaxci: cached results do not hold for {' '.join(stale)}")
                self._to_rerun = {
                    s: why for s, why in self._to_rerun.items() if s.label not in stale
                }
                again = tools.plan.phase(
                    phase.name, list(stale.values()), list(stale), cached=False
                )
                self._invoke(stale, again)
            while self._to_rerun:
                self._try_again()
        finally:
            for target in self._targets.values():
                tools.recorder.emit(*target.close())

    def _invoke(self, specs: dict[str, LeaseSpec], arguments: list[str]) -> None:
        tools = self._tools
        tools.session.publish(tools.ledger, specs)
        self._seen.clear()
        self._last_tick = time.time()
        tools.runner.properties = tools.plan.properties(next(iter(specs.values())))
        end = tools.runner.run(arguments, self._on_event, self._tick)
        if not self._explains(end):
            tools.recorder.emit(end.problem())

    def _tick(self) -> None:
        if time.time() - self._last_tick > _PAUSE_SECONDS:
            self._last_resumed = time.time()
        self._tools.quarantine.check()
        self._last_tick = time.time()

    def _explains(self, end: BazelExit) -> bool:
        """Whether the results account for Bazel's exit status."""
        unhappy = self._seen - {Outcome.PASSED}
        expected = {0: True, 1: Outcome.BUILD_FAILED in self._seen, 3: bool(unhappy)}
        return end.finished and expected.get(end.status, False)

    def _try_again(self) -> None:
        """Reruns the first shard that is to run again, and the others that have its need."""
        needs = {shard.label: self._need_now(shard.label) for shard in self._to_rerun}
        need = next(iter(needs.values()))
        labels = sorted(label for label in needs if needs[label] == need)
        reasons = {s: self._to_rerun.pop(s) for s in list(self._to_rerun) if s.label in labels}
        for shard, reason in reasons.items():
            self._reported.discard(shard)
            # Another device may break as well, so this reason may be used again.
            self._retried_for[shard.label].update({reason} - {Interference.DEVICE})
        try:
            spec = lease_spec(self._tools.plan.pool, need).without(self._tools.quarantine.broken)
        except MachineError:
            return
        if len(spec.candidates) >= spec.count:
            self._rerun_in_lease(spec, labels)

    def _need_now(self, label: str) -> Need:
        reasons = {why for shard, why in self._to_rerun.items() if shard.label == label}
        alone = Interference.MEMORY in reasons | self._retried_for[label]
        need = self._tests[label].need
        return replace(need, exclusive=need.exclusive or alone)

    def _rerun_in_lease(self, spec: LeaseSpec, labels: list[str]) -> None:
        """Waits for the lease here, where no test can time out, and lends it to the tests."""
        ledger = self._tools.ledger
        self._progress.line(f"jaxci: running again with {spec.need}: {' '.join(labels)}")
        request = spec.request(f"{owner_name()} {labels[0]}")
        lease = ledger.acquire(request, f"waiting for devices ({spec.need})")
        try:
            specs = dict.fromkeys(labels, spec.inside(lease))
            uncached = not self._stale.isdisjoint(labels)
            self._invoke(specs, self._tools.plan.second_try(labels, uncached))
        finally:
            ledger.release(lease)

    def _on_event(self, event: bep.BuildEvent) -> None:
        match event:
            case bep.TargetBuilt() if (
                event.label in self._tests and event.label not in self._targets
            ):
                self._targets[event.label] = Target(
                    event.label, event.shards, self._tools.settings.allows(Waiver.BAD_XML)
                )
                self._progress.total += len(event.shards) - 1
            case bep.Metrics() if event.executed or event.cached:
                self._tools.recorder.emit(ActionsCounted(event.local, event.remote, event.cached))
            case bep.BuildFailed():
                self._seen.add(Outcome.BUILD_FAILED)
                attempt = Attempt(
                    Outcome.BUILD_FAILED, message=event.message, detail=event.excerpt, log=BAZEL_LOG
                )
                self._tools.recorder.emit(AttemptFinished(event.label, event.label, attempt))
                self._announce(event.label, attempt, first=True)
            case bep.ShardFinished() if event.shard.label in self._targets:
                self._shard_finished(event, self._tests[event.shard.label])

    def _shard_finished(self, result: bep.ShardFinished, test: Test) -> None:
        target, shard = self._targets[test.label], result.shard
        head, tail = read_ends(result.log, _LOG_END_BYTES) if result.log else ("", "")
        lease = read_lease_log(head, tail)
        attempt = attempts.observed(result, lease, tail, sharded=target.shard_count > 1)
        self._seen.add(attempt.outcome)
        if result.cached and shard in self._reported:
            return  # A rerun reports the target's other shards once more.
        if result.cached and self._is_stale(result, lease, test):
            self._stale.add(test.label)
            return
        self._note_software(lease)
        self._tools.coverage.add(shard, result.coverage)
        if lease.values("sanitized"):
            self._tools.sanitized.add(test.label)
        if result.started < self._last_resumed or time.time() - self._last_tick > _PAUSE_SECONDS:
            lease = lease._replace(paused=True)
        attempt = self._with_blame(attempt, lease, test, target.name_of(shard))
        if result.log:
            attempt = replace(
                attempt, log=self._tools.results.keep_log(target.name_of(shard), result.log)
            )
        is_first = target.is_unreported(shard)
        events = target.record(shard, attempt, result.xml, self._off_device(attempt, lease))
        self._tools.recorder.emit(*events)
        self._announce(target.name_of(shard), _summed_up(attempt, events), is_first)
        self._reported.add(shard)
        self._to_rerun.pop(shard, None)
        if attempt.interference:
            self._to_rerun[shard] = attempt.interference

    def _is_stale(self, result: bep.ShardFinished, lease: LeaseLog, test: Test) -> bool:
        """Whether a cached result lacks its evidence, or depends on what Bazel's key leaves out."""
        measured = [result.coverage] if self._tools.plan.request.coverage else []
        if not all(file and file.is_file() for file in (result.log, result.xml, *measured)):
            return True
        if lease.ranks != test.spec.ranks:
            return True
        has_other_count = lease.devices and len(lease.devices) != test.spec.count
        return bool(has_other_count) or any(self._digests.of(p) != was for was, p in lease.files)

    def _note_software(self, lease: LeaseLog) -> None:
        versions, recorder = self._tools.versions, self._tools.recorder
        for name in ("jax", "jaxlib"):
            if new := set(lease.values(name)) - versions.setdefault(name, set()):
                versions[name] |= new
                recorder.emit(SoftwareFound({name: " and ".join(sorted(versions[name]))}))
        if files := {path: d for d, path in lease.files if path not in recorder.run.loaded}:
            recorder.emit(FilesLoaded(files))

    def _off_device(self, attempt: Attempt, lease: LeaseLog) -> str:
        if self._tools.settings.allows(Waiver.CPU_ONLY):
            return ""
        return attempts.off_device(attempt, lease, self._tools.plan.pool.inventory)

    def _with_blame(self, attempt: Attempt, lease: LeaseLog, test: Test, name: str) -> Attempt:
        quarantine = self._tools.quarantine
        if lease.refusal:
            if quarantine.broken and "healthy" in lease.refusal:
                return replace(attempt, interference=Interference.DEVICE)
            self._tools.recorder.emit(Problem(Cause.MACHINE, f"{test.label}: {lease.refusal}"))
        if not attempt.outcome.is_failure:
            return attempt
        # A launcher marks its own devices, unless a timeout killed it first.
        unmarked = attempt.outcome is Outcome.TIMED_OUT or lease.device_error
        quarantine.check(lease.devices if unmarked else ())
        shared = not test.need.exclusive and test.spec.is_shared()
        leased_at = attempt.started + attempt.waited
        broken = quarantine.excusing(name, lease.devices, leased_at, attempt.outcome.is_fatal)
        return attempts.with_interference(
            attempt, lease, shared, broken, self._retried_for[test.label]
        )

    def _announce(self, name: str, attempt: Attempt, first: bool) -> None:
        self._progress.done += first
        self._progress.failed += attempt.outcome.is_failure and not attempt.interference
        facts = ["cached" if attempt.cached else f"{attempt.seconds:.1f} s"]
        if attempt.devices and not attempt.cached and attempt.outcome is not Outcome.SKIPPED:
            facts.append(f"on {','.join(device[:12] for device in attempt.devices)}")
        if attempt.interference:
            facts.append(f"does not count: {_INTERFERENCES[attempt.interference]}")
        self._progress.line(f"{attempt.outcome.words:>12}  {name} ({', '.join(facts)})")


def _summed_up(attempt: Attempt, events: list[Event]) -> Attempt:
    """A shard that Bazel passed, with the outcome that its cases give it."""
    cases = [event.attempt.outcome for event in events if isinstance(event, AttemptFinished)]
    if attempt.outcome is not Outcome.PASSED:
        return attempt
    without_failure = Outcome.PASSED if Outcome.PASSED in cases else Outcome.SKIPPED
    return replace(attempt, outcome=next((o for o in cases if o.is_failure), without_failure))
