"""A Bazel test passes only if everything agrees that it ran, here and on this build."""

import shutil
import subprocess

import pytest

from support.device_tools import L4, install_nvidia_smi
from support.plugins import FRAGILE_BACKEND
from support.xla import write


@pytest.fixture
def targets(workspace):
    def declare(*lines):
        write(workspace.root, {"own/BUILD": "\n".join(['load("//:defs.bzl", "act")', *lines])})

    yield declare
    shutil.rmtree(workspace.root / "own")


def test_exit_0_is_no_pass_if_anything_else_disagrees(workspace, targets):
    targets('act("lying")', 'act("premature")', 'act("broken_xml")')
    expected = {"//own:lying::bad": "failed", "//own:premature": "crashed"}
    for _ in range(2):  # Bazel caches what it took for a pass.
        run = workspace.test("//own:all", status=3)
        assert run.outcomes == expected | {"//own:broken_xml": "errored"}
    assert "TEST_PREMATURE_EXIT_FILE" in run.last("//own:premature")["message"]
    workspace.test("//own:all", JAXCI_ALLOW="bad-xml,early-exit")
    assert workspace.test("//own:premature", status=3).outcomes == {"//own:premature": "crashed"}


def test_a_test_that_prints_without_end_is_killed(workspace, targets):
    targets('act("flood")')
    run = workspace.test("//own:flood", status=3, JAXCI_MAX_TEST_OUTPUT="4MiB")
    assert "JAXCI_MAX_TEST_OUTPUT" in run.last("//own:flood")["message"]
    assert len(run.log("//own:flood")) < 2 << 20


def test_a_kill_from_outside_and_time_spent_stopped_are_not_the_tests_fault(workspace, targets):
    targets('act("killed_once")', 'act("stopped_once", timeout = "short")')
    flags = ["--test_timeout=3,300,900,3600", "--local_termination_grace_seconds=1"]
    # One at a time: the probe that follows the kill would make the other wait, a second excuse.
    for target, excuse in (("//own:killed_once", "killed"), ("//own:stopped_once", "paused")):
        run = workspace.test(target, "--", *flags)
        assert run.tests[target]["attempts"][0]["interference"] == excuse


def test_a_target_that_forces_the_cpu_is_no_pass_on_a_gpu(workspace, targets):
    cpu, meant = {"JAX_PLATFORMS": "cpu"}, {"JAXCI_REQUIRE_PLATFORM": "0"}
    targets(f'act("forced", "pass", env = {cpu})', f'act("meant", "pass", env = {cpu | meant})')
    gpu = {"PATH": install_nvidia_smi(workspace.state / "bin", [L4]), "JAXCI_ACCELERATOR": "cuda"}
    run = workspace.test("//own:all", **gpu)
    assert run.outcomes == {"//own:forced": "skipped", "//own:meant": "passed"}
    assert "//own:forced: its JAX_PLATFORMS is cpu" in run.process.stdout
    workspace.test("//own:forced", status=4, **gpu)


def test_a_python_test_reports_its_jax_and_where_it_computed(
    workspace, targets, hermetic_python, jax_version
):
    start = "import jax, os; os.chdir(os.environ['STATE'])\n"
    files = {
        "there.py": f"{start}jax.numpy.ones(2).sum()",
        "strays.py": f"{start}jax.jit(abs)(jax.device_put(1, jax.devices('cpu')[0]))",
        "jax_plugins/ext.py": FRAGILE_BACKEND,
        "fate": "ok",
    }
    write(workspace.state, files)
    env = {"JAX_PLATFORMS": "ext,cpu", "PYTHONPATH": str(workspace.state)}
    commands = {n: [hermetic_python, f"{workspace.state}/{n}.py"] for n in ("there", "strays")}
    arguments = {name: [f"'{word}'" for word in words] for name, words in commands.items()}
    targets(
        *(f'act("{n}", "run", {a}, env = {env}, tags = ["local"])' for n, a in arguments.items())
    )
    run = workspace.test("//own:all")
    assert run.outcomes == {"//own:strays": "skipped", "//own:there": "passed"}
    assert run.document["evidence"]["computed_on"] == {"ext": 1}
    assert run.document["context"]["software"]["jaxlib"] == jax_version


@pytest.mark.parametrize("way", ["flag", "env", "directory"])
def test_a_cached_pass_does_not_outlive_a_library_outside_bazel(workspace, targets, compiler, way):
    def build(name, *flags, version=1):
        source = f"int {name}(void) {{ return {version}; }}"
        command = [compiler, "-shared", "-fPIC", "-xc", "-", "-o", f"lib{name}.so", *flags]
        subprocess.run(command, input=source, text=True, cwd=workspace.state, check=True)

    def runs():
        workspace.test("//own:pass", "--", *flags)
        return len(workspace.ran())

    build("linked")
    build("plugin", "-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-llinked")
    plugin = f"ext:{workspace.state}/libplugin.so"
    flags = [f"--test_env=PJRT_NAMES_AND_LIBRARY_PATHS={plugin}"] if way == "flag" else []
    env = {"env": {"MINE": plugin}, "directory": {"LD_LIBRARY_PATH": str(workspace.state)}}
    targets(f'act("pass", env = {env.get(way, {})})')
    assert [runs(), runs()] == [1, 0]
    build("linked", version=2)
    assert [runs(), runs()] == [1, 0]
