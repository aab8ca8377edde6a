"""One outcome for a test, from pytest's reports of its set-up, call, subtests and teardown."""

import pytest

from .channel import Message

_MAX_TEXT = 200_000
_MAX_PROPERTIES = 100


def outcome_of(reports: list[pytest.TestReport], left_parent: bool) -> Message:
    """`left_parent` says that its teardown took down its class or module too."""
    if failed := [report for report in reports if report.failed]:
        first = failed[0]
        detail = "\n\n".join(report.longreprtext for report in failed)
        crash = getattr(first.longrepr, "reprcrash", None)
        return {
            "outcome": "failed" if first.when == "call" else "errored",
            "message": (crash.message if crash else last_line(first.longreprtext))[:_MAX_TEXT],
            "detail": detail[-_MAX_TEXT:],
            "shared_teardown": first.when == "teardown" and left_parent,
        }
    subtests = [report for report in reports if hasattr(report, "context")]
    own = [report for report in reports if not hasattr(report, "context")]
    counted = reports if all(report.skipped for report in subtests) else own
    if skipped := [report for report in counted if report.skipped]:
        return {"outcome": "skipped", "message": skip_reason(skipped[0])}
    if any(report.when == "call" and report.passed for report in own):
        return {"outcome": "passed"}
    return {"outcome": "errored", "message": "pytest never called the test"}


def properties_of(item: pytest.Item) -> list[tuple[str, str]]:
    """What the test gave to `record_property`."""
    recorded = item.user_properties[:_MAX_PROPERTIES]
    return [(str(name)[:1000], str(value)[:1000]) for name, value in recorded]


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"xfail {report.wasxfail}".strip()
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")[:1000]


def last_line(traceback: str) -> str:
    """The error, which pytest marks with an E."""
    lines = traceback.strip().splitlines() or [""]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return (marked or lines)[-1]
