"""`jaxci support` and `jaxci reduce`, on a real plugin into which faults are injected."""

import json
import subprocess

import pytest

from support.processes import clean_environment
from support.workspaces import Results

TESTS = """
    import jax, jax.numpy as jnp, numpy as np

    X = np.linspace(0.5, 2, 16, dtype=np.float32).reshape(4, 4)

    def run(middle):
        def model(x):
            y = jax.lax.fori_loop(0, 3, lambda _, v: jnp.sin(middle(v * 2)), jnp.tanh(x @ x))
            return jnp.exp(y).sum(axis=0)
        return jax.jit(model)(X)

    def test_sound(): assert np.isfinite(run(jnp.cos)).all()
    def test_compile_error(): run(jnp.linalg.cholesky)
    def test_complex():  # The error names only the first of its two LAPACK calls.
        jax.jit(lambda x: jax.lax.linalg.triangular_solve(jnp.linalg.cholesky(x), x))(X + 1j)
    def test_crash(): run(jnp.cbrt)
    def test_wrong_answer():
        found = run(lambda v: jnp.minimum(v, 0.25))
        np.testing.assert_allclose(found, 4 * np.exp(np.sin(0.25)), rtol=1e-4)
    def test_own_mistake(): assert jnp.sin(0.0) == 1
"""


@pytest.fixture
def faulty(jax_suite, faulty_plugin):
    jax_suite.write("t_test.py", TESTS)

    def run(*arguments, **options):
        plugin = f"--plugin=ext={faulty_plugin}"
        return jax_suite.run("t_test.py", plugin, "--jobs=1", *arguments, status=3, **options)

    return run


def test_the_table_blames_the_faulty_operations_and_no_bystander(jax_suite, faulty):
    jax_suite.write("jaxci.toml", '[support]\nunsupported = ["complex"]')
    run = faulty("--record-ops")
    support = json.loads(jax_suite.jaxci("support", "--json").stdout)
    found = {(each["operation"], each["dtype"]): each for each in support["operations"]}
    assert {key for key, each in found.items() if each["status"] == "fails"} == {
        ("cbrt", "f32"),
        ("minimum", "f32"),
        ("lapack_spotrf_ffi", "f32"),
        ("lapack_cpotrf_ffi", "c64"),
        ("lapack_ctrsm_ffi", "c64"),
    }
    assert found["cbrt", "f32"]["reason"].endswith("no emitter for a cube root")
    # The second is only in programs that fail.
    assert found["tanh", "f32"]["status"] == found["transpose", "f32"]["status"] == "works"
    assert (support["failing_tests"], support["blocked_by_design"]) == (5, 1)
    assert found["minimum", "f32"]["blocks_alone"] == 1

    assert "| `cbrt` |" in jax_suite.jaxci("support", "--markdown").stdout
    assert "1 unexplained" in jax_suite.jaxci("support").stdout
    assert 'title="cbrt f32: killed by SIGABRT' in run.text("report.html")


@pytest.mark.parametrize(
    ("test", "operation", "said"),
    [
        ("test_compile_error", "@lapack_spotrf_ffi", "No FFI handler registered"),
        ("test_crash", "stablehlo.cbrt", "no emitter for a cube root"),
        ("test_wrong_answer", "stablehlo.minimum", "Wrong answer on ext"),
    ],
)
def test_a_failure_reduces_to_its_operation_and_replays_with_jax_alone(
    jax_suite, faulty, plugin, hermetic_python, test, operation, said
):
    faulty("-k", test)
    reduction = json.loads(jax_suite.jaxci("reduce", test, "--output=bug", "--json").stdout)
    assert reduction["operations"] <= 5 < reduction["operations_before"]
    assert operation in jax_suite.read("bug/module.mlir")
    assert Results(jax_suite.results).outcomes.keys() == {f"t_test.py::{test}"}

    def replay(*arguments):
        command = [hermetic_python, "-I", jax_suite.root / "bug/run.py", *arguments]
        return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)

    with_fault = replay()
    assert with_fault.returncode != 0
    assert said in with_fault.stderr
    if test == "test_wrong_answer":
        assert replay(f"ext={plugin}").returncode == 0


def test_a_failure_that_is_no_programs_is_not_reduced(jax_suite):
    jax_suite.write("t_test.py", TESTS)
    jax_suite.run("t_test.py::test_own_mistake", "--jobs=1", status=3)
    said = jax_suite.jaxci("reduce", "test_own_mistake", "--output=bug", status=2).stderr
    assert "none of its programs does by itself" in said
    assert not (jax_suite.root / "bug").exists()


def test_what_cannot_be_reduced_or_tabled_is_refused(suite):
    suite.write("t_test.py", "def test_a(): 1 / 0\ndef test_b(): 1 / 0\ndef test_c(): pass")
    suite.run("t_test.py", status=3)
    suite.write("mine/run.py", "print('mine')")
    for test, output, message in (
        ("test_c", "bug", "No test test_c failed"),
        ("t_test.py", "bug", "2 failed tests match"),
        ("test_a", "mine", "jaxci did not write it"),
    ):
        assert message in suite.jaxci("reduce", test, f"--output={output}", status=2).stderr
    assert "--record-ops" in suite.jaxci("support", status=2).stderr
