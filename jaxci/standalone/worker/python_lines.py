"""Measures which lines of a Bazel test's Python dependencies this process runs."""

import atexit
import importlib
import importlib.util
import os
from typing import Any


def measure() -> None:
    directory = os.environ["COVERAGE_DIR"]
    runfiles = os.path.join(os.environ["TEST_SRCDIR"], os.environ["TEST_WORKSPACE"])
    with open(os.environ["COVERAGE_MANIFEST"]) as manifest:
        names = [name for name in manifest.read().splitlines() if name.endswith(".py")]
    # coverage.py follows the links that runfiles are.
    sources = {os.path.realpath(os.path.join(runfiles, name)): name for name in names}
    sources = {path: name for path, name in sources.items() if os.path.exists(path)}
    if not sources:
        return
    if not importlib.util.find_spec("coverage"):
        open(os.path.join(directory, "no-coverage-module"), "w").close()
        return
    # A pattern cannot quote these characters, so any character stands in for them.
    patterns = [path.translate(dict.fromkeys(map(ord, "*[]"), "?")) for path in sources]
    coverage = importlib.import_module("coverage")
    tracer = coverage.Coverage(data_file=None, config_file=False, include=patterns)
    tracer.set_option("run:disable_warnings", ["no-data-collected"])
    tracer.start()
    atexit.register(_write, tracer, sources, directory)


def _write(tracer: Any, sources: dict[str, str], directory: str) -> None:
    tracer.stop()
    records = []
    for path, name in sources.items():
        _, statements, _, missing, _ = tracer.analysis2(path)
        records += [f"SF:{name}", *(f"DA:{line},{line not in missing:d}" for line in statements)]
    with open(os.path.join(directory, f"python-{os.urandom(8).hex()}.lcov"), "w") as file:
        file.write("\n".join(records))
