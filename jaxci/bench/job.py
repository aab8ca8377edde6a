"""`jaxci bench ab` and `calibrate`: build both sides, then measure them together."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxci.bench.adaptive import sample_until_decided
from jaxci.bench.calibration import CALIBRATION, Calibration, CalibrationRound, calibrate
from jaxci.bench.comparison import COMPARISON, Comparison, Rules, compare
from jaxci.bench.page import calibration_page, comparison_page
from jaxci.bench.program import ProgramHost
from jaxci.bench.programs import BuiltPrograms
from jaxci.bench.report import comparison_markdown, tally
from jaxci.bench.sampler import SampledSide
from jaxci.bench.session import Bench, BenchRequest
from jaxci.bench.sides import NAMES, Sides
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.stored import readable_json
from jaxci.report.html.file import add_page
from jaxci.results.directory import SUMMARY, ResultsDirectory, fresh_results
from jaxci.text import plural

_SECONDS_BETWEEN_REPORTS = 10


class _Prepared:
    def __init__(
        self, bench: Bench, sides: Sides, built: dict[str, BuiltPrograms], site: ProgramHost
    ) -> None:
        self._bench, self._sides, self._built, self._site = bench, sides, built, site
        self._reported = time.monotonic()

    def trial(self, rules: Rules, budget: float) -> CalibrationRound:
        started, pairing = time.monotonic(), os.urandom(8).hex()
        base, head = (self._side(name, pairing) for name in NAMES)
        sampler = self._bench.sampler([base, head], self._site)
        cases = sampler.discover(self._bench.request.wanted)
        sample_until_decided(
            sampler, cases, rules, started + budget - time.monotonic(), self._report
        )
        comparison = compare(base.samples, head.samples, rules)
        comparison.notes += self._import_notes()
        return CalibrationRound(base.samples, head.samples, comparison, time.monotonic() - started)

    def _side(self, name: str, pairing: str) -> SampledSide:
        spec, samples = self._sides.specs[name], self._bench.blank_samples()
        samples.commit, samples.dirty, samples.pairing = spec.commit, bool(spec.changes), pairing
        samples.committed = self._sides.repository.age(spec.commit)
        samples.software = self._built[name].software | spec.settings()
        return SampledSide(name, self._built[name].programs, samples)

    def _report(self, pairs: int, undecided: int) -> None:
        if time.monotonic() > self._reported + _SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            notify(f"{plural(pairs, 'pair')} of processes so far; {undecided} undecided")

    def _import_notes(self) -> list[str]:
        base, head = self._sides.specs.values()
        has_files = any(not title.startswith(("/", "@")) for title in self._built["head"].programs)
        if not has_files or base[:2] == head[:2]:
            return []
        if proven := sorted(self._sides.checks["head"].proven):
            return [f"Each side imported its own {', '.join(proven[:20])}."]
        return [
            "The Python files imported nothing from the repository, so only they can differ. "
            "bench.python_path in jaxci.toml says where its modules are."
        ]


@contextmanager
def _prepared(
    config: Config, request: BenchRequest, sides: Sides, results: ResultsDirectory
) -> Iterator[_Prepared]:
    for name, spec in sides.specs.items():
        notify(f"{name}: {spec.describe()}")
    with (
        locked(sides.home, "another comparison in this repository"),
        Cache(config.settings.cache_dir).scratch() as scratch,
    ):
        bench = Bench(config, request, results, scratch)
        sides.check_out()
        built = {name: sides.programs(name, bench) for name in NAMES}
        needs = [need for side in built.values() for need in side.needs]
        with bench.leased(needs, sides=2) as site:
            yield _Prepared(bench, sides, built, site)


def compare_sides(
    config: Config,
    request: BenchRequest,
    sides: Sides,
    budget: float,
    allow_identical: bool,
    directory: Path,
) -> Comparison:
    with fresh_results(directory) as results:
        if sides.identical and not allow_identical:
            raise UsageError(
                f"Both sides are {sides.specs['base'].describe()}, so there is nothing to compare.",
                "Name another --base or --head. To compare a commit with itself, give --aa.",
            )
        with _prepared(config, request, sides, results) as prepared:
            trial = prepared.trial(Rules(config.project.bench), budget)
        results.write("base.json", trial.base.encode())
        results.write("head.json", trial.head.encode())
        results.write(COMPARISON, readable_json(trial.comparison))
        results.write(SUMMARY, comparison_markdown(trial.comparison))
        add_page(results, comparison_page(trial.comparison))
    return trial.comparison


def calibrate_machine(
    config: Config, request: BenchRequest, sides: Sides, budget: float, count: int, directory: Path
) -> Calibration | None:
    """None if there was nothing to compare."""
    trials: list[CalibrationRound] = []
    with (
        fresh_results(directory) as results,
        _prepared(config, request, sides, results) as prepared,
    ):
        for number in range(1, count + 1):
            trials.append(trial := prepared.trial(Rules(config.project.bench), budget))
            notify(
                f"comparison {number} of {count}, {trial.seconds:.0f} s: {tally(trial.comparison)}"
            )
            if not any(row.ratio for row in trial.comparison.rows):
                return None
            results.write(f"samples/{number}-base.json", trial.base.encode())
            results.write(f"samples/{number}-head.json", trial.head.encode())
        calibration = calibrate(trials, sides.identical)
        results.write(CALIBRATION, readable_json(calibration))
        add_page(results, calibration_page(calibration))
    return calibration
