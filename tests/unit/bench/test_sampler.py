import pytest

from jaxci.bench.sampler import BenchmarkCase, SampledSide, Sampler
from jaxci.bench.samples import Benchmark, Process, Samples

CRASHED, TIMED = Benchmark(error="SIGSEGV"), Process([2.0])


@pytest.mark.parametrize(
    ("base", "head", "errors"),
    [(TIMED, CRASHED, ["", "SIGSEGV"]), (CRASHED, CRASHED, ["", ""]), (CRASHED, TIMED, ["", ""])],
)
def test_failing_a_second_time_in_one_process_counts_on_the_head_alone(base, head, errors):
    sides = tuple(
        SampledSide(name, {}, Samples(benchmarks={"a": Benchmark([Process([1.0])])}), set())
        for name in ("base", "head")
    )
    case = BenchmarkCase("a", "program", "a", sides)
    Sampler(sides, host=None)._record(case, {"base": base, "head": head}, again=True)
    assert [result.error for result in case.results()] == errors
