"""Turns Bazel's status and a test's log into an Attempt. It reads no file and runs nothing."""

import signal
from collections.abc import Collection

from msgspec.structs import replace

from jaxci.bazel.cases import OUTCOMES
from jaxci.bazel.events import ShardFinished
from jaxci.devices.testlog import LeaseLog
from jaxci.model import Accelerator, Attempt, Interference, Inventory, Outcome
from jaxci.results.causes import SANITIZER_FINDING
from jaxci.standalone.ranks.output import by_rank
from jaxci.standalone.sanitizer_reports import essentials
from jaxci.standalone.sanitizing import REPORT_FOLLOWS
from jaxci.text import shorten, signal_name

_EXCERPT_LINES, _REPORT_LINES = 30, 8
# A shorter wait than this share of the time allowed is not what made a test time out.
_TELLING_WAIT = 0.01
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def observed(result: ShardFinished, lease: LeaseLog, log_tail: str, sharded: bool) -> Attempt:
    waited = result.seconds if lease.still_waiting else min(lease.waited, result.seconds)
    outcome, message = _outcome(result, lease)
    return Attempt(
        outcome=outcome,
        seconds=round(result.seconds - waited, 3),
        started=result.started,
        message=message,
        detail=_excerpt(log_tail) if outcome.is_failure else "",
        cached=result.cached,
        remote=result.remote,
        shard=result.shard.number if sharded else None,
        devices=lease.devices,
        without_device=lease.without_device,
        waited=waited,
        backends=lease.values("backend") if lease.values("watched") else None,
    )


def off_device(attempt: Attempt, lease: LeaseLog, inventory: Inventory) -> str:
    """Why this attempt did not run on the devices under test, or an empty string if it did."""
    accelerator = inventory.accelerator
    is_simulated = accelerator is Accelerator.SIMULATED
    wanted = lease.platform if is_simulated else inventory.platform or accelerator.value
    if lease.platform == "any" or wanted in ("", "cpu"):
        return ""
    advice = "If that is intended, put JAXCI_REQUIRE_PLATFORM=0 in its `env`"
    for rank, computed in lease.computations().items():
        if not any(inventory.counts(backend) for _, backend in computed):
            used = computed[0][1]
            return f"rank {rank} computed only on {used}, and not on {wanted}. {advice}"
    if any(map(inventory.counts, attempt.backends or ())):
        return ""
    if lease.platform and not inventory.counts(lease.platform):
        return f"its JAX_PLATFORMS is {lease.platform}, so it did not run on {wanted}. {advice}"
    if used := " and ".join(attempt.backends or ()):
        return f"it computed only on {used}, and not on {wanted}. {advice}"
    return ""


def _outcome(result: ShardFinished, lease: LeaseLog) -> tuple[Outcome, str]:
    outcome = OUTCOMES.get(result.status)
    if outcome is None:
        return Outcome.ERRORED, f"Bazel reported {result.status} {result.details}".strip()
    if outcome is Outcome.TIMED_OUT:
        return outcome, f"stopped after {result.seconds:.0f} s"
    if outcome is Outcome.FAILED and lease.refusal:
        return Outcome.NOT_RUN, lease.refusal
    if outcome is Outcome.FAILED and SANITIZER_FINDING.match(lease.failure):
        return outcome, lease.failure
    if outcome is Outcome.FAILED and lease.failure:
        return Outcome.CRASHED, lease.failure
    if outcome is Outcome.FAILED and lease.signal:
        return Outcome.CRASHED, lease.failed_rank or f"killed by {signal_name(lease.signal)}"
    if outcome is Outcome.PASSED and (alone := _unjoined_rank(lease)):
        return Outcome.ERRORED, alone
    return outcome, lease.failed_rank or result.details


def _unjoined_rank(lease: LeaseLog) -> str:
    """Why the ranks were not one multi-process program, or an empty string if they were."""
    advice = "Call jax.distributed.initialize() before anything uses JAX"
    for rank, computed in lease.computations().items():
        if all(processes != lease.ranks for processes, _ in computed):
            found = f"the backend of rank {rank} has {computed[0][0]}"
            return f"it needs {lease.ranks} processes, and {found}. {advice}"
    if (joined := lease.values("joined")) and str(lease.ranks) not in joined:
        return f"it needs {lease.ranks} processes, and its backend has {joined[0]}. {advice}"
    return ""


def _excerpt(log_tail: str) -> str:
    own_output = log_tail.rpartition("\njaxci: lease granted:")[2].partition("\n")[2]
    own_output, *reports = own_output.split(f"\njaxci: {REPORT_FOLLOWS}\n")
    lines = essentials(reports[0]) if reports else by_rank(own_output).splitlines()
    lines = [line for line in lines if not line.startswith("jaxci: lease ")]
    # A sanitizer's report starts with the error, and other output ends with it.
    kept = lines[:_REPORT_LINES] if reports else lines[-_EXCERPT_LINES:]
    return shorten("\n".join(kept).strip(), 8000)


def with_interference(
    attempt: Attempt,
    lease: LeaseLog,
    shared: bool,
    broken: Collection[str],
    retried_for: Collection[Interference],
) -> Attempt:
    """Marks a failure that is not the test's own, unless it was already retried for that reason."""
    allowed = attempt.seconds + attempt.waited
    applies = {
        Interference.DEVICE: any(device in broken for device in attempt.devices),
        Interference.WAITED: attempt.outcome is Outcome.TIMED_OUT
        and attempt.waited > _TELLING_WAIT * allowed,
        Interference.PAUSED: attempt.outcome is Outcome.TIMED_OUT and lease.paused,
        Interference.KILLED: attempt.outcome is Outcome.CRASHED
        and lease.signal in _SENT_FROM_OUTSIDE,
        Interference.MEMORY: lease.out_of_memory and shared,
    }
    reasons = [reason for reason, holds in applies.items() if holds and reason not in retried_for]
    if not reasons or not attempt.outcome.is_failure:
        return attempt
    return replace(attempt, interference=reasons[0])
