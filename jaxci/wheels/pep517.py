"""Builds the wheel of a PEP 517 project with the locked tools, in a copy of its sources."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.job.sources import copy_sources
from jaxci.toolchain import lockfiles
from jaxci.toolchain.pyproject import build_requirements, is_python_project, project_directory
from jaxci.toolchain.uv import uv_environment, uv_program
from jaxci.wheels import provenance
from jaxci.wheels.archive import Name
from jaxci.wheels.build_log import run_logged
from jaxci.wheels.compilers import BuildTools, build_environment, install_build_tools
from jaxci.wheels.output import stage
from jaxci.wheels.plan import WheelBuild, WheelPlan
from jaxci.wheels.repair import repair


class ProjectWheel(NamedTuple):
    path: Path
    locks: Sequence[Path]  # Of Python and the compilers. They may be jaxci's, not the project's.
    unlocked: Sequence[str]  # What it got from the host.


def build_project(plan: WheelPlan, step: WheelBuild, staging: Path, log: Path) -> ProjectWheel:
    config = plan.config_for(step)
    constraints = _constraints(config, step)
    tools = install_build_tools(config, step.artifact, step.python)
    with Cache(config.settings.cache_dir).scratch() as scratch:
        scratch = scratch.resolve()  # As the compiler sees it.
        source = _copy(plan, step, scratch / "source")
        environment = build_environment(config, tools, scratch) | plan.variables(step)
        options = [*plan.uv_options(step), *constraints]
        built = _run_backend(config, tools, source, options, environment, scratch, log)
        unlocked = provenance.compiled_by_host(built, tools, config.environment)
        if any(tag.platform != "any" for tag in Name.of(built).tags):
            repaired = repair(config, built, tools, environment, log)
            unlocked += provenance.bundled_from_host(built, repaired, tools, scratch)
            built = repaired
        return ProjectWheel(stage(built, staging), tools.locks, unlocked)


def _constraints(config: Config, step: WheelBuild) -> list[str]:
    lock = lockfiles.build_lock(config, step.name, step.python)
    if not lock.exists():
        notify(f"there is no {lock.name}, so the build requirements are the newest that fit")
        return []
    lockfiles.require_pins(
        lock, build_requirements(config, step.name), step.python, "pyproject.toml"
    )
    # uv splits the value of this option at spaces.
    return [f"--build-constraints={lock.as_uri()}"]


def _copy(plan: WheelPlan, step: WheelBuild, destination: Path) -> Path:
    project = project_directory(plan.config, step.name)
    source = copy_sources(plan.config, project, destination, plan.generated)
    if not is_python_project(source):
        raise UsageError(
            f"git ignores the project in {project}, so no commit describes it.",
            "Add it to git, or give it a jaxci.toml of its own.",
        )
    return source


def _run_backend(
    config: Config,
    tools: BuildTools,
    source: Path,
    options: Sequence[str],
    environment: dict[str, str],
    scratch: Path,
    log: Path,
) -> Path:
    output, python = scratch / "built", tools.python / "bin/python3"
    command = [uv_program(), "build", *options, f"--python={python}", f"--out-dir={output}"]
    variables = uv_environment(config._replace(environment=environment))
    run_logged("The build backend", command, variables, source, log)
    (wheel,) = output.glob("*.whl")
    return wheel
