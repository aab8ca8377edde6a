"""The report of a build of XLA, and the result that follows from it."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.bazel.profile import Action
from jaxci.host.stored import read_stored
from jaxci.model import Cause, Problem
from jaxci.report.html.document import Page, plain_page
from jaxci.results.directory import EVENTS
from jaxci.results.envelope import Kind, Result, Variant
from jaxci.results.events import read_run
from jaxci.results.run import Run
from jaxci.results.verdict import Verdict, judge

LOG, REPORT = "logs/xla-build.log", "build.json"
_VERDICTS = {
    Cause.BUILD: Verdict.BUILD_FAILED,
    Cause.USAGE: Verdict.USAGE,
    Cause.TESTS: Verdict.FAILED,
    Cause.REMOTE: Verdict.REMOTE,
    Cause.MACHINE: Verdict.MACHINE,
}


class XlaBuildReport(msgspec.Struct):
    software: dict[str, str]
    backend: str
    problem: Problem | None = None
    seconds: float = 0.0
    executed: int = 0
    cached: int = 0
    cache_hit_rate: float | None = None
    slowest: list[Action] = []
    format: int = 1
    tests_requested: bool = False
    interrupted: bool = False

    def text(self) -> str:
        verdict = "BUILD FAILED" if self.problem else "BUILT"
        verdict = "BUILD INTERRUPTED" if self.interrupted else verdict
        lines = [f"{verdict} for {self.backend}: XLA {self.software['xla']}"]
        lines.append(f"Patches: {self.software['xla_patches']}")
        if self.cache_hit_rate is not None:
            rate = f"{self.cached} cached ({self.cache_hit_rate:.0%})"
            lines.append(f"{self.seconds:.0f} s; actions: {self.executed} run, {rate}")
        lines += [f"{action.seconds:9.1f} s  {action.name}" for action in self.slowest]
        return "\n".join([*lines, *([self.problem.text] if self.problem else [])])

    def page(self) -> Page:
        """Green only for a finished build. A run of tests replaces this page with its own."""
        text, remedy = self.text(), ""
        if self.interrupted:
            remedy = "The build did not finish. Start it again."
        elif self.problem:
            remedy = f"Read {LOG}."
        elif self.tests_requested:
            remedy = "XLA was built, but its tests have not run. The command's output says why."
        return plain_page(text.partition("\n")[0], self.software, text, remedy)


class XlaBuildDetails(NamedTuple):
    build: XlaBuildReport
    run: Run | None  # The tests, if they were requested and the build succeeded.


def result_of(build: XlaBuildReport, run: Run | None, directory: Path) -> Result[XlaBuildDetails]:
    verdict, problems = (judge(run), tuple(run.problems)) if run else (Verdict.PASSED, ())
    if build.interrupted:
        verdict = Verdict.INTERRUPTED
    elif build.problem:
        verdict, problems = _VERDICTS[build.problem.cause], (build.problem,)
    elif build.tests_requested and not run:
        verdict = Verdict.NOTHING_RAN
        problems = (Problem(Cause.USAGE, "XLA was built, but its tests did not start."),)
    details, variant = XlaBuildDetails(build, run), Variant.found(None, build.software)
    return Result(Kind.XLA_BUILD, verdict, details, directory, variant, build.software, problems)


def read_result(directory: Path) -> Result[XlaBuildDetails] | None:
    """The result that `jaxci xla build` left in a directory, or None if there is none."""
    if not (directory / REPORT).exists():
        return None
    build = read_stored(directory / REPORT, XlaBuildReport, "Run the job again.")
    run = read_run(directory / EVENTS) if (directory / EVENTS).exists() else None
    return result_of(build, run, directory)
