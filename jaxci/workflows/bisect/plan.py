"""Turns a bisection's request into its job and ends, and lists the candidates between them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.config import values
from jaxci.config.load import Config
from jaxci.config.matrix import NAMED_RELEASES
from jaxci.errors import UsageError
from jaxci.host.git import Git
from jaxci.host.worktree import Repository
from jaxci.job.variant import require_valid
from jaxci.results.envelope import Variant
from jaxci.toolchain.jax_releases import releases_between, resolve_release
from jaxci.workflows.bisect import xla
from jaxci.workflows.bisect.history import Candidate, History
from jaxci.workflows.bisect.record import Over, Plan, Point
from jaxci.workflows.job_command import JobCommand, base_python, job_command, require_effect

# With these, a step would write to the user's lists or take an earlier step's results.
_WRITING_FLAGS, _WRITING_OPTIONS = ("--update-golden", "--resume"), ("--passing", "--failing")
_UNUSED_FLAGS = ("--record-ops",)  # No step's table is read, and making one takes long.


class BisectRequest(NamedTuple):
    """The options of `jaxci bisect`, which has their descriptions."""

    job: Sequence[str] = ()
    good: str | None = None
    bad: str | None = None
    over: Over = Over.COMMITS
    build: str | None = None
    logdir: Path | None = None
    test: str | None = None
    budget: float | None = None
    resume: bool = False
    results_dir: Path | None = None
    plan: Plan | None = None  # In place of the job and the ends, from a nightly run.


def bisected_job(arguments: Sequence[str]) -> JobCommand:
    command = job_command(arguments, "bisect")
    command = command.without((*_WRITING_FLAGS, *_UNUSED_FLAGS), _WRITING_OPTIONS)
    if command.arguments[:2] in [("bench", word) for word in ("compare", "history", "calibrate")]:
        raise UsageError(f"`{command.text()}` measures no commit.", "Bisect `bench run`.")
    # The head of each step is the commit that it tests.
    return command.without(options=["--head"]) if command.name == "compile" else command


def plan_from_flags(config: Config, request: BisectRequest) -> Plan:
    command = bisected_job(request.job)
    if not request.good or not (request.bad or request.over is Over.COMMITS):
        raise UsageError("A bisection needs both ends.", "Give --good and --bad, or --logdir.")
    repository = Repository(config.root, config.environment)
    # XLA and jax are searched with the project's code as it is now.
    start = Point(None if repository.changes() else repository.commit("HEAD"))
    good = moved_to(config, command, start, request.over, request.good)
    bad = moved_to(config, command, start, request.over, request.bad or "HEAD")
    directory, build = start_directory(config), request.build or ""
    return Plan(command.arguments, good, bad, directory, build, test=request.test)


def start_directory(config: Config) -> str:
    return os.path.relpath(config.cwd.resolve(), config.root)


def moved_to(config: Config, command: JobCommand, point: Point, over: Over, name: str) -> Point:
    """The point with its commit, XLA or jax set to what the user named."""
    if over is Over.COMMITS:
        return replace(point, commit=Repository(config.root, config.environment).commit(name))
    if over is Over.XLA:
        require_valid("An end", name, values.revision)
        return replace(point, xla=xla.resolve_commit(config, name))
    require_valid("An end", None if name in NAMED_RELEASES else name, values.release)
    require_effect(command, Variant(jax=name))
    return replace(point, jax=resolve_release(config, base_python(config, command), name))


def history_between(config: Config, plan: Plan, good: Point, bad: Point) -> History:
    """Where the ends differ in several ways, the commits come first, then XLA's, then jax's."""
    command = JobCommand(plan.job)
    require_effect(command, Variant(jax=bad.jax, xla=None if plan.build else bad.xla))
    history = History(_good_end(good, bad))
    if good.commit and bad.commit and good.commit != bad.commit:
        git = Git(config.root, config.environment)
        history.add_commits(
            git, Over.COMMITS, good.commit, bad.commit, lambda c: replace(good, commit=c)
        )
    if good.xla and bad.xla and good.xla != bad.xla:
        git = xla.commit_graph(config, good.xla, bad.xla)
        history.add_commits(
            git, Over.XLA, good.xla, bad.xla, lambda c: replace(bad, xla=c, jax=good.jax)
        )
    if good.jax and bad.jax and good.jax != bad.jax:
        releases = releases_between(config, base_python(config, command), good.jax, bad.jax)
        if not releases:
            raise UsageError(
                f"jax {bad.jax} is older than {good.jax}.", "--good must be older than --bad."
            )
        history.add_releases(releases, lambda version: replace(bad, jax=version))
    if not history.candidates:
        raise UsageError(
            f"Both ends are {history.good.name}, so there is nothing to search.",
            "Name an earlier --good.",
        )
    return history


def _good_end(good: Point, bad: Point) -> Candidate:
    if good.commit == bad.commit and good.xla and (good.xla != bad.xla or not good.jax):
        return Candidate(good, Over.XLA, good.xla)
    if good.commit == bad.commit and good.jax:
        return Candidate(good, Over.JAX, good.jax)
    return Candidate(good, Over.COMMITS, good.commit or "the work tree")
