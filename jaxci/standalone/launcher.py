"""What Bazel's --run_under starts: leases devices for one test, then runs it.

`jaxci test` leaves each test's lease spec in a session directory. What happened goes into the
test's own log as `jaxci: lease` lines, because the log is cached along with the result.
"""

import _signal
import marshal
import posix
import time

from . import linux, output_limit
from .bazel_evidence import BazelEvidence
from .lease_spec import DeviceShare, LeaseSpec
from .ledger import Lease, Ledger
from .supervisor import Supervisor, say
from .visibility import Visibility

TYPE_CHECKING = False  # typing takes too long to import.
if TYPE_CHECKING:
    from collections.abc import Callable

SPECS, LOCK, SUSPECT, BROKEN = "specs", "lock", "suspect.", "broken."
POISONED = "poisoned."  # The device becomes suspect once the process that is on it has ended.
_MACHINE_ERROR = 36
_PAUSE_SECONDS = 1.0
EARLY_EXIT = (
    "it exited with 0 before its end, and left TEST_PREMATURE_EXIT_FILE behind. "
    "Find what calls exit, or set JAXCI_ALLOW=early-exit"
)


class _Refused(Exception):
    pass


class _TestSupervisor(Supervisor):
    """Supervises a Bazel test, or without `evidence` a suite's worker."""

    def __init__(
        self,
        ledger: Ledger,
        lease: Lease | None,
        session: str,
        environment: dict[str, str],
        max_output: int,
        evidence: BazelEvidence | None,
        suspects_failures: bool,
    ) -> None:
        super().__init__(ledger, lease)
        self._session = session
        self._environment = environment
        self._max_output = max_output  # MiB
        self._evidence = evidence
        self._suspects_failures = suspects_failures
        self._too_much_output = False
        self._paused = False
        self._last_seen_running = time.monotonic()

    def poll(self, pid: int) -> None:
        if self._evidence:
            self._notice_pause(pid)
        else:  # Bazel would read and copy the holes, but jaxci reads only the ends.
            output_limit.free_middle()
        if output_limit.disk_bytes() > self._max_output << 20:
            self._too_much_output = True
            linux.send(pid, _signal.SIGKILL)

    def _notice_pause(self, pid: int) -> None:
        """Logs a pause as soon as it is seen, since Bazel's timeout may kill this process next."""
        now = time.monotonic()
        if now - self._last_seen_running > _PAUSE_SECONDS and not self._paused:
            self._paused = True
            say("lease paused: the test was stopped for a while")
        if not linux.is_stopped(pid):
            self._last_seen_running = now

    def ended(self, status: int) -> int:
        number = _fatal_signal(status)
        is_suspect = number or self.stopped or (status and self._suspects_failures)
        # Marked before the release, so that no other test starts here ahead of the probe.
        for device in filter(None, self._environment["JAXCI_LEASED_DEVICES"].split(",")):
            if _unmark(self._session, POISONED, device) or is_suspect:
                mark(self._session, SUSPECT, device)
        if self._too_much_output:
            output_limit.keep_start()
        failure = ""
        if self._evidence:
            status, failure = self._evidence.finish(status)
        failure = failure or self._failure(status)
        if failure or number:
            posix.write(2, b"\n")
            say(f"lease failed: {failure}" if failure else f"lease ended: signal={number}")
        return 1 << 8 if failure else status

    def _failure(self, status: int) -> str:
        if self._too_much_output:
            return f"it printed more than {self._max_output} MiB, which is JAXCI_MAX_TEST_OUTPUT"
        unfinished = self._environment.get("TEST_PREMATURE_EXIT_FILE", "")
        allowed = "early-exit" in self._environment.get("JAXCI_ALLOW", "")
        if status == 0 and self._evidence and posix.access(unfinished, posix.F_OK) and not allowed:
            return EARLY_EXIT
        return ""


def _fatal_signal(status: int) -> int:
    if posix.WIFSIGNALED(status):
        return posix.WTERMSIG(status)
    # A wrapper script reports its child's signal as 128 plus the number.
    number = posix.WEXITSTATUS(status) - 128
    return number if 0 < number < 32 else 0


def mark(session: str, state: str, device: str) -> None:
    posix.close(posix.open(f"{session}/{state}{device}", posix.O_WRONLY | posix.O_CREAT, 0o600))


def _unmark(session: str, state: str, device: str) -> bool:
    try:
        posix.unlink(f"{session}/{state}{device}")
    except OSError:
        return False
    return True


def marked(session: str, state: str) -> list[str]:
    return [name[len(state) :] for name in posix.listdir(session) if name.startswith(state)]


