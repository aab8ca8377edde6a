"""The `[wheels]` tables of `jaxci.toml`."""

import re

from jaxci.config import values
from jaxci.config.table import Table
from jaxci.model import Accelerator

_KEYS_ONLY_FOR = {
    "target": ("flags", "sdist", "checks"),
    "project": ("tools", "config_settings", "env"),
}


class Artifact(Table, frozen=True):
    target: str = ""
    project: str = ""  # The directory of a PEP 517 project.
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
    tools: tuple[str, ...] = ()
    config_settings: dict[str, str] = {}
    env: dict[str, str] = {}

    def __post_init__(self) -> None:
        if bool(self.target) == bool(self.project):
            raise ValueError("an artifact needs either `target` or `project`")
        kind = "target" if self.project else "project"
        for key in _KEYS_ONLY_FOR[kind]:
            if getattr(self, key):
                raise ValueError(f"`{key}` is only for an artifact with a `{kind}`")
        if not all(name.isidentifier() for name in self.env):
            raise ValueError("the keys of `env` must be names of variables")


class WheelsTable(Table, frozen=True):
    artifacts: dict[str, Artifact] = {}
    flags: tuple[str, ...] = ()
    allowed_libraries: tuple[str, ...] = ()
    max_size: str = "500MiB"
    requirements: tuple[str, ...] = ()
    bazel_directory: str | None = None

    def __post_init__(self) -> None:
        self._check("max_size", values.size)
        for name in self.projects():  # It is part of a lock file's name.
            if not re.fullmatch(r"[\w.-]{1,60}", name):
                raise ValueError("a project artifact's name must be letters, digits and hyphens")

    def projects(self) -> list[str]:
        """The artifacts that are built without Bazel."""
        return [name for name, artifact in self.artifacts.items() if artifact.project]
