"""The sentences that every report shares."""

from collections import Counter
from itertools import groupby

from jaxci.model import Accelerator, Expectation, Outcome
from jaxci.report import compilation
from jaxci.results.evidence import evidence_of
from jaxci.results.identities import split_identity
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import Standing, by_standing, standings
from jaxci.results.verdict import Verdict, judge
from jaxci.text import commit_words, plural

# From this many on, the tests are unlikely to be flaky each by itself.
MANY_ALONE = 5


def headline(run: Run) -> str:
    """Returns a report's first line: the verdict and the devices."""
    if run.compilation:
        return compilation.headline(run)
    verdict, counts = judge(run), run.counts()
    word = verdict.replace("_", " ").upper()
    if verdict is Verdict.NOTHING_RAN and any(outcome.is_failure for outcome in counts):
        word = "NOTHING PASSED"
    used_none = {r.last.without_device for r in run.results() if r.outcome is Outcome.PASSED}
    text = f"{word} without a device" if used_none == {True} else f"{word} on {place(run)}"
    if verdict is Verdict.PASSED and not counts[Outcome.PASSED]:
        text += ", as a shard without a pass: the other shards decide"
    if (alone := sum(result.passed_only_alone for result in run.results())) >= MANY_ALONE:
        text += f"; {alone} tests passed only alone"
    return text


def place(run: Run) -> str:
    if run.compilation:
        return f"none: it compiles for {', '.join(run.compilation.gpus.values())}"
    inventory = run.context.inventory
    if not run.context.plugin:
        return inventory.describe()
    simulated = inventory.accelerator is Accelerator.SIMULATED
    leased = (
        plural(len(inventory.devices), "simulated device") if simulated else inventory.describe()
    )
    return f"{run.context.plugin}, with leases on {leased}"


def tally(run: Run) -> str:
    if run.compilation:
        return compilation.tally(run)
    results, counts = run.results(), run.counts()
    outcomes = [f"{counts[o]} {o.words}" for o in Outcome if counts[o] or o is Outcome.PASSED]
    among = {
        "cached": sum(result.last.cached for result in results),
        "remote": sum(result.last.remote for result in results),
        "flaky": sum(result.flaky for result in results),
        "passed only alone": sum(result.contention for result in results),
    }
    remarks = ", ".join(f"{count} {word}" for word, count in among.items() if count)
    text = f"{plural(len(results), 'test')}: {', '.join(outcomes)}"
    return f"{text} ({remarks})" if remarks else text


def scores(run: Run) -> list[str]:
    """Returns a suite's pass rate and golden-list counts, or a Bazel run's actions and coverage."""
    if not run.suite:
        done = run.actions
        counted = f"Actions: {done.local} local, {done.remote} remote, {done.cached} cached"
        lines = [counted] if done.local or done.remote or done.cached else []
        if measured := run.coverage:
            share = f"{measured.percentage()} of {plural(measured.total, 'line')}"
            lines.append(f"Coverage: {share}; see {measured.report}")
        return lines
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
    return lines + _since_the_list(run)


def _since_the_list(run: Run) -> list[str]:
    parts = [f"{len(run.followed)} renumbered or moved"] if run.followed else []
    if not (upgrade := run.upgrade):
        return [f"Since the list was made: {part}" for part in parts]
    parts.append(f"{len(run.removed)} removed upstream")
    if upgrade.new_tests is not None:
        new = set(upgrade.new_tests)
        failing = sum(r.outcome.is_failure for r in run.results() if r.id in new)
        parts.append(f"{plural(len(new), 'new test')}, of which {failing} fail")
    return [f"Since jax {upgrade.listed_jax}: {', '.join(parts)}"]


def evidence(run: Run) -> str:
    """Returns one line on how many tests reported, and on which backends they computed."""
    if run.compilation:
        return compilation.evidence(run)
    found = evidence_of(run)
    parts = [f"{found.reported} of {found.planned} planned tests reported"]
    parts += [f"{count} passed computing on {name}" for name, count in found.computed_on.items()]
    counts = {
        "passed without a JAX computation": found.no_computation,
        "passed unobserved": found.unobserved,
        "ran off the devices under test": found.off_device,
        "deselected by pytest's configuration": found.deselected,
    }
    parts += [f"{count} {words}" for words, count in counts.items() if count]
    if found.loaded_files:
        parts.append(f"{plural(found.loaded_files, 'loaded file')} fingerprinted")
    if waived := run.context.settings.get("JAXCI_ALLOW"):
        parts.append(f"not checked: {waived}")
    return "; ".join(parts)


