"""Bazel tests with the tag jaxci_processes."""

import re
import shutil
import sys

import pytest

from support import ROOT
from support.ranks import HANG, assert_both_stacks
from support.xla import write

CASES = """
import os, time, unittest
RANK = int(os.environ["JAXCI_RANK"])
class Case(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): {}
    def test_c(self): time.sleep({})
{}
if __name__ == "__main__": unittest.main()
"""


@pytest.fixture
def scripts(workspace):
    """Declares a target with two ranks for each script, which accelerator_test's main runs."""

    def declare(python=sys.executable, tags=("jaxci_processes:2",), **sources):
        shutil.copy(ROOT / "tools/rules/private/test_main.py", workspace.state)
        lines = ['load("//:defs.bzl", "act")']
        for name, source in sources.items():
            (workspace.state / f"{name}.py").write_text(source)
            env = {"ACCELERATOR_TEST_MAIN": f"{workspace.state}/{name}.py"}
            env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
            args = [python, f"{workspace.state}/test_main.py"]
            lines.append(f'act("{name}", "run", args = {args}, env = {env}, tags = {list(tags)})')
        write(workspace.root, {"own/BUILD": "\n".join(lines)})

    yield declare
    shutil.rmtree(workspace.root / "own")


def test_a_case_passes_only_if_it_does_in_every_rank(workspace, scripts):
    scripts(
        skips=CASES.format('RANK and self.skipTest("not here")', 0, ""),
        lacks=CASES.format("pass", 0, "if RANK: del Case.test_b"),
        fails="import os, time\ndef test_a(): assert os.environ['JAXCI_RANK'] == '0'\n"
        "def test_b(): time.sleep(3600)",
        leaves=CASES.format("RANK and os._exit(0)", 3600, ""),
        crashes=CASES.format("RANK and os.abort()", 3600, ""),
    )
    run = workspace.test("//own:all", status=3)
    found = {
        re.sub(r"^//own:|(?<=fails::).*\.", "", id): (outcome, run.last(id).get("message", "")[:46])
        for id, outcome in run.outcomes.items()
    }
    passed = ("passed", "")
    assert found == {
        **{f"{name}::Case.test_{case}": passed for name in ("skips", "lacks") for case in "ac"},
        "skips::Case.test_b": ("skipped", "rank 1 of 2 did not run it: not here"),
        "lacks::Case.test_b": ("errored", "rank 1 never reported it"),
        "fails::test_a": ("failed", "rank 1 of 2 failed first: AssertionError: asse"),
        "leaves": ("failed", "rank 1 of 2 failed first: it exited with 0 bef"),
        "crashes": ("crashed", "rank 1 of 2 failed first: killed by SIGABRT"),
    }


def test_a_pass_with_other_processes_is_not_reused(workspace, scripts):
    for tags, devices in [
        (["jaxci_devices:4"], ["sim-0,sim-1,sim-2,sim-3"]),
        (["jaxci_processes:2", "jaxci_devices:2"], ["sim-0,sim-1", "sim-2,sim-3"]),
        (["jaxci_processes:2", "jaxci_devices:2"], []),
    ]:
        scripts(tags=tags, plain="")
        workspace.test("//own:plain")
        assert sorted(leased for _, leased, _ in workspace.ran()) == devices


def test_a_timeout_shows_the_stack_of_every_rank(workspace, scripts):
    scripts(hangs=HANG)
    run = workspace.test("//own:hangs", "--", "--test_timeout=3", status=3)
    assert run.outcomes == {"//own:hangs": "timed_out"}
    assert_both_stacks(run.log("//own:hangs"))


def test_ranks_that_use_jax_without_joining_are_no_pass(workspace, scripts, hermetic_python):
    scripts(hermetic_python, alone="import jax; assert jax.devices()")
    run = workspace.test("//own:alone", status=3)
    assert "Call jax.distributed.initialize()" in run.last("//own:alone")["message"]
