"""What the commands that run tests share."""

import sys
from contextlib import suppress
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.github import actions
from jaxci.job.contract import Job, Request
from jaxci.model import Outcome
from jaxci.report import markdown, terminal, wording
from jaxci.report.files import results_json
from jaxci.results.run import Run
from jaxci.results.verdict import judge


def _report_to_github(run: Run, directory: Path) -> None:
    """Writes the annotations, summary and outputs of a step of GitHub Actions."""
    failures = [(f"{wording.failure_label(r)}: {r.id}", r) for r in wording.failures(run)]
    notes = [("jaxci", problem.text) for problem in run.problems]
    notes += [
        (title, f"{r.last.message}\nRerun: {r.rerun}")
        for title, r in failures[: actions.MAX_ANNOTATIONS]
    ]
    for title, message in notes[: actions.MAX_ANNOTATIONS]:
        actions.annotate(title, message)
    actions.add_summary(markdown.summary(run))
    counts = {"passed": run.counts()[Outcome.PASSED], "failed": len(failures)}
    actions.set_outputs({"verdict": judge(run), "results": directory.absolute(), **counts})


def print_run(run: Run, directory: Path, as_json: bool) -> None:
    actions.unfold()
    if actions.is_active():
        _report_to_github(run, directory)
    if directory.is_relative_to(Path.cwd()):
        directory = directory.relative_to(Path.cwd())
    with suppress(BrokenPipeError):  # `| head` must not change the exit code.
        if as_json:
            sys.stdout.buffer.writelines(results_json(run))
        else:
            click.echo(terminal.summary(run, directory))


def run_and_print(job: Job[Request, Run], request: Request, as_json: bool) -> int:
    """Runs a job of tests, prints its summary, and returns the exit code."""
    result = common.run_job(job, request)
    assert result.directory
    print_run(result.details, result.directory, as_json)
    return result.exit_code
