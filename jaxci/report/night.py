"""Renders the summary of a nightly run, starting with the changes since the previous one."""

from collections.abc import Callable

from jaxci.report.wording import MANY_ALONE
from jaxci.results.changes import PASSED_ONLY_ALONE
from jaxci.results.night import Culprit, Night
from jaxci.text import code_span

_MAX_NAMES = 30


def headline(night: Night) -> str:
    devices = f" on {' and '.join(night.devices)}" if night.devices else ""
    text = f"{'PASSED' if night.passed else 'FAILED'}{devices}: the night of {night.name}"
    alone = sum(len(change.names) for change in night.changes if change.what == PASSED_ONLY_ALONE)
    return f"{text}; {alone} tests passed only alone" if alone >= MANY_ALONE else text


def opening(night: Night) -> str:
    if not night.previous:
        return "This is the first night, so there is nothing to compare with."
    return f"{'Changes' if night.changes else 'No change'} since {night.previous}"


def finding(culprit: Culprit) -> str:
    return f"{'Culprit' if culprit.name else 'Range'} for {culprit.step}: {culprit.answer}"


def summary(night: Night, markdown: bool) -> str:
    text: Callable[[str], str] = code_span if markdown else str
    title = f"# {text(headline(night))}" if markdown else headline(night)
    lines = [title, ""]
    for culprit in night.culprits:
        lines.append(f"- {text(finding(culprit))}")
        lines.append(f"  - Cause: {text(culprit.cause)}")
        lines += [f"  - Test: {text(test)}" for test in culprit.tests]
        lines += [f"  - Repeat: {text(culprit.repeat)}", ""]
    lines += [opening(night), ""]
    for change in night.changes:
        count = f" ({len(change.names)})" if change.names else ""
        lines.append(f"- {text(change.step)}: {change.what}{count}")
        lines += [f"  - {text(name)}" for name in change.names[:_MAX_NAMES]]
        if len(change.names) > _MAX_NAMES:
            lines.append("  - and more, in night.json")
    lines += ["", "Steps", ""] if night.changes else ["Steps", ""]
    for step in night.steps:
        detail = f"; {text(step.summary)}" if step.summary else ""
        lines.append(f"- {text(step.name)}: {step.word} in {step.seconds:.0f} s{detail}")
    if night.flaky:
        lines += ["", "Suggested for the flaky list", ""]
        lines += [f"- {text(each.step)}: {text(each.line)}" for each in night.flaky[:_MAX_NAMES]]
        if len(night.flaky) > _MAX_NAMES:
            lines.append("- and more, in night.json")
    return "\n".join([*lines, *(f"\nNote: {text(note)}" for note in night.notes)]) + "\n"
