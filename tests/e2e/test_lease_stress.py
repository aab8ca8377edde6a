"""Real launchers under random kills, judged only by what their children wrote down."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from jaxci.devices.lockdir import entries, open_ledger
from jaxci.devices.pool import open_pool
from jaxci.devices.session import Session
from jaxci.model import Need

CAPACITY, SLOTS, JOBS, KILLS = 16384, 3, 120, 30
NEEDS = [
    Need(1, 2048),
    Need(1, 7000),
    Need(1, 12000),
    Need(2, 6000),
    Need(3, 9000),
    Need(1, exclusive=True),
    Need(None, exclusive=True),
]
# The beats come from a leaked child, so a survivor would go on writing after its lease.
CHILD = """
(while :; do echo "$1 $JAXCI_LEASED_DEVICES"; sleep 0.01; done >>beats) &
echo "$1 $JAXCI_LEASED_DEVICES" >>beats
sleep "$2"
"""


def kill_part_of(launcher, rng):
    """Kills the outer supervisor, the inner one or the command."""
    with suppress(psutil.NoSuchProcess):
        chain = [psutil.Process(launcher.pid)]
        while len(chain) < 3 and (children := chain[-1].children()):
            chain.append(children[0])
        rng.choice(chain).send_signal(signal.SIGKILL)


def overloads(beats, needs):
    """A job was on its devices at least from its first line in the file to its last."""
    last = {job: number for number, (job, _) in enumerate(beats)}
    present, most = {}, 0
    for number, (job, devices) in enumerate(beats):
        for device in devices:
            present.setdefault(device, set()).add(job)
            there = [needs[other] for other in present[device]]
            most = max(most, len(there))
            if len(there) > SLOTS or sum(need.memory or CAPACITY for need in there) > CAPACITY:
                yield device, sorted(present[device])
            if number == last[job]:
                present[device].remove(job)
    assert most > 1, "nothing shared a device, so this proved little"


@pytest.mark.parametrize("seed", [1, 2])
def test_no_device_is_overloaded_and_every_request_is_served(configure, tmp_path, seed):
    rng = random.Random(seed)
    config = configure(JAXCI_ACCELERATOR="simulated", JAXCI_MAX_TESTS_PER_GPU=SLOTS)
    ledger, session = open_ledger(config.settings.lock_dir), Session(config)
    pool = open_pool(config, ledger)
    with session.opened():
        session.publish(ledger, {str(need): pool.spec_for(need) for need in NEEDS})
    needs = [rng.choice(NEEDS) for _ in range(JOBS)]
    launchers = [
        subprocess.Popen(
            [*session.launcher_command(), "sh", "-c", CHILD, "sh", str(job), f"{rng.random() / 8}"],
            env={"TEST_TARGET": str(need), "PATH": os.defpath},
            cwd=tmp_path,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for job, need in enumerate(needs)
    ]
    killed = set()
    for _ in range(KILLS):
        time.sleep(rng.random() / 20)
        # The oldest are those that run, so this hits holders and waiters alike.
        alive = [job for job in range(JOBS) if launchers[job].poll() is None and job not in killed]
        if alive:
            killed.add(job := rng.choice(alive[:8]))
            kill_part_of(launchers[job], rng)
    statuses = [launcher.wait(300) for launcher in launchers]

    lines = [line.split() for line in (tmp_path / "beats").read_text().splitlines()]
    beats = [(int(job), devices.split(",")) for job, devices in lines]
    assert list(overloads(beats, needs)) == []
    assert all(len(set(devices)) == (needs[job].devices or 4) for job, devices in beats)
    spared = set(range(JOBS)) - killed
    assert spared <= {job for job, _ in beats}
    assert {statuses[job] for job in spared} == {0}
    assert -signal.SIGKILL in statuses
    assert entries(ledger) == []
