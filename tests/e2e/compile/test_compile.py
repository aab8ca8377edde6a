"""`jaxci compile` with the real XLA:GPU compiler, and no GPU."""

import json
import re
import sys

import pytest
from junitparser import JUnitXml

from jaxci import api
from jaxci.standalone.compile.targets import parse_targets
from support import FIXTURES
from support.processes import shell_of
from support.releases import locked_release
from support.workspaces import Results, commit, git
from support.xla import write

HEADER = """
import os, time, unittest, jax, jax.numpy as jnp
from jax import ShapeDtypeStruct as Shape
from jax.sharding import NamedSharding, PartitionSpec as P
mesh = jax.make_mesh((jax.device_count(),), ("x",), (jax.sharding.AxisType.Auto,))
def split(*axes): return NamedSharding(mesh, P(*axes))
square = Shape((1024, 1024), "float32")
"""
SOUND = """
weights = jnp.ones(1024)  # A real array, on the CPU.
def on_gpu_only(x):
    assert jax.default_backend() == "gpu" and jax.local_device_count() == len(jax.devices())
    jax.debug.print("{}", x[0, 0])
    return jnp.linalg.cholesky(x * weights)
def ten_sums(x):
    total = jax.shard_map(lambda a: jax.lax.psum(a, "x"), mesh=mesh, in_specs=P("x"),
                          out_specs=P("x"), check_vma=False)
    return jax.lax.fori_loop(0, 10, lambda _, a: total(a), x)
PROGRAMS = {
    "cholesky": (on_gpu_only, square),
    "sums": (ten_sums, Shape((1024, 1024), "float32", sharding=split("x"))),
    "key": lambda: jax.jit(jax.random.split).lower(jax.random.key(0)),
}
"""
FAULTY = """
from jax.experimental import pallas
from jax.experimental.pallas import triton
def kernel(a, out): out[...] = jnp.dot(a[...], a[...].T + 1, preferred_element_type="float32")
tile = Shape((256, 256), "bfloat16")
options = dict(out_shape=Shape((256, 256), "float32"), compiler_params=triton.CompilerParams())
def adam(layers): return [{k: v * 0.9 for k, v in layer.items()} for layer in layers]
layer = {name: Shape((8192, 105_000), "float32") for name in ("w", "m", "v")}
on_cpu = jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0])
PROGRAMS = {
    "abort": os.abort,
    "70B": (adam, [layer] * 80),
    "shared memory": (pallas.pallas_call(kernel, **options), tile),
    "ffi": (jax.ffi.ffi_call("absent", square), square),
    "budget": (jnp.sin, square),
    "cpu": (jnp.sin, Shape((4,), "float32", sharding=on_cpu)),
    "fine": (jnp.sin, square),
}
BUDGETS = {"budget": "7MiB"}
"""
ATTENTION = """
q = Shape((2, 1024, 8, 128), "bfloat16")
attend = lambda q: jax.nn.dot_product_attention(q, q, q, implementation="cudnn")
PROGRAMS = {"attention": (attend, q), "fine": (jnp.sin, square)}
"""
MODEL = """
import layers
rows = Shape((1024, 1024), "float32", sharding=split("x"))
PROGRAMS = {
    "dense": (jax.jit(lambda x: x * 2, out_shardings=split(*layers.OUTPUT)), rows),
    "gelu": (layers.activate, square),
}
"""
LAYERS = "import jax\nOUTPUT = ['x']\ndef activate(x): return jax.numpy.tanh(x * 2) + 1"
GATHERED = LAYERS.replace("['x']", "[]")
UNFUSED = LAYERS.replace("x * 2", "jax.lax.optimization_barrier(x * 2)")


def compile_files(jaxci, files, *arguments, gpus="h100", **options):
    write(
        jaxci.cwd, {name: HEADER + text if ".py" in name else text for name, text in files.items()}
    )
    done = jaxci("compile", f"--for={gpus}", *arguments, *files, **options)
    results = Results(jaxci.cwd / "test-artifacts/compile", done)
    results.programs = {each["test"]: each for each in results.document["programs"]}
    return results


@pytest.fixture
def release(jax_version, hermetic_python):
    """The flags for the jax that --jax names."""
    is_locked = jax_version == locked_release()
    return [] if is_locked else [f"--jax={jax_version}", f"--python={hermetic_python}"]


