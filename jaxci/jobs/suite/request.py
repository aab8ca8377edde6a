"""What a run of a suite was asked to do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Request(NamedTuple):
    paths: Sequence[str] = ()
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
