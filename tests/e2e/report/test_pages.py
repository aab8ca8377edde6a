"""`report.html` in real Chromium."""

import json
import re
import shutil
import subprocess
import sys

import msgspec
import pytest
from playwright.sync_api import expect

from jaxci import model
from jaxci.bench import history
from jaxci.bench.comparison import Comparison, Side
from jaxci.bench.rows import BenchmarkVerdict, Row
from jaxci.bench.samples import Benchmark, Process, Samples
from jaxci.model import Outcome
from jaxci.results.changes import Change
from jaxci.results.night import Night, Rates, StepResult
from support import FIXTURES
from support.runs import CONTEXT, attempt
from support.xla import write

HOSTILE = "</script><!--<img src=x onerror=alert(1)>\"'{{7*7}}</title>"
_SUITE = """\
    import os, pytest

    @pytest.mark.parametrize("op", ["add", "sort", "svd", "eig", "fft"])
    def test_op(op):
        if op in ("svd", "eig"):
            raise NotImplementedError(f"no lowering for '{op}'\\nSee the manual.")
        if op == os.environ.get("BREAK"):
            print("Check failed: stride > 0", flush=True)
            os.abort()
"""
# The least contrast of any text against what is behind it, as WCAG defines it.
_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4;
  const light = (c) => [.2126, .7152, .0722].reduce((s, w, i) => s + w * linear(c[i] / 255), .05);
  const behind = (node) => {
    const colour = channels(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const ratios = [...document.querySelectorAll("body :not(script, title)")]
    .filter((node) => [...node.childNodes].some((c) => c.nodeType === 3 && c.data.trim()))
    .map((node) => light(channels(getComputedStyle(node).color)) / light(behind(node)));
  return [Math.min(...ratios.map((r) => Math.max(r, 1 / r))), light(behind(document.body))];
}"""
# The parts of the page that are wider than their place. Only logs and grids may scroll sideways.
_OVERFLOWING = """() => [...document.querySelectorAll("html, header, section")]
  .filter((node) => node.scrollWidth > node.clientWidth)
  .map((node) => node.id || node.tagName)"""


@pytest.fixture
def regressed(jaxci, tmp_path):
    write(tmp_path, {"t_test.py": _SUITE})
    jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    jaxci.environment["JAXCI_CACHE_DIR"] = str(tmp_path / "cache")
    arguments = ["suite", "t_test.py", "--expected=golden.txt"]
    jaxci(*arguments, "--update-golden", "--results-dir=before")
    jaxci(*arguments, BREAK="sort", status=3)
    return tmp_path / "test-artifacts/report.html"


def store(directory, *events):
    started, ended = model.RunStarted(1, CONTEXT), model.RunFinished(9.0, interrupted=False)
    lines = msgspec.json.Encoder().encode_lines([started, *events, ended])
    (directory / "events.jsonl").write_bytes(lines)


def assert_readable(page):
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        contrast, background = page.evaluate(_CONTRAST)
        assert contrast >= 4.5
        assert (background < 0.2) == (scheme == "dark")
    for width in (1280, 1000, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(_OVERFLOWING) == []


def test_a_run_answers_in_order_and_works_by_keyboard(regressed, visit, jaxci):
    page = visit(regressed)
    assert page.inner_text("h1").startswith("FAILED on 4 x simulated device")
    headings = page.locator("h2").all_inner_texts()
    assert headings[:4] == ["Ran on", "What changed", "What to do next", "Failures by cause"]
    assert "regressions (1)\nt_test.py::test_op[sort]" in page.inner_text("#changes")
    crash, family = page.locator(".group summary").all_inner_texts()
    assert re.match(r"1\s*1 regression new killed by SIGABRT: Check failed", crash)
    assert re.match(r"2\s*NotImplementedError: no lowering for <name>", family)
    assert page.locator(".group pre").last.text_content().count("\nSee the manual.") == 0
    assert "E           See the manual." in page.locator(".group pre").last.text_content()
    rows = page.locator("#list > *")
    assert "regression: crashed" in rows.first.inner_text()

    page.keyboard.press("/")
    page.keyboard.type("LOWERING svd")
    expect(rows).to_have_count(1)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    while page.evaluate("document.activeElement.tagName") != "BUTTON":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#said")).to_have_text("Copied")
    rerun = page.evaluate("navigator.clipboard.readText()")
    assert rerun.endswith("--results-dir=test-artifacts/rerun 't_test.py::test_op[svd]'")

    page.get_by_role("button", name="List 1 test").press("Enter")
    expect(rows).to_have_text([re.compile(r"test_op\[sort\]")])
    page.get_by_role("button", name="Any cause").press("Enter")
    page.select_option("#standing", "passing")
    expect(rows).to_have_count(2)
    assert page.locator(".lane").count() == 4
    assert_readable(page)


def test_a_page_elsewhere_compares_with_a_baseline_and_finds_its_logs(regressed, visit, jaxci):
    said = jaxci("report", "--baseline=before", "-o", "some where/é.html", "--json")
    path = jaxci.cwd / json.loads(said.stdout)["report"]
    page = visit(path)
    assert "newly failing (1)" in page.inner_text("#changes")
    log = page.get_by_role("link", name="Whole log").first.evaluate("link => link.pathname")
    assert "Check failed" in subprocess.check_output(["cat", log], text=True)


def test_names_and_logs_stay_text(jaxci, visit, tmp_path):
    (tmp_path / "secret").write_text("hush")
    (results := tmp_path / "results").mkdir()
    fields = {"message": HOSTILE, "detail": HOSTILE, "devices": (HOSTILE,), "started": 1.0}
    store(
        results,
        model.TestPlanned(HOSTILE, rerun=HOSTILE),
        attempt(HOSTILE, Outcome.FAILED, seconds=1, log="javascript:alert(1)", **fields),
        attempt("thief", Outcome.FAILED, log="../secret"),
        *(model.Notice(f"{HOSTILE} {number}") for number in range(103)),
        model.SoftwareFound({HOSTILE: HOSTILE}),
        model.CoverageMeasured("coverage.lcov", {"all.cc": (90, 90), HOSTILE: (1, 4)}),
    )
    rule = '[[triage.rules]]\nmatch = "."\nlabel = "<b>"\nlink = "javascript:alert(1)"'
    write(tmp_path, {"jaxci.toml": rule})
    jaxci("report", results)
    page = visit(results / "report.html")
    assert page.locator("img, b").count() == 0
    assert page.locator("#list summary code").first.text_content() == HOSTILE
    assert set(page.eval_on_selector_all("a", "all => all.map(a => a.protocol)")) == {"file:"}
    assert "hush" not in page.content()
    assert "3 more remarks left out" in page.inner_text("#remarks")
    assert page.locator("#coverage td").all_inner_texts()[:4] == [HOSTILE, "1 of 4", "3", "all.cc"]
    assert_readable(page)


def test_35000_tests_are_searched_without_being_drawn(jaxci, visit, tmp_path):
    def test(number):
        timing = {"started": 1 + number / 10, "seconds": 0.09, "devices": ("sim-0",)}
        outcome = Outcome.FAILED if number % 3 else Outcome.PASSED
        return attempt(f"t.py::t[{number}]", outcome, detail="x" * 2000, message="no", **timing)

    store(tmp_path, *map(test, range(35_000)))
    jaxci("report", ".")
    assert (tmp_path / "report.html").stat().st_size < 8 << 20
    page = visit(tmp_path / "report.html")
    assert page.locator("*").count() < 3000
    page.fill("#search", "[34998]")
    expect(page.locator("#matches")).to_have_text("1 of 35000")
    page.fill("#search", "")
    page.click("#more")
    expect(page.locator("#list > *")).to_have_count(220)


def test_ratios_are_plotted_with_their_intervals(jaxci, visit, tmp_path):
    side = Side("a" * 40, False, {"devices": "1 x card"}, {})
    rows = [
        Row(HOSTILE, "time", BenchmarkVerdict.SLOWER, 1, 1.2, 1.2, 1.1, 1.3, 0.03, 9),
        Row("quicker", "time", BenchmarkVerdict.FASTER, 1.2, 1, 1 / 1.2, 0.8, 0.9, 0.03, 9),
        Row("broken", "time", BenchmarkVerdict.BROKEN, message=HOSTILE),
    ]
    comparison = Comparison("failed", side, side, True, rows, [])
    (tmp_path / "comparison.json").write_bytes(msgspec.json.encode(comparison))
    jaxci("report", ".")
    page = visit(tmp_path / "report.html")
    assert page.inner_text("h1") == "REGRESSION on 1 x card"

    def box(selector):
        found = page.locator(f"#ratios {selector}").first.evaluate("e => e.getBoundingClientRect()")
        return found["left"], (found["left"] + found["right"]) / 2, found["right"]

    one, interval = box(".axis")[1], box(".interval.bad")
    assert box(".band")[2] < interval[0] < box("circle.bad")[1] < interval[2]
    assert box("circle.bad")[1] - one == pytest.approx(one - box("circle.good")[1], abs=1)
    assert page.locator("img").count() == 0
    assert_readable(page)

    comparison.rows = [Row("sum", "outputs", BenchmarkVerdict.WRONG)]
    (tmp_path / "comparison.json").write_bytes(msgspec.json.encode(comparison))
    jaxci("report", ".")
    assert "Nothing" not in visit(tmp_path / "report.html").inner_text("#next")


def test_a_night_shows_rates_by_file_and_lasting_steps(regressed, jaxci, visit, tmp_path):
    night = tmp_path / "state/night-00001"
    shutil.copytree(regressed.parent, night / "jax")
    (tmp_path / "state/latest").symlink_to(night)
    rates = [Rates(f"n{n}", {"steady": (1, 2), HOSTILE: (9 - n, 9)}) for n in range(3)]
    steps, changes = [StepResult("jax", 3)], [Change("jax", "newly failing", True, [HOSTILE])]
    stored = Night(1, "n2", "n1", None, steps=steps, changes=changes, rates=rates)
    (night / "night.json").write_bytes(msgspec.json.encode(stored))
    for number in range(10):
        found = {"matmul": Benchmark([Process([1 + number / 1000 + (number >= 6)])])}
        samples = Samples(commit=f"{number}" * 40, committed=(number, 0), benchmarks=found)
        history.add(night / "carried/bench-history", samples)
    jaxci("report", "state")
    page = visit(night / "report.html")
    assert page.locator("#rates code").all_inner_texts() == ["All files", HOSTILE, "steady"]
    assert "77.7% of 9\t-1" in page.inner_text("#rates")
    assert "slower, 2.00 times, in 555555555555..666666666666" in page.inner_text("#history")
    assert page.locator("#history circle.bad").text_content().startswith("666666666666")
    assert "killed by SIGABRT" in page.inner_text(".group summary")
    assert_readable(page)


@pytest.mark.parametrize("name", ["results-1-test", "results-1-suite", "night-1"])
def test_stored_formats_make_a_page(jaxci, visit, tmp_path, name):
    jaxci("report", FIXTURES / "formats" / name, "--output=page.html")
    page = visit(tmp_path / "page.html")
    assert re.match("PASSED|FAILED", page.inner_text("h1"))
    assert_readable(page)


def test_a_bisection_and_a_matrix_keep_users_text_as_text(jaxci, tmp_path, visit):
    for name, stored, text in (
        ("bisect", "bisect.json", "Move to jax 0.9.1"),
        ("matrix", "matrix.json", "tests/random_test.py::test_clip"),
    ):
        document = (FIXTURES / f"formats/{name}-1" / stored).read_text()
        write(tmp_path / name, {stored: document.replace(text, json.dumps(HOSTILE)[1:-1])})
        jaxci("report", name)
        page = visit(tmp_path / name / "report.html")
        expect(page.locator("table").get_by_text(HOSTILE).first).to_be_visible()
        assert_readable(page)
