"""What a run of a suite was asked to do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.results.locations import own_arguments


class SuiteRequest(NamedTuple):
    paths: Sequence[str] = ()
    paths_are_typed: bool = True  # Those of jaxci.toml do not narrow a golden list.
    arguments: Sequence[str] = ()  # For pytest.
    python: str | None = None
    fresh_env: bool = False
    wheels: Mapping[Path, str] = {}  # With their checksums.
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
    keep_hlo: bool = False
    expected: Path | None = None
    update_golden: bool = False
    skip: Path | None = None
    flaky: Path | None = None
    passing: Path | None = None
    failing: Path | None = None


def runs_configured_suite(arguments: Sequence[str]) -> bool:
    """Whether a `jaxci suite` command line leaves the paths and the golden list to jaxci.toml."""
    switches = {
        f"--{name.replace('_', '-')}"
        for name, default in SuiteRequest._field_defaults.items()
        if default is False
    }
    words = iter(own_arguments(arguments)[1:])
    for word in words:
        if not word.startswith("-") or word in ("--jax-tests", "--fresh-env", "--wheels"):
            return False
        has_value = "=" in word or (len(word) > 2 and not word.startswith("--"))
        if not has_value and word not in (*switches, "--json"):
            next(words, None)
    return True
