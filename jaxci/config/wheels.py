"""The `[wheels]` tables of `jaxci.toml`."""

from jaxci.config import values
from jaxci.config.table import Table
from jaxci.model import Accelerator


class Artifact(Table, frozen=True):
    target: str
    accelerator: Accelerator = Accelerator.SIMULATED
    flags: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    per_python: bool = True
    check_architectures: bool = True
    imports: tuple[str, ...] | None = None
    smoke: str | None = None
    default: bool = True
    sdist: str | None = None
    checks: tuple[str, ...] = ()


class WheelsTable(Table, frozen=True):
    artifacts: dict[str, Artifact] = {}
    flags: tuple[str, ...] = ()
    allowed_libraries: tuple[str, ...] = ()
    max_size: str = "500MiB"
    requirements: tuple[str, ...] = ()
    bazel_directory: str | None = None

    def __post_init__(self) -> None:
        self._check("max_size", values.size)
