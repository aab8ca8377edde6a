"""Compile time, memory, operations, outputs and counters, each with its own verdict."""

import gzip
import json
import re

import pytest

from jaxci.bench import history
from jaxci.bench.comparison import compare
from jaxci.bench.compiled import Compiled, CompiledProgram, Outputs
from jaxci.bench.report import comparison_markdown
from jaxci.bench.rows import Rules
from jaxci.bench.samples import Benchmark, Process, Samples, from_google_benchmark
from jaxci.config.project import BenchTable, ThresholdRule
from jaxci.standalone.bench.inspection import _operation_seconds


def side(seconds=1.0, compiling=1.0, memory=1000, fusions=10, runs=1, counters=None, **more):
    opcodes = {"fusion": fusions}
    program = CompiledProgram("<b>f", f"{memory} {fusions}", runs, 1, 1, 0, 0, memory, opcodes)
    processes = [Process([seconds], counters or {}, compiling)] * 12
    return Samples(
        pairing="p", benchmarks={"a": Benchmark(processes, compiled=Compiled([program], **more))}
    )


def changes(head, base=None, **table):
    rows = compare(base or side(), head, Rules(BenchTable(**table))).rows
    return {row.metric: row.verdict.value for row in rows if row.verdict != "unchanged"}


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (side(seconds=1.02, compiling=1.08, memory=1009, fusions=11), {}),
        (side(compiling=1.2), {"compile time": "slower"}),
        (side(compiling=0.5), {"compile time": "faster"}),
        (side(memory=1011), {"peak memory": "larger"}),
        (side(memory=900), {"peak memory": "smaller"}),
        (side(fusions=12), {"operation count": "larger"}),
        (side(fusions=12, seconds=0.5), {"operation count": "not judged", "time": "faster"}),
        (side(error="it crashed"), {"peak memory": "errors on head"}),
        (side(error="it is not implemented", software="other"), {"peak memory": "inconclusive"}),
    ],
)
def test_each_measure_has_its_own_threshold(head, expected):
    assert changes(head) == expected


def test_a_rule_is_for_one_measure():
    rules = (ThresholdRule("a", "50%", "memory"), ThresholdRule("a", "1%"))
    head = side(seconds=1.02, compiling=1.02, memory=1400)
    assert changes(head, thresholds=rules) == {"time": "slower"}


def test_a_short_compile_time_is_not_judged():
    assert changes(side(compiling=0.05), side(compiling=0.01)) == {"compile time": "not judged"}


@pytest.mark.parametrize(
    ("outputs", "source", "expected"),
    [
        (Outputs(10, 0, 1, "it differs"), "", "wrong answer"),
        (Outputs(10, 0, 1, "it differs"), "edited", "not judged"),
        (Outputs(10, 10, 0), "", "inconclusive"),
    ],
)
def test_outputs_count_if_they_can_show_something(outputs, source, expected):
    assert changes(side(outputs=outputs, source=source)) == {"outputs": expected}


def test_a_rate_is_listed_unless_it_only_repeats_the_time():
    base = side(counters={"items_per_second": 10, "tokens_per_second": 10, "loss": 2})
    head = side(2, counters={"items_per_second": 5, "tokens_per_second": 1, "loss": 3})
    assert changes(head, base) == {
        "time": "slower",
        "tokens_per_second": "slower",
        "loss": "not judged",
    }


def test_more_calls_of_one_program_are_told_from_another_program():
    (why,) = compare(side(), side(runs=2), Rules()).explanations
    assert why.findings == [
        "The compiled programs are identical, and run 2 times an iteration, not 1."
    ]


def test_a_kernel_is_suspected_if_the_same_program_is_slower_and_calls_one():
    base, head = side(), side(seconds=2)
    assert "kernels" not in compare(base, head, Rules()).explanations[0].findings[0]
    for samples in (base, head):
        samples.benchmarks["a"].compiled.programs[0].opcodes["custom-call"] = 1
    assert "the kernels that they call" in compare(base, head, Rules()).explanations[0].findings[0]


def test_one_paused_run_does_not_change_an_operations_profiled_time(tmp_path):
    runs = {"ffi_call.1": [100, 9000, 100], "fusion.1": [10] * 6, "fusion.2": [1] * 3}
    events = [{"dur": dur, "args": {"hlo_op": op}} for op in runs for dur in runs[op]]
    (trace := tmp_path / "trace").write_bytes(
        gzip.compress(json.dumps({"traceEvents": events}).encode())
    )
    assert _operation_seconds(trace, 3) == pytest.approx({"ffi_call": 100e-6, "fusion": 21e-6})


def test_a_programs_name_stays_text_in_a_comment():
    text = comparison_markdown(compare(side(), side(memory=2000), Rules()))
    assert "<b>f" in text
    assert "<b>" not in re.sub("`[^`]*`", "", text)


def test_namesakes_in_a_stored_file_stay_apart():
    rows = [{"name": "add", "family_index": n // 2, "real_time": n // 2 + 1} for n in range(4)]
    found = from_google_benchmark({"benchmarks": rows}).benchmarks
    assert {name: each.processes[0].seconds for name, each in found.items()} == {
        "add": [1e-9] * 2,
        "add#2": [2e-9] * 2,
    }


def test_history_has_a_series_for_each_measure(tmp_path):
    for number in range(6):
        samples = side(memory=1000 if number < 3 else 2000)
        samples.commit, samples.committed = str(number) * 40, (number, 0)
        history.add(tmp_path, samples)
    found = history.read_history(tmp_path, re.compile(""), Rules())
    assert {series.name: [step.word for step in series.steps] for series in found.series} == {
        "a": [],
        "a [compile time]": [],
        "a [peak memory]": ["larger"],
    }
    assert "now 1.953 KiB" in found.text()
