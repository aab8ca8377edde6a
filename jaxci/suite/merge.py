"""`jaxci merge`: the shards of a suite as one run, or an error if they are not exactly one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.stored import readable_json
from jaxci.job.contract import job
from jaxci.job.recording import recording
from jaxci.model import (
    Attempt,
    AttemptFinished,
    Event,
    Expected,
    FilesLoaded,
    JaxUpgraded,
    ListFollowed,
    Notice,
    Problem,
    SuiteFound,
)
from jaxci.results import envelope
from jaxci.results.directory import EVENTS, ResultsDirectory, fresh_results
from jaxci.results.events import read_run
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.results.run import Run, TestResult
from jaxci.results.support import SUPPORT, merged_support, read_support
from jaxci.suite.lists import Lists, digest_of, planned_files, read_golden, root_here
from jaxci.suite.request import SuiteRequest
from jaxci.suite.sharding import write_durations
from jaxci.text import commit_words, plural


class ShardResults(NamedTuple):
    directory: Path
    run: Run
    suite: SuiteFound
    number: int
    total: int


class MergeRequest(NamedTuple):
    shards: Sequence[Path]
    expected: Path | None = None
    update_golden: bool = False
    passing: Path | None = None
    failing: Path | None = None
    write_durations: Path | None = None
    results_dir: Path | None = None


class Remarks(NamedTuple):
    """What the workflow that ran the shards adds to the merged run."""

    notices: Sequence[str] = ()
    problems: Sequence[Problem] = ()
    interrupted: bool = False

    @property
    def is_partial(self) -> bool:
        """Whether the run is red in any case, so that shards may be missing or unfinished."""
        return bool(self.problems) or self.interrupted


@job
def merge_shards(config: Config, request: MergeRequest) -> envelope.Result[Run]:
    """Joins the shards' results, and writes the lists that a whole run would have."""
    lists, output = _lists(config, request), request.results_dir or config.root / DEFAULT_RESULTS
    if any(output.resolve() == directory.resolve() for directory in request.shards):
        raise UsageError(f"{output} holds a shard.", "Merge into another --results-dir.")
    with fresh_results(output) as results:
        return _merge(config, request, lists, results, Remarks())


def merge_into(
    config: Config, request: MergeRequest, results: ResultsDirectory, remarks: Remarks
) -> envelope.Result[Run]:
    """The same, for a workflow that ran the shards and already holds the results directory."""
    return _merge(config, request, _lists(config, request), results, remarks)


def _lists(config: Config, request: MergeRequest) -> Lists:
    wanted = SuiteRequest(
        expected=request.expected,
        update_golden=request.update_golden,
        passing=request.passing,
        failing=request.failing,
    )
    return Lists(wanted, Cache(config.settings.cache_dir))


def _merge(
    config: Config, request: MergeRequest, lists: Lists, results: ResultsDirectory, remarks: Remarks
) -> envelope.Result[Run]:
    shards = [_read(directory, remarks.is_partial) for directory in request.shards]
    shards.sort(key=lambda shard: shard.number)
    _require_alike(shards)
    _require_same_tests(shards)
    if not remarks.is_partial:
        _require_each_once(shards)
    run = _join(config, shards, results, request.expected, remarks)
    lists.place(root_here(run, config.root), planned_files(run))
    if request.update_golden:
        lists.check_software(run.context.software)
    lists.write(run)
    if request.write_durations:
        write_durations(request.write_durations, run)
    return envelope.result_of_run(run, results.path)


def _join(
    config: Config,
    shards: Sequence[ShardResults],
    results: ResultsDirectory,
    golden: Path | None,
    remarks: Remarks,
) -> Run:
    first, started = shards[0], min(shard.run.context.started for shard in shards)
    if golden and not first.suite.golden:
        raise UsageError("The shards ran without a golden list.", "Give them --expected too.")
    if golden and golden.exists():
        _require_same_list(golden, first)
    context = replace(first.run.context, started=started)
    with recording(config, context, results) as recorder:
        path = str(golden.absolute()) if golden else first.suite.golden
        recorder.emit(replace(first.suite, shard=(1, 1), golden=path, known_causes=_causes(shards)))
        recorder.emit(Notice(f"Merged from {plural(len(shards), 'shard')}."))
        recorder.emit(*map(Notice, remarks.notices), *remarks.problems)
        for shard in shards:
            recorder.emit(*map(Notice, shard.run.notices), *shard.run.problems)
            recorder.emit(FilesLoaded(shard.run.loaded))
            recorder.emit(ListFollowed(shard.run.followed, sorted(shard.run.removed)))
        recorder.emit(*_upgrade(shards))
        for event in _tests(shards, results):
            recorder.emit(event)
        parts = [part for shard in shards if (part := read_support(shard.directory))]
        if len(parts) == first.total:
            results.write(SUPPORT, readable_json(merged_support(parts)))
        if remarks.interrupted:
            raise KeyboardInterrupt  # `recording` notes it, and writes the reports.
    return recorder.run


