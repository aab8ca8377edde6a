"""`jaxci matrix` with real pytest and Bazel."""

import json
import signal

import pytest
from junitparser import JUnitXml

from jaxci import api
from support.processes import finish, wait_until
from support.xla import write

_TESTS = """\
    import os
    def test_anywhere(): pass
    def test_single(): assert os.environ["JAX_ENABLE_X64"] != "1"
    def test_both(): assert (os.environ["JAX_ENABLE_X64"], os.environ["MODE"]) != ("0", "<b>")
"""
AXES = ("--axis=JAXCI_ENABLE_X64=0,1", "--axis=MODE=a,<b>")


def matrix(jaxci, *arguments, **options):
    return json.loads(jaxci("matrix", "--json", *arguments, **options).stdout)


def explained(found):
    return {each["text"]: each["tests"] for each in found["explanations"]}


def cases_in(directory):
    return [case for suite in JUnitXml.fromfile(str(directory / "junit.xml")) for case in suite]


def test_one_report_says_which_axis_explains_each_failure(project):
    write(project.root, {"t_test.py": _TESTS})
    found = matrix(project.jaxci, *AXES, "--results-dir=out", "--", "suite", "t_test.py", status=3)
    assert explained(found) == {
        "only with x64": ["t_test.py::test_single"],
        "only without x64 and with MODE=<b>": ["t_test.py::test_both"],
    }
    assert [cell["status"] for cell in found["cells"]] == [0, 3, 3, 3]
    cases = cases_in(project.root / "out")
    assert len({(case.classname, case.name) for case in cases}) == 12
    assert sum(not case.is_passed for case in cases) == 3
    assert api.load(project.root / "out").exit_code == 3
    assert "MODE=&lt;b&gt;" in (project.root / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("axis", "status"), [("python=/no/python", 2), ("JAXCI_ACCELERATOR=cuda", 36)]
)
def test_a_cell_that_could_not_run_is_red(project, axis, status):
    project.commit()
    working = {2: project.jaxci.environment["JAXCI_PYTHON"], 36: "simulated"}[status]
    found = matrix(
        project.jaxci, f"--axis={axis},{working}", "--", "suite", "t_test.py", status=status
    )
    assert [cell["status"] for cell in found["cells"]] == [status, 0]
    assert [case.is_passed for case in cases_in(project.results / "matrix")].count(False) == 1


def test_cells_run_side_by_side_and_keep_a_golden_list_each(project):
    meeting = """\
        import glob, os, time, pytest
        def test_meet():
            open("met-" + os.environ["MODE"], "w").close()
            while len(glob.glob("met-*")) < 2: time.sleep(0.05)
        def test_a(): assert os.environ["MODE"] == "a"
    """
    toml = "[matrix]\nMODE = ['a', 'b', 'c']\nexclude = [{ MODE = 'c' }]"
    write(project.root, {"t_test.py": meeting, "jaxci.toml": toml})
    job = ["--", "suite", "t_test.py", "--update-golden"]
    assert "{cell}" in project.jaxci("matrix", *job, "--expected=g.txt", status=2).stderr
    project.jaxci("matrix", *job, "--expected={cell}.txt", JAXCI_LOCAL_TEST_JOBS=2)
    lists = [(project.root / f"MODE-{mode}.txt").read_text() for mode in "ab"]
    assert ["test_a" in text for text in lists] == [True, False]
    cells = [{"MODE": mode, "cell": f"MODE-{mode}"} for mode in "ab"]
    assert json.loads(project.jaxci("matrix", "--github").stdout) == {"include": cells}


def test_ctrl_c_reports_every_cell(project):
    test = "import time\ndef test_it(): open('hung', 'w').close(); time.sleep(600)"
    write(project.root, {"t_test.py": test})
    arguments = ["matrix", "--json", "--axis=N=1,2", "--", "suite", "t_test.py"]
    process = project.jaxci.start(*arguments, JAXCI_LOCAL_TEST_JOBS=1)
    wait_until((project.root / "hung").exists)
    process.send_signal(signal.SIGINT)
    assert [cell["status"] for cell in json.loads(finish(process, 8).stdout)["cells"]] == [8, 8]


def test_a_variable_reaches_bazels_tests(workspace, tmp_path):
    (workspace.root / "act.sh").write_text('#!/bin/sh\n[ "$MODE" = a ]\n')
    build = write(workspace.root, {"m/BUILD": 'load("//:defs.bzl", "act")\nact("t")'}) / "m/BUILD"
    arguments = ["--axis=MODE=a,b", f"--results-dir={tmp_path}/out", "--", "test", "//m:t"]
    try:
        found = matrix(workspace.jaxci, *arguments, status=3)
    finally:
        build.unlink()
    assert explained(found) == {"only with MODE=b": ["//m:t"]}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--axis=jaxlib=1 -- suite", "is not an axis"),
        ("--axis=X -- suite", "NAME=V1,V2"),
        ("--axis=X=1 --axis=X=2 -- suite", "named twice"),
        ("--axis=JAXCI_ENABLE_X46=1 -- suite", "JAXCI_ENABLE_X64"),
        ("--axis=JAXCI_ENABLE_X64=0,maybe -- suite", "maybe"),
        ("--axis=jax=oldest -- suite", "lower bound"),
        ("--axis=jax=nightly -- suite", "JAXCI_JAX_NIGHTLY_INDEX"),
        ("--axis=jax=0.10.2 -- test", "no other would reach it"),
        ("--axis=xla=main -- suite", "no other would reach it"),
        ("--axis=JAX_PLATFORMS=cpu,cuda -- suite --platform=cpu", "would override"),
        ("-- suite", "has no axis"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(project, arguments, words):
    assert words in project.jaxci("matrix", *arguments.split(), status=2).stderr
    assert not project.results.exists()
