"""What a run of a suite was asked to do."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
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

    def in_shard(self, id: str) -> bool:
        """By the file's name and the test's alone, so that every machine splits alike."""
        number, count = self.shard
        if count == 1:
            return True
        file, _, test = id.partition("::")
        key = f"{file.rpartition('/')[2]}::{test}".encode(errors="replace")
        return int.from_bytes(blake2b(key, digest_size=8).digest()) % count == number - 1
