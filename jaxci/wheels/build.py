"""Builds the wheels of a plan, and builds them again to see if they are reproducible."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci import __version__
from jaxci.bazel.events import BuildEvent, ShardFinished
from jaxci.bazel.flags import shown
from jaxci.config.load import Config, load_config
from jaxci.config.settings import shown_values
from jaxci.errors import BuildError, UsageError
from jaxci.host.cache import digest
from jaxci.host.listener import notify
from jaxci.model import Cause
from jaxci.toolchain import lockfiles
from jaxci.wheels.archive import SDIST_SUFFIX, Name, differing_members, installed_files, sha256_of
from jaxci.wheels.output import ManifestEntry, stage
from jaxci.wheels.pep517 import build_project
from jaxci.wheels.plan import CHECK_FLAGS, Targets, WheelBuild, WheelPlan
from jaxci.wheels.report import WheelReport
from jaxci.workspace.building import Builder, building, failure
from jaxci.workspace.flags import locked_software

_NO_CACHES = ("--disk_cache=", "--noremote_accept_cached")


class Logs(NamedTuple):
    bazel: Path
    projects: Path


class Wheel(NamedTuple):
    path: Path
    step: WheelBuild
    software: dict[str, str]
    toolchain: dict[str, str]
    sdist: Path | None = None
    failed_checks: Sequence[str] = ()
    unlocked: Sequence[str] = ()  # What its build took from the host.

    def files(self) -> list[Path]:
        return [self.path, self.sdist] if self.sdist else [self.path]


def build_all(
    plan: WheelPlan, config: Config, staging: Path, logs: Logs, from_scratch: bool = False
) -> list[Wheel]:
    """Copies the wheels into `staging`. `from_scratch` uses no cache, and leaves no output base."""
    staging.mkdir()
    flags = _NO_CACHES if from_scratch else ()
    wheels: list[Wheel] = []
    builder = None
    try:
        for step in plan.steps():
            if any(w.step.name == step.name and Name.of(w.path).fits(step.python) for w in wheels):
                continue  # An abi3 wheel serves later versions of Python too.
            notify(f"building {step.name} with Python {step.python}")
            if step.artifact.project:
                wheels.append(_build_project(plan, step, staging, logs.projects))
                continue
            with building(
                plan.config_for(step, config),
                step.artifact.accelerator,
                [*plan.flags(step), *flags],
                logs.bazel,
            ) as builder:
                targets = plan.targets(step)
                checks = () if from_scratch else targets.checks
                wheels += _build(plan, builder, targets._replace(checks=checks), step, staging)
    finally:
        if builder and from_scratch:
            builder.expunge()
    return wheels


def _build_project(plan: WheelPlan, step: WheelBuild, staging: Path, log: Path) -> Wheel:
    built = build_project(plan, step, staging, log)
    toolchain = {"flags": plan.command(step)} | _digests(built.locks)
    return Wheel(built.path, step, {"python": step.python}, toolchain, unlocked=built.unlocked)


def _digests(locks: Sequence[Path]) -> dict[str, str]:
    return {lock.name: digest(lockfiles.read_lock(lock)) for lock in locks}


def _build(
    plan: WheelPlan, builder: Builder, targets: Targets, step: WheelBuild, staging: Path
) -> list[Wheel]:
    """Builds one step with Bazel. The first wheel carries the sdist and the checks' results."""
    if not (found := _outputs(builder, targets.wheel, ".whl")):
        raise BuildError(
            f"{targets.wheel} made no wheel.", f"Correct the target of the artifact {step.name}."
        )
    software = locked_software(builder.config) | builder.software
    toolchain = {"bazel": builder.version, "flags": " ".join(shown(plan.flags(step)))}
    first, *others = [Wheel(stage(path, staging), step, software, toolchain) for path in found]
    sdist = _build_sdist(builder, targets.sdist, staging) if targets.sdist else None
    failed = list(_failed_checks(builder, targets.checks))
    return [first._replace(sdist=sdist, failed_checks=failed), *others]


def _outputs(builder: Builder, target: str, suffix: str) -> list[Path]:
    outputs = builder.outputs_of(target)
    files = [p for path in outputs for p in (sorted(path.iterdir()) if path.is_dir() else [path])]
    return [path for path in files if path.name.endswith(suffix)]


def _build_sdist(builder: Builder, target: str, staging: Path) -> Path | None:
    """Builds and stages the sdist. Returns None if the build for another Python has made it."""
    if len(found := _outputs(builder, target, SDIST_SUFFIX)) != 1:
        raise BuildError(
            f"{target} made {len(found)} {SDIST_SUFFIX} files, and must make one.",
            "Correct the artifact's `sdist`.",
        )
    copy = staging / found[0].name
    return None if copy.exists() else shutil.copyfile(found[0], copy)


