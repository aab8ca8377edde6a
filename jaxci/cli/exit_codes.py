"""Exit codes, which are Bazel's."""

from enum import IntEnum

from jaxci.errors import BuildError, JaxciError, RemoteError, UsageError
from jaxci.model import Cause


class Exit(IntEnum):
    SUCCESS = 0
    BUILD_FAILED = 1
    USAGE = 2
    TESTS_FAILED = 3
    NOTHING_RAN = 4
    INTERRUPTED = 8
    REMOTE = 34
    MACHINE = 36
    BUG = 37


def for_error(error: JaxciError) -> Exit:
    if isinstance(error, UsageError):
        return Exit.USAGE
    if isinstance(error, BuildError):
        return Exit.BUILD_FAILED
    return Exit.REMOTE if isinstance(error, RemoteError) else Exit.MACHINE


def for_cause(cause: Cause) -> Exit:
    return {
        Cause.BUILD: Exit.BUILD_FAILED,
        Cause.USAGE: Exit.USAGE,
        Cause.TESTS: Exit.TESTS_FAILED,
        Cause.REMOTE: Exit.REMOTE,
        Cause.MACHINE: Exit.MACHINE,
    }[cause]


def for_verdict(verdict: str) -> Exit:
    return {
        "passed": Exit.SUCCESS,
        "build_failed": Exit.BUILD_FAILED,
        "usage_error": Exit.USAGE,
        "failed": Exit.TESTS_FAILED,
        "nothing_ran": Exit.NOTHING_RAN,
        "interrupted": Exit.INTERRUPTED,
        "remote_error": Exit.REMOTE,
        "machine_error": Exit.MACHINE,
    }[verdict]
