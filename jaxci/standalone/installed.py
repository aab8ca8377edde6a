"""Run as a script in a clean environment: proves what is imported there, then runs a smoke test.

Its input is JSON with the modules to import, each with its files and version, and the shared
libraries to load. With a library as its argument, it only imports those modules and loads that.
"""

import ctypes
import importlib
import importlib.util
import json
import os
import re
import runpy
import subprocess
import sys
import sysconfig
from fnmatch import fnmatchcase
from typing import Any

FINISHED = "jaxci: finished"  # A package can exit with 0 while it is imported.
# What Python itself defines, and what NVIDIA's and AMD's libraries do.
_FOUND_ELSEWHERE = re.compile(r"_?Py|(__)?(cu|nv|nccl|hip|hsa|roc|amd|rsmi|miopen)")


def check_module(name: str, files: list[str], versions: list[str]) -> None:
    module = importlib.import_module(name)
    site_packages = os.path.realpath(sysconfig.get_path("platlib"))
    path = os.path.realpath(module.__file__ or "")
    if os.path.relpath(path, site_packages) not in files:
        sys.exit(f"{name} was imported from {path}, which is not a file of the wheel")
    if (version := getattr(module, "__version__", versions[0])) not in versions:
        sys.exit(f"{name}.__version__ is {version}, and the wheel's is {versions[0]}")


def check_device() -> None:
    import jax

    if jax.numpy.arange(4).sum() != 6:
        sys.exit(f"JAX adds wrongly on {jax.devices()[0]}")


def why_not_loadable(path: str, request: dict[str, Any]) -> str:
    """Loads it in a fresh process: by itself, or else after imports, which may prepare for it."""
    for with_imports in (False, True):
        child = subprocess.run(
            [sys.executable, "-I", __file__, path],
            input=json.dumps({"modules": request["modules"] if with_imports else []}),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if child.returncode == 0:
            return ""
    reason = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
    if "cannot open shared object file" not in reason:
        return reason
    # It may need what this machine lacks, such as a driver. The loader can still check the rest.
    trace = subprocess.run(["ldd", "-r", path], capture_output=True, text=True, errors="replace")
    absent = re.findall(r"(\S+) => not found", trace.stdout)
    others = [name for name in absent if not _matches(name, request["absent_without_gpu"])]
    if not absent or not all(_matches(name, request["may_be_absent"]) for name in others):
        return reason
    symbols = re.findall(r"undefined symbol: ([^\s,]+)", trace.stdout + trace.stderr)
    undefined = [] if others else [name for name in symbols if not _FOUND_ELSEWHERE.match(name)]
    return f"undefined symbol: {undefined[0]}" if undefined else ""


def _matches(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def check_libraries(request: dict[str, Any]) -> None:
    """A package may load a library only when it is used, or only if there is a GPU."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        loaded = maps.read()
    for path in request["libraries"]:
        if f"{os.path.realpath(path)}\n" not in loaded and (why := why_not_loadable(path, request)):
            sys.exit(f"{os.path.basename(path)} cannot be loaded: {why}")


def main() -> None:
    request = json.loads(sys.stdin.read())
    for module in request["modules"]:
        check_module(**module)
    is_bare_load = sys.argv[1:] and not request["modules"]
    if not is_bare_load and all(map(importlib.util.find_spec, ("jax", "jaxlib"))):
        check_device()
    if sys.argv[1:]:
        ctypes.CDLL(sys.argv[1])
        return
    check_libraries(request)
    if request["smoke"]:
        sys.argv = [request["smoke"]]
        try:
            runpy.run_path(request["smoke"], run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise
    print(f"\n{FINISHED}")


if __name__ == "__main__":
    main()
