"""What the launcher writes into a Bazel test's log about the software that the test used.

Bazel caches the log with the result, so `jaxci test` can check a cached pass against these lines.
"""

import posix

from .supervisor import say

NOTES = "notes."  # Starts the name of the file in which a test's Python processes report.
DIGESTS = "digests"
_MAX_NOTES_BYTES = 1 << 20


class BazelEvidence:
    def __init__(self, session: str, command: list[str], environment: dict[str, str]) -> None:
        """Adds what makes a test's Python processes report, and the sanitizer if one is named."""
        self._session = session
        self._notes = f"{session}/{NOTES}{posix.urandom(8).hex()}"
        self._environment = environment
        # Bazel's own key covers its inputs, and the test makes its temporary files itself.
        output_base = environment.get("TEST_SRCDIR", "").partition("/execroot/")[0]
        self._covered = (f"{output_base.partition('/sandbox/')[0]}/", "/tmp/bazel-")
        self._digests = self._digests_of(_named_libraries(command, environment), with_linked=True)
        hook = f"{__file__.rpartition('/')[0]}/test_hook"
        inherited = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = f"{hook}:{inherited}" if inherited else hook
        environment["JAXCI_TEST_HOOK"], environment["JAXCI_TEST_NOTES"] = hook, self._notes
        self._sanitizing = None
        if environment.get("JAXCI_TEST_SANITIZER"):
            from .sanitizing import Sanitizing  # Slow to import.

            self._sanitizing = Sanitizing(session, command, environment)

    def finish(self, status: int) -> tuple[int, str]:
        """Called once the test has ended. Returns its wait status, and any reason to fail it."""
        failure = ""
        try:
            if self._sanitizing:
                status, failure = self._sanitizing.ended(status)
            if "JAXCI_TEST_GCOV" in self._environment:
                from .line_counts import write_coverage  # Slow to import.

                write_coverage(self._environment)
        except Exception as error:  # Whatever it is, the test must not pass unchecked.
            failure = failure or f"its reports cannot be collected: {error}"
        self._write_notes()
        return status, failure

    def _write_notes(self) -> None:
        notes = [line.partition(" ") for line in self._read_notes()]
        loaded = [value for kind, _, value in notes if kind == "library"]
        lines = [f"used: {kind} {value}" for kind, _, value in notes if kind != "library"]
        digests = self._digests_of(loaded, with_linked=False) | self._digests
        lines += [f"file: {digest} {path}" for path, digest in digests.items()]
        if lines:
            posix.write(2, b"\n")
        for line in lines:
            say(f"lease {line}")

    def _read_notes(self) -> list[str]:
        try:
            with open(self._notes, "rb") as file:
                text = file.read(_MAX_NOTES_BYTES).decode(errors="replace")
            posix.unlink(self._notes)
        except OSError:
            return []
        return sorted(set(text.split("\n")[:-1]))

    def _digests_of(self, paths: list[str], with_linked: bool) -> dict[str, str]:
        paths = [path for path in paths if self._is_uncovered(path)]
        if not paths:
            return {}
        # Imported only now, since most tests need none of it and it takes long to load.
        from .digests import Digests, is_c_runtime, is_library, linked_libraries

        for library in list(filter(is_library, paths)) if with_linked else ():
            paths += filter(self._is_uncovered, linked_libraries(library, self._environment))
        digests = Digests(f"{self._session}/{DIGESTS}")
        return {path: digests.of(path) for path in paths if not is_c_runtime(path)}

    def _is_uncovered(self, path: str) -> bool:
        temporary = self._environment.get("TEST_TMPDIR", "\0")
        return "\n" not in path and not path.startswith((*self._covered, f"{temporary}/"))


def _named_libraries(command: list[str], environment: dict[str, str]) -> list[str]:
    """The libraries, and directories of them, that variables or arguments name by absolute path."""
    paths = environment.get("LD_LIBRARY_PATH", "").split(":")
    for text in (*environment.values(), *command[1:]):
        if ".so" in text:
            words = text.replace(",", ":").replace("=", ":").split(":")
            words += [part for word in words for part in word.split()]
            paths += [word for word in words if ".so" in word.rpartition("/")[2]]
    for plugin in environment.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(","):
        paths.append(plugin.partition(":")[2])
    return [path for path in paths if path.startswith("/") and posix.access(path, posix.F_OK)]
