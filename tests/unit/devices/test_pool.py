import pytest

from jaxci.devices.lockdir import open_ledger
from jaxci.devices.pool import fitting_at_once, open_pool
from jaxci.errors import MachineError
from jaxci.model import Need
from support.device_tools import H100, L4, install_nvidia_smi, uuid

GIB = 1024


@pytest.fixture
def pool_of(configure, tmp_path):
    def make(cards, **variables):
        install_nvidia_smi(tmp_path / "bin", cards)
        return open_pool(configure(**variables), open_ledger(tmp_path / "locks"))

    return make


@pytest.mark.parametrize(
    ("cards", "cap", "expected"),
    [
        ([L4], "12", 11),
        ([H100], "12", 12),
        ([H100], "auto", 39),
        ([L4, H100], "auto", 50),
        ([{**L4, "memory.used": "16000"}], "12", 3),
        ([{**L4, "memory.total": "[N/A]"}], "12", 8),
        ([{**L4, "compute_mode": "Exclusive_Process"}] * 2, "12", 2),
    ],
)
def test_how_many_default_tests_fit(pool_of, cards, cap, expected):
    spec = pool_of(cards, JAXCI_MAX_TESTS_PER_GPU=cap).spec_for(Need())
    assert fitting_at_once([spec], 1000) == expected


def test_admission_assumes_that_the_largest_start_first(pool_of):
    pool = pool_of([L4])
    assert fitting_at_once([pool.spec_for(Need()), pool.spec_for(Need(memory=18 * GIB))], 100) == 3


def test_a_large_need_is_offered_only_the_large_card(pool_of):
    candidates = pool_of([L4, H100]).spec_for(Need(memory=40 * GIB)).candidates
    assert [share.id for share in candidates] == [uuid(1)]


@pytest.mark.parametrize(
    ("need", "message"),
    [
        (Need(devices=3), "needs 3 devices, and at most 2"),
        (Need(memory=40 * GIB), "needs 40GiB on 1 of the devices"),
        (Need(devices=None, memory=20 * GIB), r"has 7034MiB \(others hold 16000MiB\)"),
    ],
)
def test_an_impossible_need_says_why(pool_of, need, message):
    with pytest.raises(MachineError, match=message):
        pool_of([L4, {**L4, "memory.used": "16000"}]).spec_for(need)


def test_a_need_beyond_assumed_memory_gets_the_whole_card(pool_of):
    (share,) = pool_of([{**L4, "memory.total": "[N/A]"}]).spec_for(Need(memory=90 * GIB)).candidates
    assert share.slots == 1


def test_memory_of_other_leases_is_not_counted_twice(pool_of, tmp_path):
    request = pool_of([L4]).spec_for(Need(memory=8 * GIB)).request("another run")
    open_ledger(tmp_path / "locks").acquire(request)
    (device,) = pool_of([{**L4, "memory.used": str(9 * GIB)}]).inventory.devices
    assert device.used_by_others == GIB


def test_exclusive_use_beside_a_foreign_process_is_not_alone(pool_of):
    candidates = (
        pool_of([L4, {**L4, "memory.used": "9000"}]).spec_for(Need(exclusive=True)).candidates
    )
    assert [share.alone for share in candidates] == [True, False]


def test_mig_instances_are_never_grouped(pool_of):
    pool = pool_of([{**H100, "mig.mode.current": "Enabled", "mig": ["1g.10gb"] * 3}])
    assert (len(pool.spec_for(Need()).candidates), pool.spec_for(Need(devices=None)).count) == (
        3,
        1,
    )


def test_a_need_for_all_devices_is_not_met_without_a_lost_one(pool_of):
    cards = [L4, {**L4, "memory.used": "[GPU is lost]"}]
    pool = pool_of(cards)
    assert [share.id for share in pool.spec_for(Need()).candidates] == [uuid(0)]
    assert not pool.has_one_device()
    with pytest.raises(MachineError, match="needs all devices, and GPU 1 is lost"):
        pool.spec_for(Need(devices=None))
    assert pool_of(cards, JAXCI_ACCELERATOR_COUNT=1).spec_for(Need(devices=None)).count == 1


@pytest.mark.parametrize(
    ("need", "inherited", "fraction"),
    [
        (Need(memory=16 * GIB), {}, None),
        (Need(exclusive=True), {}, None),
        (Need(memory=20 * GIB), {}, "0.89"),
        (Need(memory=20 * GIB, exclusive=True), {}, "0.89"),
        (Need(memory=20 * GIB), {"XLA_CLIENT_MEM_FRACTION": ".95"}, None),
    ],
)
def test_a_large_lease_raises_the_limit_of_jax(pool_of, tmp_path, need, inherited, fraction):
    spec = pool_of([L4]).spec_for(need)
    lease = open_ledger(tmp_path / "locks").acquire(spec.request("test"))
    variables = spec.environment(lease, inherited)
    assert variables.get("XLA_PYTHON_CLIENT_MEM_FRACTION") == fraction
    assert not fraction or variables["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
