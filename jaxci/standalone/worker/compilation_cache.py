"""Gives JAX a compilation cache that workers can share, and that survives their crashes."""

import io
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

_MODULE = "jax._src.compilation_cache"
_MIN_SECONDS = "jax_persistent_cache_min_compile_time_secs"
# XLA calls Python to compile these custom calls. JAX's key has only the callback's address, which
# another test's callback may get next.
_COMPILED_WITH_CALLBACKS = (b"CustomSPMDPartitioning", b"InspectSharding")
_PASS_REGISTRATIONS = ("register_xla_transform", "register_xla_transform_c_api")


class SharedCache:
    """JAX's own cache writes in place, so a reader or a crash can find half an entry."""

    def __init__(self, directory: str, is_asked_for: bool, on_use: Callable[[], None]) -> None:
        """`on_use` is called the first time that a test looks a program up."""
        self._path = Path(directory)  # JAX reads this attribute.
        self._is_asked_for, self._on_use = is_asked_for, on_use
        self._first_environment = _environment()
        self._is_used = self._has_wrapped = self._has_own_passes = False
        self._own_min_seconds = 0.0  # The suite's setting, which this cache overrides.

    def watch_for_passes(self, jax: Any) -> None:
        """A process that adds a pass to the compiler stops using the cache, whose keys lack it."""

        def noting(register: Callable[..., Any]) -> Callable[..., Any]:
            def noted(*args: Any, **kwargs: Any) -> Any:
                self._has_own_passes = True
                return register(*args, **kwargs)

            return noted

        extension = getattr(jax._src.lib, "_xla", None)  # From jaxlib 0.10.2.
        for name in _PASS_REGISTRATIONS:
            if hasattr(extension, name):
                setattr(extension, name, noting(getattr(extension, name)))

    def begin_test(self, test_module: "ModuleType | None") -> None:
        """Puts the cache in place, or takes it away from a file that manages JAX's cache itself.

        It is done here because JAX's base class fails a test during which the cache object changes.
        """
        self._is_used, module = False, sys.modules.get(_MODULE)
        if module and test_module and _imports(test_module, module.reset_cache):
            if module._cache is self:
                module.reset_cache()
                sys.modules["jax"].config.update(_MIN_SECONDS, self._own_min_seconds)
            return
        if not module or module._cache is self:
            return
        config = sys.modules["jax"].config
        has_own = config.jax_compilation_cache_dir and not self._is_asked_for
        if has_own or not config.jax_enable_compilation_cache:
            return
        self._own_min_seconds = getattr(config, _MIN_SECONDS)
        config.update(_MIN_SECONDS, 0)
        # The smoke test has shown that this backend can use it, whatever its platform is called.
        state = {"_cache_initialized": True, "_cache_checked": True, "_cache_used": True}
        vars(module).update(state, _cache=self)
        if not self._has_wrapped:
            self._has_wrapped = True
            self._wrap(module)

    def _wrap(self, module: Any) -> None:
        def replace(name: str, own: Callable[..., Any]) -> None:
            original = getattr(module, name)

            @wraps(original)
            def either(*args: Any, **kwargs: Any) -> Any:
                is_ours = module._cache is self  # A test may have made a cache of its own.
                return own(original, *args, **kwargs) if is_ours else original(*args, **kwargs)

            setattr(module, name, either)

        replace("get_cache_key", self._key)
        # Without the zstandard package, JAX's compression takes longer than a small compilation.
        replace("compress_executable", lambda _, data: data)
        replace("decompress_executable", lambda _, data: data)
        # JAX warns of a program that it cannot store or load, and suites make warnings errors.
        replace("get_executable_and_time", _or_else((None, None)))
        replace("put_executable_and_time", _or_else(None))

    def _key(self, original: Callable[..., str], program: Any, *args: Any, **kwargs: Any) -> Any:
        """With no key, JAX compiles the program, and does not store it."""
        program.operation.write_bytecode(file=(bytecode := io.BytesIO()))
        calls_python = any(target in bytecode.getvalue() for target in _COMPILED_WITH_CALLBACKS)
        return None if calls_python or self._has_own_passes else original(program, *args, **kwargs)

    def get(self, key: str) -> "bytes | None":
        if not sys.modules["jax"].config.jax_enable_compilation_cache:
            return None
        if not self._is_used:
            self._is_used = True
            self._on_use()
        with suppress(FileNotFoundError):
            os.utime(path := self._file(key))  # Those that were used longest ago are removed first.
            return path.read_bytes()
        return None

    def put(self, key: str, value: bytes) -> None:
        partial = self._path / f".{key}.{os.getpid()}"
        try:
            partial.write_bytes(value)
            partial.replace(self._file(key))
        finally:
            partial.unlink(missing_ok=True)

    def _file(self, key: str) -> Path:
        """A test may set a variable that a plugin's compiler reads, and JAX's key leaves out."""
        changed = sorted(_environment() ^ self._first_environment)
        return self._path / f"{key}-{zlib.crc32(ascii(changed).encode()):x}"


def _imports(importer: ModuleType, function: Callable[..., Any]) -> bool:
    """Whether a module has imported the function, or a module that has the function."""
    return any(
        (vars(value).get(function.__name__) if type(value) is ModuleType else value) is function
        for value in vars(importer).values()
    )


def _environment() -> set[tuple[str, str]]:
    return {item for item in os.environ.items() if not item[0].startswith("PYTEST_")}


def _or_else(default: object) -> Callable[..., Any]:
    def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with suppress(Exception):
            return function(*args, **kwargs)
        return default

    return call