def _read(directory: Path, may_be_unfinished: bool) -> ShardResults:
    run = read_run(directory / EVENTS)
    if (not run.end or run.end.interrupted) and not may_be_unfinished:
        raise UsageError(f"The shard in {directory} did not finish.", "Finish it with --resume.")
    if not run.suite or not run.suite.shard:
        why = f": {run.problems[0].text}" if run.problems else "."
        raise UsageError(
            f"{directory} holds no shard of a suite{why}", "Run `jaxci suite --shard K/N`."
        )
    return ShardResults(directory, run, run.suite, *run.suite.shard)


def _facts(shard: ShardResults) -> dict[str, object]:
    context, inventory = shard.run.context, shard.run.context.inventory
    return {
        "number of shards": shard.total,
        "commit": commit_words(context.commit, context.dirty, digits=40),
        "plugin": context.plugin,
        "devices": (inventory.accelerator.value, *sorted({d.model for d in inventory.devices})),
        **context.software,
        **shard.suite.selection,
    }


def _require_alike(shards: Sequence[ShardResults]) -> None:
    first, expected = shards[0], _facts(shards[0])
    for shard in shards[1:]:
        found = _facts(shard)
        for key in [key for key in {**expected, **found} if expected.get(key) != found.get(key)]:
            raise UsageError(
                f"The shards differ in their {key}: {first.directory} has {expected.get(key)}, "
                f"and {shard.directory} has {found.get(key)}.",
                "Run them all from one commit, with the same software and arguments.",
            )


def _require_same_list(golden: Path, shard: ShardResults) -> None:
    used = shard.suite.selection.get("golden list")  # Empty if the shards were adding to it.
    if used and used != digest_of(read_golden(golden)):
        raise UsageError(
            f"{golden} is not the golden list by which the shards were judged.",
            "Name that list, or run the shards again with this one.",
        )


def _require_same_tests(shards: Sequence[ShardResults]) -> None:
    collected: dict[tuple[str, str], str] = {}
    for shard in shards:
        for key, file in shard.run.collected.items():
            if collected.setdefault(key, file.collected) != file.collected:
                raise UsageError(
                    f"The shards collected different tests from {key[0]}, so some ran nowhere.",
                    "Make its test ids and their parameters the same on every runner.",
                )


def _require_each_once(shards: Sequence[ShardResults]) -> None:
    counts, total = Counter(shard.number for shard in shards), shards[0].total
    for number in range(1, total + 1):
        if counts[number] != 1:
            problem = "is there more than once" if counts[number] else "is missing"
            raise UsageError(
                f"Shard {number}/{total} {problem}.", "Name each shard's results once."
            )


def _causes(shards: Sequence[ShardResults]) -> list[str] | None:
    known = [shard.suite.known_causes for shard in shards if shard.suite.known_causes is not None]
    return sorted({cause for causes in known for cause in causes}) if known else None


def _upgrade(shards: Sequence[ShardResults]) -> Iterator[JaxUpgraded]:
    if upgrades := [shard.run.upgrade for shard in shards if shard.run.upgrade]:
        new = sorted(id for upgrade in upgrades for id in upgrade.new_tests or ())
        is_known = all(upgrade.new_tests is not None for upgrade in upgrades)
        yield JaxUpgraded(upgrades[0].listed_jax, new if is_known else None)


def _tests(shards: Sequence[ShardResults], results: ResultsDirectory) -> Iterator[Event]:
    # Every shard reports a file that failed or was skipped as a whole. The worst report stays.
    chosen: dict[str, tuple[TestResult, ShardResults]] = {}
    for result, shard in [(r, s) for s in shards for r in s.run.results()]:
        if result.id not in chosen or not result.attempts or result.outcome.is_failure:
            chosen[result.id] = result, shard

    def place(entry: tuple[TestResult, ShardResults]) -> tuple[str, str]:
        return entry[0].planned.test, entry[0].planned.phase

    for (file, _), group in groupby(sorted(chosen.values(), key=place), key=place):
        entries = list(group)
        ids = [result.id for result, _ in entries]
        numbered = {r.id: s.run.parameters[r.id] for r, s in entries if r.id in s.run.parameters}
        yield replace(entries[0][0].planned, cases=ids, parameters=numbered)
        for result, shard in entries:
            if result.expected:
                yield Expected(file, result.expected, [result.id])
            for attempt in result.attempts:
                yield AttemptFinished(
                    result.id, file, _with_files(attempt, result.id, shard, results)
                )


def _with_files(
    attempt: Attempt, id: str, shard: ShardResults, results: ResultsDirectory
) -> Attempt:
    def copy(name: str, suffix: str) -> str:
        path = (shard.directory / name).resolve()
        inside = name and path.is_relative_to(shard.directory.resolve())
        return results.keep_log(id, path, suffix) if inside else ""

    # Simulated devices have the same names on every runner.
    devices = tuple(f"{attempt.node or shard.number}/{device}" for device in attempt.devices)
    return replace(
        attempt, log=copy(attempt.log, "log"), hlo=copy(attempt.hlo, "mlir"), devices=devices
    )
