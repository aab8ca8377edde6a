"""Lets `jaxci suite` run the part of the acceptance suite that needs nothing of Bazel's."""

import pytest

collect_ignore = ["atomics_test.py", "distributed_test.py", "hermetic_test.py", "kernels_test.py"]
_MULTI = ("collectives_test.py", "sharding_test.py")


def pytest_itemcollected(item):
    if item.path.name in _MULTI:
        item.add_marker(pytest.mark.multiaccelerator)
    if item.path.name == "processes_test.py":
        item.add_marker(pytest.mark.jaxci_processes("all"))
