import pytest

from jaxci.bazel.events import Shard, ShardFinished
from jaxci.bazel_test.attempts import observed, off_device, with_interference
from jaxci.devices.testlog import LeaseLog, read_lease_log
from jaxci.model import Accelerator, Attempt, Inventory, Outcome

HEADER = "Executing tests from //:t\n"
WAITING = "jaxci: lease waiting: need=1xdefault\n"
PAUSED = "jaxci: lease paused: the test was stopped for a while\n"
OOM = "RESOURCE_EXHAUSTED: Out of memory\n"


def granted(waited=0.0):
    return f"jaxci: lease granted: devices=a waited={waited:.3f} need=1xdefault\n"


def judged(status, log, shared=True, broken=(), spent=()):
    result = ShardFinished(Shard("//:t"), status, "", False, 0.0, 60.0, None, None)
    lease = read_lease_log(HEADER + log, HEADER + log)
    return with_interference(
        observed(result, lease, HEADER + log, False), lease, shared, broken, spent
    )


def test_waiting_is_not_part_of_the_duration():
    attempt = judged("PASSED", WAITING + granted(45))
    assert (attempt.seconds, attempt.waited, attempt.devices) == (15, 45, ("a",))


def test_an_unknown_status_is_an_error():
    assert judged("SOMETHING_NEW", granted()).outcome == "errored"


def test_a_signal_is_a_crash_and_the_excerpt_is_the_tests_own():
    attempt = judged("FAILED", f"{granted()}last words\n\njaxci: lease ended: signal=11\n")
    assert (attempt.outcome, attempt.message) == ("crashed", "killed by SIGSEGV")
    assert attempt.detail == "last words"


@pytest.mark.parametrize(
    ("status", "log", "options", "excuse"),
    [
        ("TIMEOUT", WAITING, {}, "waited"),
        ("TIMEOUT", WAITING + granted(20), {}, "waited"),
        ("TIMEOUT", WAITING + granted(0.1), {}, None),
        ("TIMEOUT", WAITING + granted(20), {"spent": ["waited"]}, None),
        ("FAILED", WAITING + granted(20), {}, None),
        ("FAILED", granted() + OOM, {}, "memory"),
        ("FAILED", granted() + OOM, {"shared": False}, None),
        ("FAILED", granted() + OOM, {"spent": ["memory"]}, None),
        ("FAILED", granted() + "gpusolverDnCreate(&handle) failed: internal error", {}, "memory"),
        ("FAILED", granted() + "Geqrf(h) failed: cuSolver allocation failed", {}, "memory"),
        ("FAILED", granted() + "failed to create cublas handle: the library", {}, "memory"),
        ("FAILED", granted() + "NCCL WARN Cuda failure 2 'out of memory'", {}, "memory"),
        ("FAILED", granted() + "jaxci: lease ended: signal=9\n", {}, "killed"),
        ("FAILED", granted() + "jaxci: lease ended: signal=9\n", {"spent": ["killed"]}, None),
        ("FAILED", granted() + "jaxci: lease ended: signal=11\n", {}, None),
        ("TIMEOUT", granted() + PAUSED, {}, "paused"),
        ("FAILED", granted() + PAUSED, {}, None),
        ("PASSED", granted() + OOM, {}, None),
        ("FAILED", granted(), {"broken": ["a"]}, "device"),
        ("FAILED", granted(), {"broken": ["b"]}, None),
    ],
)
def test_which_failures_are_excused(status, log, options, excuse):
    assert judged(status, log, **options).interference == excuse


@pytest.mark.parametrize(
    ("told", "backends", "reason"),
    [
        ("ext", ("cpu", "ext"), ""),
        ("ext", ("other",), "it computed only on other"),
        ("other", None, "its JAX_PLATFORMS is other"),
    ],
)
def test_only_its_own_backend_is_a_pass_for_a_declared_vendor(told, backends, reason):
    inventory = Inventory(Accelerator("acme"), (), platform="ext")
    attempt = Attempt(Outcome.PASSED, backends=backends)
    assert off_device(attempt, LeaseLog(platform=told), inventory).partition(",")[0] == reason


def test_one_rank_that_computed_only_on_the_cpu_takes_the_test_off_the_device():
    notes = ["watched yes", "backend cpu", "backend cuda", "rank 0:2:cuda", "rank 1:2:cpu"]
    log = granted() + "jaxci: lease ranks: 2\n"
    log += "".join(f"jaxci: lease used: {note}\n" for note in notes)
    attempt, cuda = judged("PASSED", log), Inventory(Accelerator.CUDA, ())
    assert "rank 1 computed only on cpu" in off_device(attempt, read_lease_log(log, log), cuda)
