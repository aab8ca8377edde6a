"""Reads from a job's result what a bisection needs: each attempt's cause of failure."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jaxci.bazel.diagnostics import first_error
from jaxci.bench.comparison import Comparison
from jaxci.bench.rows import RECOMPILATIONS, TIME, BenchmarkVerdict, label_of
from jaxci.host.files import read_ends
from jaxci.model import Attempt, Cause, Outcome
from jaxci.results.causes import cause_of
from jaxci.results.matching import is_named
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import Standing, by_standing
from jaxci.results.triage import cause_of_attempt
from jaxci.text import shorten
from jaxci.workflows.bisect.record import PASS, WHOLE_JOB, Failure

MAX_TESTS_OF_A_CAUSE = 5
BUILD_FAILED = "build failed: "
_START_SECONDS = 2.5  # Of a process that imports JAX.
_NUMBERING = re.compile(r" \((?:run|shard) \d+ of \d+\)")
_BUILD_ERROR = re.compile(r"\berror\b|\bError\b|undefined reference")


def failures_of_run(run: Run, directory: Path, wanted: str | None = None) -> list[Failure]:
    """A few failing tests of each cause, the commonest cause first.

    `wanted` names a test, class, file or target, which may also be a known failure.
    """
    if wanted:
        results = [r for r in run.results() if is_named(r.id, wanted)]
    else:
        red = by_standing(run, Standing.REGRESSION) + by_standing(run, Standing.FAILURE)
        results = red or [r for r in run.results() if r.flaky]
    groups: defaultdict[str, dict[str, TestResult]] = defaultdict(dict)
    for result in sorted(results, key=lambda result: result.last.seconds):
        if causes := [cause for cause in _causes(result, directory) if cause != PASS]:
            groups[causes[-1]].setdefault(_NUMBERING.sub("", result.id), result)
    if not groups and not wanted:
        return [Failure(WHOLE_JOB, cause) for cause in _job_causes(run) if cause != PASS]
    ranked = sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    return [
        Failure(
            id,
            cause,
            _selector(result),
            others=max(0, len(tests) - MAX_TESTS_OF_A_CAUSE),
            seconds=_START_SECONDS + max(result.last.seconds, result.last.shard_seconds),
            message=_message(result),
        )
        for cause, tests in ranked
        for id, result in _from_many_files(tests)[:MAX_TESTS_OF_A_CAUSE]
    ]


def outcomes_of_run(
    run: Run, directory: Path, failures: Sequence[Failure], attempts: int
) -> dict[str, list[str]]:
    outcomes: dict[str, list[str]] = {failure.test: [] for failure in failures}
    for result in run.results():
        if (id := _NUMBERING.sub("", result.id)) in outcomes:
            outcomes[id] += _causes(result, directory)
    for id, causes in outcomes.items():
        if id == WHOLE_JOB:
            causes += _job_causes(run)
        elif any(case.outcome is Outcome.PASSED for case in run.cases(id).values()):
            # A file or target that works is not reported itself: its cases are.
            causes += [PASS for _ in range(max(0, (1 if run.suite else attempts) - len(causes)))]
    return outcomes


def problem_of_run(run: Run, directory: Path) -> str:
    """The likeliest reason why a test has no outcome."""
    unfinished = [r for r in run.results() if r.id == r.planned.test]
    causes = [cause for result in unfinished for cause in _causes(result, directory) if cause]
    return next(iter([*causes, *(p.text.partition("\n")[0] for p in run.problems)]), "")


def outcomes_of_comparison(comparison: Comparison) -> dict[str, list[str]]:
    """Each measure of a benchmark has its own. One that is inconclusive has none."""
    outcomes = {}
    passing = (BenchmarkVerdict.UNCHANGED, BenchmarkVerdict.FASTER, BenchmarkVerdict.SMALLER)
    for row in comparison.rows:
        if row.verdict is BenchmarkVerdict.BROKEN:
            outcomes[row.label] = [cause_of(Outcome.FAILED, row.message, "")]
        elif row.verdict.fails:
            outcomes[row.label] = [row.verdict.value]
        elif row.verdict in passing:
            outcomes[row.label] = [PASS]
        if row.metric == TIME and row.ratio:  # This measure has a row only when it fails.
            outcomes.setdefault(label_of(row.name, RECOMPILATIONS), [PASS])
    return outcomes


def cause_of_build(log: Path) -> str:
    """The first error of a compiler, else that of the build tool, else the last line."""
    head, tail = read_ends(log, 1 << 20)
    lines = [line for line in f"{head}\n{tail}".splitlines() if line.strip()]
    of_tools = [line for line in lines if not line.startswith("ERROR")]
    known = first_error("\n".join(of_tools))
    errors = [known] if known else [line for line in of_tools if _BUILD_ERROR.search(line)]
    errors += [line for line in lines if line.startswith("ERROR")]
    return BUILD_FAILED + cause_of(Outcome.FAILED, next(iter(errors + lines[-1:]), ""), "")


def _causes(result: TestResult, directory: Path) -> list[str]:
    return [
        _cause(attempt, directory)
        for attempt in result.attempts
        if not attempt.interference and (attempt.outcome is not Outcome.NOT_RUN or result.must_pass)
    ]


def _cause(attempt: Attempt, directory: Path) -> str:
    if attempt.outcome is Outcome.PASSED:
        return PASS
    if attempt.outcome in (Outcome.SKIPPED, Outcome.NOT_RUN):
        return f"{attempt.outcome.words}: {cause_of(attempt.outcome, attempt.message, '')}"
    return cause_of_attempt(attempt, directory)


def _job_causes(run: Run) -> list[str]:
    """What failed besides the tests, such as a coverage gate."""
    texts = [p.text for p in run.problems if p.cause in (Cause.TESTS, Cause.BUILD)]
    if texts:
        return [cause_of(Outcome.FAILED, texts[0], "")]
    return [PASS] if run.counts()[Outcome.PASSED] and not run.problems else []


def _message(result: TestResult) -> str:
    messages = [attempt.message.strip() for attempt in result.attempts if attempt.message.strip()]
    return shorten(messages[-1].partition("\n")[0], 300) if messages else ""


def _selector(result: TestResult) -> str:
    planned = result.planned
    if not planned.rerun_parts:
        return planned.test  # A Bazel target.
    # A test that is gone cannot be named, but running its file shows that it is.
    case = "" if result.outcome is Outcome.NOT_RUN else result.id.removeprefix(planned.test)
    return planned.rerun_parts[1] + case


def _from_many_files(tests: dict[str, TestResult]) -> list[tuple[str, TestResult]]:
    """One test of each file first, since other files are the likelier to have another culprit."""
    firsts = {result.planned.test: id for id, result in reversed(tests.items())}
    return sorted(tests.items(), key=lambda item: firsts[item[1].planned.test] != item[0])
