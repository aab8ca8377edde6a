"""Jobs that compile this repository's kernels from nothing, in a copy of it."""

import json
import re

from support import ROOT
from support.engine import Engine
from support.this_workspace import ATOMICS, cpu_job, edit
from support.tutorials import commands, missing_line


def test_the_main_job_prints_what_the_readme_shows(run):
    block = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    ((command, _, shown),) = commands(block)
    # A cached test has a line of another form.
    done = run(command, "--", "--nocache_test_results", JAXCI_ACCELERATOR="simulated")
    assert missing_line(shown, done.stderr + done.stdout) is None


def test_each_side_of_a_comparison_is_built_from_its_own_source(run):
    edit(run.cwd / "bench/kernels_benchmark.cc", "->Arg(16)", "->Arg(32)")
    arguments = [
        "ab",
        "//bench:kernels_benchmark",
        "--base=HEAD",
        "--filter=Histogram",
        "--budget=0.1",
    ]
    done = run.start("ci/run_benchmarks.sh", *arguments, "--json", JAXCI_ACCELERATOR="simulated")
    rows = {row["name"]: row for row in json.loads(done.communicate()[0])["rows"]}
    assert [rows[f"Histogram/{bins}"]["verdict"] for bins in (16, 32)] == ["removed", "added"]
    assert rows["Histogram/4096"]["ratio"]


def test_it_compiles_and_tests_remotely_with_nothing_of_this_machines(run, tmp_path):
    engine = Engine(tmp_path / "store")
    remote = dict.fromkeys(["JAXCI_BUILD_ARTIFACT_WITH_RBE", "JAXCI_REMOTE_TESTS"], 1)
    try:
        results = cpu_job(run, ATOMICS, JAXCI_REMOTE_EXECUTOR=engine.url, **remote)
    finally:
        engine.stop()
    assert results.document["actions"] == {"local": 0, "remote": 3, "cached": 0}
    assert len(results.tests) == 10
