"""`jaxci suite` against pytest-xdist and a process for each test, on JAX's nn_test.py."""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from bench.harness.timing import row, seconds
from jaxci.config.load import load_config
from jaxci.toolchain.lockfiles import requirements_lock
from jaxci.toolchain.python import choose_version
from jaxci.toolchain.uv import run_uv

FILE, WORKERS, SAMPLE = "tests/nn_test.py", 2, 20
ABORT_PLUGIN = """
import os, pathlib
DOOMED = pathlib.Path(__file__).with_name("doomed").read_text().split()
def pytest_runtest_call(item):
    if item.nodeid in DOOMED:
        os.abort()
"""


class Bench:
    """A copy of the tests, and one environment for all rivals."""

    def __init__(self, checkout: Path, directory: Path) -> None:
        self.directory = directory
        (directory / "tests").mkdir()
        for name in (FILE, "conftest.py", "pyproject.toml"):
            shutil.copy(checkout / name, directory / name)
        (directory / "aborting.py").write_text(ABORT_PLUGIN)
        config, self.python = load_config(os.environ, Path.cwd()), directory / "env/bin/python"
        run_uv(config, ["venv", "-q", "--python", sys.executable, directory / "env"], "set up")
        install = ["pip", "install", "-q", "--compile-bytecode", "--python", str(self.python)]
        lock = requirements_lock(config, choose_version(config), None)
        run_uv(config, [*install, "-r", lock], "install jax")
        run_uv(config, [*install, "pytest-xdist"], "install xdist")
        self.outcomes: dict[str, str] = {}

    def run(self, *command: str | Path) -> None:
        variables = {
            "JAX_SKIP_SLOW_TESTS": "true",
            "JAXCI_CACHE_DIR": str(self.directory / "cache"),
        }
        environment = {**os.environ, **variables, "JAX_PLATFORMS": "cpu"}
        subprocess.run(command, cwd=self.directory, env=environment, capture_output=True)

    def xdist(self, *flags: str) -> tuple[float, int]:
        """The time, and how many tests it reported."""
        command = ["-m", "pytest", f"-n{WORKERS}", "--junitxml=xdist.xml", FILE, *flags]
        time = seconds(lambda: self.run(self.python, *command))
        return time, len(ElementTree.parse(self.directory / "xdist.xml").findall(".//testcase"))

    def forget(self) -> None:
        shutil.rmtree(self.directory / "cache", ignore_errors=True)

    def jaxci(self, *flags: str, source: str = ".") -> float:
        command = ["suite", FILE, f"--python={self.python}", f"--jobs={WORKERS}", *flags]
        start = (
            f"import sys; sys.path.insert(0, {os.path.abspath(source)!r}); import jaxci.__main__"
        )
        time = seconds(lambda: self.run(sys.executable, "-c", start, *command))
        results = json.loads((self.directory / "test-artifacts/results.json").read_text())
        self.outcomes = {test["id"]: test["outcome"] for test in results["tests"]}
        return time

    def one_process_each(self, ids: list[str]) -> float:
        with ThreadPoolExecutor(WORKERS) as pool:
            return seconds(
                lambda: [*pool.map(lambda id: self.run(self.python, "-m", "pytest", id), ids)]
            )


def measure(bench: Bench) -> None:
    xdist, count = bench.xdist()
    row(f"xdist ({count} tests)", xdist, xdist)
    clean, outcomes = bench.jaxci(), bench.outcomes
    row(f"jaxci ({len(outcomes)} tests), against xdist", clean, xdist)
    rng = random.Random(0)
    sampled = bench.one_process_each(rng.sample(sorted(outcomes), SAMPLE))
    row(f"a process each (from {SAMPLE}), against jaxci", sampled * len(outcomes) / SAMPLE, clean)

    doomed = rng.sample(sorted(outcomes), -(-len(outcomes) * 4 // 100))
    (bench.directory / "doomed").write_text("\n".join(doomed))
    for name, flags, is_first in (
        ("a first run", [], True),
        ("the next run", [], False),
        ("a first run with a cache", ["--compilation-cache"], True),
    ):
        if is_first:
            bench.forget()
        time = bench.jaxci(*flags, "--", "-p", "aborting")
        right = bench.outcomes == outcomes | dict.fromkeys(doomed, "crashed")
        row(f"{len(doomed)} aborts, {name} (right: {right}), against jaxci", time, clean)
    time, count = bench.xdist("-p", "aborting", "--max-worker-restart=999")
    row(f"xdist, {len(doomed)} aborts ({count} reported), against xdist", time, xdist)

    bench.forget()
    row("jaxci, cold cache, against xdist", bench.jaxci("--compilation-cache"), xdist)
    warm = bench.jaxci("--compilation-cache")
    row(f"xdist, against a warm cache (same verdicts: {bench.outcomes == outcomes})", xdist, warm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="JAX, at the tag of the locked jax")
    with tempfile.TemporaryDirectory() as directory:
        measure(Bench(parser.parse_args().checkout, Path(directory)))


if __name__ == "__main__":
    main()
