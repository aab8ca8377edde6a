"""Imports jax before a fork, and hides it from the worker until that imports it too.

JAX reads its options from the environment as it is imported, and a conftest may set one first, or
put another jax on `sys.path`. The copy is therefore used only if importing now would give the same.
"""

import atexit
import copy
import os
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NoReturn, cast

from .jax_watcher import JaxObserver, JaxWatcher
from .loaded_files import file_of, mapped_libraries

_DRIVERS = re.compile(r"libcuda|libnvidia|libamdhip|libhsa|libtpu|libze_|pjrt|_plugin", re.I)
_SET_BY_PYTEST = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION")
# Each imports the ones before it, and all other packages come first.
_LAYERS = {"jaxlib": 1, "jax": 2}


class UnsafeToFork(Exception):
    pass


class _ImportNote:
    """Keeps the watcher's report of the import, for the worker to send when it gets there."""

    arguments: "tuple[Any, ...] | None" = None

    def jax_imported(self, *arguments: Any) -> None:
        self.arguments = arguments

    def backend_starting(self) -> None:
        raise UnsafeToFork("importing jax starts a backend")


class PreloadedJax:
    def __init__(self) -> None:
        """Raises UnsafeToFork unless that leaves one thread, no driver and no new open file."""
        self._note = _ImportNote()
        self.watcher = JaxWatcher(cast(JaxObserver, self._note))
        self.watcher.install()
        modules, self._original, files = set(sys.modules), dict(os.environ), _open_files()
        self._read = _import_jax() if PathFinder.find_spec("jax") else set()
        self._written = dict(os.environ.items() - self._original.items())
        _require_safe(files)
        new = [name for name in sys.modules if name not in modules]
        tops = {_top(name) for name in new} - sys.stdlib_module_names - set(map(_top, modules))
        self._origins = {top: origin for top in tops if (origin := _origin(top))}
        self._hidden = {name: sys.modules[name] for name in new if _top(name) in self._origins}
        self._environment: dict[str, str] = {}
        self._on_difference: Callable[[str], NoReturn] | None = None

    def suits(self, environment: dict[str, str]) -> bool:
        """Whether a lease leaves alone all the variables that the import has read."""
        names = {*self._read, *(name for name in environment if name.startswith(("LD_", "PYTHON")))}
        return all(environment.get(name) == self._original.get(name) for name in names)

    def hide(self, on_difference: Callable[[str], NoReturn]) -> None:
        """Call it in the forked worker, once that has its environment."""
        if "numpy.random" in sys.modules:  # Python's own generator is seeded anew by itself.
            sys.modules["numpy.random"].seed()
        for name in self._hidden:
            del sys.modules[name]
        self._environment, self._on_difference = _environment(), on_difference
        sys.meta_path.insert(0, self)
        # A child could neither import jax again nor ask for another process.
        os.register_at_fork(before=lambda: self._differs("it forks" if self._hidden else ""))
        atexit.register(self._reveal_all)  # It runs before JAX's own handlers, which import.

    def stop_checking(self) -> None:
        """After the last test, starting again in another process would gain nothing."""
        self._on_difference = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> "ModuleSpec | None":
        if name not in self._hidden:
            return None
        self._differs("" if name == _top(name) else f"an import hook has loaded {_top(name)}")
        self._differs("" if _origin(name) == self._origins[name] else f"it has another {name}")
        spec: Any = copy.copy(self._hidden[name].__spec__)
        spec.loader = _Revealer(spec.loader, lambda: self._reveal(name))
        return cast(ModuleSpec, spec)

    def _reveal(self, wanted: str) -> None:
        layer = _LAYERS.get(wanted, 0)
        names = [name for name in self._hidden if _LAYERS.get(_top(name), 0) <= layer]
        changed = [name for name, _ in _environment().items() ^ self._environment.items()]
        self._differs(changed and f"it sets {min(changed)} before it imports {wanted}")
        for top in set(map(_top, names)):
            is_replaced = top != wanted and top in sys.modules
            self._differs((is_replaced or _origin(top) != self._origins[top]) and f"another {top}")
        sys.modules.update({name: self._hidden.pop(name) for name in names})
        if wanted == "jax":
            os.environ.update(self._written)
            if self._note.arguments:
                self.watcher.observer.jax_imported(*self._note.arguments)

    def _reveal_all(self) -> None:
        self.stop_checking()
        sys.modules.update(self._hidden)
        self._hidden.clear()

    def _differs(self, reason: Any) -> None:
        coverage = sys.modules.get("coverage")
        if not reason and coverage and coverage.Coverage.current() and self._hidden:
            reason = "it measures coverage, which includes what runs on import"
        if reason and self._on_difference:
            self._on_difference(reason)


class _Revealer:
    """The loader of a hidden package. An import returns whatever is then in `sys.modules`."""

    def __init__(self, loader: Any, reveal: Callable[[], None]) -> None:
        self._loader, self._reveal = loader, reveal

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        self._reveal()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _import_jax() -> set[str]:
    """Returns the names of the variables that Python code has looked up meanwhile."""
    read: set[str] = set()
    mapping: Any = type(os.environ)
    look_up = mapping.__getitem__

    def noting(environ: Any, name: str) -> Any:
        if sys._getframe(1).f_code.co_name != "__iter__":  # Copying all of it reads none.
            read.add(name)
        return look_up(environ, name)

    mapping.__getitem__ = noting
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            import jax  # noqa: F401

            with suppress(ImportError):  # Every process would import it for its first program.
                import jaxlib.mlir.dialects.mhlo  # noqa: F401
    finally:
        mapping.__getitem__ = look_up
    if warned:  # The suite may turn warnings into errors.
        raise UnsafeToFork(f"importing jax warns: {warned[0].message}")
    return read


def _require_safe(files_before: set[str]) -> None:
    for name in ("sitecustomize", "usercustomize"):  # Debian's own only reports crashes.
        path = file_of(sys.modules.get(name))
        if path and os.path.dirname(path) != os.path.dirname(os.__file__):
            raise UnsafeToFork(f"{path} is to run in each new process")
    with warnings.catch_warnings():  # OpenBLAS ends its threads before a fork, so try one.
        warnings.simplefilter("ignore")
        if not (child := os.fork()):
            os._exit(0)
    os.waitpid(child, 0)
    if len(os.listdir("/proc/self/task")) > 1:
        raise UnsafeToFork("importing jax starts threads")
    if drivers := [path for path in mapped_libraries() if _DRIVERS.search(os.path.basename(path))]:
        raise UnsafeToFork(f"importing jax loads {drivers[0]}")
    if _open_files() - files_before:
        raise UnsafeToFork("importing jax leaves a file or device open")


def _open_files() -> set[str]:
    return {fd for fd in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{fd}")}


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _SET_BY_PYTEST}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _origin(top: str) -> "str | None":
    spec = PathFinder.find_spec(top)
    return spec.origin if spec else None
