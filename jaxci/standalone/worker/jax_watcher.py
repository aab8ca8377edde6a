"""Watches JAX in a test's process: how its backend starts, and where computations run.

JAX runs a computation through `ExecuteReplicated` the first time, and from then on through jit's
C++ fast path, which calls a post hook. Both are private, so a suite's smoke test proves that they
are seen. This module imports none of its neighbours, since Bazel tests load it too.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol

_BRIDGE = "jax._src.xla_bridge"
_DEVICE_QUERIES = ("devices", "local_devices", "device_count", "local_device_count")


class JaxObserver(Protocol):
    def jax_imported(self, jax: str, jaxlib: str, is_watched: bool) -> None: ...

    def backend_starting(self) -> None: ...

    def backend_started(self, error: str) -> None: ...

    def first_computation_on(self, backend: str) -> None: ...


class ComputationReached(BaseException):
    """Ends a test that was started only to see whether it would skip."""


class JaxWatcher:
    def __init__(self, observer: JaxObserver) -> None:
        self.asked_for_devices = False  # Set whenever code outside JAX does.
        self.refuses_computations = False
        self._on_import: list[Callable[[Any], None]] = []
        self.observer = observer
        self._backends: set[str] = set()
        self._reported: set[str] = set()
        self._bridge: Any = None
        self._jax: Any = None
        self._old_hook_state: Any = None

    def install(self) -> None:
        """Watches JAX as soon as something else imports it."""
        sys.meta_path.insert(0, self)
        if "jax" in sys.modules:
            self._watch_bridge(sys.modules[_BRIDGE])
            self._watch_jax(sys.modules["jax"])

    def when_imported(self, action: Callable[[Any], None]) -> None:
        self._on_import.append(action)
        if self._jax:
            action(self._jax)

    def take_backends(self) -> set[str]:
        """The backends that have computed since the last call."""
        taken, self._backends = self._backends, set()
        if self._old_hook_state and not self._old_hook_state.post_hook:
            self._old_hook_state.post_hook = self._after_jit  # jax_debug_nans resets it.
        return taken

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        watch = {_BRIDGE: self._watch_bridge, "jax": self._watch_jax}.get(name)
        if not watch:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in finders if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    watch(module)

            spec.loader.exec_module = execute_and_watch
        return spec

    def _watch_bridge(self, bridge: Any) -> None:
        self._bridge = bridge
        for name in _DEVICE_QUERIES:
            setattr(bridge, name, self._noting_caller(getattr(bridge, name)))
        start = bridge.backends

        @functools.wraps(start)
        def backends() -> Any:
            if bridge._backends:
                return start()
            self.observer.backend_starting()
            try:
                started = start()
            except Exception as error:
                self.observer.backend_started(f"{type(error).__name__}: {error}")
                raise
            self.observer.backend_started("")
            return started

        bridge.backends = backends

    def _noting_caller(self, query: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(query)
        def noted(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if not caller.startswith(("jax._src.", __name__)) or caller.endswith("test_util"):
                self.asked_for_devices = True
            return query(*args, **kwargs)

        return noted

    def _watch_jax(self, jax: Any) -> None:
        self._jax = jax
        try:
            # Keeps this file out of the tracebacks and source locations that JAX shows.
            jax._src.traceback_util.register_exclusion(__file__)
            jax._src.source_info_util.register_exclusion(__file__)
            self._watch_first_calls(jax._src.interpreters.pxla.ExecuteReplicated)
            self._watch_fast_path(jax._src.api)
            for action in self._on_import:
                action(jax)
            is_watched = True
        except (AttributeError, TypeError):
            is_watched = False
        jaxlib = getattr(sys.modules.get("jaxlib"), "__version__", "")
        self.observer.jax_imported(getattr(jax, "__version__", ""), jaxlib, is_watched)

    def _watch_first_calls(self, executor: Any) -> None:
        execute = executor.__call__

        @functools.wraps(execute)
        def watched(instance: Any, *args: Any) -> Any:
            self._computing_on(instance.backend)
            try:
                return execute(instance, *args)
            except BaseException as error:
                _drop_own_frame(error)
                raise

        executor.__call__ = watched

    def _watch_fast_path(self, api: Any) -> None:
        if not (own := getattr(api, "_post_hook_state", None)):  # JAX 0.7 and earlier.
            self._old_hook_state = api.jax_jit.global_state()
            self._old_hook_state.post_hook = self._old_hook_state.post_hook or self._after_jit
            return

        def after_jit(function: Any, args: Any, kwargs: Any, output: Any) -> None:
            self._after_jit(function, args, kwargs, output)
            try:
                if (check_for_nans := own.value) is not None:
                    check_for_nans(function, args, kwargs, output)
            except BaseException as error:
                _drop_own_frame(error)
                raise

        api.jax_jit.set_post_hook_state(type(own)("jaxci_post_hook", after_jit))

    def _after_jit(self, function: Any, args: Any, kwargs: Any, output: Any) -> None:
        if len(self._backends) == len(self._bridge._backends):
            return
        while isinstance(output, (tuple, list, dict)) and output:
            output = next(iter(output.values() if isinstance(output, dict) else output))
        # Flattening runs the test's own pytree code, so it is done only where the verdict needs it.
        if not isinstance(output, self._jax.Array) and self._backends <= {"cpu"}:
            output = next(iter(self._jax.tree_util.tree_leaves(output)), None)
        if isinstance(output, self._jax.Array):
            self._computing_on(next(iter(output.sharding.device_set)).client)

    def _computing_on(self, client: Any) -> None:
        if self.refuses_computations:
            raise ComputationReached
        # By the name that it was registered under, since a plugin's `platform` can be "cpu" too.
        names = (name for name, known in self._bridge._backends.items() if known is client)
        name = next(names, None) or client.platform
        self._backends.add(name)
        if name not in self._reported:
            self._reported.add(name)
            self.observer.first_computation_on(name)


def _drop_own_frame(error: BaseException) -> None:
    """A traceback must be as it is without jaxci, since tests assert on it."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next
