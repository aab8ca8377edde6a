"""Ranks with a real JAX, and on a Slurm that has a bad day."""

import signal
import sys

import psutil
import pytest

from jaxci.devices.lockdir import entries, open_ledger
from support import ROOT
from support.device_tools import L4, install_nvidia_smi, uuid
from support.processes import finish, running_with, wait_until
from support.ranks import FAILS_IN_RANK_1, HANG, SHOW, assert_both_stacks, environments, hanging
from support.this_workspace import cpu_job
from support.workspaces import Results

ACCEPTANCE = ROOT / "tests/accelerator/processes_test.py"
MARKED = """
import jax, pytest
from jax.experimental.multihost_utils import process_allgather
pytestmark = pytest.mark.jaxci_processes(2)
def gathers(): assert process_allgather(jax.process_index()).tolist() == [0, 1]
def test_is_joined(): gathers()
def test_may_join_itself():
    jax.distributed.initialize()
    gathers()
def test_shuts_down(): jax.distributed.shutdown()
def test_after_that():
    assert jax.distributed.is_initialized()
    gathers()
def test_fails():
    assert jax.process_index() == 0
    gathers()
def test_exits():
    if jax.process_index(): pytest.exit("enough", returncode=0)
def test_dies():
    gathers()
    if jax.process_index(): __import__("os").abort()
    gathers()
"""
UNTIDY = """
import jax
from absl.testing import absltest
from jax.experimental.multihost_utils import process_allgather
def setUpModule(): jax.distributed.initialize()
def tearDownModule(): jax.distributed.shutdown()
class Case(absltest.TestCase):
    def test_it(self):
        process_allgather(0)
        self.assertEqual(jax.process_index(), 0, "wrong here")
        process_allgather(0)
if __name__ == "__main__": absltest.main()
"""


def jaxci_in(salloc):
    return psutil.Process(salloc.pid).children()[0]


@pytest.mark.parametrize(
    ("failure", "status", "said"),
    [
        ("raise ValueError('wrong here')", 1, "[rank 1] ValueError: wrong here"),
        ("raise SystemExit(7)", 7, "exited with status 7"),
        ("sys.exit('wrong here')", 1, "[rank 1] wrong here"),
        ("try: 1 / 0\n    finally: jax.distributed.shutdown()", 1, "[rank 1] ZeroDivisionError"),
        ("import os; os._exit(9)", 9, "exited with status 9"),
    ],
)
def test_however_a_jax_rank_fails_it_is_the_cause(jaxci, hermetic_python, failure, status, said):
    script = FAILS_IN_RANK_1.format(failure=failure)
    done = jaxci("exec", "--processes=2", "--", hermetic_python, "-c", script, status=status)
    assert "rank 1 of 2 failed first" in done.stderr
    assert said in done.stderr


def test_an_exit_that_is_caught_is_no_failure(jaxci, hermetic_python):
    caught = "try: sys.exit(3)\n    except SystemExit as end: print('code', end.code)"
    script = FAILS_IN_RANK_1.format(failure=caught) + "sys.exit(0)"
    assert "code 3" in jaxci("exec", "--processes=2", "--", hermetic_python, "-c", script).stdout


def test_a_suites_ranks_are_joined_for_each_test(jaxci, hermetic_python):
    (jaxci.cwd / "m_test.py").write_text(MARKED)
    jaxci("suite", "m_test.py", "--keep-order", f"--python={hermetic_python}", status=3)
    results = Results(jaxci.cwd / "test-artifacts")
    assert sorted(results.outcomes.values()) == ["crashed", "crashed", "failed", *["passed"] * 4]
    for name in ("fails", "exits", "dies"):
        assert results.last(f"m_test.py::test_{name}")["message"].startswith("rank 1 of 2 failed")


def test_a_suites_ranks_on_a_plugin_that_does_not_join_are_no_pass(jaxci, hermetic_python):
    conftest = (
        "import jax._src.xla_bridge as bridge\n"
        "bridge.register_backend_factory('cpu', bridge.xla_client.make_cpu_client)"
    )
    (jaxci.cwd / "conftest.py").write_text(conftest)
    test = "import jax, pytest\n@pytest.mark.jaxci_processes(2)\ndef test_it(): jax.numpy.add(1, 1)"
    (jaxci.cwd / "m_test.py").write_text(test)
    done = jaxci("suite", "m_test.py", f"--python={hermetic_python}", status=3)
    assert "it needs 2 processes, and the backend of rank 0 has 1" in done.stdout


