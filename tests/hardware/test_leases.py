import json
import subprocess
import sys

import pytest

from support import ROOT
from support.processes import finish, wait_until

_WHERE = "import jax; print(jax.numpy.ones(3).sum().device.platform, jax.device_count())"


def holding(mib):
    """A program that fills device memory, says so, and keeps it until its input ends."""
    return (
        f"import sys, jax.numpy as jnp; x = jnp.ones(({mib}, 1 << 18)).block_until_ready();"
        "print('holding', flush=True); sys.stdin.read()"
    )


def test_doctor_names_the_card_and_its_driver(gpu):
    findings = json.dumps(json.loads(gpu.jaxci.start("doctor", "--json").communicate()[0]))
    assert gpu.query("name") in findings
    assert gpu.query("driver_version") in findings


def test_the_driver_lists_the_uuid_that_nvidia_smi_does(gpu):
    script = ROOT / "jaxci/standalone/cuda_order.py"
    assert gpu.uuid in subprocess.check_output([sys.executable, script], text=True).split()


@pytest.mark.parametrize("visible", [None, "0", "{uuid}", "{uuid:.12}", "0,99,1"])
def test_jax_runs_on_the_leased_card(gpu, visible):
    visible = visible and visible.format(uuid=gpu.uuid)
    done = gpu.jaxci("exec", "--", gpu.python, "-c", _WHERE, CUDA_VISIBLE_DEVICES=visible)
    assert done.stdout == "gpu 1\n"


@pytest.mark.parametrize("visible", ["", "-1", "99,0"])
def test_jaxci_and_cuda_agree_that_nothing_is_visible(gpu, visible):
    gpu.jaxci("exec", "--", "true", CUDA_VISIBLE_DEVICES=visible, status=36)
    plain = gpu.jaxci.environment | {"CUDA_VISIBLE_DEVICES": visible}
    assert subprocess.check_output([gpu.python, "-c", _WHERE], env=plain, text=True) == "cpu 1\n"


def test_jax_cannot_fall_back_to_the_cpu_inside_a_lease(gpu):
    done = gpu.jaxci(
        "exec", "--", "env", "CUDA_VISIBLE_DEVICES=", gpu.python, "-c", _WHERE, status=1
    )
    assert "cuda" in done.stderr


def test_a_simulated_lease_leaves_the_card_alone(gpu):
    done = gpu.jaxci("exec", "--", gpu.python, "-c", _WHERE, JAXCI_ACCELERATOR="simulated")
    assert done.stdout == "cpu 1\n"


def test_twelve_leases_share_the_card_and_the_next_waits(gpu):
    holders = [gpu.jaxci.start("exec", "--", gpu.python, "-c", holding(512)) for _ in range(12)]
    assert [holder.stdout.readline() for holder in holders] == ["holding\n"] * 12
    assert 12 * 512 < gpu.used() < 12 * 2048
    late = gpu.jaxci.start("exec", "--", "true")
    assert "waiting for devices" in late.stderr.readline()
    for process in (*holders, late):
        finish(process)


def test_killing_the_launcher_frees_the_memory_before_the_next_lease(gpu):
    most = gpu.memory * 6 // 10
    command = ("exec", "--exclusive", "--", gpu.python, "-c", holding(most))
    first = gpu.jaxci.start(*command)
    assert first.stdout.readline() == "holding\n"
    used = ("nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits")
    second = gpu.jaxci.start("exec", "--exclusive", "--", *used)
    assert "waiting for devices" in second.stderr.readline()
    first.kill()
    assert int(finish(second).stdout) < most // 10


def test_memory_that_a_stranger_holds_is_not_leased(gpu):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [gpu.python, "-c", holding(1)]  # JAX takes three quarters of the card.
    with subprocess.Popen(command, env=gpu.jaxci.environment, **pipes) as stranger:
        assert stranger.stdout.readline() == "holding\n"
        refused = gpu.jaxci("exec", "--memory", f"{gpu.memory // 2}MiB", "--", "true", status=36)
        assert "others hold" in refused.stderr
        assert gpu.jaxci("exec", "--exclusive", "--", gpu.python, "-c", _WHERE).stdout == "gpu 1\n"
    wait_until(lambda: gpu.used() < gpu.memory // 10)
