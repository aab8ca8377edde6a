"""Tells an observer of each program that a test compiles and runs on the backend under test."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Protocol


class ProgramObserver(Protocol):
    def begin_test(self, id: str) -> None: ...

    def end_test(self, has_passed: bool) -> None: ...

    def compile(self, module: Any, compile: Callable[[], Any]) -> Any:
        """Calls `compile`, and returns its executable."""

    def execute(self, executor: Any, arguments: tuple[Any, ...], execute: Callable[[], Any]) -> Any:
        """Calls `execute`, and returns its results. jit's fast path does not come here."""


def watch_programs(jax: Any, backend: str, observer: ProgramObserver) -> None:
    """Both functions are private to JAX, so the harness checks that some program was seen."""
    compiler, executor = jax._src.compiler, jax._src.interpreters.pxla.ExecuteReplicated
    compile, execute = compiler.compile_or_get_cached, executor.__call__
    for file in (__file__, sys.modules[type(observer).__module__].__file__):
        jax._src.traceback_util.register_exclusion(file)

    def is_under_test(client: Any) -> bool:
        return client is jax._src.xla_bridge._backends.get(backend)

    @functools.wraps(compile)
    def watched_compile(client: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(compile, client, module, *args, **kwargs)
        return observer.compile(module, call) if is_under_test(client) else call()

    @functools.wraps(execute)
    def watched_execute(instance: Any, *args: Any) -> Any:
        call = functools.partial(execute, instance, *args)
        return observer.execute(instance, args, call) if is_under_test(instance.backend) else call()

    compiler.compile_or_get_cached, executor.__call__ = watched_compile, watched_execute