def test_an_accelerator_test_passes_only_as_joined_ranks_that_all_pass(run):
    (run.cwd / "tests/accelerator/processes_test.py").write_text(UNTIDY)
    label = "//tests/accelerator:processes_test"
    result = cpu_job(run, label, status=3, JAXCI_ACCELERATOR_COUNT=2)
    assert result.last(label)["message"].startswith("rank 1 of 2 failed first")
    assert "wrong here" in result.last(label)["detail"]
    (run.cwd / "tests/accelerator/processes_test.py").write_text("import jax; jax.numpy.add(1, 1)")
    alone = cpu_job(run, label, status=3, JAXCI_ACCELERATOR_COUNT=2)
    assert "the backend of rank 0 has 1" in alone.last(label)["message"]
    assert cpu_job(run, label, status=4, JAXCI_ACCELERATOR_COUNT=1).outcomes == {label: "skipped"}
    plain = run("tools/bazel", "test", "--test_output=errors", label, status=3)
    assert "Run it with `jaxci test`" in plain.stdout


def test_the_acceptance_test_qualifies_two_nodes(in_job, hermetic_python):
    done = in_job("exec", "--processes=2", "--devices=2", "--", hermetic_python, ACCEPTANCE)
    assert "2 ranks on n1, n2" in done.stderr
    assert done.stderr.count("Ran 7 tests") == 2


def test_a_jax_rank_that_dies_on_another_node_is_the_cause(in_job, hermetic_python):
    script = FAILS_IN_RANK_1.format(failure="import os; os._exit(9)")
    done = in_job("exec", "--processes=2", "--", hermetic_python, "-c", script, status=9)
    assert "rank 1 of 2 failed first, on n2" in done.stderr


def test_a_batch_job_divides_the_gpus_that_it_was_granted(jaxci, slurm, tmp_path):
    path = slurm.path(install_nvidia_smi(tmp_path / "gpus", [L4] * 4))
    (tmp_path / "job").write_text('#!/bin/sh\nexec "$@"\n')
    batch = ("--wait", "--nodes=2", "--ntasks=4", "--overcommit", "--gres=gpu:2", "-o", "out")
    jaxci.program = (slurm.bin / "sbatch", *batch, "job", *jaxci.program)
    command = ("exec", "--processes=4", "--", sys.executable, "-c", SHOW)
    jaxci(*command, PATH=f"{path}:{jaxci.environment['PATH']}", JAXCI_ACCELERATOR="cuda")
    found = environments((tmp_path / "out").read_text())
    expected = [(node, uuid(card)) for node in ("n1", "n2") for card in (0, 1)]
    assert [(e["SLURMD_NODENAME"], e["CUDA_VISIBLE_DEVICES"]) for e in found] == expected


def test_no_node_holds_devices_while_another_waits(in_job, jaxci, tmp_path):
    """Both nodes use this machine's four devices, and the holder leaves only one."""
    holder = jaxci.start("exec", "--devices=3", "--exclusive", "sh", "-c", "echo; cat")
    holder.stdout.readline()
    script = "touch ran$JAXCI_RANK"
    process = in_job.start("exec", "--processes=3", "--exclusive", "--", "sh", "-c", script)
    assert "waiting for devices on n1" in process.stderr.readline()
    ledger = open_ledger(tmp_path / "locks")
    wait_until(lambda: [len(entry.shares) for entry in entries(ledger)] == [3, 0])
    assert not list(tmp_path.glob("ran*"))
    finish(holder)
    finish(process)
    assert len(list(tmp_path.glob("ran*"))) == 3


def test_a_node_that_lacks_the_devices_is_named(in_job):
    done = in_job("exec", "--processes=3", "--devices=3", "touch", "ran", status=36)
    assert "On n1: It needs 2 processes with 3 devices each" in done.stderr
    assert not (in_job.cwd / "ran").exists()


def test_a_hang_over_nodes_dumps_every_stack(in_job):
    done = in_job("exec", "--processes=2", "--timeout=5", sys.executable, "-c", HANG, status=124)
    assert_both_stacks(done.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_on_any_node_outlives_jaxci(in_job, number, tmp_path):
    """The job goes on meanwhile, so that it is not Slurm that ends them."""
    in_job.program = (*in_job.program[:5], "sh", "-c", '"$@"; cat', "sh", *in_job.program[5:])
    process, _ = hanging(in_job)
    jaxci_in(process).children()[0].send_signal(number)
    ledger = open_ledger(tmp_path / "locks")
    wait_until(lambda: not entries(ledger) and not running_with(HANG)[2:])
    finish(process)


def test_a_lost_node_is_the_machines_fault(in_job, slurm):
    process, _ = hanging(in_job)
    slurm.kill_node("n2")
    assert "Slurm stopped the job" in finish(process, 36).stderr


def test_a_rank_that_fails_once_another_node_is_gone_is_not_to_blame(in_job, slurm):
    script = "echo; until [ -e gone ]; do sleep 0.01; done; exit 1"
    process = in_job.start("exec", "--processes=2", "--", "sh", "-c", script)
    for _ in range(2):
        process.stdout.readline()
    slurm.kill_node("n2")
    (in_job.cwd / "gone").touch()
    assert "ranks on n2" in finish(process, 36).stderr
