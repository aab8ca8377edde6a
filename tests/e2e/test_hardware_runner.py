"""The runner of tests/hardware, on checks that need no JAX."""

import json
import re
import shutil
import sys

import pytest

from hardware.layout import HERE
from hardware.report import Check, Report, Status
from hardware.runner import time_limit
from support import ROOT
from support.processes import Jaxci, is_running

_RUN = """
import json, pathlib, sys
from hardware import machine, report, runner
here = pathlib.Path.cwd()
checks = runner.Runner(report.Report(), here / "report.md", here, 450)
device = machine.SIMULATED._replace(is_gpu=sys.argv[1] == "gpu", name="the card")
checks.run_checks(device, {}, ["--continue-on-collection-errors", *sys.argv[2:]])
checks.save()
print(json.dumps(checks.report.verdict()))
"""
_CHECKS = """
import pathlib, pytest
pytestmark = pytest.mark.seconds(1)

def test_fails(run): run(["/bin/sh", "-c", "echo '```' the cause >&2; exit 7"])
def test_hangs(run):
    process = run.start(["/bin/sleep", "1000"])
    pathlib.Path("pid").write_text(str(process.popen.pid))
    run._deadline = 0
    run.finish(process)
def test_skips(run): pytest.skip("no nvcc")
def test_works(run): run(["/bin/true"])
@pytest.mark.needs_gpu
def test_works_on_a_gpu(run): run(["/bin/true"])
def test_with_a_broken_fixture(absent): pass
"""


@pytest.fixture
def checks(tmp_path):
    shutil.copy(HERE / "pytest.ini", tmp_path)
    (tmp_path / "test_toy.py").write_text(_CHECKS)
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT}/tests", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}

    def run(*arguments):
        done = Jaxci(tmp_path, (sys.executable, "-c", _RUN), **variables)(*arguments)
        report = (tmp_path / "report.md").read_text()
        rows = dict(re.findall(r"^\| (?:toy: )?(.*) \| (.*) \| \d+ \|$", report, re.MULTILINE))
        return json.loads(done.stdout.splitlines()[-1]), rows, report

    return run


def test_no_check_stops_the_others_and_the_report_has_each_cause(checks, tmp_path):
    (tmp_path / "test_broken.py").write_text("import absent")
    verdict, rows, report = checks("gpu")
    assert verdict == ["FAILED on the card", 3]
    assert rows == {
        "test_broken.py": "FAILED",
        "fails": "FAILED",
        "hangs": "TIMED OUT",
        "skips": "not run",
        "works": "passed on the GPU",
        "works on a gpu": "passed on the GPU",
        "with a broken fixture": "FAILED",
    }
    for cause in ("``` the cause\n[exit 7]\n````", "sleep 1000", "no nvcc", "named 'absent'"):
        assert cause in report
    assert not is_running(int((tmp_path / "pid").read_text()))


def test_a_rehearsal_passes_nothing_and_checks_that_are_left_out_show(checks):
    verdict, rows, report = checks("simulated", "-k", "works")
    assert verdict == ["INCOMPLETE in a rehearsal, with no GPU", 4]
    assert (rows["works"], rows["works on a gpu"]) == ("rehearsed", "not run: needs a GPU")
    assert rows["fails"] == "not run"
    assert "passed" not in report.lower()


@pytest.mark.parametrize("gpu", ["", "H100"])
def test_only_a_gpu_on_which_every_check_passed_has_passed(gpu):
    assert Report(gpu).verdict()[1] == 4
    for status in Status:
        report = Report(gpu)
        report.checks = {"a": Check(report.success()), "b": Check(status)}
        headline, code = report.verdict()
        good = [Status.PASSED] if gpu else [Status.REHEARSED, Status.NEEDS_GPU]
        assert (code == 0) == (status in good)
        assert ("PASSED" in headline) == (bool(gpu) and code == 0)


@pytest.mark.parametrize("total", [30, 450])
def test_checks_that_all_hang_each_get_their_share_and_end_in_time(total):
    expected, left = [3, 25, 6, 40, 35, 80], total
    share = min(1, total / sum(expected))
    for index, seconds in enumerate(expected):
        limit = time_limit(seconds, sum(expected[index + 1 :]), left)
        assert limit >= seconds * share - 1e-9
        left -= limit
    assert left >= -1e-9


def test_a_run_that_cannot_start_leaves_no_earlier_report(tmp_path):
    (tmp_path / "report.md").write_text("PASSED")
    command = Jaxci(tmp_path, (sys.executable, str(HERE)))
    assert "bundle" in command("--report=report.md", "--bundle=absent", status=2).stderr
    assert "PASSED" not in (tmp_path / "report.md").read_text()
