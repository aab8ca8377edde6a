"""Compares a run of `jaxci suite --jax-tests` with plain pytest, test for test.

Give it the run's environment. pytest gets each file in a process of its own.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.harness.suite_rivals import WORKERS
from jaxci.results.directory import EVENTS
from jaxci.results.events import read_run
from jaxci.standalone.worker import jax_test_helpers
from jaxci.suite.jax_tests import HELPERS

# A pytest plugin. It supplies the helpers that jax's wheel lacks, and prints each report.
_REPORTING = f"""
import json, os, runpy, sys
sys.meta_path.append(runpy.run_path({jax_test_helpers.__file__!r})["JaxTestHelpers"]({HELPERS!r}))
def pytest_runtest_logreport(report):
    if report.failed or (report.nodeid and not hasattr(report, "context")):
        if not report.passed or report.when == "call":
            with open(os.environ["REPORTS"], "a") as file:
                print(json.dumps([report.nodeid, report.outcome]), file=file)
pytest_collectreport = pytest_runtest_logreport
"""


def plain_outcomes(python: str, root: str, file: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "reporting.py").write_text(_REPORTING)
        (reports := Path(directory, "reports")).touch()
        variables = {"PYTHONPATH": directory, "REPORTS": str(reports), "PYTHONHASHSEED": "0"}
        command = [python, "-m", "pytest", "-p", "reporting", "-p", "no:cacheprovider", file]
        subprocess.run(command, cwd=root, env=os.environ | variables, capture_output=True)
        outcomes: dict[str, str] = {}
        for id, outcome in map(json.loads, reports.read_text().splitlines()):
            if outcomes.get(id) != "failed":
                outcomes[id] = outcome
        return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("python", help="the run's interpreter")
    parser.add_argument("files", nargs="*", help="default: every tenth, in the order of names")
    arguments = parser.parse_args()
    run = read_run(arguments.results / EVENTS)
    assert run.suite
    root = run.suite.root
    files = arguments.files or sorted({r.planned.test for r in run.results()})[::10]
    pairs = Counter[tuple[str, str]]()
    with ThreadPoolExecutor(WORKERS) as pool:
        plain = pool.map(lambda file: plain_outcomes(arguments.python, root, file), files)
        for file, theirs in zip(files, plain, strict=True):
            ours = {
                id: "failed" if result.outcome.is_failure else result.outcome.value
                for id, result in run.cases(file).items()
            }
            print(f"{file}: {len(ours)} tests", flush=True)
            for id in sorted(ours.keys() | theirs.keys()):
                mine, other = ours.get(id, "absent"), theirs.get(id, "absent")
                pairs[mine, other] += 1
                if mine != other:
                    print(f"  {id}: {mine} with jaxci, {other} with pytest", flush=True)
    for (mine, other), count in pairs.most_common():
        print(f"{count:7} {mine} with jaxci, {other} with pytest")


if __name__ == "__main__":
    main()
