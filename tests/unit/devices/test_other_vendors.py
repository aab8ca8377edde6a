import json
import shutil

import pytest

from jaxci.devices.discovery import discover
from jaxci.devices.health import probe
from jaxci.devices.pool import Pool
from jaxci.devices.ranks import lease_spec
from jaxci.devices.vendors import VENDORS, tpu
from jaxci.errors import MachineError
from jaxci.model import Accelerator, Need
from support.device_tools import install_script


def amd(node, unique):
    return {
        "Card Series": "AMD Instinct MI300X",
        "Unique ID": unique,
        "PCI Bus": f"0000:0{node}:00.0",
        "Node ID": str(node),
        "GFX Version": "gfx942",
        "VRAM Total Memory (B)": str(192 << 30),
        "VRAM Total Used Memory (B)": str(300 << 20),
    }


@pytest.fixture
def rocm(configure, tmp_path):
    cards = {"card0": amd(4, "0xc"), "card1": amd(2, "0xa"), "card2": amd(3, "N/A")}
    report = json.dumps({**cards, "system": {"Driver version": "6.10.5"}})
    path = install_script(tmp_path / "bin", "rocm-smi", f"echo WARNING: idle; echo '{report}'")
    return lambda **variables: discover(configure(PATH=path, JAXCI_ACCELERATOR="rocm", **variables))


def test_amd_cards_come_in_the_order_of_rocr(rocm):
    found = rocm()
    assert [d.selector for d in found.devices] == [f"GPU-{10:016x}", "1", f"GPU-{12:016x}"]
    assert {(d.memory, d.used_by_others) for d in found.devices} == {(192 << 10, 300)}
    assert found.driver == "6.10.5"


@pytest.mark.parametrize("hip", ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
def test_the_hip_list_is_relative_to_the_rocr_list(rocm, hip):
    assert rocm(ROCR_VISIBLE_DEVICES="2,1", **{hip: "1"}).devices == rocm().devices[1:2]


def test_slurms_two_equal_lists_do_not_nest(rocm):
    granted = {"SLURMD_NODENAME": "n1", "SLURM_JOB_GPUS": "2"}
    found = rocm(ROCR_VISIBLE_DEVICES="2", CUDA_VISIBLE_DEVICES="2", **granted)
    assert found.devices == rocm().devices[2:]


def test_an_empty_rocr_list_hides_everything(rocm):
    with pytest.raises(MachineError, match="ROCR_VISIBLE_DEVICES is set and empty"):
        rocm(ROCR_VISIBLE_DEVICES="")


@pytest.mark.parametrize("wrap", [list, lambda rows: {"gpu_data": rows}], ids=["rocm6", "rocm7"])
def test_amd_smi_gives_the_same_devices_as_rocm_smi(rocm, configure, tmp_path, wrap):
    by_rocm_smi = rocm()
    (tmp_path / "bin/rocm-smi").unlink()
    uuids = {4: f"00ff74a1-0000-1000-8000-{12:012x}", 2: f"00ff74a1-0000-1000-8000-{10:012x}"}
    listed = [
        {"gpu": gpu, "bdf": f"0000:0{node}:00.0", "uuid": uuids.get(node, "N/A"), "node_id": node}
        for gpu, node in enumerate([4, 2, 3])
    ]
    asic = {"market_name": "AMD Instinct MI300X", "target_graphics_version": "gfx942"}
    usage = {"total_vram": {"value": 192 << 10, "unit": "MB"}, "used_vram": {"value": 300}}
    reports = {
        "list": listed,
        "static": wrap(
            [{"gpu": n, "asic": asic, "driver": {"version": "6.10.5"}} for n in range(3)]
        ),
        "metric": wrap([{"gpu": n, "mem_usage": usage} for n in range(3)]),
    }
    for name, report in reports.items():
        (tmp_path / name).write_text(f"[WARNING] idle\n{json.dumps(report, indent=4)}\n")
    path = install_script(tmp_path / "bin", "amd-smi", f'cat "{tmp_path}/$1"')
    config = configure(PATH=path, ROCM_PATH=tmp_path, JAXCI_ACCELERATOR="rocm")
    assert discover(config) == by_rocm_smi

    (tmp_path / "metric").write_text('{"error": "not supported"}')
    with pytest.raises(MachineError, match=r"amd-smi failed .*not supported"):
        discover(config)


@pytest.fixture
def pci(tmp_path, monkeypatch):
    """Four v5e chips, and Google's network card."""
    for slot, device in enumerate(["0x0042", *["0x0063"] * 4]):
        directory = tmp_path / f"pci/0000:00:0{slot}.0"
        directory.mkdir(parents=True)
        (directory / "vendor").write_text("0x1ae0\n")
        (directory / "device").write_text(f"{device}\n")
    monkeypatch.setattr(tpu, "PCI_DEVICES", tmp_path / "pci")
    return tmp_path / "pci"


def test_tpu_chips_are_leased_whole_and_singly_or_all(configure, pci):
    config = configure(JAXCI_ACCELERATOR="tpu")
    pool = Pool(discover(config), config.settings)
    assert pool.inventory.describe() == "4 x TPU v5e (tpu)"
    assert {share.slots for share in pool.spec_for(Need()).candidates} == {1}
    assert pool.spec_for(Need(devices=2)).count == 4
    assert lease_spec(pool, Need(processes=None)).ranks == 1
    with pytest.raises(MachineError, match="cannot join tpu devices"):
        lease_spec(pool, Need(processes=2))


def test_a_visible_tpu_chip_that_leaves_the_bus_fails_its_probe(configure, pci):
    config = configure(JAXCI_ACCELERATOR="tpu", TPU_VISIBLE_CHIPS="2")
    (chip,) = discover(config).devices
    assert probe(config, Accelerator.TPU, chip) is None
    (pci / "0000:00:03.0/vendor").unlink()
    assert probe(config, Accelerator.TPU, chip) == "it has left the PCI bus"


def test_the_two_functions_of_a_7x_chip_are_one_chip(configure, pci):
    for slot in range(1, 5):
        first = pci / f"0000:00:0{slot}.0"
        (first / "device").write_text("0x0076\n")
        shutil.copytree(first, first.with_suffix(".1"))
    assert discover(configure(JAXCI_ACCELERATOR="tpu")).describe() == "4 x TPU 7x (tpu)"


def test_simulation_needs_permission(configure, monkeypatch):
    for vendor in VENDORS.values():  # As on a machine without any driver.
        monkeypatch.setattr(vendor, "is_installed", lambda config: False)
    with pytest.raises(MachineError, match="allow_simulated"):
        discover(configure())
    assert len(discover(configure("devices.allow_simulated = true")).devices) == 4
