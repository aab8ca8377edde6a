"""Renders the summary that the terminal shows at the end of a test run."""

from pathlib import Path
from shlex import quote

from click import style

from jaxci.model import Outcome
from jaxci.report import compilation, wording
from jaxci.report.tracebacks import SharedFailure, shared_failures
from jaxci.results.run import Run, TestResult
from jaxci.results.verdict import Verdict, judge
from jaxci.text import printable, shorten

_MAX_SHOWN = 50
_MAX_LISTED = 500
_MAX_SHARING = 100
_EXCERPT_LINES = 8


def summary(run: Run, directory: Path) -> str:
    colour = "green" if judge(run) is Verdict.PASSED else "red"
    lines = [style(printable(wording.headline(run)), fg=colour, bold=True)]
    lines += compilation.text_lines(run) if run.programs else []
    if failures := shared_failures(run):
        lines += [*_failures(failures, directory), ""]
    for heading, text in wording.remarks(run):
        lines.append(f"{style(heading, fg='yellow')}: {' '.join(printable(text).split())}")
    lines += [wording.tally(run), *wording.scores(run)]
    lines.append(f"Evidence: {printable(wording.evidence(run))}")
    if software := wording.software(run):
        lines.append(f"Ran with {printable(software)}")
    if run.suite and any(outcome.is_failure for outcome in run.counts()):
        lines.append(
            f"To group the failures by cause: jaxci triage --results-dir {quote(str(directory))}"
        )
    return "\n".join([*lines, f"Results are in {directory}"])


def _failures(failures: list[SharedFailure], directory: Path) -> list[str]:
    lines, room = [], _MAX_LISTED
    for number, failure in enumerate(failures[:_MAX_LISTED]):
        lines += _failure(failure.first, directory, with_excerpt=number < _MAX_SHOWN)
        if failure.others:
            listed = failure.others[: min(room, _MAX_SHARING)]
            room -= len(listed)
            lines += [f"  {failure.heading}", *(f"    {printable(each.id)}" for each in listed)]
            if unlisted := len(failure.others) - len(listed):
                lines.append(f"    {unlisted} more are in results.json.")
    if unlisted := sum(1 + len(failure.others) for failure in failures[_MAX_LISTED:]):
        lines += ["", f"{unlisted} more are in results.json."]
    return lines


def _failure(result: TestResult, directory: Path, with_excerpt: bool) -> list[str]:
    attempt = result.last
    lines = ["", f"{style(wording.failure_label(result).upper(), fg='red')} {printable(result.id)}"]
    if with_excerpt:
        excerpt = attempt.detail.splitlines()
        # A build's excerpt is chosen already, and its first error matters most.
        if attempt.outcome is not Outcome.BUILD_FAILED:
            excerpt = excerpt[-_EXCERPT_LINES:]
        if attempt.message not in attempt.detail:
            excerpt += attempt.message.splitlines()[:3]
        lines += [f"  | {shorten(printable(line), 300)}" for line in excerpt]
    if attempt.node:
        lines.append(f"  node:  {printable(attempt.node)}")
    if attempt.log:
        lines.append(f"  log:   {printable(str(directory / attempt.log))}")
    if attempt.hlo:
        lines.append(f"  hlo:   {directory / attempt.hlo}")
    return [*lines, f"  rerun: {printable(result.rerun)}"]
