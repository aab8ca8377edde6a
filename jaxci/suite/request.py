"""What a run of a suite was asked to do."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError

# With these, pytest would run no test, or wait for a person.
_REFUSED = ("--collect-only", "--co", "--setup-only", "--setup-plan", "--pdb", "--trace")


class SuiteRequest(NamedTuple):
    """The options of `jaxci suite`, which has their descriptions."""

    paths: Sequence[str] = ()
    paths_are_typed: bool = True  # Those of jaxci.toml do not narrow a golden list.
    arguments: Sequence[str] = ()  # For pytest.
    python: str | None = None
    fresh_env: bool = False
    wheels: bool = False
    jax_tests: bool = False
    plugin: tuple[str, Path] | None = None
    platform: str | None = None
    jobs: int | None = None
    timeout: float = 300
    shard: tuple[int, int] = (1, 1)
    durations: Path | None = None
    isolate: bool = False
    keep_order: bool = False
    resume: bool = False
    compilation_cache: bool = False
    no_compilation_cache: bool = False
    no_fork: bool = False
    keep_hlo: bool = False
    record_ops: bool = False
    expected: Path | None = None
    update_golden: bool = False
    default_golden: Path | None = None  # Used and updated if the suite has no other list.
    skip: Path | None = None
    flaky: Path | None = None
    passing: Path | None = None
    failing: Path | None = None
    results_dir: Path | None = None
    attempts: int = 1  # Of each test, for measuring how often it fails. The last one counts.
    reduce_in: Path | None = None  # For `jaxci reduce`: where the reproducer goes.
    reduce_for: float = 0.0  # Its budget in seconds.
    merged_in: Path | None = None  # For a shard of `--slurm`: the whole run's results directory.
    shared_cache: Path | None = None  # For such a shard: the whole run's compilation cache.


def check_request(config: Config, request: SuiteRequest) -> None:
    if config.settings.names_xla:
        raise UsageError(
            "A JAXCI_ variable names an XLA, and a suite runs on the one in the installed jaxlib.",
            "Unset it, and install a jaxlib or plugin that was built from that XLA.",
        )
    if request.compilation_cache and request.no_compilation_cache:
        raise UsageError("--compilation-cache contradicts --no-compilation-cache.", "Drop one.")
    if refused := [word for word in request.arguments if word in _REFUSED]:
        raise UsageError(f"{refused[0]} is for plain pytest.", "Run that, under `jaxci exec`.")


def with_defaults(config: Config, request: SuiteRequest) -> SuiteRequest:
    """A request that names no tests gets the paths and the golden list of jaxci.toml."""
    request = request._replace(fresh_env=request.fresh_env or request.wheels)
    if not request.paths and not request.jax_tests:
        table = config.project.suite
        request = request._replace(paths=table.paths, paths_are_typed=False)
        if table.expected and not request.expected and not request.fresh_env:
            request = request._replace(expected=config.root / table.expected)
    if request.default_golden and not request.expected:
        request = request._replace(expected=request.default_golden, update_golden=True)
    return request
