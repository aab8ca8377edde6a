"""Benchmarks across plugins, jax releases and commits, and of projects that must be built."""

import json

from support.this_workspace import edit
from support.workspaces import commit, git
from support.xla import write

MODULE = """\
ENTRY main {
  x = f32[256,256] parameter(0)
  ROOT y = f32[256,256] tanh(x)
}
"""
GROWN = MODULE.replace("ROOT y", "y").replace(
    "}", "ROOT z = (f32[256,256], f32[256,256]) tuple(x, y)}"
)
PROJECT = {
    "setup.py": "from setuptools import Extension, setup\n"
    "setup(name='cost', packages=['cost'], ext_modules=[Extension('cost.native', ['cost.c'])])",
    "cost/__init__.py": "import ctypes, importlib.util\n"
    "seconds = ctypes.CDLL(importlib.util.find_spec('cost.native').origin).seconds\n",
    "cost.c": "int seconds(void) { return 1; }",
    "b.py": """
        import cost, google_benchmark as benchmark
        @benchmark.register
        @benchmark.option.use_manual_time()
        def step(state):
            while state:
                state.set_iteration_time(cost.seconds())
        benchmark.main()
    """,
}


def test_a_module_is_compared_between_the_cpu_and_a_plugin(benchmarks, plugin, tmp_path):
    benchmarks.change({"m.hlo": MODULE, "jaxci.toml": "bench.threshold = '900%'"}, {})
    rows, _ = benchmarks.ab("m.hlo", f"--head-plugin=ext={plugin}")
    assert (
        rows["m.hlo", "outputs"]["verdict"]
        == rows["m.hlo", "peak memory"]["verdict"]
        == "unchanged"
    )
    (tmp_path / "broken.so").touch()
    found = benchmarks.run("m.hlo", f"--plugin=ext={tmp_path}/broken.so", status=3)
    assert "broken.so" in found["m.hlo"]["error"]


def test_a_module_is_compared_between_jax_releases(benchmarks):
    benchmarks.change({"m.hlo": MODULE, "jaxci.toml": "bench.threshold = '900%'"}, {})
    rows, _ = benchmarks.ab("m.hlo", "--base-jax=0.7.2")
    assert benchmarks.comparison["base"]["software"]["jaxlib"] == "0.7.2"
    assert (
        rows["m.hlo", "outputs"]["verdict"]
        == rows["m.hlo", "peak memory"]["verdict"]
        == "unchanged"
    )


def test_a_growth_in_memory_is_bisected(benchmarks):
    benchmarks.change({"m.hlo": MODULE, "jaxci.toml": "bench.threshold = '900%'"}, {"a": ""})
    good, _ = git(benchmarks.root, "rev-parse", "HEAD"), commit(benchmarks.root)
    culprit = commit(write(benchmarks.root, {"m.hlo": GROWN}))
    commit(write(benchmarks.root, {"b": ""}))
    job = ["bench", "ab", "m.hlo", "--budget=0.1"]
    done = benchmarks.jaxci("bisect", "--good", good, "--bad", "HEAD", "--json", "--", *job)
    assert json.loads(done.stdout)["culprit"] == culprit


def test_each_side_of_a_setuptools_project_is_built(benchmarks, compiler):
    benchmarks.change(PROJECT, {"cost.c": PROJECT["cost.c"].replace("1", "10")})
    rows, _ = benchmarks.ab("b.py", status=3, CC=compiler, LDSHARED=f"{compiler} -shared")
    assert round(rows["step/manual_time", "time"]["ratio"]) == 10
    write(benchmarks.root, {"cost.c": "not C"})
    benchmarks.jaxci("bench", "ab", "b.py", status=1, CC=compiler, LDSHARED=f"{compiler} -shared")


def test_a_test_target_is_a_benchmark_too(run):
    edit(run.cwd / "bench/BUILD", "cc_binary(", "cc_test(")
    arguments = ["run", "//bench:kernels_benchmark", "--processes=1", "--json"]
    done = run("ci/run_benchmarks.sh", *arguments, JAXCI_ACCELERATOR="simulated")
    found = json.loads(done.stdout)["benchmarks"]
    assert "Histogram/16" in found
    assert all(each["processes"] for each in found.values())
