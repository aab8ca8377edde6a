"""The launcher's start-up, and how well leases fill four simulated devices."""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.harness.timing import medians, row
from jaxci.config.load import load_config
from jaxci.devices.lockdir import open_ledger
from jaxci.devices.pool import open_pool
from jaxci.devices.session import Session
from jaxci.model import Need

DEVICES, CAPACITY, JOBS = 4, 16384, 200
MIX = {
    Need(1, 2048): 45,
    Need(1, 4096): 25,
    Need(1, 8192): 15,
    Need(2, 4096): 7,
    Need(1, exclusive=True): 5,
    Need(DEVICES, exclusive=True): 3,
}
# Knowing nothing of memory, a slot lock is safe only with one slot on a device. It polls where
# the usual script fails, and takes several devices in order so that it cannot deadlock.
FLOCK = """
if (( $1 == 1 )); then
  while :; do for d in 0 1 2 3; do exec 9>"$d"; flock -n 9 && break 2; done; sleep 0.5; done
else
  for (( d = 0; d < $1; d++ )); do exec {fd}>"$d"; flock "$fd"; done
fi
exec sleep "$2"
"""


class Job(NamedTuple):
    need: Need
    seconds: float


def workload(count: int, seed: int) -> list[Job]:
    rng = random.Random(seed)
    return [
        Job(need, rng.uniform(0.2, 0.8)) for need in rng.choices([*MIX], [*MIX.values()], k=count)
    ]


def lower_bound(jobs: Sequence[Job]) -> float:
    """No schedule beats one in which every byte of every device is always leased."""
    area = sum(j.seconds * (j.need.devices or DEVICES) * (j.need.memory or CAPACITY) for j in jobs)
    return area / (DEVICES * CAPACITY)


class Bench:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        variables = {"JAXCI_ACCELERATOR": "simulated", "JAXCI_LOCK_DIR": str(directory / "locks")}
        config = load_config({**variables, "JAXCI_CACHE_DIR": str(directory)}, directory)
        ledger, session = open_ledger(config.settings.lock_dir), Session(config)
        pool = open_pool(config, ledger)
        with session.opened():
            session.publish(ledger, {str(need): pool.spec_for(need) for need in MIX})
        self.launcher = session.launcher_command()

    def start(self, command: list[str], need: Need) -> "subprocess.Popen[bytes]":
        environment = {"PATH": os.defpath, "TEST_TARGET": str(need)}
        return subprocess.Popen(
            command, env=environment, cwd=self.directory, stderr=subprocess.DEVNULL
        )

    def leased(self, job: Job) -> list[str]:
        return [*self.launcher, "sleep", str(job.seconds)]

    def makespan(self, jobs: Sequence[Job], command: Callable[[Job], list[str]]) -> float:
        """From the first start to the last end, with every job submitted at once."""
        started = time.perf_counter()
        processes = [self.start(command(job), job.need) for job in jobs]
        if {process.wait() for process in processes} != {0}:
            raise SystemExit("a job failed")
        return time.perf_counter() - started


def start_up(bench: Bench) -> None:
    commands = {
        "python -I -S": [*bench.launcher[:3], "-c", ""],
        "true": ["true"],
        "launched": [*bench.launcher, "true"],
    }

    def runner(command: list[str]) -> Callable[[], int]:
        return lambda: bench.start(command, next(iter(MIX))).wait()

    times = medians({name: runner(command) for name, command in commands.items()}, rounds=300)
    row("a bare python -I -S", times["python -I -S"], times["python -I -S"])
    row("what the launcher adds", times["launched"] - times["true"], times["python -I -S"])


def with_flock(job: Job) -> list[str]:
    return ["bash", "-c", FLOCK, "bash", str(job.need.devices), str(job.seconds)]


def scheduling(bench: Bench) -> None:
    for seed in range(3):
        jobs = workload(JOBS, seed)
        row(f"{JOBS} jobs, seed {seed}", bench.makespan(jobs, bench.leased), lower_bound(jobs))
    jobs = workload(JOBS, 0)
    row(f"{JOBS} jobs, seed 0, flock", bench.makespan(jobs, with_flock), lower_bound(jobs))
    once = bench.makespan(jobs, bench.leased)
    row(f"{10 * JOBS} jobs, against {JOBS}", bench.makespan(jobs * 10, bench.leased), once)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(Path(directory))
        start_up(bench)
        scheduling(bench)


if __name__ == "__main__":
    main()
