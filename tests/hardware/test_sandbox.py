"""Only with --bazel. It uses tools/jaxci, which downloads Bazel into the user's cache."""

import os
import shlex
import sys

import pytest

from hardware.holders import wait_for_idle
from hardware.layout import PROGRAMS, ROOT
from hardware.suites import interferences
from support.workspaces import Results, copy_fixture_workspace

_BUILD = 'load("//:defs.bzl", "act")\nact("first")\nact("second")\n'


@pytest.mark.seconds(90)
def test_bazel_tests_reach_the_device_and_rerun_alone(run, device):
    wait_for_idle(run, device)
    root, state = copy_fixture_workspace(run.directory / "workspace"), run.directory / "state"
    state.mkdir()
    for name in ("hold.py", "hungry.py"):
        (state / name).write_text((PROGRAMS / name).read_text())
    hungry = shlex.join([sys.executable, f"{state}/hungry.py"])
    (root / "act.sh").write_text(f'#!/bin/sh\nexec {hungry} "$1"\n')
    (root / "gpu").mkdir()
    (root / "gpu/BUILD").write_text(_BUILD)
    # The sandbox hides /tmp, where any of these may be.
    flags = [f"--sandbox_add_mount_pair={path}" for path in {state, sys.prefix, sys.base_prefix}]
    flags.append(f"--sandbox_writable_path={state}")
    flags += [f"--test_env=HUNGRY_STATE={state}", f"--test_env=HUNGRY_MIB={device.share(60)}"]
    variables = {name: os.environ.get(name) for name in ("JAXCI_CACHE_DIR", "JAXCI_CONDA_CHANNEL")}
    variables |= {"JAXCI_JAX_GIT_DIR": root, "JAXCI_BAZEL_OUTPUT_BASE": run.directory / "output"}
    variables |= {"JAXCI_LOCAL_TEST_JOBS": 2, "JAXCI_DISK_CACHE_SIZE": 0}
    # If the check runs out of time, the server has to end by itself.
    with (root / ".bazelrc").open("a") as file:
        file.write("startup --max_idle_secs=10\n")
    command = [ROOT / "tools/jaxci", "test", "//gpu:all", "--", *flags]
    run([*command, "--test_env=LD_LIBRARY_PATH"], **variables)
    results = Results(root / "test-artifacts")
    assert results.outcomes == {"//gpu:first": "passed", "//gpu:second": "passed"}
    for id in results.tests:
        assert results.last(id)["devices"] == [device.id]
        assert results.last(id)["backends"] == [device.backend]
    assert set(interferences(results)) == {"memory"}
    run([ROOT / "tools/jaxci", "bazel", "clean", "--expunge"], **variables)
