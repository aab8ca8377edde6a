import os
from pathlib import Path

import pytest

from jaxci.bazel.flags import values_of
from jaxci.bazel_test.placing import Paths
from jaxci.bazel_test.plan import BazelTestPlan, BazelTestRequest, device_kind
from jaxci.devices.discovery import discover
from jaxci.devices.pool import Pool
from jaxci.errors import UsageError
from jaxci.host.machine import Machine
from support import ROOT
from support.device_tools import H100, L4, install_nvidia_smi

PATHS = Paths(
    ["PYTHON", "-I", "-S", "LAUNCHER", "SESSION"],
    [Path("LAUNCHER")],
    [Path("LEASES"), Path("SESSION")],
    Path("SESSION/events"),
)
MACHINES = {
    "4 x L4, 48 cores, 192 GiB": ([L4] * 4, Machine(48, 192 << 10)),
    "8 x H100, 208 cores, 1872 GiB": ([H100] * 8, Machine(208, 1872 << 10)),
    "one L4, 8 cores, 32 GiB": ([L4], Machine(8, 32 << 10)),
    "no GPU, 2 cores, 8 GiB": ([], Machine(2, 8 << 10)),
}


@pytest.fixture
def plan(configure, tmp_path):
    def make(cards=(L4,), machine=MACHINES["one L4, 8 cores, 32 GiB"][1], flags=(), **variables):
        install_nvidia_smi(tmp_path / "bin", cards)
        variables["JAXCI_ACCELERATOR"] = "auto" if cards else "simulated"
        config = configure((ROOT / "jaxci.toml").read_text(), **variables)
        pool = Pool(discover(config), config.settings)
        return BazelTestPlan(config, pool, machine, PATHS, BazelTestRequest(flags=flags))

    return make


def test_the_commands_for_the_usual_machines(plan, tmp_path):
    """To accept a change, run this with UPDATE_EXPECTED=1 and review the diff."""
    path = Path(__file__).with_name("expected_commands.txt")
    blocks = [f"#### {name}\n{plan(*m).describe('jaxci')}\n" for name, m in MACHINES.items()]
    blocks = [block.replace(str(tmp_path / "cache"), "CACHE") for block in blocks]
    if os.environ.get("UPDATE_EXPECTED"):
        path.write_text("\n".join(blocks))
    assert "\n".join(blocks) == path.read_text()


def test_each_kind_of_machine_has_its_own_cache_key(plan):
    machines = [[], [L4], [L4] * 2, [H100], [{**L4, "driver_version": "999.1"}]]
    kinds = [device_kind(plan(cards).pool.inventory) for cards in machines]
    assert len(set(kinds)) == len(machines)
    assert device_kind(plan([{**L4, "uuid": "GPU-x", "memory.used": "9"}]).pool.inventory) in kinds


def test_a_users_run_under_runs_inside_the_lease(plan):
    listing = plan(flags=["--run_under", "gdb --args"]).listing()
    assert [flag for flag in listing if "--run_under" in flag] == [
        "--run_under=PYTHON -I -S LAUNCHER SESSION gdb --args"
    ]


def test_more_jobs_can_be_asked_for_but_not_more_than_the_devices_hold(plan):
    assert "--local_test_jobs=11 \\\n  --jobs=11" in plan(JAXCI_LOCAL_TEST_JOBS=99).describe("j")


def test_the_build_event_file_is_not_given_away(plan):
    with pytest.raises(UsageError, match="--build_event_binary_file"):
        plan(flags=["--build_event_json_file=x"])


def test_the_rerun_command_repeats_settings_and_flags(plan, tmp_path):
    flags = ["--test_arg=a b", "--test_env=XLA_FLAGS"]
    made = plan(flags=flags, JAXCI_ENABLE_X64=1, XLA_FLAGS="--x", TF_UNUSED=1)
    assert made.rerun_command("jaxci", tmp_path / "out")("//:t") == (
        "JAXCI_ACCELERATOR=auto JAXCI_ENABLE_X64=1 XLA_FLAGS=--x jaxci test "
        "--results-dir=out/rerun //:t -- '--test_arg=a b' --test_env=XLA_FLAGS"
    )


def test_a_gpu_machines_own_settings_reach_its_tests_unless_the_flags_say_otherwise(plan):
    machine = {"LD_LIBRARY_PATH": "/driver", "NCCL_TOPO_FILE": "/t.xml", "NCCL_DEBUG": "INFO"}

    def passed(**options):
        flags = plan(flags=["--test_env=NCCL_DEBUG=WARN"], **options, **machine).listing()
        return [f for f in values_of(flags, "test_env") if not f.startswith("JAX")]

    assert passed() == ["NCCL_DEBUG=WARN", "LD_LIBRARY_PATH", "NCCL_TOPO_FILE"]
    assert passed(cards=()) == ["NCCL_DEBUG=WARN"]
