"""Makes a Bazel test's Python processes report their JAX, its backends and their libraries.

The launcher puts this directory on PYTHONPATH, which works under any rule's own launcher, and
copies the reports into the test's log. Nothing more is loaded unless JAX is. Python 3.9 will do.
The ranks of any multi-process command get it too, for worker/rank_exit.py.
"""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(__file__)


def _run(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _load(name: str) -> Any:
    path = f"{os.path.dirname(_HERE)}/worker/{name}.py"
    return _run(importlib.util.spec_from_file_location(f"jaxci_{name}", path))


def _backends() -> Any:
    return sys.modules["jax._src.xla_bridge"]._backends


def _process_count(client: Any) -> int:
    return len({device.process_index for device in client.devices()})


class _Reporter:
    def __init__(self, notes: str) -> None:
        self._notes = notes
        self._loaded: Any = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "jax" or self._loaded:
            return None
        import atexit

        self._loaded = _load("loaded_files").LoadedFiles()
        atexit.register(self._report_libraries)
        watcher = _load("jax_watcher").JaxWatcher(self)
        watcher.install()
        return watcher.find_spec(name, path, target)

    def jax_imported(self, jax: str, jaxlib: str, is_watched: bool) -> None:
        self._report(f"jax {jax}", f"jaxlib {jaxlib}", *(["watched yes"] if is_watched else []))

    def backend_starting(self) -> None:
        pass

    def backend_started(self, error: str) -> None:
        if "JAXCI_RANK" in os.environ and not error:
            self._report(f"joined {max(map(_process_count, _backends().values()), default=1)}")

    def first_computation_on(self, backend: str) -> None:
        self._report(f"backend {backend}")
        if rank := os.environ.get("JAXCI_RANK"):
            client = _backends().get(backend)
            self._report(f"rank {rank}:{_process_count(client) if client else 1}:{backend}")
        self._report_libraries()  # Now as well, since a process can end without atexit.

    def _report_libraries(self) -> None:
        self._report(*(f"library {path}" for path in self._loaded.new_libraries()))

    def _report(self, *lines: str) -> None:
        try:
            with open(self._notes, "ab", buffering=0) as file:
                file.write(os.fsencode("".join(f"{line}\n" for line in lines)))
        except OSError:  # A process in a sandbox of the test's own cannot report.
            pass


def _preload(runtime: str) -> None:
    """Starts this Python again with a sanitizer's runtime, which must be the first library.

    Programs that it starts go without, since they are not instrumented.
    """
    restarted, _, own = os.environ.pop("_JAXCI_RESTARTED", "").partition(" ")
    if restarted == str(os.getpid()):
        os.environ["LD_PRELOAD"] = own
        return
    own = os.environ.get("LD_PRELOAD", "")
    preload = f"{runtime} {own}"
    environment = {**os.environ, "LD_PRELOAD": preload, "_JAXCI_RESTARTED": f"{os.getpid()} {own}"}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def _install() -> None:
    if runtime := os.environ.get("JAXCI_TEST_PRELOAD"):
        _preload(runtime)
    if "JAXCI_TEST_GCOV" in os.environ:
        _load("python_lines").measure()
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    if "JAXCI_RANK" in os.environ:
        _load("rank_exit").install()
    if notes := os.environ.get("JAXCI_TEST_NOTES"):
        sys.meta_path.insert(0, _Reporter(notes))
    if hidden := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        _run(hidden)


if __name__ == "sitecustomize":
    _install()
