"""Exit codes, which are Bazel's."""

from collections.abc import Sequence
from enum import IntEnum

from jaxci.errors import JaxciError
from jaxci.model import Cause
from jaxci.results.verdict import Verdict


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


# The worst comes first.
_CODES = {
    Verdict.BUG: Exit.BUG,
    Verdict.INTERRUPTED: Exit.INTERRUPTED,
    Verdict.USAGE: Exit.USAGE,
    Verdict.MACHINE: Exit.MACHINE,
    Verdict.REMOTE: Exit.REMOTE,
    Verdict.BUILD_FAILED: Exit.BUILD_FAILED,
    Verdict.FAILED: Exit.TESTS_FAILED,
    Verdict.NOTHING_RAN: Exit.NOTHING_RAN,
    Verdict.PASSED: Exit.SUCCESS,
}


def for_verdict(verdict: str) -> Exit:
    return _CODES[Verdict(verdict)]


def for_error(error: JaxciError) -> Exit:
    return for_cause(Cause(error.cause))


def for_cause(cause: Cause) -> Exit:
    return {
        Cause.BUILD: Exit.BUILD_FAILED,
        Cause.USAGE: Exit.USAGE,
        Cause.TESTS: Exit.TESTS_FAILED,
        Cause.REMOTE: Exit.REMOTE,
        Cause.MACHINE: Exit.MACHINE,
    }[cause]


def worst_verdict(statuses: Sequence[int]) -> Verdict:
    """The worst of some exit statuses. One that is none of ours is another program's failure."""
    found = {status if status in _CODES.values() else Exit.TESTS_FAILED for status in statuses}
    return next((verdict for verdict, code in _CODES.items() if code in found), Verdict.PASSED)
