"""The command that starts each kind of benchmark file."""

import re
from collections.abc import Mapping
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.host.process import capture
from jaxci.model import Need
from jaxci.standalone.bench import start

MODULE_SUFFIXES = (".hlo", ".mlir")
_PYTEST_BENCHMARK = re.compile(r"def test\w*\([^)]*\bbenchmark\b")
_READING_SECONDS = 600


def needs_python(path: Path) -> bool:
    return path.suffix in (".py", *MODULE_SUFFIXES)


def command_for(path: Path, title: str, python: str | None) -> list[str]:
    if not python:
        return [str(path)]
    if path.suffix in MODULE_SUFFIXES:
        return [python, start.__file__, "from_module", "main", str(path), title]
    text = path.read_text(errors="replace")
    if _PYTEST_BENCHMARK.search(text) and "google_benchmark" not in text:
        return [python, start.__file__, "from_pytest", "main", str(path)]
    return [python, str(path)]


def need_of_module(path: Path, title: str, python: str, environment: Mapping[str, str]) -> Need:
    """Parses the module, which needs no device, to learn how many it is for."""
    command = [python, start.__file__, "from_module", "print_device_count", str(path), title]
    result = capture(command, {**environment, "JAX_PLATFORMS": "cpu"}, _READING_SECONDS)
    if result.ok:
        return Need(devices=int(result.stdout.split()[-1]) or None)
    reason = "".join(result.stderr.strip().splitlines()[-1:]) or result.explain()
    if reason.startswith(f"{title}:"):
        raise UsageError(reason, "Correct the file, or use the jax release that wrote it.")
    raise UsageError(f"{python} cannot read {title}: {reason}", "Name one with jax by --python.")
