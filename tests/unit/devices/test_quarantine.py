import time

import pytest

from jaxci.devices.discovery import discover
from jaxci.devices.session import Session
from jaxci.host.listener import Progress
from jaxci.job.quarantine import Quarantine
from jaxci.model import Context
from jaxci.results.events import Recorder
from jaxci.results.run import Run
from support.device_tools import ACME, ACME_HEALTH, install_acme_smi

CARD = ("acme-0",)


@pytest.fixture
def quarantine(configure, tmp_path):
    path = install_acme_smi(tmp_path / "bin")
    config = configure(ACME + ACME_HEALTH, PATH=path, JAXCI_ACCELERATOR="acme")
    inventory = discover(config)
    with (tmp_path / "events").open("wb") as file, Progress() as progress:
        recorder = Recorder(file, Run(Context("test", "0", 0.0, inventory)))
        yield Quarantine(config, inventory, Session(config), recorder, progress)


def test_a_reset_excuses_the_tests_beside_the_first_crash_and_no_later_one(quarantine, tmp_path):
    (tmp_path / "bin/wedged.0").touch()
    quarantine.check(CARD)
    assert quarantine.broken == []
    assert quarantine.excusing("culprit", CARD, 0.0, crashed=True) == []
    assert quarantine.excusing("beside", CARD, 0.0, crashed=True) == ["acme-0"]
    assert quarantine.excusing("elsewhere", ("acme-1",), 0.0, crashed=False) == []
    assert quarantine.excusing("later", CARD, time.time(), crashed=False) == []


def test_a_card_is_given_up_if_its_reset_does_not_help(quarantine, tmp_path):
    for name in ("wedged.0", "beyond_repair"):
        (tmp_path / "bin" / name).touch()
    quarantine.check(CARD)
    assert (quarantine.broken, (tmp_path / "bin/resets").read_text()) == (["acme-0"], "0\n")
