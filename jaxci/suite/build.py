"""The fingerprint of the build under test: the backend's libraries, and what tests load besides."""

import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from jaxci.errors import MachineError
from jaxci.host.cache import Cache
from jaxci.standalone.digests import Digests, is_c_runtime, linked_libraries
from jaxci.suite.backend import PLUGINS_VARIABLE
from jaxci.suite.messages import Backend

_IN_SCRATCH = "$SCRATCH/"  # Stands for the run's own directory, which holds a fresh environment.


class BuildFingerprint:
    def __init__(
        self, cache: Cache, found: Backend, environment: Mapping[str, str], scratch: Path
    ) -> None:
        self._digests = Digests(str(cache.directory("digests")))
        self._scratch = f"{scratch}/"
        self._started = time.time()
        self._seen: set[str] = set()
        self._must_not_change: dict[str, str] = {}
        linked = [path for each in found.libraries for path in linked_libraries(each, environment)]
        # By the paths that name them too, since those may be links that move.
        named = [p.partition(":")[2] for p in environment.get(PLUGINS_VARIABLE, "").split(",")]
        paths = {*found.loaded, *linked, *filter(os.path.isfile, named)}
        libraries = [path for path in paths if not is_c_runtime(path)]
        self.software = {
            name: self._digests.of_all(files)
            for name, files in (("plugin_sha256", found.libraries), ("build", libraries))
            if files
        }
        self.backend_files = self.add(libraries)

    def add(self, paths: Iterable[str]) -> dict[str, str]:
        """Takes note of files that a worker loaded. Returns the digests of the new ones."""
        new = {}
        for path in set(paths) - self._seen:
            self._seen.add(path)
            # A file that is younger than the run is one that the tests make themselves.
            is_made_by_tests = not os.path.exists(path) or os.stat(path).st_ctime > self._started
            is_temporary = path.startswith((tempfile.gettempdir(), self._scratch))
            if is_c_runtime(path) or (is_made_by_tests and is_temporary):
                continue
            new[self._key(path)] = digest = self._digests.of(path)
            if is_native(path) and not is_made_by_tests:
                self._must_not_change[self._key(path)] = digest
        return new

    def changed(self, recorded: Mapping[str, str]) -> list[str]:
        """The recorded files that are no longer as they were."""
        return [key for key, digest in sorted(recorded.items()) if self.digest(key) != digest]

    def digest(self, key: str) -> str:
        return self._digests.of(key.replace(_IN_SCRATCH, self._scratch))

    def require_unchanged(self) -> None:
        if changed := self.changed(self._must_not_change):
            raise MachineError(
                f"{changed[0]} changed while the tests ran, so they did not all test one build.",
                "Let the build finish, and run the suite again.",
            )

    def _key(self, path: str) -> str:
        return path.replace(self._scratch, _IN_SCRATCH)


def is_native(path: str) -> bool:
    return not path.endswith((".py", ".pyc"))
