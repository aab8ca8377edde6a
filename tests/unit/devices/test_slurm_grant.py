"""The variables are those that Slurm sets. tests/e2e/slow/test_slurm.py has the real ones."""

import pytest

from jaxci.devices.discovery import discover
from jaxci.errors import MachineError
from support.device_tools import ACME, H100, L4, install_acme_smi, install_nvidia_smi, uuid


def ids(config):
    return [device.id for device in discover(config).devices]


@pytest.mark.parametrize(
    ("listing", "variables", "expected"),
    [
        ("0\n1\n2\n3", {"SLURM_JOB_GPUS": "1,3"}, ["acme-1", "acme-3"]),
        ("0\n1\n2\n3", {"SLURM_JOB_GPUS": "1,3", "SLURM_STEP_GPUS": "3"}, ["acme-3"]),
        ("a\nb\nc", {"SLURM_JOB_GPUS": "2"}, ["c"]),
        # A cgroup hides the others.
        ("0\n1", {"SLURM_JOB_GPUS": "1,3"}, ["acme-1", "acme-3"]),
        ("0\n1", {"SLURM_JOB_GPUS": "1,3", "ACME_VISIBLE_DEVICES": "1"}, ["acme-3"]),
        ("c", {"SLURM_JOB_GPUS": "2"}, ["c"]),
        # No Slurm answers, so nothing says that it hands these cards out.
        ("0\n1", {}, ["acme-0", "acme-1"]),
    ],
)
def test_a_job_gets_its_cards_by_their_names_on_the_node(
    configure, tmp_path, listing, variables, expected
):
    path = install_acme_smi(tmp_path / "bin", listing)
    in_job = {"PATH": path, "JAXCI_ACCELERATOR": "acme", "SLURMD_NODENAME": "n1"}
    assert ids(configure(ACME, **in_job, **variables)) == expected


def test_another_jobs_card_does_not_stand_in_for_one_that_is_gone(configure, tmp_path):
    path = install_acme_smi(tmp_path / "bin", "0")
    granted = {"SLURMD_NODENAME": "n1", "SLURM_JOB_GPUS": "1", "CUDA_VISIBLE_DEVICES": "1"}
    with pytest.raises(MachineError, match=r"that Slurm granted \(1\) is not listed"):
        discover(configure(ACME, PATH=path, JAXCI_ACCELERATOR="acme", **granted))


@pytest.mark.parametrize("visible", [{"CUDA_VISIBLE_DEVICES": "0"}, {}])
def test_mixed_nvidia_cards_are_counted_in_slurms_order(configure, tmp_path, visible):
    install_nvidia_smi(tmp_path / "bin", [L4, H100])
    found = discover(configure(SLURMD_NODENAME="n1", SLURM_JOB_GPUS="0", **visible))
    assert ([device.id for device in found.devices], found.notices) == ([uuid(0)], ())