def test_programs_are_compiled_for_each_gpu_and_described(jaxci, release):
    results = compile_files(jaxci, {"p.py": SOUND}, *release, gpus="l4,H100:8")
    said = results.process.stdout
    assert said.startswith("COMPILED for L4, 8 x H100\n")
    assert "nothing was autotuned" in said
    assert "passed" not in (said + results.text("summary.md")).lower()
    for gpu, architecture, limit in (("l4", "sm_89", 23034), ("h100:8", "sm_90a", 81559)):
        figures = results.programs[f"p.py::cholesky[{gpu}]"]["figures"]
        assert (figures["architecture"], figures["limit_bytes"]) == (architecture, limit << 20)
        assert figures["argument_bytes"] >> 20 == 4 < figures["peak_bytes"] >> 20
        assert figures["library_calls"]["cusolver_potrf_ffi"] == 1
        assert f".target {architecture}" in results.text(figures["ptx"])
        assert "cusolver_potrf_ffi" in results.text(figures["hlo"])
    sums = results.programs["p.py::sums[h100:8]"]["figures"]
    assert sums["collectives"] == {"all-reduce": {"count": 10, "bytes": 10 * (4 << 20) // 8}}
    assert JUnitXml.fromfile(results.directory / "junit.xml").tests == 6
    assert "10 x all-reduce (5 MiB)" in results.text("report.html")
    assert (api.load(results.directory).kind, api.load(results.directory).exit_code) == (
        "compilation",
        0,
    )


def test_each_fault_costs_only_its_own_program(jaxci, tmp_path, release):
    results = compile_files(jaxci, {"p.py": FAULTY, "broken.py": "1 / 0"}, *release, status=3)
    reasons = {
        "abort": "signal 6",
        "70B": "Out of memory: it needs 1.50\\d TiB on each GPU, and the H100 has 79.65 GiB",
        "shared memory": "Shared memory size limit exceeded",
        "ffi": "No FFI handler registered for absent",
        "budget": "it needs 8 MiB on each GPU, and its budget is 7 MiB",
        "cpu": "not compiled for the GPU",
        "fine": "^compiled for H100$",
    }
    for name, reason in reasons.items():
        assert re.search(reason, results.last(f"p.py::{name}[h100]")["message"])
    assert [id for id, outcome in results.outcomes.items() if outcome == "passed"] == [
        "p.py::fine[h100]"
    ]
    assert "ZeroDivisionError" in results.last("broken.py")["message"]
    assert "arguments 769 GiB" in results.last("p.py::70B[h100]")["detail"]
    rerun = shell_of(jaxci, tmp_path)(results.tests["p.py::ffi[h100]"]["rerun"], status=3)
    assert "1 compilation: 0 compiled, 1 failed" in rerun.stdout


def test_a_hang_is_ended_and_its_place_is_shown(jaxci):
    text = 'def wait(): time.sleep(1000)\nPROGRAMS = {"hang": wait, "empty": (lambda: (),)}'
    results = compile_files(jaxci, {"p.py": text}, "--timeout=4", status=3)
    assert results.outcomes == {"p.py::hang[h100]": "timed_out", "p.py::empty[h100]": "passed"}
    assert "in wait" in results.last("p.py::hang[h100]")["detail"]


def test_what_needs_a_gpu_is_neither_green_nor_a_failure(jaxci):
    results = compile_files(jaxci, {"p.py": ATTENTION}, status=36)
    assert results.process.stdout.startswith("NOT ALL COMPILED for H100")
    assert results.outcomes["p.py::attention[h100]"] == "skipped"
    allowed = compile_files(jaxci, {"p.py": ATTENTION}, JAXCI_ALLOW="needs-gpu")
    assert allowed.process.stdout.startswith("COMPILED for H100, but for 1 that need a GPU")


def test_a_gpu_for_which_everything_is_skipped_is_not_green(jaxci):
    text = """
def hopper():
    if jax.devices()[0].compute_capability < "9":
        raise unittest.SkipTest("it needs Hopper")
    return jnp.sin, square
PROGRAMS = {"hopper": hopper}
"""
    results = compile_files(jaxci, {"p.py": text}, gpus="l4,h100", status=3)
    assert "Nothing was compiled for L4" in results.process.stdout


def test_modules_are_compiled_for_a_spec_file(jaxci):
    spec = parse_targets("a100", jaxci.cwd)[0].spec.replace(
        "device_memory_size: 8", "\r\n# 1\r\ndevice_memory_size: 4"
    )
    spec = spec.replace("core_count", 'newer { a { b: 1 } } newest: "x y" core_count')
    (jaxci.cwd / "small.txtpb").write_text(spec, encoding="utf-8-sig")
    files = {path.name: path.read_text() for path in (FIXTURES / "compile").iterdir()}
    results = compile_files(jaxci, files, gpus="small.txtpb:4")
    assert results.document["context"]["software"]["small without"] == "newer newest"
    gather = results.programs["gather.hlo::main[small:4]"]["figures"]
    assert (gather["architecture"], gather["limit_bytes"]) == ("sm_80", 45_899_345_920)
    assert gather["collectives"] == {"all-gather": {"count": 1, "bytes": 4096 * 1024 * 2}}
    assert results.programs["dot.mlir::main[small:4]"]["figures"]["output_bytes"] == 128 * 128 * 4


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--for=h1000", "p.py"], "l4, a100, h100, h200, b200"),
        (["--for=l4:0", "p.py"], "no valid count"),
        (["--for=p.py", "p.py"], "lacks device_memory_size"),
        (["--for=l4", "absent.py"], "There is no file"),
        (["--for=l4"], "No file is named"),
        (["--for=l4", "p.py", f"--python={sys.executable}"], "Install jax jax-cuda12-plugin"),
        (["--for=l4", "p.py::misspelt"], "p.py has no program misspelt"),
    ],
)
def test_a_mistake_is_named(jaxci, arguments, said):
    write(jaxci.cwd, {"p.py": "PROGRAMS = {'a': None}"})
    done = jaxci("compile", *arguments, status=2)
    assert said in done.stdout + done.stderr


