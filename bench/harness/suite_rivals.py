"""Runs some of JAX's test files with jaxci and with its peers, in one environment."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from bench.harness.timing import seconds
from jaxci.config.load import load_config
from jaxci.toolchain.lockfiles import requirements_lock
from jaxci.toolchain.python import choose_version, install_python
from jaxci.toolchain.uv import run_uv

WORKERS = 2
_ABORTING = """
import os, pathlib
DOOMED = pathlib.Path(__file__).with_name("doomed").read_text().split()
def pytest_runtest_call(item):
    if item.nodeid in DOOMED:
        os.abort()
"""
# JAX's base class fails a test during which the cache object appears.
_CACHING = """
from jax._src import compilation_cache
compilation_cache._initialize_cache()
"""


class Bench:
    """A copy of the tests, and one environment for all rivals."""

    def __init__(self, checkout: Path, directory: Path) -> None:
        self.directory, self.files = directory, ["tests/nn_test.py"]
        shutil.copytree(checkout / "tests", directory / "tests")
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(checkout / name, directory / name)
        (directory / "aborting.py").write_text(_ABORTING)
        (directory / "caching.py").write_text(_CACHING)
        config, self.python = load_config(os.environ, Path.cwd()), directory / "env/bin/python"
        base = install_python(config, version := choose_version(config), None) / "bin/python3"
        run_uv(config, ["venv", "-q", "--python", base, directory / "env"], "set up")
        install = ["pip", "install", "-q", "--compile-bytecode", "--python", str(self.python)]
        run_uv(config, [*install, "-r", requirements_lock(config, version, None)], "install jax")
        run_uv(config, [*install, "pytest-xdist", "pytest-forked"], "install the peers")
        # pytest-forked fails every test under pytest 9.
        older = ["--no-deps", f"--target={directory}/pytest-8", "pytest<9"]
        run_uv(config, [*install, *older], "install pytest 8")
        self.outcomes: dict[str, str] = {}

    def run(self, command: Sequence[str | Path], **variables: str) -> float:
        variables |= {"JAX_SKIP_SLOW_TESTS": "true", "JAX_PLATFORMS": "cpu"}
        variables |= {"JAXCI_CACHE_DIR": str(self.directory / "cache")}
        environment = {**os.environ, **variables}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return seconds(
            lambda: subprocess.run(
                command, cwd=self.directory, env=environment, capture_output=True
            )
        )

    def xdist(self, *flags: str, cache: Path | None = None, **variables: str) -> float:
        """With `cache`, it keeps every program there, as jaxci does."""
        if cache:
            flags = (*flags, "-p", "caching")
            variables["JAX_COMPILATION_CACHE_DIR"] = str(cache)
            variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        options = [f"-n{WORKERS}", "--junitxml=xdist.xml", *self.files, *flags]
        time = self.run([self.python, "-m", "pytest", *options], **variables)
        words = {"failure": "failed", "error": "failed", "skipped": "skipped"}
        self.outcomes = {
            f"{case.get('classname')}.{case.get('name')}": next(
                (words[mark.tag] for mark in case if mark.tag in words), "passed"
            )
            for case in ElementTree.parse(self.directory / "xdist.xml").iter("testcase")
        }
        return time

    def forget(self) -> None:
        """Makes the next run of jaxci a first one."""
        shutil.rmtree(self.directory / "cache/suite-history", ignore_errors=True)

    def jaxci(self, *flags: str, source: str = ".", **variables: str) -> float:
        command = ["suite", *self.files, f"--python={self.python}", f"--jobs={WORKERS}", *flags]
        start = (
            f"import sys; sys.path.insert(0, {os.path.abspath(source)!r}); import jaxci.__main__"
        )
        time = self.run([sys.executable, "-c", start, *command], **variables)
        results = json.loads((self.directory / "test-artifacts/results.json").read_text())
        self.outcomes = {test["id"]: test["outcome"] for test in results["tests"]}
        return time
