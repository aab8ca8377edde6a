import subprocess

import pytest

from jaxci.devices.discovery import discover
from jaxci.devices.health import probe
from jaxci.errors import MachineError
from jaxci.model import Accelerator
from support.device_tools import H100, L4, install_nvidia_smi, install_script, uuid

SPLIT = {**H100, "mig.mode.current": "Enabled", "mig": ["3g.40gb", "1g.10gb"]}


@pytest.fixture
def machine(configure, tmp_path):
    def find(cards, unknown_fields=(), **variables):
        install_nvidia_smi(tmp_path / "bin", cards, unknown_fields)
        return discover(configure(**variables))

    return find


def ids(inventory):
    return [device.id for device in inventory.devices]


def test_mixed_cards_keep_their_own_facts(machine):
    found = machine([{**L4, "memory.used": "700"}, H100])
    facts = [(d.memory, d.used_by_others, d.architecture) for d in found.devices]
    assert facts == [(23034, 700, "8.9"), (81559, 0, "9.0")]
    assert found.describe() == (
        "1 x NVIDIA H100 80GB HBM3 + 1 x NVIDIA L4 (cuda, driver 580.65.06)"
    )


@pytest.mark.parametrize("text", ["[N/A]", "[Insufficient Permissions]", "[Not Supported]"])
def test_unknown_memory_is_no_error(machine, text):
    (device,) = machine([{**L4, "memory.total": text, "memory.used": text}]).devices
    assert (device.memory, device.used_by_others) == (None, 0)


def test_a_driver_without_the_newer_fields(machine):
    (device,) = machine([{**L4, "name": "Odd, Old"}], unknown_fields=["compute_cap"]).devices
    assert (device.model, device.memory, device.architecture) == ("Odd, Old", 23034, "")


def test_a_card_in_exclusive_mode_is_not_shared(machine):
    assert not machine([{**L4, "compute_mode": "Exclusive_Process"}]).devices[0].shareable


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("3,1", [3, 1]),
        (" 2 , 0 ", [2, 0]),
        (f"{uuid(2)},0", [2, 0]),
        (uuid(3)[:8], [3]),
        ("1,1", [1]),
        ("0,-1,2", [0]),
        ("1,9,2", [1]),
    ],
)
def test_the_inherited_list_is_the_whole_world(machine, visible, expected):
    assert ids(machine([L4] * 4, CUDA_VISIBLE_DEVICES=visible)) == [uuid(n) for n in expected]


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles", "GPU-"])
def test_a_list_of_no_devices_never_falls_back(machine, visible):
    with pytest.raises(MachineError, match="No cuda device is visible: CUDA_VISIBLE_DEVICES"):
        machine([L4] * 2, toml="devices.allow_simulated = true", CUDA_VISIBLE_DEVICES=visible)


def test_mig_instances_replace_their_card(machine):
    found = machine([SPLIT, H100])
    assert ids(found) == ["MIG-00aa-bb", "MIG-01aa-bb", uuid(1)]
    assert [device.memory for device in found.devices] == [38146, 9536, 81559]


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("MIG-01aa-bb", "MIG-01aa-bb"),
        ("0", "MIG-00aa-bb"),
        (uuid(0), "MIG-00aa-bb"),
        ("1", uuid(1)),
    ],
)
def test_visibility_with_mig(machine, visible, expected):
    assert ids(machine([SPLIT, H100], CUDA_VISIBLE_DEVICES=visible)) == [expected]


_LIBCUDA = """
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = 1 - ordinal; return 0; }
int cuDeviceGetUuid(char* uuid, int device) {
  memcpy(uuid, "\\0\\xc0\\xff\\xee\\0\\0\\x40\\0\\x80\\0\\0\\0\\0\\0\\0\\0", 16);
  uuid[0] = device * 0x11;
  uuid[15] = device;
  return 0;
}
"""


