"""Digests of the native libraries and other files that make up the build under test."""

import hashlib
import os
import re
import stat
import subprocess
import time
from collections.abc import Iterable, Mapping

MISSING = "missing"
_WORTH_REMEMBERING_BYTES = 1 << 20
# A file that changed this recently could change again with the same timestamps.
_SETTLED_NANOSECONDS = 2 * 10**9
# These come with the operating system, and differ among machines that test the same build.
_C_RUNTIME = re.compile(
    r"(ld-linux[\w-]*|lib(c|m|dl|rt|util|pthread|resolv|nss_\w+|gcc_s|stdc\+\+))(-[\d.]+)?\.so"
)


def is_c_runtime(path: str) -> bool:
    return bool(_C_RUNTIME.match(os.path.basename(path)))


def is_library(path: str) -> bool:
    return bool(re.search(r"\.so(\.[\d.]+)?$", path))


def linked_libraries(library: str, environment: Mapping[str, str]) -> list[str]:
    """What the dynamic linker would load with a library, other than the C runtime."""
    variables = {name: environment[name] for name in ["LD_LIBRARY_PATH"] if name in environment}
    # Also where ldd is missing, as in some containers, the loaded libraries are recorded.
    listing = subprocess.run(
        ["/bin/sh", "-c", 'ldd "$0"', library], env=variables, capture_output=True, check=False
    )
    paths = re.findall(r"(?:=> |^\s)(/.*) \(0x", os.fsdecode(listing.stdout), re.MULTILINE)
    return [path for path in paths if not is_c_runtime(path)]


class Digests:
    """Computes SHA-256 digests, and remembers those of large files in a directory."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def of_all(self, paths: Iterable[str]) -> str:
        """One digest for some files, wherever they are. For one file it is that file's own."""
        found = sorted(set(map(self.of, paths)))
        return found[0] if len(found) == 1 else _short(" ".join(found).encode())

    def of(self, path: str) -> str:
        """A directory stands for the libraries in it, as an entry of LD_LIBRARY_PATH does."""
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                names = [name for name in os.listdir(path) if is_library(name)]
                files = [f"{path}/{name}" for name in names if not is_c_runtime(name)]
                return self.of_all(filter(os.path.isfile, files))
            return self._of_file(path, status) if stat.S_ISREG(status.st_mode) else MISSING
        except OSError:
            return MISSING

    def _of_file(self, path: str, status: os.stat_result) -> str:
        record = f"{self._directory}/{_short(os.fsencode(os.path.realpath(path)))}"
        identity = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
        is_large = status.st_size > _WORTH_REMEMBERING_BYTES
        if is_large and (known := _read(record)).startswith(identity):
            return known.removeprefix(identity)
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        if is_large and time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS:
            _write(record, identity + digest)
        return digest


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _read(record: str) -> str:
    try:
        with open(record) as file:
            return file.read()
    except OSError:
        return ""


def _write(record: str, text: str) -> None:
    partial = f"{record}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(record), exist_ok=True)
        with open(partial, "x") as file:
            file.write(text)
        os.replace(partial, record)
    except OSError:  # It only saves time.
        pass
