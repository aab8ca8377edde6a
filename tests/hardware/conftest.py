import pytest


def pytest_configure(config):
    if not config.pluginmanager.has_plugin("hardware"):
        raise pytest.UsageError("Run these as `python3 tests/hardware`. See docs/hardware.md.")
