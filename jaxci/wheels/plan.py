"""What `jaxci wheel build` is to build: artifacts, Python versions and the version's suffix."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import shown
from jaxci.config.load import Config
from jaxci.config.wheels import Artifact
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.cache import digest
from jaxci.host.worktree import Repository
from jaxci.model import Accelerator
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.toolchain.pyproject import project_directory
from jaxci.toolchain.python import choose_versions
from jaxci.wheels.audit import Limits, project_limits
from jaxci.wheels.output import output_directory
from jaxci.wheels.version import stamp_for
from jaxci.workspace.building import planned_flags
from jaxci.workspace.flags import compute_capabilities, fill, format_command, project_flags

CHECK_FLAGS = ("--test_output=errors", "--test_tag_filters=", "--build_tag_filters=")
_EARLIEST_IN_A_ZIP = 315532800  # 1980-01-01


class WheelBuild(NamedTuple):
    """One artifact for one version of Python."""

    name: str
    artifact: Artifact
    python: str


class Targets(NamedTuple):
    wheel: str
    sdist: str  # Empty if there is none.
    checks: Sequence[str]


class WheelPlan:
    def __init__(
        self, config: Config, names: Sequence[str], pythons: Sequence[str], flags: Sequence[str]
    ) -> None:
        self.config, self.pythons, self._flags = config, choose_versions(config, pythons), flags
        self.artifacts = _artifacts(config, names)
        self.uses_bazel = any(artifact.target for artifact in self.artifacts.values())
        self._require_buildable()
        settings = config.settings
        self.commit, _ = git.describe(config.root, config.environment)
        self.repository = Repository(config.root, config.environment) if self.commit else None
        self.generated = [
            output_directory(config),
            config.root / DEFAULT_RESULTS,
            settings.cache_dir,
        ]
        self.changes: list[str] = []
        if repository := self.repository:
            self.changes = [*repository.changes(self.generated), *repository.changed_submodules()]
        if settings.artifact_type == "release":
            self._require_clean()
        self.stamp = stamp_for(
            settings.artifact_type,
            settings.wheel_rc_version,
            self.commit,
            bool(self.changes),
            self._timestamp(),
        )

    def _require_buildable(self) -> None:
        projects = [name for name, artifact in self.artifacts.items() if artifact.project]
        for name in projects:
            project_directory(self.config, name)
        if self.uses_bazel:
            self.config.require_workspace()
        elif self._flags:
            raise UsageError(
                f"The flags after -- are for Bazel, which does not build {projects[0]}.",
                "Use the artifact's `config_settings` or `env`.",
            )
        elif self.config.settings.names_xla:
            raise UsageError(
                f"An XLA is named, and only Bazel can build with it, which {projects[0]} does not.",
                "Unset JAXCI_XLA_GIT_DIR, JAXCI_XLA_COMMIT and JAXCI_CLONE_MAIN_XLA.",
            )

    def _timestamp(self) -> float:
        if self.repository and self.commit and self.config.settings.artifact_type != "nightly":
            return self.repository.age(self.commit)[0]
        return time.time()

    def _require_clean(self) -> None:
        if not self.commit:
            raise UsageError(
                "A release needs a commit, and this is not a git work tree.", "Build from one."
            )
        xla = self.config.settings.xla_git_dir
        changes = list(self.changes)
        if (
            xla
            and not self.config.settings.xla_commit
            and git.describe(xla, self.config.environment)[1]
        ):
            changes.append(str(xla))
        if changes:
            raise UsageError(
                f"A release needs a clean tree, and this has changes: {', '.join(changes[:5])}.",
                "Commit or remove them, or unset JAXCI_ARTIFACT_TYPE.",
            )

    def identity(self) -> str:
        """A digest of the sources and the version. Wheels are kept together only if it is equal."""
        top = self.repository.top if self.repository else Path()
        stamps = [f"{n} {(top / n).stat().st_mtime_ns}" for n in self.changes if (top / n).exists()]
        xla = [f"{k}={v}" for k, v in self.config.settings.given.items() if "XLA" in k]
        return digest(
            self.commit or str(time.time()), self.stamp.suffix, *self.changes, *stamps, *xla
        )

    def steps(self) -> list[WheelBuild]:
        """The builds, grouped by Python version, since changing it costs Bazel the most."""
        return [
            WheelBuild(name, artifact, python)
            for python in self.pythons
            for name, artifact in self.artifacts.items()
            if artifact.per_python or python == self.pythons[0]
        ]

    def config_for(self, step: WheelBuild, config: Config | None = None) -> Config:
        config = config or self.config
        if config.project.extends:  # A preset's wheels are built from source, whatever tests use.
            config = config.building(jaxlib="true", jax="true")
        return config._replace(
            settings=replace(config.settings, python_version=step.python), cwd=config.root
        )

    def targets(self, step: WheelBuild) -> Targets:
        config, artifact = self.config_for(step), step.artifact
        wheel, sdist, *checks = fill(
            config, [artifact.target, artifact.sdist or "", *artifact.checks]
        )
        return Targets(wheel, sdist, checks)

    def _stamped(self, text: str) -> str:
        stamp = self.stamp
        fills = {"version_suffix": stamp.suffix, "date": stamp.date, "commit": stamp.commit}
        for name, value in fills.items():
            text = text.replace(f"{{{name}}}", value)
        return text

    def _filled(self, step: WheelBuild, table: Mapping[str, str]) -> dict[str, str]:
        texts = fill(self.config_for(step), list(map(self._stamped, table.values())))
        return dict(zip(table, texts, strict=True))

    def uv_options(self, step: WheelBuild) -> list[str]:
        """The options of `uv build` for a project."""
        settings = self._filled(step, step.artifact.config_settings)
        return ["--wheel", *(f"--config-setting={key}={text}" for key, text in settings.items())]

    def variables(self, step: WheelBuild) -> dict[str, str]:
        """The environment variables that a project's build gets, besides those of its tools."""
        if self.repository and self.commit:
            seconds = self.repository.age(self.commit)[0]
        else:
            seconds = _EARLIEST_IN_A_ZIP
        epoch = self.config.environment.get("SOURCE_DATE_EPOCH") or str(seconds)
        variables, artifact = {"SOURCE_DATE_EPOCH": epoch}, step.artifact
        if artifact.accelerator is Accelerator.CUDA and not self._has_own_architectures(artifact):
            variables["CUDAARCHS"] = _cmake_architectures(compute_capabilities(self.config, None))
        return variables | self._filled(step, artifact.env)

    def _has_own_architectures(self, artifact: Artifact) -> bool:
        return not (artifact.check_architectures or self.config.settings.compute_capabilities)

    def flags(self, step: WheelBuild) -> list[str]:
        own = list(map(self._stamped, [*self.config.project.wheels.flags, *step.artifact.flags]))
        flags = project_flags(self.config_for(step), step.artifact.accelerator, None, own)
        if self._has_own_architectures(step.artifact):
            # The project's own list is then the one for a release.
            flags = [flag for flag in flags if "CUDA_COMPUTE_CAPABILITIES=" not in flag]
        return ["--compilation_mode=opt", *flags, *self._flags]

    def limits(self, artifact: Artifact) -> Limits:
        checked = artifact.accelerator is Accelerator.CUDA and artifact.check_architectures
        architectures = compute_capabilities(self.config, None) if checked else None
        return project_limits(self.config, architectures)

    def describe(self) -> str:
        suffix = self.stamp.suffix or "none"
        blocks = [f"# Version suffix: {suffix}. Output: {output_directory(self.config)}."]
        for step in self.steps():
            pythons = step.python if step.artifact.per_python else ", ".join(self.pythons)
            lines = self._uv_lines(step) if step.artifact.project else self._bazel_lines(step)
            blocks.append("\n".join([f"# {step.name} for Python {pythons}", *lines]))
        return "\n\n".join(blocks)

    def _bazel_lines(self, step: WheelBuild) -> list[str]:
        config, targets = self.config_for(step), self.targets(step)
        flags = planned_flags(config, step.artifact.accelerator, self.flags(step))
        commands = [["build", *flags, "--", *filter(None, (targets.wheel, targets.sdist))]]
        commands += [["test", *flags, *CHECK_FLAGS, "--", check] for check in targets.checks]
        variable = f"JAXCI_HERMETIC_PYTHON_VERSION={step.python}"
        return [f"{variable} {format_command(config, config.program, c)}" for c in commands]

    def _uv_lines(self, step: WheelBuild) -> list[str]:
        tools = " and ".join(["compilers", *step.artifact.tools])
        where = f"# In a copy of {project_directory(self.config, step.name)}"
        return [f"{where}, with the locked {tools}; then auditwheel repair.", self.command(step)]

    def command(self, step: WheelBuild) -> str:
        """A project's build for a shell, without the locked tools and without secrets."""
        variables = [f"{name}={value}" for name, value in self.variables(step).items()]
        return " ".join(shown(["env", *variables, "uv", "build", *self.uv_options(step)]))


def _cmake_architectures(capabilities: Sequence[str]) -> str:
    """A cubin for each, and PTX of the newest, which later GPUs can compile for themselves."""
    numbers = [name.removeprefix("sm_") for name in capabilities]
    return ";".join([*(f"{n}-real" for n in numbers), f"{numbers[-1].rstrip('a')}-virtual"])


def _artifacts(config: Config, names: Sequence[str]) -> dict[str, Artifact]:
    known = config.project.wheels.artifacts
    wanted = list(dict.fromkeys(names or [name for name in known if known[name].default]))
    for name in wanted:
        if name not in known:
            raise UsageError(
                f"There is no artifact {name}.",
                f"These are declared: {', '.join(known) or 'none'}.",
            )
        wanted += [needed for needed in known[name].needs if needed not in wanted]
    if not wanted:
        if known:
            raise UsageError("No artifact is built by default.", f"Name {' or '.join(known)}.")
        raise UsageError("No artifact is declared.", "Add [wheels.artifacts.NAME] to jaxci.toml.")
    return {name: artifact for name, artifact in known.items() if name in wanted}