def pass_rate(passed: int, ran: int) -> str:
    """Formats a percentage, rounded down so that only a clean run shows 100%."""
    return f"{1000 * passed // ran / 10:.1f}%" if ran else "none"


def software(run: Run) -> str:
    context = run.context
    parts = [f"{name} {value}" for name, value in context.software.items()]
    if context.commit:
        parts.insert(0, f"commit {commit_words(context.commit, context.dirty)}")
    return ", ".join(parts)


def failures(run: Run) -> list[TestResult]:
    """Returns the regressions and failures, without the tests that did not run."""
    return by_standing(run, Standing.REGRESSION) + by_standing(run, Standing.FAILURE)


def failure_label(result: TestResult) -> str:
    if not result.must_pass:
        return result.outcome.words
    if result.last.off_device:
        return "regression (off device)"
    outcome = "missing" if result.outcome is Outcome.NOT_RUN else result.outcome.words
    return f"regression ({outcome})"


def remarks(run: Run) -> list[tuple[str, str]]:
    """Returns a heading and a line for each error, flaky test, skip and notice."""
    results = run.results()
    advice = _SUITE_ADVICE if run.suite else _CONTENTION_ADVICE
    lines = [("error", problem.text) for problem in run.problems]
    lines += [("flaky", _why_flaky(result)) for result in by_standing(run, Standing.FLAKY)]
    lines += [
        ("contention", f"{target} ran out of device memory and passed alone. {advice}")
        for target in dict.fromkeys(result.planned.test for result in results if result.contention)
    ]
    lines += _confirmations(run)
    if judge(run) is Verdict.NOTHING_RAN:
        lines.append(("error", no_pass(run)))
    skipped, is_compiled = by_standing(run, Standing.SKIPPED), bool(run.compilation)
    whole = [
        r for r in skipped if (is_compiled or r.id == r.planned.test) and not r.last.off_device
    ]
    off_device = "needs a GPU" if is_compiled else "no pass"
    lines += _by_reason(off_device, [result for result in skipped if result.last.off_device])
    lines += _by_reason("not run", by_standing(run, Standing.NOT_RUN))
    lines += _by_reason("newly passing", by_standing(run, Standing.NEWLY_PASSING))
    lines += _by_reason("skipped", whole)
    moves = [f"{split_identity(old)[0]} -> {new}" for old, new in sorted(run.followed.items())]
    for heading, names in (("followed", moves), ("removed upstream", sorted(run.removed))):
        lines += [(heading, _first_of(names))] if names else []
    return lines + [("note", notice) for notice in run.notices]


def _confirmations(run: Run) -> list[tuple[str, str]]:
    lines, regressions = [], by_standing(run, Standing.REGRESSION)
    if together := sum(result.last.confirming for result in regressions):
        alone = _first_of([result.id for result in regressions if result.last.alone])
        text = f"{alone}. With the same causes, {together} more failed again side by side."
        lines.append(("confirmed alone", text))
    if cleared := [result.id for result in run.results() if result.last.overrules_cache]:
        text = f"{_first_of(cleared)}: judged without the compilation cache, with which they fail"
        lines.append(("cache", text))
    return lines


def no_pass(run: Run) -> str:
    return "No program compiled. Check why they were skipped." if run.compilation else _NO_PASS


_CONTENTION_ADVICE = 'Add the tag "jaxci_exclusive", or "jaxci_memory:SIZE" with its real need.'
_NO_PASS = (
    "No test passed, so nothing shows that this works. "
    "Check the targets, paths and filters, and why tests were skipped or failed."
)
_SUITE_ADVICE = "Raise JAXCI_GPU_MEMORY_PER_TEST, or lower --jobs."


def _why_flaky(result: TestResult) -> str:
    first = next(attempt for attempt in result.attempts if attempt.outcome is not Outcome.PASSED)
    where = f"; see {first.log}" if first.log else ""
    if result.outcome is not Outcome.PASSED:
        return f"{result.id} {result.outcome.words}, and is on the known-flaky list{where}"
    how = f"at attempt {len(result.attempts)}"
    if result.last.alone:
        how = "alone: flaky or order-dependent"
    return f"{result.id} {first.outcome.words}, then passed {how}{where}"


def _first_of(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _by_reason(heading: str, results: list[TestResult]) -> list[tuple[str, str]]:
    lines = []
    ordered = sorted(results, key=lambda result: result.last.message)
    for reason, group in groupby(ordered, key=lambda result: result.last.message):
        names = _first_of([result.id for result in group])
        lines.append((heading, f"{names}: {reason}" if reason else names))
    return lines
