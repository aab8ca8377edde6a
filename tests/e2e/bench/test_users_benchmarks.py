"""Benchmarks as people have them: for pytest-benchmark, with native code, and as binaries."""

import subprocess

from support.xla import write

PYTEST = """\
import os, pytest

@pytest.fixture
def items():
    return [3, 1, 2]

@pytest.mark.benchmark(group="sorting")
@pytest.mark.parametrize("reverse", [False, True])
def test_sort(benchmark, items, reverse):
    benchmark.extra_info["tokens_per_second"] = float(os.environ.get("RATE", 100))
    first, *_ = benchmark(sorted, items, reverse=reverse)
    assert first == int(os.environ.get("FIRST", 1)) + 2 * reverse

def test_with_setup(benchmark):
    assert benchmark.pedantic(list.pop, setup=lambda: (([7],), {}), rounds=5) == 7

def test_that_is_no_benchmark():
    assert False
"""
NATIVE = """\
import ctypes, os, google_benchmark as benchmark
library = ctypes.CDLL(os.environ.get("LIBRARY", "./libcost.so"))

@benchmark.register
@benchmark.option.use_manual_time()
def step(state):
    while state:
        state.set_iteration_time(library.cost())
benchmark.main()
"""
# With -E it gets no driver, and so is like a C++ binary. As XLA's do, it wants a filter.
BINARY = """\
#!{python} -E
import sys, google_benchmark as benchmark
if not any(word.startswith("--benchmark_filter=") for word in sys.argv):
    sys.exit("it would run its tests")
first = [100]

def register(seconds):
    @benchmark.register(name="step")
    @benchmark.option.use_manual_time()
    def step(state):
        while state:
            state.set_iteration_time(first.pop() if first else seconds)

register(1)
register(2)
benchmark.main()
"""


def test_pytest_benchmarks_are_paired_with_their_counters_and_assertions(benchmarks):
    benchmarks.change({"test_sort.py": PYTEST}, {})
    rows, _ = benchmarks.ab("test_sort.py", "--head-env=FIRST=0", status=3)
    assert {name for name, _ in rows} == {"test_sort[False]", "test_sort[True]", "test_with_setup"}
    assert rows["test_sort[False]", "time"]["verdict"] == "errors on head"
    assert "assert 1 == " in rows["test_sort[False]", "time"]["message"]
    assert rows["test_with_setup", "time"]["ratio"]
    options = ["--head-env=RATE=10", "--filter=False", "--budget=600"]
    lenient = "[bench]\nthreshold = '200%'\n"
    write(benchmarks.root, {"jaxci.toml": lenient})
    rows, _ = benchmarks.ab("test_sort.py", *options, status=3)
    assert rows["test_sort[False]", "tokens_per_second"]["verdict"] == "slower"


def test_each_side_builds_its_native_code_and_sharing_it_is_an_error(benchmarks, compiler):
    build = f"{compiler} -shared -fPIC cost.c -o libcost.so"
    source = "int cost(void) {{ return {}; }}"
    base = {"b.py": NATIVE, "cost.c": source.format(1), ".gitignore": "*.so"}
    benchmarks.change(base, {"cost.c": source.format(10)})
    subprocess.run(build, shell=True, cwd=benchmarks.root, check=True)
    shared = benchmarks.jaxci(
        "bench", "ab", "b.py", status=2, LIBRARY=benchmarks.root / "libcost.so"
    )
    assert f"Both sides load {benchmarks.root}/libcost.so" in shared.stderr
    write(benchmarks.root, {"jaxci.toml": f"bench.build = '{build}'"})
    rows, _ = benchmarks.ab("b.py", status=3)
    assert round(rows["step/manual_time", "time"]["ratio"]) == 10


def test_a_binary_keeps_its_first_call_out_and_its_namesakes_apart(benchmarks, hermetic_python):
    write(benchmarks.root, {"binary": BINARY.format(python=hermetic_python)})
    (benchmarks.root / "binary").chmod(0o755)
    found = benchmarks.run("./binary")
    assert {name: set(each["processes"][0]["seconds"]) for name, each in found.items()} == {
        "step/manual_time": {1},
        "step/manual_time#2": {2},
    }
