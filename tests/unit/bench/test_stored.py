"""`jaxci bench compare`, `history`, and reading a results directory."""

import contextlib
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from jaxci.bench import history
from jaxci.bench.report import comparison_markdown
from jaxci.bench.rows import Rules
from jaxci.bench.samples import Benchmark, Process, Samples, read_samples
from jaxci.bench.stored import compare_files, read_result
from jaxci.errors import UsageError
from jaxci.results.envelope import Kind
from support import FIXTURES

ALL = re.compile("")


def row(name, time=100.0, unit="ns", **more):
    return {"name": name, "run_type": "iteration", "real_time": time, "time_unit": unit, **more}


def aggregate(name, kind, **more):
    return {"name": f"{name}_{kind}", "run_name": name, "aggregate_name": kind, **more}


@pytest.fixture
def save(tmp_path):
    def write(*rows, host="one"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps({"context": {"host_name": host}, "benchmarks": rows}))
        return path

    return write


def verdicts(base, head):
    found = compare_files(base, head, ALL, Rules())
    return {r.name if r.metric == "time" else r.metric: r.verdict for r in found.rows}


def test_every_kind_of_row_gets_a_verdict(save):
    shapes = [aggregate("only", "stddev", real_time=0), aggregate("big", "BigO", cpu_coefficient=1)]
    names = ("nan", "infinite", "error", "skipped", "gone", "same")
    base = save(
        *map(row, names),
        *shapes,
        row("unit", 2000),
        row("rate", items_per_second=9, bytes=1, flops=5, miss_rate=9),
        row("fixed", error_occurred=True),
        aggregate("only", "mean", real_time=10),
    )
    head = save(
        *shapes,
        row("nan", float("nan")),
        row("infinite", float("inf")),
        row("error", 0, error_occurred=True, error_message="boom"),
        row("skipped", 0, skipped=True),
        row("same", 190),
        row("unit", 6, "us"),
        row("rate", items_per_second=3, bytes=5, flops=0, miss_rate=1),
        row("fixed"),
        row("new"),
        aggregate("only", "mean", real_time=2),
    )
    assert verdicts([base], [head]) == {
        **dict.fromkeys(["unit", "items_per_second"], "slower"),
        **dict.fromkeys(["nan", "infinite", "error", "flops"], "errors on head"),
        **dict.fromkeys(["same", "rate"], "inconclusive"),
        "only": "faster",
        "skipped": "skipped",
        "gone": "removed",
        "new": "added",
        "fixed": "errors on base",
        **dict.fromkeys(["bytes", "miss_rate"], "not judged"),
    }


def test_files_are_processes_and_repetitions_are_not(save):
    base, head = ([row("a", level + n / 10) for n in range(5)] for level in (100, 110))
    assert verdicts([save(*base)] * 3, [save(*head)] * 3) == {"a": "inconclusive"}
    assert verdicts(list(map(save, base)), list(map(save, head))) == {"a": "slower"}


def test_the_command_warns_and_exits_by_the_verdict(jaxci, save, tmp_path):
    base, head = save(row("a")), save(row("a", 150), host="two")
    said = jaxci("bench", "compare", base, head).stdout
    assert re.search("^Verdict +Benchmark", said, re.MULTILINE)
    assert "Some benchmarks have one process on a side" in said
    assert "host_name is one and two" in said
    jaxci("bench", "compare", base, head, "--margin", 1.2, status=3)
    jaxci("bench", "compare", base, head, "--filter", "-a", status=4)
    (tmp_path / "jaxci.toml").write_text('bench.thresholds = [{match = "a*", threshold = "60%"}]')
    jaxci("bench", "compare", base, head, "--margin", 1.2)
    head.write_text(head.read_text()[:-9])
    assert str(head) in jaxci("bench", "compare", base, head, status=2).stderr


