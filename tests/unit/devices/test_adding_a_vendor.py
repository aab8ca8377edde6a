"""Follows "Adding a vendor" in docs/devices.md, in a copy of the package."""

import shutil
import sys

from support import ROOT
from support.processes import Jaxci

VENDOR = """
from jaxci.devices.vendor import Vendor
from jaxci.model import Accelerator, Device, Inventory

class Zed(Vendor):
    accelerator = Accelerator.ZED
    detected_by = "zed-smi"
    remote_list_command = "zed-smi"
    variable_prefixes = ("ZED_",)
    hidden_by = "ZED_CARDS"
    out_of_memory_messages = ("ZED_FULL",)

    def is_installed(self, config):
        return "ZED_HOME" in config.environment

    def discover(self, config):
        return Inventory(self.accelerator, (Device("ZED-a", "7", "Zed One"),))

    def visibility_variables(self, count):
        return {"ZED_CARDS": "{selectors}"}

    def test_variables(self, config):
        return ["ZED_HOME"]

VENDOR = Zed()
"""
LIBRARY = """
import os, pathlib
from jaxci.config.load import load_config
from jaxci.config.reference import default_env
from jaxci.devices.testlog import read_lease_log
from jaxci.job.rerun import known_variables
from jaxci.suite.backend import RequestedBackend

config = load_config(os.environ, pathlib.Path.cwd())
print(list(known_variables(config, ["ZED_HOME"])), RequestedBackend("zed", {}).accelerator(None))
print(read_lease_log("ZED_FULL", "").out_of_memory)
print(default_env(), end="")
"""


def test_one_file_and_one_line_make_a_vendor(tmp_path):
    package = shutil.copytree(ROOT / "jaxci", tmp_path / "copy/jaxci")
    (package / "devices/vendors/zed.py").write_text(VENDOR)
    line = '    CUDA = "cuda"\n'
    model = package / "model.py"
    model.write_text(model.read_text().replace(line, f'    ZED = "zed"\n{line}'))

    (tmp_path / "WORKSPACE").touch()
    (tmp_path / "jaxci.toml").write_text("bazel.zed_flags = ['--config=zed']")
    variables = {"PYTHONPATH": package.parent, "JAXCI_LOCK_DIR": tmp_path / "locks", "ZED_HOME": 1}
    variables["JAXCI_CACHE_DIR"] = tmp_path / "cache"
    jaxci = Jaxci(tmp_path, (sys.executable, "-m", "jaxci"), **variables)
    show = ["exec", "sh", "-c", "echo $JAX_PLATFORMS ${ZED_CARDS-all}"]
    assert jaxci(*show).stdout == "zed,cpu 7\n"
    assert jaxci(*show, JAXCI_ACCELERATOR="simulated").stdout == "cpu\n"
    plan = jaxci("test", "--dry-run", JAXCI_ACCELERATOR="zed").stdout
    assert {"--config=zed", "--test_env=ZED_HOME"} <= set(plan.split())

    printed = Jaxci(tmp_path, (sys.executable, "-c", LIBRARY), **variables)().stdout
    generated = (ROOT / "ci/envs/default.env").read_text()
    assert printed == f"['ZED_HOME'] zed\nTrue\n{generated}"
