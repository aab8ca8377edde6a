"""Loads a module of this package into a Python that does not have jaxci.

As a program it calls one of its functions: start.py MODULE FUNCTION ARGUMENT...
A module of a package beside this one is named as in an import: ..compile.worker.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "jaxci_standalone"


def load(name: str) -> Any:
    path = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location(_PACKAGE, path)
    sys.modules.setdefault(_PACKAGE, importlib.util.module_from_spec(spec))
    return importlib.import_module(name if name[0] == "." else f".{name}", f"{_PACKAGE}.bench")


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    # The harness adds the flags with which it lists a Google Benchmark program.
    module, function, *arguments = (a for a in sys.argv[1:] if not a.startswith("--benchmark_"))
    getattr(load(module), function)(*arguments)
