"""Makes JAX's persistent compilation cache safe for workers that share it and may crash."""

import os
import sys
from pathlib import Path


class _AtomicFileCache:
    """JAX's own cache writes in place, so a reader or a crash can find half an entry."""

    def __init__(self, directory: str) -> None:
        self._path = Path(directory)  # JAX reads this attribute.

    def get(self, key: str) -> bytes | None:
        try:
            return (self._path / key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, value: bytes) -> None:
        partial = self._path / f".{key}.{os.getpid()}"
        try:
            partial.write_bytes(value)
            partial.replace(self._path / key)
        except OSError:  # A full disk must not fail a test.
            partial.unlink(missing_ok=True)


def configure(directory: str) -> None:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES"] = "-1"


def install(directory: str) -> None:
    """Call it between tests: JAX's base class fails one during which the cache object appears."""
    module = sys.modules.get("jax._src.compilation_cache")
    if module and not isinstance(module._cache, _AtomicFileCache):
        # The smoke test has shown that this backend can use it, whatever its platform is called.
        state = {"_cache_initialized": True, "_cache_checked": True, "_cache_used": True}
        vars(module).update(state, _cache=_AtomicFileCache(directory))
