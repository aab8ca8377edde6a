"""Waits for a program to import google_benchmark, and then hands it to the driver.

A hook at start-up works under any launcher, Bazel's among them. It runs under Python 3.9.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(__file__)
_NATIVE = "google_benchmark._benchmark"


def _run(spec: Any) -> ModuleType:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Watcher:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _NATIVE or "JAXCI_BENCH_SOCKET" not in os.environ:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        initialise = spec.loader.exec_module

        def initialise_and_drive(native: ModuleType) -> None:
            initialise(native)
            start = importlib.util.spec_from_file_location("jaxci_start", f"{_HERE}/start.py")
            _run(start).load("from_google_benchmark").Registry(native)

        spec.loader.exec_module = initialise_and_drive
        return spec


def _install() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    sys.meta_path.insert(0, _Watcher())
    if hidden := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        _run(hidden)


if __name__ == "sitecustomize":
    _install()
