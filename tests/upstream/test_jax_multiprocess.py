"""JAX's own tests/multiprocess as ranks. It fetches them; see docs/contributing.md."""

import os

import pytest

from jaxci.host.fetch import GitRemote
from support.ranks import lines_by_rank
from support.slurm import slurm_cluster
from support.workspaces import Results

JAX = os.environ.get("JAXCI_JAX_REMOTE", "https://github.com/jax-ml/jax")
FILES = [
    *("all_gather", "all_reduce", "all_to_all", "axis_index", "device_id"),
    *("key_value_store", "multihost_utils", "wait_barrier"),
]
# JAX's BUILD files give them four processes, with two GPUs each.
NEEDS = '[[devices.needs]]\nmatch = "tests/multiprocess"\nprocesses = 4\ndevices = 2\n'
AS_RANK = 'exec "$@" --num_processes=$JAXCI_PROCESSES --multiprocess_test_worker_id=$JAXCI_RANK'


@pytest.fixture
def machine(jaxci, hermetic_python):
    jaxci.environment |= {"JAXCI_PYTHON": hermetic_python, "JAXCI_JAX_REMOTE": JAX}
    jaxci.environment["JAXCI_ACCELERATOR_COUNT"] = "8"
    return jaxci


def test_they_pass_in_a_suite(machine):
    (machine.cwd / "jaxci.toml").write_text(NEEDS)
    files = [f"tests/multiprocess/{name}_test.py" for name in FILES]
    machine("suite", "--jax-tests", *files)
    results = Results(machine.cwd / "test-artifacts")
    passed = [id for id, outcome in results.outcomes.items() if outcome == "passed"]
    assert {id.partition("::")[0] for id in passed} == set(files)
    assert {len(results.last(id)["devices"]) for id in passed} == {8}


def test_one_passes_over_two_nodes_with_its_own_main(machine, hermetic_python, jax_version):
    source = GitRemote(JAX, "JAXCI_JAX_REMOTE", os.environ, machine.cwd)
    (tree := machine.cwd / "checkout").mkdir()
    source.check_out(source.resolve(f"jax-v{jax_version}"), tree, ["/tests/multiprocess/"])
    test = (
        "sh",
        "-c",
        AS_RANK,
        "sh",
        hermetic_python,
        tree / "tests/multiprocess/all_reduce_test.py",
    )
    with slurm_cluster() as slurm:
        machine.program = (slurm.bin / "salloc", "--nodes=2", *machine.program)
        done = machine("exec", "--processes=4", "--devices=2", "--", *test, PATH=slurm.path())
    assert "4 ranks on n1, n2" in done.stderr
    assert [lines.count("OK") for lines in lines_by_rank(done.stderr).values()] == [1] * 4
