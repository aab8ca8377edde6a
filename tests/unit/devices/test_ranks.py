import pytest

from jaxci.devices.discovery import discover
from jaxci.devices.pool import Pool
from jaxci.devices.ranks import lease_spec
from jaxci.errors import MachineError
from jaxci.model import Need


@pytest.fixture
def pool(configure):
    config = configure(JAXCI_ACCELERATOR="simulated", JAXCI_ACCELERATOR_COUNT=5)
    return Pool(discover(config), config.settings)


@pytest.mark.parametrize(
    ("processes", "devices", "ranks", "leased"),
    [(0, 2, 0, 2), (1, 1, 1, 1), (2, None, 2, 4), (None, 2, 2, 4), (None, None, 5, 5)],
)
def test_the_devices_are_divided_evenly(pool, processes, devices, ranks, leased):
    spec = lease_spec(pool, Need(devices, processes=processes))
    assert (spec.ranks, spec.count) == (ranks, leased)


def test_all_processes_are_not_one_just_because_they_are_large(pool):
    with pytest.raises(MachineError, match="2 processes with 3 devices each"):
        lease_spec(pool, Need(3, processes=None))
