"""Inspects benchmarks once they have been timed, in new processes, and keeps what explains them."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from jaxci.bench.compiled import Compiled
from jaxci.bench.explanation import Explanation
from jaxci.bench.program import Failed, ProgramHost, RunningProgram
from jaxci.bench.sampler import BenchmarkCase, SampledSide
from jaxci.host.cache import digest
from jaxci.host.listener import notify
from jaxci.results.directory import ResultsDirectory
from jaxci.standalone.bench.inspection import OUTPUTS, PROGRAMS, TRACE

_KEPT = {TRACE: "trace.json.gz", PROGRAMS: "hlo"}  # The suffix of each in the results.


def inspect_cases(
    cases: Sequence[BenchmarkCase],
    sides: Sequence[SampledSide],
    host: ProgramHost,
    profiled: Collection[str] = (),
) -> None:
    """Sets each benchmark's `compiled`, and compares each side's outputs with the first's."""
    cases = [case for case in cases if case.works() and len(case.sides) == len(sides)]
    for title in dict.fromkeys(case.title for case in cases):
        own = [case for case in cases if case.title == title]
        if not all(title in side.uses_jax for side in sides):
            continue
        notify(f"inspecting what {title} compiles")
        for side in sides:  # One at a time, so that a profile has the machine to itself.
            with ExitStack() as stack:
                log = host.log_of(f"{side.name} {title}")
                stack.callback((running := RunningProgram(side.programs[title], host, log)).stop)
                for case in own:
                    saved = _directory(host, case.name, sides[0].name) / OUTPUTS
                    expected = saved if side is not sides[0] and saved.exists() else None
                    directory = _directory(host, case.name, side.name)
                    directory.mkdir(parents=True)
                    try:
                        found = running.inspect(
                            case.own_name, directory, case.name in profiled, expected
                        )
                    except Failed as failure:
                        found = Compiled(error=failure.outcome.error)
                    if found:
                        found.software = digest(repr(sorted(side.samples.software.items())))
                    side.samples.benchmarks[case.name].compiled = found
        for case in own:  # Outputs can be large.
            (_directory(host, case.name, sides[0].name) / OUTPUTS).unlink(missing_ok=True)


def _directory(host: ProgramHost, name: str, side: str) -> Path:
    return host.scratch / "inspections" / digest(name) / side


def keep_files(explanation: Explanation, host: ProgramHost, results: ResultsDirectory) -> None:
    for side in ("base", "head"):
        for name, suffix in _KEPT.items():
            if (source := _directory(host, explanation.name, side) / name).exists():
                kept = results.new_log_name(f"{explanation.name} {side}", suffix)
                shutil.copyfile(source, results.claim(kept))
                explanation.files.append(kept)
