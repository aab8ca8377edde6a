import json
import math
import shutil

import pytest

from hardware.commands import jaxci
from hardware.layout import ROOT

_NAMES = ("dispatch", "elementwise")


def describe(row):
    ratio, low, high = (round(row.get(key) or math.nan, 3) for key in ("ratio", "low", "high"))
    measured = f"ratio {ratio} in [{low}, {high}] from {row.get('samples', 0)} pairs of processes"
    return f"{row['name']}: {row['verdict']}, {row.get('message') or measured}"


@pytest.mark.seconds(80)
def test_a_benchmark_does_not_differ_from_itself(run, device):
    shutil.copy(ROOT / "bench/calibration_benchmark.py", run.directory)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Add it"]):
        run(["git", *words], GIT_CONFIG_GLOBAL="/dev/null")
    # It stops sooner once both have a verdict. The rest is for the last pair of processes.
    budget = max(1, min(120, run.seconds_left() - 20))
    options = ["--aa", "--json", f"--budget={budget:.0f}", f"--filter={'|'.join(_NAMES)}"]
    process = run(jaxci("bench", "ab", "calibration_benchmark.py", *options), None)
    run.logs += run.directory.glob("test-artifacts/benchmarks/logs/*")
    assert process.stdout, f"exit {process.status} and no comparison"
    comparison = json.loads(process.stdout)
    rows = comparison["rows"]
    run.notes += map(describe, rows)
    assert device.name in comparison["head"]["machine"]["devices"]
    assert sorted(row["name"] for row in rows) == sorted(_NAMES)
    # jaxci allows itself a false alarm in at most one comparison of twenty.
    assert {row["verdict"] for row in rows} <= {"unchanged", "inconclusive"}
    assert process.status == 0
    if not all(row.get("low") and row.get("high") for row in rows):
        pytest.skip("too few pairs of processes fitted in the time to give an interval")