def test_ordinals_of_mixed_cards_follow_cuda_not_the_bus(machine, tmp_path, compiler):
    command = [compiler, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=_LIBCUDA, text=True, check=True)
    variables = {"CUDA_VISIBLE_DEVICES": "0", "LD_LIBRARY_PATH": tmp_path}
    assert ids(machine([L4, H100], **variables)) == [uuid(1)]
    assert ids(machine([L4, H100], CUDA_DEVICE_ORDER="PCI_BUS_ID", **variables)) == [uuid(0)]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'Failed to initialize NVML: version mismatch'; exit 18", "exit 18: Failed to init"),
        ("echo 'No devices were found'; exit 6", "exit 6: No devices were found"),
        ("echo '<html>'", "it printed '<html>'"),
        ("sleep 600", "no answer in 1 s"),
    ],
)
def test_a_broken_driver_never_falls_back(configure, tmp_path, script, message):
    path = install_script(tmp_path / "bin", "nvidia-smi", script)
    timeout = 1 if "sleep" in script else 60
    with pytest.raises(MachineError, match=message):
        discover(
            configure("devices.allow_simulated = true", PATH=path, JAXCI_DEVICE_TIMEOUT=timeout)
        )


def test_the_count_takes_the_first_and_cannot_invent_devices(machine):
    assert ids(machine([L4] * 3, JAXCI_ACCELERATOR_COUNT=2)) == [uuid(0), uuid(1)]
    with pytest.raises(MachineError, match="is 4, but there is only 3 x NVIDIA L4"):
        machine([L4] * 3, JAXCI_ACCELERATOR_COUNT=4)


def test_the_probe_finds_a_lost_card(machine, configure, tmp_path):
    found = machine([L4] * 2)
    (tmp_path / "bin" / uuid(1)).touch()
    healthy, lost = (probe(configure(), found.accelerator, device) for device in found.devices)
    assert healthy is None
    assert "GPU is lost" in lost


@pytest.mark.parametrize(
    ("visible", "expected", "is_missed"),
    [
        (None, [0, 2], True),
        ("2,0", [2, 0], False),
        ("1,2", [2], True),
        (uuid(2), [2], False),
        (f"{uuid(1)},{uuid(0)}", [0], True),
    ],
)
def test_a_lost_card_blocks_no_other(machine, tmp_path, visible, expected, is_missed):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / uuid(1)).touch()
    found = machine([L4] * 3, **({"CUDA_VISIBLE_DEVICES": visible} if visible else {}))
    assert ids(found) == [uuid(n) for n in expected]
    assert [text[:13] for text in found.lost] == (["GPU 1 is lost"] if is_missed else [])


def test_a_card_that_needs_a_reset_is_lost(machine):
    broken = {**L4, "memory.used": "[GPU requires reset]"}
    assert ids(machine([broken, L4])) == [uuid(1)]
    with pytest.raises(MachineError, match="No cuda device is visible: GPU 0 is lost"):
        machine([broken])
    with pytest.raises(MachineError, match=r"COUNT is 2, but .* GPU 0 is lost"):
        machine([broken, L4], JAXCI_ACCELERATOR_COUNT=2)


def test_a_mig_instance_is_healthy_beside_a_lost_card(machine, configure, tmp_path):
    instance = machine([SPLIT, H100]).devices[0]
    (tmp_path / "bin" / uuid(1)).touch()
    assert ids(machine([SPLIT, H100])) == ["MIG-00aa-bb", "MIG-01aa-bb"]
    assert probe(configure(), Accelerator.CUDA, instance) is None


PROHIBITED = {**H100, "compute_mode": "Prohibited"}
DESKTOP = {**L4, "display_active": "Enabled"}


@pytest.mark.parametrize(
    ("cards", "reason"),
    [
        ([PROHIBITED, L4], "its compute mode is Prohibited"),
        ([PROHIBITED, DESKTOP], "its compute mode is Prohibited"),
        ([DESKTOP, H100], "it only drives a display"),
        ([{**L4, "name": "NVIDIA DGX Display"}, L4], "it only drives a display"),
    ],
)
def test_a_card_that_is_not_for_compute_is_left_out(machine, cards, reason):
    found = machine(cards)
    assert (ids(found), found.lost) == ([uuid(1)], ())
    assert reason in found.notices[0]


def test_a_display_card_is_used_if_it_is_named_or_as_good(machine):
    assert ids(machine([DESKTOP, L4])) == [uuid(0), uuid(1)]
    assert ids(machine([DESKTOP, H100], CUDA_VISIBLE_DEVICES=uuid(0))) == [uuid(0)]


def test_a_prohibited_card_keeps_its_ordinal(machine):
    assert ids(machine([PROHIBITED, H100, H100], CUDA_VISIBLE_DEVICES="0,1")) == [uuid(1)]
