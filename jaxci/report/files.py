"""`results.json`, and writing all of a run's reports."""

import msgspec

from jaxci.model import Outcome
from jaxci.report import junit, markdown, wording
from jaxci.results import directory
from jaxci.results.events import FORMAT
from jaxci.results.run import Result, Run
from jaxci.results.verdict import judge


def write_reports(run: Run, results: directory.ResultsDirectory) -> None:
    results.write(directory.RESULTS, results_json(run))
    results.write(directory.JUNIT, junit.document(run))
    results.write(directory.SUMMARY, markdown.summary(run))


def results_json(run: Run) -> bytes:
    counts = run.counts()
    document = {
        "headline": wording.headline(run),
        "format": FORMAT,
        "verdict": judge(run),
        "finished": bool(run.end and not run.end.interrupted),
        "ended": run.end.ended if run.end else None,
        "counts": {outcome.value: counts[outcome] for outcome in Outcome},
        "context": run.context,
        "problems": [{"cause": problem.cause, "text": problem.text} for problem in run.problems],
        "notices": run.notices,
        "tests": [_test(result) for result in run.results()],
    }
    # The headline moves up, so that the first line names the devices.
    return msgspec.json.format(msgspec.json.encode(document)).replace(b"{\n  ", b"{ ", 1) + b"\n"


def _test(result: Result) -> dict[str, object]:
    return {
        "id": result.id,
        "target": result.planned.test,
        "phase": result.planned.phase,
        "outcome": result.outcome,
        "flaky": result.flaky,
        "contention": result.contention,
        "rerun": result.rerun,
        "attempts": result.attempts,
    }
