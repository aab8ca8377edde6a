"""The jobs behind `jaxci bench run`, `ab` and `calibrate`."""

from pathlib import Path

from jaxci.bench import history
from jaxci.bench.adaptive import measure_sides
from jaxci.bench.calibration import CALIBRATION, Calibration, round_file, summarize_rounds
from jaxci.bench.comparison import COMPARISON, Comparison
from jaxci.bench.inspecting import inspect_cases, keep_files
from jaxci.bench.page import calibration_page, comparison_page, samples_page
from jaxci.bench.programs import work_tree_programs
from jaxci.bench.report import comparison_markdown, tally
from jaxci.bench.request import BenchmarkRequest, CalibrationRequest, ComparisonRequest
from jaxci.bench.rows import Rules
from jaxci.bench.sampler import SampledSide, Sampler
from jaxci.bench.samples import SAMPLES, Samples
from jaxci.bench.session import open_session
from jaxci.bench.sides import Sides
from jaxci.bench.stored import calibration_result, comparison_result, samples_result
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.listener import notify
from jaxci.host.stored import readable_json
from jaxci.host.worktree import Repository
from jaxci.job.contract import job
from jaxci.job.variant import check_variant, require_valid
from jaxci.report.html.file import add_page
from jaxci.results.directory import SUMMARY, fresh_results
from jaxci.results.envelope import Kind, Result
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.results.verdict import Verdict


@job
def run_benchmarks(config: Config, request: BenchmarkRequest) -> Result[Samples]:
    """Measures the work tree's benchmarks, each in several processes."""
    _check(request)
    directory, name_filter = _results_path(config, request), values.pattern(request.filter)
    with fresh_results(directory) as results, open_session(config, request, results) as session:
        built, samples = work_tree_programs(session), session.blank_samples()
        samples.software |= built.software
        samples.machine |= {"backend": request.backend} if request.backend else {}
        samples.commit, samples.dirty = git.describe(config.root, config.environment)
        if samples.commit:
            samples.committed = Repository(config.root, config.environment).age(samples.commit)
        with session.leased(built.needs, sides=1) as host:
            side = SampledSide("run", built.programs, samples, set())
            sampler = Sampler([side], host)
            if cases := sampler.discover(name_filter):
                for number in range(1, request.processes + 1):
                    notify(f"process {number} of {request.processes}")
                    sampler.sample([case for case in cases if case.works()])
                inspect_cases(cases, [side], host)
        results.write(SAMPLES, samples.encode())
        history_dir = history.history_directory(config)
        if samples.commit and not samples.dirty and samples.verdict() is not Verdict.NOTHING_RAN:
            history.add(history_dir, samples)
        past = history.read_history(history_dir, name_filter, Rules(config.project.bench))
        add_page(results, samples_page(samples, past))
    return samples_result(samples, directory)


@job
def compare_benchmarks(config: Config, request: ComparisonRequest) -> Result[Comparison]:
    """Builds two variants, and measures them in turns on the same devices."""
    _check(request)
    directory = _results_path(config, request)
    sides = Sides(config, request, directory)
    with fresh_results(directory) as results:
        if sides.identical and not request.allow_identical:
            raise UsageError(
                f"Both sides are {sides.describe('base')}, so there is nothing to compare.",
                "Name another --base or --head. To compare a commit with itself, give --aa.",
            )
        with sides.locked(), open_session(config, request, results) as session:
            base, head = sides.build(session)
            with session.leased([*base.built.needs, *head.built.needs], sides=2) as host:
                measured = measure_sides(session, host, base, head, request.budget)
                for explanation in measured.comparison.explanations:
                    keep_files(explanation, host, results)
        results.write("base.json", measured.base.encode())
        results.write("head.json", measured.head.encode())
        results.write(COMPARISON, readable_json(measured.comparison))
        results.write(SUMMARY, comparison_markdown(measured.comparison))
        add_page(results, comparison_page(measured.comparison))
    return comparison_result(measured.comparison, directory)


@job
def calibrate(config: Config, request: CalibrationRequest) -> Result[Calibration | None]:
    """Repeats a comparison to count false alarms. The details are None if nothing was compared."""
    each, count = request.comparison._replace(allow_identical=True), request.comparisons
    _check(each)
    require_valid("comparisons", count, values.count)
    directory = _results_path(config, each)
    sides, rounds = Sides(config, each, directory), []
    with (
        fresh_results(directory) as results,
        sides.locked(),
        open_session(config, each, results) as session,
    ):
        base, head = sides.build(session)
        with session.leased([*base.built.needs, *head.built.needs], sides=2) as host:
            for number in range(1, count + 1):
                # What an inspection finds is exact, so it raises no false alarm.
                measured = measure_sides(session, host, base, head, each.budget, inspects=False)
                rounds.append(measured)
                outcome = tally(measured.comparison)
                notify(f"comparison {number} of {count}, {measured.seconds:.0f} s: {outcome}")
                if not any(row.ratio for row in measured.comparison.rows):
                    return Result(Kind.CALIBRATION, Verdict.NOTHING_RAN, None, directory)
                results.write(round_file(number, "base"), measured.base.encode())
                results.write(round_file(number, "head"), measured.head.encode())
        calibration = summarize_rounds(rounds, sides.identical)
        results.write(CALIBRATION, readable_json(calibration))
        add_page(results, calibration_page(calibration))
    return calibration_result(calibration, rounds[0].head, directory)


def _check(request: BenchmarkRequest | ComparisonRequest) -> None:
    require_valid("filter", request.filter, values.pattern)
    require_valid("devices", request.devices, values.count_or("all"))
    require_valid("timeout", request.timeout, _seconds)
    if isinstance(request, BenchmarkRequest):
        require_valid("processes", request.processes, values.count)
    else:
        require_valid("budget", request.budget, _seconds)
        check_variant(request.base)
        check_variant(request.head)


def _seconds(text: str) -> float:
    return values.seconds(f"{float(text):.20f}")  # A small float prints with an exponent.


def _results_path(config: Config, request: BenchmarkRequest | ComparisonRequest) -> Path:
    return config.started_in / (request.results_dir or config.root / DEFAULT_RESULTS / "benchmarks")
