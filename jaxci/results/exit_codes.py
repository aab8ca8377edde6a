"""Exit codes, which are Bazel's."""

from collections.abc import Sequence
from enum import IntEnum

from jaxci.errors import JaxciError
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
    return for_cause(Cause(error.cause))


def worst_of(statuses: Sequence[int]) -> Exit:
    """A status that is none of ours is some other program's failure."""
    order = [Exit(code) for code in (37, 8, 2, 36, 34, 1, 3, 4)]
    found = {status if status in (0, *order) else Exit.TESTS_FAILED for status in statuses}
    return next((code for code in order if code in found), Exit.SUCCESS)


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
