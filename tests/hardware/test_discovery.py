import json
import re
import sys

import pytest

from hardware.commands import jaxci, program
from hardware.machine import CUDA_ORDER

WHERE = jaxci("exec", "--", *program("where.py"))


def ordinal(run, device):
    """The number of our card, which need not be the machine's first."""
    return run(CUDA_ORDER, CUDA_VISIBLE_DEVICES=None).stdout.split().index(device.id)


@pytest.mark.seconds(3)
def test_doctor_names_the_device(run, device):
    # Its exit code also covers what these checks do without, such as Bazel.
    findings = json.loads(run(jaxci("doctor", "--json"), None).stdout)
    findings = [finding for finding in findings if finding["topic"] == "devices"]
    run.notes += [finding["text"] for finding in findings]
    assert "error" not in [finding["level"] for finding in findings]
    for fact in (device.id, device.name, device.driver):
        assert fact in " ".join(run.notes)


@pytest.mark.seconds(6)
def test_jax_computes_on_the_leased_device(run, device):
    seen = run(WHERE).answer()
    assert seen["platform"] == ("gpu" if device.is_gpu else "cpu")
    assert (seen["count"], seen["leased"]) == (1, device.id)


@pytest.mark.needs_gpu
@pytest.mark.seconds(6)
def test_jaxci_and_the_driver_read_a_list_of_visible_devices_alike(run, device):
    number = ordinal(run, device)
    leased = jaxci("exec", "--", *CUDA_ORDER)
    for visible in (device.id, device.id[:12], f"{number}", f"{number},99"):
        for command in (CUDA_ORDER, leased):
            assert run(command, CUDA_VISIBLE_DEVICES=visible).stdout.split() == [device.id], visible


@pytest.mark.needs_gpu
@pytest.mark.seconds(4)
def test_jaxci_and_the_driver_agree_that_nothing_is_visible(run, device):
    for visible in ("", "-1", f"99,{ordinal(run, device)}"):
        assert not run(CUDA_ORDER, None, CUDA_VISIBLE_DEVICES=visible).stdout, visible
        run(jaxci("exec", "--", sys.executable, "-V"), 36, CUDA_VISIBLE_DEVICES=visible)


@pytest.mark.needs_gpu
@pytest.mark.seconds(4)
def test_jax_cannot_fall_back_to_the_cpu_inside_a_lease(run):
    done = run(jaxci("exec", "--", "env", "CUDA_VISIBLE_DEVICES=", *program("where.py")), 1)
    assert re.search("^RuntimeError: .*cuda", done.stderr, re.MULTILINE)


@pytest.mark.needs_gpu
@pytest.mark.seconds(4)
def test_a_simulated_lease_leaves_the_gpu_alone(run):
    assert run(WHERE, JAXCI_ACCELERATOR="simulated").answer()["platform"] == "cpu"
