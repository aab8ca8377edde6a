"""What every benchmark job has: its devices, their exclusive lease, and a place for its logs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from jaxci.bench.program import ProgramHost
from jaxci.bench.request import BenchmarkRequest, ComparisonRequest
from jaxci.bench.samples import Samples
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.devices.lockdir import open_ledger, owner_name
from jaxci.devices.platform import require_no_platform_override
from jaxci.devices.pool import open_pool
from jaxci.errors import MachineError
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.host.machine import measure, processor
from jaxci.job.rerun import vendor_variables
from jaxci.model import Need
from jaxci.results.directory import ResultsDirectory


class BenchSession:
    def __init__(
        self,
        config: Config,
        request: BenchmarkRequest | ComparisonRequest,
        results: ResultsDirectory,
        scratch: Path,
    ) -> None:
        self.config, self.request, self.scratch = config, request, scratch
        self._ledger = open_ledger(config.settings.lock_dir)
        self._pool = open_pool(config, self._ledger, probed=True)
        self.inventory = self._pool.inventory
        require_no_platform_override(config.environment, self.inventory)
        self.log_of = cache(lambda title: results.claim(results.new_log_name(title)))
        for notice in self.inventory.warnings():
            notify(notice)

    def blank_samples(self) -> Samples:
        machine = {"devices": self.inventory.describe(), "processor": processor()}
        machine["cores"] = f"{measure().cores} cores"
        variables = vendor_variables(self.config, self.inventory)
        return Samples(started=time.time(), machine=machine, software=variables)

    @contextmanager
    def leased(self, needs: Sequence[Need], sides: int) -> Iterator[ProgramHost]:
        if sides > 1 and not all(device.shareable for device in self.inventory.devices):
            raise MachineError(
                "These devices take one process at a time, and both sides must be alive together.",
                "Use `jaxci bench run` on each side, and `jaxci bench compare`.",
            )
        spec = self._pool.spec_for(Need(self._device_count(needs), exclusive=True))
        notice = "waiting for devices; `jaxci doctor` shows who holds them"
        lease = self._ledger.acquire(spec.request(f"{owner_name()} bench"), notice)

        def variables(environment: dict[str, str]) -> dict[str, str]:
            # The first side would otherwise take three quarters of each device.
            shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if sides > 1 else {}
            x64 = {"JAX_ENABLE_X64": "1"} if self.config.settings.enable_x64 else {}
            return spec.environment(lease, x64 | without_secrets(environment)) | shared

        notify(f"measuring on {spec.count} of {self.inventory.describe()}")
        try:
            pin = sides > 1 and self.config.project.bench.pin_threads
            yield ProgramHost(
                variables, lease.fd, self.scratch, self.log_of, self.request.timeout, pin
            )
        finally:
            self._ledger.release(lease)

    def _device_count(self, needs: Sequence[Need]) -> int | None:
        if self.request.devices:
            return values.count_or("all")(str(self.request.devices))
        if self.inventory.lost and any(need.devices != 1 for need in needs):
            return None  # All devices, which the pool refuses: fewer would give other times.
        counts = [need.devices or len(self._pool.group()) for need in needs]
        return min(max(counts, default=1), len(self._pool.group()))


@contextmanager
def open_session(
    config: Config, request: BenchmarkRequest | ComparisonRequest, results: ResultsDirectory
) -> Iterator[BenchSession]:
    with Cache(config.settings.cache_dir).scratch() as scratch:
        yield BenchSession(config, request, results, scratch)
