"""Where a suite's workers run: their interpreter, their leases and their limits."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.pool import Pool, fitting_at_once
from jaxci.devices.ranks import lease_spec
from jaxci.devices.session import Session
from jaxci.errors import MachineError
from jaxci.host.listener import notify
from jaxci.model import Need
from jaxci.standalone.ledger import Ledger
from jaxci.suite.attempts import excerpt
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.forking import ForkServer
from jaxci.suite.listings import Listings
from jaxci.suite.messages import Answer, AttemptReport, File, JaxImported, Loaded, Role
from jaxci.suite.pool import PoolMonitor, WorkerPool
from jaxci.suite.slot import AttemptContext, Timeouts
from jaxci.suite.worker import Worker, WorkerSpec

_TARGET = "suite"


class WorkerHost(NamedTuple):
    config: Config
    pool: Pool
    ledger: Ledger
    session: Session
    spec: WorkerSpec
    timeouts: Timeouts
    jobs: int
    forks: ForkServer

    def workers(
        self,
        need: Need,
        monitor: PoolMonitor,
        solitary: Collection[File] = (),
        listings: Listings | None = None,
        may_fork: bool = False,
    ) -> WorkerPool:
        spec, lease = self.spec_under_lease(need), lease_spec(self.pool, need)
        size = fitting_at_once([lease], max(1, self.jobs // (lease.ranks or 1)))
        forks = self.forks if may_fork and not lease.ranks else None
        return WorkerPool(spec, size, self.timeouts, monitor, solitary, listings, forks)

    def spec_under_lease(self, need: Need) -> WorkerSpec:
        self.session.publish(self.ledger, {_TARGET: lease_spec(self.pool, need)}, for_bazel=False)
        return self.spec._replace(environment={**self.spec.environment, "TEST_TARGET": _TARGET})

    def with_setup(self, **changes: object) -> "WorkerHost":
        return self._replace(spec=self.spec._replace(setup=replace(self.spec.setup, **changes)))


def require_start(ending: AttemptReport, context: AttemptContext) -> None:
    """A worker that never got as far as Python would fail every test alike."""
    if not context.devices:
        raise MachineError(
            f"A worker could not start ({ending.message}): {ending.output.strip()[-1000:]}",
            "Run `jaxci doctor`, and check --python.",
        )


class Query:
    """One task that is about no file: a smoke test, finding the files, or combining coverage."""

    def __init__(self, role: Role = Role.TESTS) -> None:
        self.backlog = Backlog([Task(role=role)])
        self.answer: Answer | None = None
        self.ending = ""

    def listed(self, file: File) -> list[str]:
        return []

    def answered(self, task: Task, answer: Answer) -> None:
        self.answer = answer

    def reported(self, task: Task, report: AttemptReport, context: AttemptContext) -> None:
        require_start(report, context)
        if context.killed:
            raise MachineError(
                f"A worker was twice {report.message}, before any test had run.",
                "Find what kills it. The kernel's log tells if memory ran out.",
            )
        lines = [line for line in excerpt(report).splitlines() if not line.startswith("===")]
        self.ending = "\n".join([f"{report.message}.", *lines])


class WaitMonitor:
    """For workers whose results are not a run's. It says when they wait for a lease.

    After a worker has crashed, the next one gets no lease until `probe` has cleared the device.
    """

    def __init__(self, probe: Callable[[], None]) -> None:
        self._probe = probe
        self._said = False

    def tick(self, waiting: bool) -> None:
        self._probe()
        if waiting and not self._said:
            self._said = True
            notify("waiting for devices; `jaxci doctor` shows who holds them")

    def observed(self, message: JaxImported | Loaded) -> None:
        pass

    def session_ended(self, worker: Worker, ending: AttemptReport) -> None:
        pass

    def session_lost(self) -> None:
        pass
