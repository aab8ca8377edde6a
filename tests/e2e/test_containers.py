"""jaxci on a runner as it is: in a container, with its own files and the driver under /tmp."""

import json
import os
import subprocess

import pytest

from jaxci.config.load import load_config
from jaxci.toolchain.bazel import find_bazel
from support.containers import container, give_away, hidden_directory
from support.device_tools import L4, install_nvidia_smi
from support.processes import Jaxci
from support.workspaces import Results, commit, copy_fixture_workspace, git
from support.xla import Upstream, write

_BUILD = """\
    load("//:defs.bzl", "act")

    act("driver", data = ["@xla//xla:lines.txt", ":built"])
    genrule(name = "built", srcs = ["@xla//xla:lines.txt"], outs = ["copy"], cmd = "cp $< $@")
"""
_TEST = """\
    #!/bin/sh
    cat "$TEST_SRCDIR/xla/xla/lines.txt" "$NCCL_TOPO_FILE" && exec {python} -c '
    import ctypes; print("driver", ctypes.CDLL("libdriver.so").version())'
"""
_USES_DRIVER = """\
    import ctypes, os
    assert ctypes.CDLL("libdriver.so").version() == 580
    assert os.environ["NCCL_SOCKET_IFNAME"] == "eth7"
"""
_BENCHMARK = """\
    import google_benchmark

    @google_benchmark.register
    def nothing(state):
        while state:
            pass

    google_benchmark.main()
"""


@pytest.fixture(scope="module")
def driver(compiler):
    """The variables of a machine whose driver only LD_LIBRARY_PATH finds."""
    with hidden_directory() as directory:
        write(
            directory,
            {"lib/driver.c": "int version(void) { return 580; }", "nccl/topology": "ring\n"},
        )
        command = [compiler, "-shared", "-fPIC", "driver.c", "-o", "libdriver.so"]
        subprocess.run(command, cwd=directory / "lib", check=True)
        yield {
            "PATH": install_nvidia_smi(directory / "bin", [L4]),
            "JAXCI_ACCELERATOR": "cuda",
            "LD_LIBRARY_PATH": f"/tmp/absent/lib:{directory}/lib",
            "NCCL_TOPO_FILE": f"{directory}/nccl/topology",
            "NCCL_SOCKET_IFNAME": "eth7",
        }


def test_a_bazel_job_from_its_checkout_to_its_shutdown(jaxci, tmp_path, driver, hermetic_python):
    upstream = Upstream(tmp_path)
    root = upstream.pin_in(copy_fixture_workspace(tmp_path / "workspace"))
    write(root, {"own/BUILD": _BUILD, "act.sh": _TEST.format(python=hermetic_python)})
    git(root, "init", "-q")
    head = commit(root)
    if os.geteuid() == 0:
        give_away(root, upstream.root)
    installed = find_bazel(load_config(jaxci.environment, root)).program
    with hidden_directory() as cache, container(root) as enter:
        variables = {"JAXCI_CACHE_DIR": cache, "JAXCI_BAZEL": installed, **driver}
        variables |= {"JAXCI_BAZEL_OUTPUT_BASE": tmp_path / "output"}
        step = Jaxci(root, [*enter, *jaxci.program], **jaxci.environment | variables)
        step("test", "//own:driver", JAXCI_XLA_REMOTE=upstream.root, JAXCI_XLA_COMMIT="main")
        assert "Waiting for server" not in step("bazel", "clean", "--expunge").stderr
    results = Results(root / "test-artifacts")
    assert {"X", "ring", "driver 580"} <= set(results.log("//own:driver").splitlines())
    assert results.document["context"]["commit"] == head


def test_the_driver_and_nccl_variables_reach_suites_and_benchmarks(
    jaxci, tmp_path, driver, hermetic_python
):
    write(tmp_path, {"a_test.py": f"def test_it():\n{_USES_DRIVER}"})
    write(tmp_path, {"b.py": _USES_DRIVER + _BENCHMARK})
    variables = driver | {"JAXCI_ACCELERATOR": "simulated"}
    light = {"JAXCI_PYTHON": jaxci.program[0], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    assert "1 passed" in jaxci("suite", "a_test.py", **variables, **light).stdout
    done = jaxci("bench", "run", "b.py", "--processes=1", JAXCI_PYTHON=hermetic_python, **driver)
    assert "1 of 1 benchmark ran" in done.stdout


def test_doctor_flags_small_shared_memory(jaxci, tmp_path):
    def warnings(*program):
        done = Jaxci(tmp_path, [*program, *jaxci.program], **jaxci.environment)("doctor", "--json")
        return [found for found in json.loads(done.stdout) if "/dev/shm" in found["text"]]

    with container(tmp_path) as enter:
        (found,) = warnings(*enter)
        assert (found["level"], "64MiB" in found["text"]) == ("warning", True)
        assert "--shm-size" in found["advice"]
        subprocess.run(
            [*enter, "mount", "-t", "tmpfs", "-o", "size=1g", "shm", "/dev/shm"], check=True
        )
        assert warnings(*enter) == []
