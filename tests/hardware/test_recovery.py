import shutil

import pytest

from hardware.holders import leased_holder, start_holder
from hardware.layout import PROGRAMS
from hardware.suites import run_suite

ILLEGAL_ADDRESS = 700  # CUDA_ERROR_ILLEGAL_ADDRESS


@pytest.mark.seconds(40)
def test_an_illegal_access_fails_its_own_test_and_no_other(run, device):
    neighbour = start_holder(run, leased_holder(device.default_lease // 8))
    shutil.copy(PROGRAMS / "stray_test.py", run.directory)
    results = run_suite(run, "stray_test.py", "--jobs=1", "--timeout=30", status=3)
    fault = f"CUDA status {ILLEGAL_ADDRESS}" if device.is_gpu else "on the host"
    assert (run.directory / "faults").read_text() == fault
    # XLA may raise, abort or hang on such an error. The notes say which it did.
    assert results.outcomes["stray_test.py::test_stray_write"] in ("failed", "crashed", "timed_out")
    for id in ("stray_test.py::test_before", "stray_test.py::test_after"):
        attempts = results.tests[id]["attempts"]
        assert [(a["outcome"], a["backends"]) for a in attempts] == [("passed", [device.backend])]
    run.finish(neighbour)
