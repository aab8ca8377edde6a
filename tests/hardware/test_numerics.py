import pytest

from hardware.suites import assert_all_passed, copy_acceptance_tests, run_suite


@pytest.mark.seconds(35)
def test_the_acceptance_suite_for_one_device(run, device):
    copy_acceptance_tests(run)
    files = ["dtypes_test.py", "memory_test.py", "numerics_test.py"]
    assert_all_passed(run_suite(run, *files, "--jobs=4"), device, files)