def _failed_checks(builder: Builder, checks: Sequence[str]) -> Iterator[str]:
    """Runs each check in its own command, so that one which runs no test is noticed."""
    for check in checks:
        notify(f"running {check}")
        events: list[BuildEvent] = []
        end = builder.attempt("test", CHECK_FLAGS, [check], events.append)
        if (error := failure(end)) and end.problem().cause is not Cause.TESTS:
            raise error
        if not any(isinstance(event, ShardFinished) for event in events):
            yield f"{check} ran no test"
        elif end.failed:
            yield f"{check} failed; its output is in {end.log}"


def version_faults(wheel: Wheel, plan: WheelPlan) -> Iterator[str]:
    name, artifact, settings = Name.of(wheel.path), wheel.step.artifact, plan.config.settings
    wanted = [wheel.step.python] if artifact.per_python else plan.pythons
    yield from (f"it is not for Python {python}" for python in wanted if not name.fits(python))
    version, expected = name.version, name.version.base_version + plan.stamp.suffix
    if str(version) == expected:
        return
    passed = [*artifact.env.values(), *artifact.config_settings.values()]
    if artifact.target:
        yield f"it is {version}, not {expected}; pass {{version_suffix}} in wheels.flags"
    elif settings.wheel_rc_version or any("{version_suffix}" in text for text in passed):
        yield f"it is {version}, not {expected}"
    # Otherwise a project's version is its own.
    elif settings.artifact_type == "release" and (version.is_devrelease or version.local):
        yield f"it is {version}, which is not a release; tag the commit, or set the version"


def content_faults(wheel: Wheel) -> list[str]:
    """Reports an empty wheel. A backend that finds no package makes one, without an error."""
    if wheel.step.artifact.target or wheel.step.artifact.imports == ():
        return []
    advice = "if that is intended, set `imports = []`"
    return [] if installed_files(wheel.path) else [f"it holds only metadata; {advice}"]


def require_work_tree(plan: WheelPlan) -> None:
    if plan.uses_bazel and not (plan.repository and plan.commit):
        raise UsageError(
            "--reproduce copies a git work tree, and this is not one.", "Commit the files."
        )


def _in_a_copy(plan: WheelPlan, scratch: Path) -> Config:
    assert plan.repository
    assert plan.commit
    plan.repository.copy_to(scratch / "copy", plan.commit, plan.changes)
    root = scratch / "copy" / plan.config.root.relative_to(plan.repository.top)
    moved = {"JAXCI_JAX_GIT_DIR": str(root), "JAXCI_BAZEL_OUTPUT_BASE": str(scratch / "output")}
    return load_config({**plan.config.environment, **moved}, root)


def build_again(
    plan: WheelPlan, wheels: list[Wheel], scratch: Path, logs: Logs
) -> dict[str, list[str]]:
    """Rebuilds in a copy of the work tree, and returns the members that differ in each wheel."""
    notify("building again in another directory")
    # Every build of a project is in a new copy anyway.
    config = _in_a_copy(plan, scratch) if plan.uses_bazel else plan.config
    again = build_all(plan, config, scratch / "second", logs, from_scratch=True)
    second = {path.name: path for wheel in again for path in wheel.files()}
    return {
        path.name: differing_members(path, second[path.name])
        if path.name in second
        else ["its name"]
        for wheel in wheels
        for path in wheel.files()
    }


def manifest_entry(plan: WheelPlan, wheel: Wheel, path: Path, report: WheelReport) -> ManifestEntry:
    """The manifest's entry for `path`, which is the wheel or its sdist."""
    config, name = plan.config, path.name
    locks = sorted(lockfiles.lock_directory(config).glob("*.lock"))
    return ManifestEntry(
        artifact=wheel.step.name,
        version=str(Name.of(wheel.path).version),
        sha256=sha256_of(path),
        size=path.stat().st_size,
        build=plan.identity(),
        commit=plan.commit,
        dirty=bool(plan.changes),
        software=wheel.software,
        toolchain={"jaxci": __version__} | _digests(locks) | wheel.toolchain,
        settings={key: value for key, value in shown_values(config.settings).items() if value},
        gpu_code=next(audit.gpu_code for audit in report.audits if audit.wheel == name),
        tested=[f"Python {t.python} on {t.devices}" for t in report.tests if t.wheel == name],
        reproduced=name in report.differences,
        checks=list(plan.targets(wheel.step).checks),
    )
