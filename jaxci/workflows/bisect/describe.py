"""Turns the state of a search into its record, with the words that explain it."""

import re
import shlex

from jaxci.redaction import redacted, redacted_variables
from jaxci.text import plural
from jaxci.workflows.bisect.history import GOOD_END, Candidate
from jaxci.workflows.bisect.record import Over, Plan, Search, Step, Tally
from jaxci.workflows.bisect.runner import BUILD_PLACEHOLDER, as_comparison
from jaxci.workflows.bisect.search import Answer, EndsDoNotHold
from jaxci.workflows.bisect.session import JobTester
from jaxci.workflows.job_command import JobCommand

_MAX_TITLES = 50
# As in the command of a night's build step. Quoted once more, it would be unreadable.
_QUOTED_BUILD = re.compile(rf"(?<!\S)'{re.escape(BUILD_PLACEHOLDER)}'(?!\S)")


def ends(tester: JobTester, fault: EndsDoNotHold) -> str:
    """Why a test cannot be bisected, to follow its name."""
    history = tester.history
    index, which = (history.last, "bad") if fault.good is None else (GOOD_END, "good")
    tally, place = fault.good or fault.bad, f"the {which} end, {history[index].name[:12]}"
    if not tally.total:
        run = [run for at, run in tester.runs() if at == index][-1]
        return f"cannot be judged at {place} ({tester.reason_to_skip(run)}; see {run.directory})"
    if not tally.failed:
        return f"passed {plural(tally.passed, 'time')} at {place}"
    return f"fails at {place}, too: {_rate(tally)}, against {_rate(fault.bad)} at the bad end"


def search(plan: Plan, tester: JobTester, answer: Answer) -> Search:
    history, tallies = tester.history, tester.bisector.tallies()
    suspects = [history[index] for index in answer.suspects]
    notes = [answer.note] if answer.note else []
    if (bad := tallies[history.last]).passed or tallies[GOOD_END].failed:
        good = _rate(tallies[GOOD_END])
        notes.append(f"It is flaky: it failed {_rate(bad)} at the bad end, and {good} at the good.")
    if answer.is_confirmed:
        notes += _patch_notes(tester, answer.suspects[0])
    return Search(
        over=suspects[0].over,
        good=history.good.name,
        bad=history[history.last].name,
        candidates=len(history.candidates),
        culprit=suspects[0].name if answer.is_confirmed else None,
        suspects=[suspect.name for suspect in suspects],
        titles={suspect.name: suspect.title for suspect in suspects[:_MAX_TITLES]},
        steps=_steps(tester),
        notes=notes,
        repeat=_repeat(plan, tester, suspects[-1]),
    )


def _rate(tally: Tally) -> str:
    return f"{tally.failed} of {plural(tally.total, 'attempt')}"


def _steps(tester: JobTester) -> list[Step]:
    belief, runs, steps = tester.bisector.belief(), tester.runs(), []
    for index, tally in tester.bisector.tallies().items():
        candidate, own = tester.history[index], [run for at, run in runs if at == index]
        result = "bad" if belief.looks_bad(tally) else "good" if tally.total else "skipped"
        reason = "" if tally.total else tester.reason_to_skip(own[-1])
        where = (candidate.over, candidate.name, candidate.title, index + 1)
        steps.append(Step(*where, result, len(own), *tally, reason, own[-1].directory))
    return steps


def _patch_notes(tester: JobTester, culprit: int) -> list[str]:
    """A patch that stops applying at the culprit may be what the test misses."""
    patches = {index: set(run.patches) for index, run in tester.runs()}
    before = {name for parent in tester.history[culprit].parents for name in patches[parent]}
    lost = sorted(before - patches[culprit])
    return [f"{name} applies before it and not on it, which may be the cause." for name in lost]


def _repeat(plan: Plan, tester: JobTester, suspect: Candidate) -> list[str]:
    point, command = suspect.point, JobCommand(plan.job)
    if tester.failure.selector:
        command = command.without(options=["--only", "--shard"])
        command = command.with_options(f"--only={tester.failure.selector}")
    if command.name == "bench":
        return [_comparison(command, tester.history.good, suspect)]
    lines = [f"git checkout {point.commit}"] if point.commit else []
    variables = dict(plan.environment)
    xla = [f"JAXCI_XLA_COMMIT={point.xla}"] if point.xla else []
    if any(run.patches for _, run in tester.runs()):
        xla.append("JAXCI_XLA_APPLY_PATCHES=1")
    if plan.build:
        variables.pop("JAXCI_OUTPUT_DIR", None)
    settings = [
        f"{name}={shlex.quote(value)}" for name, value in redacted_variables(variables).items()
    ]
    if plan.build:
        lines.append("export JAXCI_OUTPUT_DIR=$(mktemp -d)")
        with_xla = [*xla, "jaxci exec --"] if xla else []
        script = _QUOTED_BUILD.sub('"$JAXCI_OUTPUT_DIR"', redacted(plan.build))
        lines.append(" ".join([*settings, *with_xla, "sh -c", shlex.quote(script)]))
    start = [*settings, *(xla if command.name != "suite" else []), "jaxci"]
    start += [f"matrix --axis jax={point.jax} --"] if point.jax else []
    lines.append(" ".join([*start, command.text()]))
    # Its braces always put the placeholder inside single quotes.
    return [line.replace(BUILD_PLACEHOLDER, "'\"$JAXCI_OUTPUT_DIR\"'") for line in lines]


def _comparison(command: JobCommand, base: Candidate, head: Candidate) -> str:
    suffix = "" if head.over is Over.COMMITS else f"-{head.over}"
    sides = [f"--base{suffix}={base.name}", f"--head{suffix}={head.name}"]
    return f"jaxci {as_comparison(command).with_options(*sides).text()}"
