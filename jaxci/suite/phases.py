"""Runs a suite in phases: the tests that need one device, then those that need more."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.devices.ranks import lease_spec
from jaxci.errors import MachineError
from jaxci.host.listener import notify
from jaxci.model import (
    Cause,
    Need,
    Notice,
    Problem,
    Waiver,
    phase_of,
)
from jaxci.suite.backlog import Backlog
from jaxci.suite.collection import Collection, needs_own_process
from jaxci.suite.execution import Execution
from jaxci.suite.history import SuiteHistory
from jaxci.suite.journal import Journal
from jaxci.suite.listings import Listings
from jaxci.suite.messages import File
from jaxci.suite.pool import WorkerPool
from jaxci.suite.small_leases import SkipCheck
from jaxci.suite.worker_host import WaitMonitor, WorkerHost
from jaxci.text import plural


class SuiteWork(NamedTuple):
    """What carries over from one phase to the next."""

    collection: Collection
    execution: Execution
    history: SuiteHistory


class Phases:
    def __init__(self, host: WorkerHost, journal: Journal) -> None:
        self._host = host
        self._journal = journal
        self._solitary: set[File] = set()  # The files that each need a process of their own.
        self._listings: Listings | None = None

    def start_workers(self, need: Need) -> WorkerPool:
        """The workers of a new phase. With other devices, files may have other tests."""
        self._listings = Listings(self._host.config.settings.allows(Waiver.VARYING_PARAMETERS))
        return self._host.workers(
            need, self._journal, self._solitary, self._listings, may_fork=True
        )

    def isolate_where_needed(self, files: Sequence[File]) -> None:
        self._solitary.update(filter(needs_own_process, files))

    def run_phase(
        self, need: Need, files: Sequence[File], pool: WorkerPool, work: SuiteWork
    ) -> None:
        """Collects the files and runs their tests. Those with other needs wait for later."""
        journal = self._journal
        journal.activity = f"collecting {plural(len(files), 'file')}"
        work.collection.begin(need, files, pool.size)
        pool.work(work.collection)
        work.collection.expectations.settle_lost()
        work.execution.begin(need, files, work.history.forecast(), pool.size)
        journal.activity = ""
        left = plural(len(work.execution.backlog), "test")
        notify(f"{phase_of(need)} phase: {left}, {plural(pool.size, 'worker')}")
        pool.work(work.execution)
        while work.execution.begin_confirming(pool.size):
            pool.replace_workers()
            pool.work(work.execution)

    def run_later_phases(self, work: SuiteWork) -> None:
        """Call it once the first phase's workers have ended."""
        later, execution = work.collection.later, work.execution
        self._retry_on_whole_devices(Need(), execution)
        while later and not execution.stopped:
            need = min(later, key=lambda need: need.devices or float("inf"))
            if self._can_lease(need, files := later.pop(need)):
                with self.start_workers(need) as pool:
                    self.run_phase(need, files, pool, work)
                self._retry_on_whole_devices(need, execution)

    def _can_lease(self, need: Need, files: Sequence[File]) -> bool:
        try:
            lease_spec(self._host.pool, need)
        except MachineError as error:
            text = f"Tests in {files[0].id} cannot run. {error}"
            self._journal.recorder.emit(Problem(Cause.MACHINE, text))
            return False
        return True

    def _retry_on_whole_devices(self, need: Need, execution: Execution) -> None:
        """After the other workers have gone, since an exclusive lease would wait for them."""
        if execution.need_whole_device and not execution.stopped:
            execution.backlog, execution.shared = Backlog(execution.need_whole_device), False
            whole = replace(need, exclusive=True)
            with self._host.workers(
                whole, self._journal, listings=self._listings, may_fork=True
            ) as pool:
                pool.work(execution)

    def point_out_small_leases(self, files: Sequence[File]) -> None:
        host, journal = self._host, self._journal
        check = SkipCheck(journal.recorder.run, files, len(host.pool.group()))
        is_whole = not (journal.quarantine.broken or host.pool.inventory.lost)
        if len(host.pool.group()) > 1 and len(check.backlog) and is_whole:
            notify("checking whether skipped tests would run on all devices")
            host = host.with_setup(coverage="", operations="", capture="")._replace(jobs=1)
            monitor = WaitMonitor(journal.quarantine.check)
            with host.workers(Need(devices=None), monitor, self._solitary, may_fork=True) as pool:
                pool.work(check)
            journal.recorder.emit(*map(Notice, check.advice(host.spec.setup.marker)))
