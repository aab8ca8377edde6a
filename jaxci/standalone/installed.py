"""Run as a script in a clean environment: proves what is imported there, then runs a smoke test.

Its input is JSON with the modules to import, each with its files and version.
"""

import importlib
import importlib.util
import json
import os
import runpy
import sys
import sysconfig

FINISHED = "jaxci: finished"  # A package can exit with 0 while it is imported.


def check_module(name: str, files: list[str], versions: list[str]) -> None:
    module = importlib.import_module(name)
    site_packages = os.path.realpath(sysconfig.get_path("platlib"))
    path = os.path.realpath(module.__file__ or "")
    if os.path.relpath(path, site_packages) not in files:
        sys.exit(f"{name} was imported from {path}, which is no file of the wheel")
    if (version := getattr(module, "__version__", versions[0])) not in versions:
        sys.exit(f"{name}.__version__ is {version}, and the wheel's is {versions[0]}")


def check_device() -> None:
    import jax

    if jax.numpy.arange(4).sum() != 6:
        sys.exit(f"JAX adds wrongly on {jax.devices()[0]}")


def main() -> None:
    request = json.loads(sys.stdin.read())
    for module in request["modules"]:
        check_module(**module)
    if importlib.util.find_spec("jax") and importlib.util.find_spec("jaxlib"):
        check_device()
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
