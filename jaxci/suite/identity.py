"""What makes two runs of a suite the same, so that one may resume or be merged with the other."""

from pathlib import Path

from jaxci.config.load import Config
from jaxci.host import git
from jaxci.host.cache import digest
from jaxci.host.listener import notify
from jaxci.job.recording import CannotResume
from jaxci.job.rerun import known_variables, rerun_settings
from jaxci.results.directory import EVENTS, SLURM, ResultsDirectory
from jaxci.results.events import read_run
from jaxci.results.run import Run
from jaxci.suite import rerun
from jaxci.suite.build import BuildFingerprint
from jaxci.suite.collection import source_of
from jaxci.suite.lists import Lists
from jaxci.suite.messages import Discovered, File
from jaxci.suite.preparation import PreparedSuite
from jaxci.suite.request import SuiteRequest


def run_to_resume(results: ResultsDirectory) -> Run | None:
    if results.path / SLURM in results.files():
        raise CannotResume(
            f"The run in {results.path} was started with --slurm.", "Resume it with that too."
        )
    events = results.path / EVENTS
    run = read_run(events) if events.exists() and events.stat().st_size else None
    if run and run.suite:
        return run
    notify(f"{results.path} holds no suite run to resume; starting one")
    results.clear()
    return None


def require_resumable(earlier: Run, fingerprint: str, build: BuildFingerprint) -> None:
    if earlier.suite and earlier.suite.fingerprint != fingerprint:
        raise CannotResume(
            "The run to resume had other arguments, sources, devices or software.",
            "Resume it as it was started, or leave out --resume.",
        )
    if changed := build.changed(earlier.loaded):
        raise CannotResume(
            f"{changed[0]} has changed since the tests of the run to resume loaded it.",
            "Their results are of another build, so leave out --resume.",
        )


def fingerprint_of(
    request: SuiteRequest, prepared: PreparedSuite, lists: Lists, found: Discovered
) -> str:
    """A digest of all that must be unchanged for --resume."""
    config = prepared.host.config
    folders = sorted({folder for file in found.files for folder in Path(file.path).parents})
    files = [*found.files, *(File("", str(folder / "conftest.py")) for folder in folders)]
    sources = [digest(repr(file), source_of(file).decode("latin-1")) for file in files]
    sources.append(git.state(Path(found.root), config.environment))
    names = [*rerun.SETTINGS, *known_variables(config, config.environment)]
    options = (request.arguments, request.shard, request.expected, lists.digest())
    others = [lists.sharding.digest()] if request.durations else []
    others += ["--record-ops"] if request.record_ops else []
    machine = (prepared.host.pool.inventory.describe(), prepared.software)
    needs, variables = repr(config.project.devices.needs), rerun_settings(config, names)
    return digest(repr(options), repr(machine), needs, *variables, *sources, *others)


def selection_of(
    config: Config, request: SuiteRequest, lists: Lists, found: Discovered
) -> dict[str, str]:
    """Digests of all that the shards of one run must share, by the name that an error uses."""
    files = sorted(found.files, key=lambda file: file.id)
    return {
        "test files": digest(
            *(f"{f.id} {f.selectors} {source_of(f).decode('latin-1')}" for f in files)
        ),
        "tracked files": digest(git.state(Path(found.root), config.environment)),
        "pytest arguments": digest(*request.arguments),
        "golden list": lists.golden_digest,
        "skip and flaky lists": lists.digest(),
        "durations": lists.sharding.digest(),
    }
