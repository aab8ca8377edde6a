"""Renders `results.json`, and writes it together with `junit.xml` and `summary.md`."""

from collections.abc import Iterator

import msgspec

from jaxci.model import Outcome
from jaxci.report import junit, markdown, wording
from jaxci.results import directory
from jaxci.results.events import FORMAT
from jaxci.results.evidence import evidence_of
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import standing, standings
from jaxci.results.verdict import judge


def write_reports(run: Run, results: directory.ResultsDirectory) -> None:
    results.write_parts(directory.RESULTS, results_json(run))
    results.write_parts(directory.JUNIT, junit.document(run))
    results.write(directory.SUMMARY, markdown.summary(run))


def results_json(run: Run) -> Iterator[bytes]:
    """Yields `results.json` in chunks, one test a line, to save memory on a huge run."""
    counts = run.counts()
    document: dict[str, object] = {
        "headline": wording.headline(run),
        "format": FORMAT,
        "verdict": judge(run),
        "finished": bool(run.end and not run.end.interrupted),
        "ended": run.end.ended if run.end else None,
        "counts": {outcome.value: counts[outcome] for outcome in Outcome},
        "context": run.context,
        "problems": [{"cause": problem.cause, "text": problem.text} for problem in run.problems],
        "notices": run.notices,
        "evidence": evidence_of(run),
    }
    if run.suite:
        document["standings"] = {each.value: count for each, count in standings(run).items()}
        document["followed"], document["removed_upstream"] = run.followed, sorted(run.removed)
        document["new_tests"] = run.upgrade and run.upgrade.new_tests
    elif run.compilation:
        document["compiled_for"], document["base"] = run.compilation.gpus, run.compilation.base
        document["programs"] = [msgspec.structs.asdict(each) for each in run.programs.values()]
    else:
        document["actions"] = msgspec.structs.asdict(run.actions)
        document["coverage"] = run.coverage and msgspec.structs.asdict(run.coverage)
    # The headline moves up, so that the first line names the devices.
    head = msgspec.json.format(msgspec.json.encode(document)).replace(b"{\n  ", b"{ ", 1)
    yield head.removesuffix(b"\n}") + b',\n  "tests": ['
    for number, result in enumerate(run.results()):
        yield (b",\n    " if number else b"\n    ") + msgspec.json.encode(_test(run, result))
    yield b"\n  ]\n}\n"


def _test(run: Run, result: TestResult) -> dict[str, object]:
    return {
        "id": result.id,
        "target": result.planned.test,
        "phase": result.planned.phase,
        "outcome": result.outcome,
        "standing": standing(result, run.has_golden_list),
        "flaky": result.flaky,
        "contention": result.contention,
        "rerun": result.rerun,
        "attempts": result.attempts,
    }
