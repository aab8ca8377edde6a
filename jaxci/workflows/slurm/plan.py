"""What a run on Slurm stores before it submits anything, and whether --resume may go on with it.

A shard that resumes checks its own sources and build. One that has finished is not submitted
again, so this checks for it, as far as a login node can see.
"""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from jaxci.config.load import Config
from jaxci.host import git
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.stored import read_stored, readable_json
from jaxci.job.recording import CannotResume
from jaxci.job.rerun import known_variables, rerun_settings
from jaxci.model import Cause, Problem
from jaxci.results.run import Run
from jaxci.standalone.digests import Digests
from jaxci.suite import rerun
from jaxci.suite.lists import Lists
from jaxci.suite.request import SuiteRequest, with_defaults
from jaxci.wheels.output import output_directory
from jaxci.workflows.slurm.script import shard_options

_PLAN = "plan.json"
_NAME = r"^jaxci-[0-9a-f]+$"
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")
_PROJECT_FILE = re.compile(r".*\.(py|pyx|c|cc|cpp|cu|h|toml)")
_PYTEST_SETTINGS = ("conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")


class Plan(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=_NAME)]  # Of its jobs, and their directory.
    shards: int
    fingerprint: str
    created: float
    format: int = 1


def read_plan(directory: Path) -> Plan | None:
    path = directory / _PLAN
    return read_stored(path, Plan, f"Delete {directory}.") if path.exists() else None


def holds_only_jobs(directory: Path) -> bool:
    """Whether `directory` is missing, or has nothing but the directories of earlier runs' jobs."""
    names = os.listdir(directory) if os.path.lexists(directory) else []
    return all(re.match(_NAME, name) for name in names)


def write_plan(directory: Path, shards: int, fingerprint: str, durations: bytes | None) -> Plan:
    """A directory for each run keeps a cancelled job of the last one out of this one's results."""
    plan = Plan(f"jaxci-{os.urandom(6).hex()}", shards, fingerprint, time.time())
    for number in range(1, shards + 1):
        (directory / plan.name / str(number)).mkdir(parents=True)
    if durations:  # A copy, since shards that start hours apart must split the tests alike.
        write_atomically(balancing_durations(directory, plan), durations)
    write_atomically(directory / _PLAN, readable_json(plan))
    return plan


def balancing_durations(directory: Path, plan: Plan) -> Path:
    return directory / plan.name / "durations.json"


def fingerprint_of(config: Config, request: SuiteRequest, lists: Lists) -> str:
    """A digest of the arguments, settings, lists and sources."""
    options = shard_options(request._replace(jobs=None, durations=None))
    names = [*rerun.SETTINGS, *known_variables(config, config.environment)]
    python = request.python or config.settings.python or "python3"
    start = config.started_in if request.paths else config.root
    files = sorted(set(_inputs(config, with_defaults(config, request), start)))
    digests = _digests(config)
    return digest(
        str(start),
        *options,
        *rerun_settings(config, names),
        shutil.which(python, path=config.environment.get("PATH", os.defpath)) or python,
        repr(config.project.devices.needs),
        lists.digest(),
        git.state(config.root, config.environment),
        *(f"{file} {digests.of(str(file))}" for file in files if os.path.isfile(file)),
    )


def _inputs(config: Config, request: SuiteRequest, start: Path) -> Iterator[Path]:
    """The files that matter, though git may not track them and no test loads them."""
    if request.expected:
        yield request.expected
    for path in [] if request.jax_tests else request.paths or ["."]:
        root = start / path.partition("::")[0]
        yield from (root, *_files_under(root, _TEST_FILE))
        yield from (folder / name for folder in (root, *root.parents) for name in _PYTEST_SETTINGS)
    if request.fresh_env:  # The tests load a copy of these, which is gone when they end.
        yield from output_directory(config).glob("*.whl")
        yield from _files_under(config.root, _PROJECT_FILE)


def _files_under(root: Path, pattern: re.Pattern[str]) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else [f for f in folders if not f.startswith(".")]
        yield from (Path(folder, name) for name in names if pattern.fullmatch(name))


def _digests(config: Config) -> Digests:
    return Digests(str(Cache(config.settings.cache_dir).directory("digests")))


def require_same_request(plan: Plan, shards: int, fingerprint: str) -> None:
    if (plan.shards, plan.fingerprint) != (shards, fingerprint):
        raise CannotResume(
            f"The run to resume had --slurm={plan.shards}."
            if plan.shards != shards
            else "The run to resume had other arguments, settings, lists or sources.",
            "Resume it as it was started, or leave out --resume, which cancels its jobs.",
        )


def _is_new(config: Config, plan: Plan, path: Path) -> bool:
    """Whether `path` changed after the run began. Comparing contents alone would not tell,
    since a node or a container may have other files than this machine.
    """
    if not os.path.exists(path):
        return path.is_relative_to(config.root)
    return max(path.stat().st_ctime, path.lstat().st_ctime) > plan.created


def mixed_builds(config: Config, plan: Plan, runs: Iterable[Run]) -> list[Problem]:
    """Finds a file that changed between two shards. Each sees only changes while it runs."""
    versions = Counter(path for path, _ in {each for run in runs for each in run.loaded.items()})
    changed = [p for p, count in versions.items() if count > 1 and _is_new(config, plan, Path(p))]
    text = "changed between two shards, so they did not test one build. Run the suite again."
    return [Problem(Cause.MACHINE, f"{min(changed)} {text}")] if changed else []


def require_same_build(config: Config, plan: Plan, run: Run) -> None:
    digests, is_new = _digests(config), partial(_is_new, config, plan)
    changed = [p for p, known in run.loaded.items() if is_new(Path(p)) and digests.of(p) != known]
    # jax itself is pure Python, and the run has only its version.
    for site in {Path(path).parent.parent for path in run.loaded if "/jaxlib/" in path}:
        tested = f"jax-{run.context.software.get('jax')}.dist-info"
        changed += [str(p) for p in site.glob("jax-*.dist-info") if p.name != tested and is_new(p)]
    if changed:
        raise CannotResume(
            f"{changed[0]} has changed since the tests of the run to resume loaded it.",
            "Their results are of another build, so leave out --resume.",
        )
