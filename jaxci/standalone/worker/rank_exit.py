"""Makes the Python of a rank dump its stacks on request, and end at once when it fails.

At exit JAX waits up to five minutes for the other ranks, also after an error, while they wait
for this one in a collective. This module imports none of its neighbours, since sitecustomize
loads it. Python 3.9 will do.
"""

from __future__ import annotations

import atexit
import faulthandler
import gc
import importlib.machinery
import os
import signal
import sys
from typing import Any

_DISTRIBUTED = "jax._src.distributed"
_WAITING_AT_EXIT = (("jax._src.api", "clean_up"), ("jax._src.dispatch", "wait_for_tokens"))
_SHUTDOWN_SECONDS = 5


def install() -> None:
    faulthandler.enable(2)
    faulthandler.register(signal.SIGURG, 2, all_threads=True)
    sys.meta_path.insert(0, _Finder())
    if sys.version_info < (3, 12):
        sys.exit = _with_exception_object(sys.exit)


def _with_exception_object(exit: Any) -> Any:
    """There, sys.exit makes no SystemExit object, and so has no `code`, unless it is caught."""

    def caught_once(status: Any = None, /) -> None:
        try:
            exit(status)
        except SystemExit:
            raise

    return caught_once


class _Finder:
    """Changes nothing until jax.distributed is imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = name == _DISTRIBUTED and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def execute_and_watch(module: Any) -> None:
            execute(module)
            _Failures(module.global_state).watch()

        spec.loader.exec_module = execute_and_watch
        return spec


class _Failures:
    def __init__(self, state: Any) -> None:
        self._state = state
        self._initialize, self._shutdown = state.initialize, state.shutdown

    def watch(self) -> None:
        self._state.initialize, self._state.shutdown = self._watch_and_initialize, self._shut_down

    def _watch_and_initialize(self, *args: Any, **kwargs: Any) -> Any:
        """By now the program has set any excepthook of its own."""
        self._state.initialize = self._initialize
        self._watch_exceptions()
        self._watch_exit_code()
        return self._initialize(*args, **kwargs)

    def _watch_exceptions(self) -> None:
        show = sys.excepthook

        def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            is_uncaught = error is getattr(sys, "last_value", None)
            try:
                show(kind, error, traceback)
            finally:
                if is_uncaught and self._has_joined():
                    self._exit(128 + signal.SIGINT if kind is KeyboardInterrupt else 1)

        sys.excepthook = excepthook

    def _watch_exit_code(self) -> None:
        """atexit functions cannot see the status, but Python reads `code` just before them."""
        members = gc.get_referents(vars(SystemExit))[0]  # The dict behind the read-only view.
        stored = members["code"]

        def code(error: SystemExit) -> Any:
            value = stored.__get__(error)
            is_exiting = sys._getframe().f_back is None and _is_main_thread()
            if is_exiting and value not in (None, 0) and self._has_joined():
                if not isinstance(value, int):
                    print(value, file=sys.stderr)
                self._exit(value & 0xFF or 1 if isinstance(value, int) else 1)
            return value

        members["code"] = property(code, stored.__set__)
        clear = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
        clear()

    def _has_joined(self) -> bool:
        return bool(self._state.client or self._state.service)

    def _shut_down(self) -> None:
        """In a `finally` after an error, the other ranks may never come to JAX's barrier."""
        error = sys.exc_info()[1]
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._shutdown()
            return
        import threading

        thread = threading.Thread(target=self._shutdown, daemon=True)
        thread.start()
        thread.join(_SHUTDOWN_SECONDS)

    def _exit(self, status: int) -> None:
        """Keeps the connections open to the end, so that no other rank can fail before this one."""
        try:
            self._state.shutdown = lambda: None
            for module, name in _WAITING_AT_EXIT:
                if function := getattr(sys.modules.get(module), name, None):
                    atexit.unregister(function)
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)


def _is_main_thread() -> bool:
    threading = sys.modules["threading"]
    return bool(threading.current_thread() is threading.main_thread())
