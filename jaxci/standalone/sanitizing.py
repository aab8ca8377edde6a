"""Runs a Bazel test under a sanitizer, and copies what that finds into the test's log.

Reports go to files, so that a test which captures its output, or ignores how a child process
ended, cannot hide one.
"""

import ctypes
import glob
import os

from .sanitizer_reports import findings
from .supervisor import say

REPORTS = "sanitizer."  # Starts the names of the report files in the session directory.
REPORT_FOLLOWS = "sanitizer report:"
_OPTIONS = {
    # Python frees little at exit, and CUDA maps memory into the shadow gap.
    "address": ("ASAN", "detect_leaks=0:protect_shadow_gap=0:allocator_may_return_null=1"),
    # The launcher decides which races count, so they must not change the exit status. A fatal
    # error would then exit with 0 too, unless it aborts.
    "thread": ("TSAN", "exitcode=0:abort_on_error=1:history_size=7:die_after_fork=0"),
    "undefined": ("UBSAN", "print_stacktrace=1"),
}
_COMPUTE_SANITIZER = (
    *("--target-processes=all", "--require-cuda-init=no", "--strip-paths=no", "--padding=64"),
    "--report-api-errors=no",  # XLA and CUDA's libraries probe with calls that may fail.
)
# compute-sanitizer exits with 0 after a program that crashed before it used CUDA.
_KEEP_STATUS = 'file=$1; shift; "$@"; echo $? >"$file"'
_ADDR_NO_RANDOMIZE = 0x0040000
_MAX_REPORT_BYTES, _MAX_SHOWN = 64 << 20, 10


class Sanitizing:
    def __init__(self, session: str, command: list[str], environment: dict[str, str]) -> None:
        """Changes `command` and `environment` for the sanitizer that the latter names."""
        self._stem = f"{session}/{REPORTS}{os.urandom(8).hex()}"
        self._is_cuda = environment["JAXCI_TEST_SANITIZER"] == "cuda"
        if self._is_cuda:
            tool = [environment["JAXCI_TEST_TOOL"], *_COMPUTE_SANITIZER]
            keeping = ["/bin/sh", "-c", _KEEP_STATUS, "sh", f"{self._stem}-status"]
            command[:0] = [*tool, f"--log-file={self._stem}.%p", *keeping]
            # In XLA's own pool, an access past one buffer is still inside the allocation.
            environment["XLA_PYTHON_CLIENT_ALLOCATOR"] = "platform"
            return
        name, options = _OPTIONS[environment["JAXCI_TEST_SANITIZER"]]
        own = environment.get(f"{name}_OPTIONS", "")
        environment[f"{name}_OPTIONS"] = f'{options}:{own}:log_path="{self._stem}"'
        # GCC 13's runtimes crash at random where the kernel randomises 32 bits of an address.
        # A container may refuse this call, and the test then runs as it would have.
        ctypes.CDLL(None).personality(_ADDR_NO_RANDOMIZE)

    def ended(self, status: int) -> tuple[int, str]:
        """Returns the test's wait status, and the cause of the first finding if there is one."""
        log = "".join(map(_take, sorted(glob.glob(glob.escape(self._stem) + ".*"))))
        if self._is_cuda:
            kept = _take(f"{self._stem}-status").strip()
            status = status or (int(kept) if kept else 1) << 8
            if "ERROR SUMMARY" in log and "before first instrumented API call" not in log:
                say("lease used: sanitized yes")
        found = {finding.cause: finding for finding in reversed(list(findings(log)))}
        shown = list(reversed(found.values()))[:_MAX_SHOWN]
        for finding in shown:
            os.write(2, b"\n")
            say(f"{REPORT_FOLLOWS}\n{finding.report}")
        if status and not shown:  # The tool may say why it stopped.
            os.write(2, "".join(log.splitlines(keepends=True)[-40:]).encode())
        return status, shown[0].cause if shown else ""


def _take(path: str) -> str:
    """Reads and deletes a file, which need not exist."""
    if not os.path.exists(path):
        return ""
    with open(path, errors="replace") as file:
        os.unlink(path)
        return file.read(_MAX_REPORT_BYTES)
