import shutil
import subprocess
import sys

import pytest

from jaxci.devices.lockdir import open_ledger
from jaxci.devices.pool import open_pool
from jaxci.devices.session import Session
from jaxci.devices.testlog import read_lease_log
from jaxci.model import Need


@pytest.fixture
def session(configure):
    config = configure(JAXCI_ACCELERATOR="simulated", JAXCI_ACCELERATOR_COUNT=2)
    ledger, session = open_ledger(config.settings.lock_dir), Session(config)
    with session.opened():
        session.publish(ledger, {"@@//:t": open_pool(config, ledger).spec_for(Need())})
        yield session


def launch(session, script, target="//:t"):
    command = [*session.launcher_command(), "/bin/sh", "-c", script]
    result = subprocess.run(command, env={"TEST_TARGET": target}, capture_output=True, text=True)
    return result, read_lease_log(result.stderr, result.stderr)


def test_the_log_names_the_lease(session):
    result, log = launch(session, "echo $JAXCI_LEASED_DEVICES; exit 7")
    assert (result.returncode, result.stdout, log.devices) == (7, "sim-0\n", ("sim-0",))
    assert session.suspects() == []


def test_a_crash_marks_the_device_for_a_probe(session):
    result, log = launch(session, "kill -SEGV $$")
    assert (result.returncode, log.signal, session.suspects()) == (-11, 11, ["sim-0"])


def test_broken_devices_are_not_leased(session):
    session.settle("sim-0", broken=True)
    assert launch(session, "true")[1].devices == ("sim-1",)
    session.settle("sim-1", broken=True)
    result, log = launch(session, "echo ran")
    assert (result.returncode, result.stdout) == (36, "")
    assert "too few healthy devices" in log.refusal


def test_a_lock_directory_that_is_not_the_shared_one_is_refused(session, tmp_path):
    session.ledger_path.rename(tmp_path / "the real one")
    shutil.copytree(tmp_path / "the real one", session.ledger_path)
    result, log = launch(session, "echo ran")
    assert (result.returncode, result.stdout) == (36, "")
    assert "is not shared" in log.refusal


def test_an_unplanned_test_is_refused(session):
    assert "planned no devices for //:other" in launch(session, "true", "//:other")[1].refusal


def test_the_launcher_loads_no_python_source_but_its_own(session):
    """Its start-up time rests on this, and so does running where jaxci is not installed."""

    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *arguments]
        log = subprocess.run(command, env={"TEST_TARGET": "//:t"}, capture_output=True, text=True)
        return {line.split("|")[-1].strip() for line in log.stderr.splitlines() if "|" in line}

    added = imported(*session.launcher_command()[1:], "/bin/true") - imported("-IS", "-c", "")
    assert "standalone.launcher" in added
    foreign = {name for name in added if not name.startswith("standalone")}
    assert foreign <= {"fcntl", "_ctypes", "_socket", "_struct"}
