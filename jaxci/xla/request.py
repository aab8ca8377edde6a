"""What `jaxci xla build` is asked to do, and the defaults for what is left out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.model import Accelerator
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.xla_source.source import is_xla

MIN_DISK, MIN_MEMORY = 20 << 10, 8 << 10  # MiB


class XlaBuildRequest(NamedTuple):
    targets: Sequence[str] = ()  # The default is all of XLA.
    backend: str | None = None  # "cuda" or "cpu". The default follows JAXCI_ACCELERATOR.
    configure: Sequence[str] = ()  # Further arguments for configure.py.
    flags: Sequence[str] = ()  # Further flags for Bazel.
    test: bool = False
    min_disk: int = MIN_DISK
    min_memory: int = MIN_MEMORY
    results_dir: Path | None = None
    before_tests: Callable[[str], None] = lambda _: None  # Is given the summary of the build.


def choose_backend(config: Config, request: XlaBuildRequest) -> str:
    if request.backend:
        return request.backend
    accelerator = config.settings.accelerator
    if accelerator not in (None, Accelerator.CUDA, Accelerator.SIMULATED):
        raise UsageError(f"This builds for cuda or cpu, not {accelerator}.", "Give --backend.")
    return "cpu" if accelerator is Accelerator.SIMULATED else "cuda"


def results_directory(config: Config, request: XlaBuildRequest) -> Path:
    """By default it is outside XLA's tree, which a build must leave unchanged."""
    if request.results_dir:
        return request.results_dir
    if is_xla(config.root):
        return config.settings.cache_dir / "xla-results"
    return config.root / DEFAULT_RESULTS


def output_base(config: Config) -> Path:
    """Every tree shares one, so that the next commit reuses what it can."""
    return config.settings.bazel_output_base or config.settings.cache_dir / "xla-output"