def main(
    session: str,
    command: list[str],
    environment: dict[str, str] | None = None,
    may_fork: "Callable[[dict[str, str]], bool] | None" = None,
) -> None:
    """If `may_fork` accepts the lease's environment, a child raises Forked in its place."""
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    environment = environment or linux.original_environment()
    target = environment.get("TEST_TARGET", "")
    try:
        ledger, spec, owner, (max_output, under_bazel, has_probe) = _load(session, target)
        spec, lease, waited = _acquire(ledger, spec, session, f"{owner} {target}")
    except (OSError, _Refused) as error:
        say(f"lease refused: {error}")
        posix._exit(_MACHINE_ERROR)
    if lease:
        environment = spec.environment(lease, environment)
        devices, platform = environment["JAXCI_LEASED_DEVICES"], _platform(environment)
        say(f"lease granted: devices={devices} waited={waited:.3f} need={spec.need} on={platform}")
    else:
        environment = spec.visibility.apply(environment, [], [], alone=True)
        say("lease granted: devices= waited=0.0 need=none on=any")
    if lease and spec.ranks:
        from .ranks.plan import BAZEL, SUITE, RankPlan  # Slow to import.

        say(f"lease ranks: {spec.ranks}")
        command = RankPlan.of(BAZEL if under_bazel else SUITE, spec, lease).runner_command(command)
    else:  # As when a rank of an outer jaxci runs these tests.
        environment.pop("JAXCI_RANK", None)
        environment.pop("JAXCI_PROCESSES", None)
    evidence = BazelEvidence(session, command, environment) if under_bazel else None
    supervisor = _TestSupervisor(
        ledger, lease, session, environment, max_output, evidence, under_bazel and has_probe
    )
    supervisor.forks = bool(may_fork and not spec.ranks and may_fork(environment))
    supervisor.run(command, environment)


def _platform(environment: dict[str, str]) -> str:
    """The platform that JAX is told to use, or `any` for a test that may choose."""
    if environment.get("JAXCI_REQUIRE_PLATFORM") == "0":
        return "any"
    return environment["JAX_PLATFORMS"].partition(",")[0].strip()


def _load(session: str, target: str) -> tuple[Ledger, LeaseSpec, str, tuple[int, bool, bool]]:
    with open(f"{session}/{SPECS}", "rb", buffering=0) as file:
        path, identity, owner, specs, targets, options = marshal.loads(file.read())
    # Bazel's versions differ in how many @ start a label.
    index = targets.get(target.lstrip("@"))
    if index is None:
        raise _Refused(f"jaxci planned no devices for {target}. Start it with `jaxci test`.")
    visibility, need, count, rows, ranks = specs[index]
    shares = [DeviceShare(*row) for row in rows]
    spec = LeaseSpec(Visibility(*visibility), need, count, shares, ranks)
    return _open_shared(path, identity), spec, owner, options


def _open_shared(path: str, identity: tuple[int, int]) -> Ledger:
    try:
        ledger = Ledger(path, say)
        if ledger.identity() == identity and posix.access(path, posix.W_OK):
            return ledger
    except OSError:
        pass
    raise _Refused(
        f"the lock directory {path} is not shared with this test's sandbox, so a lease would "
        "protect nothing. Set JAXCI_LOCK_DIR to a directory that the sandbox can write."
    )


def _acquire(
    ledger: Ledger, spec: LeaseSpec, session: str, owner: str
) -> tuple[LeaseSpec, Lease | None, float]:
    """A lease on devices that have not failed a health probe, and the time that it took."""
    waited = 0.0
    if not spec.count:
        return spec, None, waited
    while True:
        broken = marked(session, BROKEN)
        spec = spec.without(broken)
        if len(spec.candidates) < spec.count:
            raise _Refused(f"too few healthy devices are left; out of use: {', '.join(broken)}")
        lease = ledger.acquire(spec.request(owner), f"lease waiting: need={spec.need}")
        waited += lease.waited + _await_probe(session, spec.ids(lease))
        if set(spec.ids(lease)).isdisjoint(marked(session, BROKEN)):
            return spec, lease, waited
        ledger.release(lease)


def _await_probe(session: str, ids: list[str]) -> float:
    started, waited = time.monotonic(), 0.0
    lock = f"{session}/{LOCK}"  # Held while the job that would run the probe is still there.
    while not set(ids).isdisjoint(marked(session, SUSPECT)) and linux.is_locked(lock):
        if not waited:
            say("lease waiting: for a health probe")
        time.sleep(0.02)
        waited = time.monotonic() - started
    return waited