def test_a_base_shows_a_new_collective_and_a_lost_fusion_also_in_a_comment(jaxci):
    git(jaxci.cwd, "init", "-qb", "main")
    commit(write(jaxci.cwd, {"model.py": HEADER + MODEL, "layers.py": LAYERS}))
    write(jaxci.cwd, {"layers.py": UNFUSED.replace("['x']", "[]")})
    results = compile_files(jaxci, {"model.py": MODEL}, "--base=main", gpus="h100:8", status=3)
    dense, gelu = (f"model.py::{name}[h100:8]" for name in ("dense", "gelu"))
    assert results.outcomes == {dense: "failed", gelu: "passed"}
    assert "Peak memory grew by more than 2%: from 1 MiB" in results.last(dense)["message"]
    assert (
        "a new all-gather: there are 1 (4 MiB), not 0 (0 B)" in results.programs[dense]["changes"]
    )
    assert results.programs[gelu]["changes"] == [
        "a fusion was lost: kernels went from 1 to 2, and write 8 MiB, not 4 MiB"
    ]
    comment = ["github", "comment", "--dry-run", f"--compile-results={results.directory}"]
    assert "a new all-gather" in jaxci(*comment).stdout


def test_a_bisection_finds_the_commit_that_outgrew_a_budget(jaxci):
    git(jaxci.cwd, "init", "-qb", "main")
    write(jaxci.cwd, {"model.py": HEADER + MODEL.replace('"gelu"', "#")})
    texts = [LAYERS, GATHERED, GATHERED + "\n"]
    commits = [commit(write(jaxci.cwd, {"layers.py": text})) for text in texts]
    job = ["compile", "--for=h100:8", "--memory-budget=2MiB", "model.py"]
    found = json.loads(jaxci("bisect", "--json", "--good", commits[0], "--", *job).stdout)
    assert found["culprit"] == commits[1]


def test_a_matrix_gives_each_cell_its_variables(jaxci):
    write(jaxci.cwd, {"p.py": HEADER + 'PROGRAMS = {"a": (lambda: jnp.arange(1 << 20),)}'})
    job = ["compile", "--for=l4", "--memory-budget=6MiB", "p.py"]
    done = jaxci("matrix", "--json", "--axis=JAX_ENABLE_X64=0,1", "--", *job, status=3)
    assert [cell["status"] for cell in json.loads(done.stdout)["cells"]] == [0, 3]