def test_markdown_fits_a_comment_and_keeps_names_as_text(save):
    hostile = "@team <img> [x](y) a|b \\| `z`\n# h"
    names = [f"{hostile} {n}" for n in range(5000)]
    base, head = save(*map(row, names)), save(*map(row, names[:-1]), row(names[-1], 900))
    text = comparison_markdown(compare_files([base], [head], ALL, Rules()))
    assert len(text) < 65536
    assert text.index("4999") < text.index("| inconclusive")
    assert re.search(r"\d+ more rows left out: \d+ inconclusive", text)
    html = re.sub("<code>.*?</code>", "", MarkdownIt("gfm-like", {"linkify": False}).render(text))
    assert not re.search("@|img|<a |<h1", html)


_VALUES = st.one_of(
    st.none(), st.booleans(), st.floats(), st.integers(), st.sampled_from(["", "s"])
)
_KEYS = st.sampled_from(["real_time", "time_unit", "run_type", "skipped", "x_per_second", "name"])


@given(st.lists(st.dictionaries(_KEYS, _VALUES), min_size=2, max_size=2))
def test_odd_values_are_compared_or_refused(tmp_path_factory, changes):
    paths = [tmp_path_factory.mktemp("odd") / "x.json" for _ in changes]
    for path, change in zip(paths, changes, strict=True):
        path.write_text(json.dumps({"benchmarks": [row("a", x_per_second=1) | change]}))
    with contextlib.suppress(UsageError):
        assert comparison_markdown(compare_files(paths[:1], paths[1:], ALL, Rules()))


def test_format_1_opens():
    samples = read_samples(FIXTURES / "formats/benchmarks-1.json")
    assert samples.benchmarks["matmul"].processes[0].counters == {"FLOP/s": 2e9}
    assert samples.benchmarks["collective"].declined


@pytest.mark.parametrize(
    ("name", "kind", "exit_code"),
    [("comparison", Kind.COMPARISON, 3), ("calibration", Kind.CALIBRATION, 0)],
)
def test_results_of_format_1_give_their_verdict_and_the_head(name, kind, exit_code):
    result = read_result(FIXTURES / f"formats/results-1-{name}")
    assert (result.kind, result.exit_code) == (kind, exit_code)
    assert result.variant.commit == "1674650197c3a7589f4be5bb3582b33d802e9142"


def test_samples_of_format_1_give_their_variant(tmp_path):
    assert read_result(tmp_path) is None
    shutil.copy(FIXTURES / "formats/benchmarks-1.json", tmp_path / "benchmarks.json")
    result = read_result(tmp_path)
    assert (result.kind, result.exit_code) == (Kind.BENCHMARKS, 0)
    assert (result.variant.jax, result.variant.python) == ("0.10.2", "3.11.14")


def test_too_many_false_alarms_fail_a_calibration(tmp_path):
    stored = json.loads((FIXTURES / "formats/results-1-calibration/calibration.json").read_text())
    (tmp_path / "calibration.json").write_text(json.dumps(stored | {"trustworthy": False}))
    assert read_result(tmp_path).exit_code == 3


def test_history_survives_concurrent_writers_and_names_the_range(jaxci, tmp_path):
    def add(number):
        measured = {"a": Benchmark([Process([(1.5 if number >= 7 else 1) + number % 3 / 100])])}
        commit, when = f"{99 - number}" * 20, (1000, number)
        samples = Samples(commit=commit, committed=when, machine={"m": "x"}, benchmarks=measured)
        return history.add(tmp_path / "history", samples)

    with ThreadPoolExecutor(8) as pool:
        paths = set(pool.map(add, [*range(12), *range(12)]))
    assert len(paths) == 12
    paths.pop().with_name("damaged.json").write_text("{")
    said = jaxci("bench", "history", "--dir", tmp_path / "history").stdout
    assert re.search(rf"slower +a +1.49\d +{'93' * 6}\.\.{'92' * 6}", said)
    assert "damaged.json" in said
