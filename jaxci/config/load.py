"""Everything that a command is configured by, gathered in one value."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxci.config import values
from jaxci.config.preset import Facts
from jaxci.config.project import FILE_NAME, Project, find_root, is_workspace, load_project
from jaxci.config.settings import Settings, load_settings
from jaxci.errors import UsageError


class Config(NamedTuple):
    environment: Mapping[str, str]
    settings: Settings
    project: Project
    root: Path
    cwd: Path  # Where Bazel runs, so that relative labels mean what the user sees.
    elsewhere: bool = False  # Whether the user is outside `root`.
    started_in: Path = Path()  # The user's relative paths are relative to this.
    program: str = "jaxci"  # How the user starts jaxci, for the commands that messages suggest.

    def building(self, jaxlib: str, jax: str) -> "Config":
        """A copy with other values of JAXCI_BUILD_JAXLIB and _JAX, and the preset for them."""
        settings = replace(self.settings, build_jaxlib=jaxlib, build_jax=jax)
        return self._replace(settings=settings, project=load_project(self.root, _facts(settings)))

    def require_workspace(self) -> None:
        if not is_workspace(self.root):
            raise UsageError(
                f"{self.root} is not in a Bazel workspace.",
                "Run this in one, or name one with JAXCI_JAX_GIT_DIR.",
            )

    def require_known_accelerator(self) -> None:
        """Refuses an unknown JAXCI_ACCELERATOR.

        Loading does not, since the jaxci.toml of an older commit may lack this machine's vendor.
        """
        known = ["auto", *self.project.accelerators()]
        if (name := self.settings.accelerator) and name not in known:
            raise UsageError(
                f"JAXCI_ACCELERATOR='{name}' is not valid.",
                f"Set it to one of {', '.join(known)}, or declare [devices.vendors.{name}] in "
                f"{self.root / FILE_NAME}.",
            )


def _facts(settings: Settings) -> Facts:
    return Facts(
        settings.cuda_version, settings.artifact_type, settings.build_jaxlib, settings.build_jax
    )


def load_config(environment: Mapping[str, str], cwd: Path) -> Config:
    settings = load_settings(environment)
    if settings.repository and not settings.repository.is_dir():
        raise UsageError(
            f"JAXCI_JAX_GIT_DIR={settings.repository} is not a directory.", "Correct or unset it."
        )
    root = find_root((settings.repository or cwd).resolve())
    elsewhere = find_root(cwd.resolve()) != root
    project = load_project(root, _facts(settings))
    settings = with_project_defaults(settings, project)
    return Config(environment, settings, project, root, root if elsewhere else cwd, elsewhere, cwd)


def with_project_defaults(settings: Settings, project: Project) -> Settings:
    """Takes from `jaxci.toml` what no variable has set."""
    memory = project.test.device_memory
    if not memory or "JAXCI_GPU_MEMORY_PER_TEST" in settings.given:
        return settings
    return replace(settings, gpu_memory_per_test=values.size(memory.strip()))
