"""Finds the failures that have the same traceback, so that a report can show it once.

This is far stricter than triage: a number, a shape or a line that differs makes another failure.
"""

import re
from typing import NamedTuple

from jaxci.model import Outcome
from jaxci.report import wording
from jaxci.results.run import Run, TestResult
from jaxci.text import plural

# What differs between two processes that fail in the same way.
_INCIDENTAL = [
    (hint, re.compile(pattern, re.MULTILINE))
    for hint, pattern in (
        ("0x", r"0x(?:(?<= at 0x)|(?<=hread 0x))[0-9a-f]{9,}"),
        ("-sandbox/", r"-sandbox/\d+/"),
        (".runfiles/", r"""(?<![^\s"'(=])[^\s"'(=]*\.runfiles/"""),
        ("/_tmp/", r"/_tmp/[0-9a-f]{32}"),
        ("/pytest-", r"/pytest-\d+/\w+"),
        ("<Function ", r"<Function [^>\n]*>"),
        (" testMethod=", r"<[\w.]+ testMethod=[^>\n]*>"),
        ("] ", r"^[IWEF]\d{4} [\d:.]+ +\d+ (?=\S+:\d+\] )"),
        ("ImportError while", r"^ImportError while importing test module .*"),
        ("available fixtures", r"^file .*, line \d+\n(?: .*\n)*|^\S+:\d+\Z"),
    )
]
_NEXT_TRACEBACK = re.compile(
    r"^(?=Traceback \(most|During handling of|The above exception|Current thread|Thread )",
    re.MULTILINE,
)
# Python's form, and pytest's short one: the place, and then the source.
_FRAME = re.compile(
    r'^(?:  File ".*", line \d+,?|\S.*:\d+:) in (\S+)(?:\n    .*)*\n?', re.MULTILINE
)
# pytest's long form: the arguments and source, then the place, and a rule if more frames follow.
_PLACE = re.compile(r"^\S.*:\d+: \w*$", re.MULTILINE)
_LONG_TEST_FRAME = re.compile(r"^[> ]*(?:async )?def test|^\S*test\S*\.py:\d+: $", re.MULTILINE)
_CUT = " [...] "
_RULE = "\n_ _ _ _ "
_IMPORT_ERROR = re.compile(r"(?:E +)?(?:ModuleNotFound|Import)Error: ")


class SharedFailure(NamedTuple):
    first: TestResult
    others: list[TestResult]

    @property
    def heading(self) -> str:
        """Introduces the list of the others."""
        what = "errors" if self.first.outcome is Outcome.BUILD_FAILED else "traceback"
        return f"The same {what} in {plural(len(self.others), 'more test')}:"


def shared_failures(run: Run) -> list[SharedFailure]:
    """Every failure once, in the order of `wording.failures`."""
    return run.derived(_grouped)


def _grouped(run: Run) -> list[SharedFailure]:
    found: dict[object, SharedFailure] = {}
    for number, result in enumerate(wording.failures(run)):
        key = _signature(result) or number
        if key in found:
            found[key].others.append(result)
        else:
            found[key] = SharedFailure(result, [])
    return list(found.values())


def _signature(result: TestResult) -> tuple[str, ...] | None:
    """None without a traceback: equal words, such as "exited with 1", prove no common cause."""
    label, message, detail = wording.failure_label(result), result.last.message, result.last.detail
    if result.outcome is Outcome.BUILD_FAILED:
        return (label, message, detail) if detail else None
    if not (_FRAME.search(detail) or _PLACE.search(detail) or "available fixtures" in detail):
        return None
    if _CUT in message:  # The difference may be in what is missing.
        return None
    parts = _NEXT_TRACEBACK.split(_without_incidentals(detail))
    return label, _without_incidentals(message), *map(_without_own_frame, parts)


def _without_incidentals(text: str) -> str:
    for hint, pattern in _INCIDENTAL:
        if hint in text:  # Much faster than the pattern, on tens of thousands of failures.
            text = pattern.sub("", text)
    return text


def _without_own_frame(traceback: str) -> str:
    """Removes the test's frame, unless the failure is in that very frame."""
    if "AssertionError" in traceback:  # A helper may raise it, but about what the test passed.
        return traceback
    outermost, rule, rest = traceback.partition(_RULE)
    if rule and "\nE " not in outermost and _LONG_TEST_FRAME.search(outermost):
        return rest
    frames = list(_FRAME.finditer(traceback))
    is_reversed = "most recent call first" in traceback
    if is_reversed:
        frames.reverse()
    tests = [frame for frame in frames if frame[1].startswith("test")]
    modules = [frame for frame in frames if frame[1] == "<module>"]
    if not (own := next(iter(tests + modules), None)):
        return traceback
    before, after = traceback[: own.start()], traceback[own.end() :]
    # A missing module is the same failure wherever it is imported.
    is_elsewhere = own is not frames[-1] or _IMPORT_ERROR.match(after)
    return before + after if is_elsewhere else traceback
