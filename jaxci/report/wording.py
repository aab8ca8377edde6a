"""The sentences that every report shares."""

from collections import Counter
from itertools import groupby

from jaxci.model import Accelerator, Expectation, Outcome
from jaxci.results.run import Result, Run
from jaxci.results.standing import Standing, by_standing, standings
from jaxci.results.verdict import judge
from jaxci.text import commit_words, plural


def headline(run: Run) -> str:
    """Whether it is green, and on which devices."""
    return f"{judge(run).replace('_', ' ').upper()} on {place(run)}"


def place(run: Run) -> str:
    inventory = run.context.inventory
    if not run.context.plugin:
        return inventory.describe()
    simulated = inventory.accelerator is Accelerator.SIMULATED
    leased = (
        plural(len(inventory.devices), "simulated device") if simulated else inventory.describe()
    )
    return f"{run.context.plugin}, with leases on {leased}"


def tally(run: Run) -> str:
    results, counts = run.results(), run.counts()
    outcomes = [f"{counts[o]} {o.words}" for o in Outcome if counts[o] or o is Outcome.PASSED]
    among = {
        "cached": sum(result.last.cached for result in results),
        "remote": sum(result.last.remote for result in results),
        "flaky": sum(result.flaky for result in results),
        "passed only alone": sum(result.contention for result in results),
    }
    remarks = ", ".join(f"{count} {word}" for word, count in among.items() if count)
    return (
        f"{plural(len(results), 'test')}: {', '.join(outcomes)}{f' ({remarks})' if remarks else ''}"
    )


def scores(run: Run) -> list[str]:
    """A suite's pass rate and how it stands against its golden list, or Bazel's actions."""
    if not run.suite:
        done = run.actions
        counted = f"Actions: {done.local} local, {done.remote} remote, {done.cached} cached"
        return [counted] if done.local or done.remote or done.cached else []
    counts, expected = run.counts(), Counter(result.expected for result in run.results())
    ran = counts[Outcome.PASSED] + sum(n for outcome, n in counts.items() if outcome.is_failure)
    rate = pass_rate(counts[Outcome.PASSED], ran)
    lists = {"skip": expected[Expectation.SKIP], "known-flaky": expected[Expectation.FLAKY]}
    beside = "".join(f"; {count} on the {name} list" for name, count in lists.items() if count)
    lines = [f"Pass rate: {rate} of the {ran} that ran{beside}"]
    if run.has_golden_list:
        found = standings(run)
        lines.append(
            f"Golden list: {plural(found[Standing.REGRESSION], 'regression')}, "
            f"{found[Standing.NEWLY_PASSING]} newly passing, "
            f"{plural(found[Standing.KNOWN_FAILURE], 'known failure')}, "
            f"{found[Standing.FLAKY]} flaky"
        )
    return lines


def pass_rate(passed: int, ran: int) -> str:
    """Rounded down, so that only a clean run shows 100%."""
    return f"{1000 * passed // ran / 10:.1f}%" if ran else "none"


def software(run: Run) -> str:
    context = run.context
    parts = [f"{name} {value}" for name, value in context.software.items()]
    if context.commit:
        parts.insert(0, f"commit {commit_words(context.commit, context.dirty)}")
    return ", ".join(parts)


def failures(run: Run) -> list[Result]:
    """The results that make the run red, less those that merely did not run."""
    return by_standing(run, Standing.REGRESSION) + by_standing(run, Standing.FAILURE)


def failure_label(result: Result) -> str:
    if result.expected is not Expectation.PASS:
        return result.outcome.words
    return (
        f"regression ({'missing' if result.outcome is Outcome.NOT_RUN else result.outcome.words})"
    )


def remarks(run: Run) -> list[tuple[str, str]]:
    """What is neither a plain pass nor a failure: a heading and a line for each."""
    results = run.results()
    advice = _SUITE_ADVICE if run.suite else _CONTENTION_ADVICE
    lines = [("error", problem.text) for problem in run.problems]
    lines += [("flaky", _why_flaky(result)) for result in by_standing(run, Standing.FLAKY)]
    lines += [
        ("contention", f"{target} ran out of device memory and passed alone. {advice}")
        for target in dict.fromkeys(result.planned.test for result in results if result.contention)
    ]
    whole_targets = [r for r in results if r.outcome is Outcome.SKIPPED and r.id == r.planned.test]
    lines += _by_reason("not run", by_standing(run, Standing.NOT_RUN))
    lines += _by_reason("newly passing", by_standing(run, Standing.NEWLY_PASSING))
    lines += _by_reason("skipped", whole_targets)
    return lines + [("note", notice) for notice in run.notices]


_CONTENTION_ADVICE = 'Add the tag "jaxci_exclusive", or "jaxci_memory:SIZE" with its real need.'
_SUITE_ADVICE = "Raise JAXCI_GPU_MEMORY_PER_TEST, or lower --jobs."


def _why_flaky(result: Result) -> str:
    first = next(attempt for attempt in result.attempts if attempt.outcome is not Outcome.PASSED)
    where = f"; see {first.log}" if first.log else ""
    if result.outcome is not Outcome.PASSED:
        return f"{result.id} {result.outcome.words}, and is on the known-flaky list{where}"
    if result.last.alone:
        return (
            f"{result.id} {first.outcome.words}, then passed alone: flaky or order-dependent{where}"
        )
    return (
        f"{result.id} {first.outcome.words}, then passed at attempt {len(result.attempts)}{where}"
    )


def _by_reason(heading: str, results: list[Result]) -> list[tuple[str, str]]:
    lines = []
    ordered = sorted(results, key=lambda result: result.last.message)
    for reason, group in groupby(ordered, key=lambda result: result.last.message):
        ids = [result.id for result in group]
        names = ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")
        lines.append((heading, f"{names}: {reason}" if reason else names))
    return lines
