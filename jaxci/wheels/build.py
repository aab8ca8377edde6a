"""Builds the wheels of a plan with Bazel, and builds them again to see if they are reproducible."""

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
from jaxci.wheels.archive import SDIST_SUFFIX, Name, differing_members, sha256_of
from jaxci.wheels.output import ManifestEntry
from jaxci.wheels.plan import CHECK_FLAGS, Targets, WheelBuild, WheelPlan
from jaxci.wheels.report import WheelReport
from jaxci.workspace.building import Builder, building, failure
from jaxci.workspace.flags import locked_software

_NO_CACHES = ("--disk_cache=", "--noremote_accept_cached")


class Wheel(NamedTuple):
    path: Path
    step: WheelBuild
    software: dict[str, str]
    bazel: str  # The version that built it.
    sdist: Path | None = None
    failed_checks: Sequence[str] = ()

    def files(self) -> list[Path]:
        return [self.path, self.sdist] if self.sdist else [self.path]


def build_all(
    plan: WheelPlan, config: Config, staging: Path, log: Path, from_scratch: bool = False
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
            with building(
                plan.config_for(step, config),
                step.artifact.accelerator,
                [*plan.flags(step), *flags],
                log,
            ) as builder:
                targets = plan.targets(step)
                checks = () if from_scratch else targets.checks
                wheels += _build(builder, targets._replace(checks=checks), step, staging)
    finally:
        if builder and from_scratch:
            builder.expunge()
    return wheels


def _build(builder: Builder, targets: Targets, step: WheelBuild, staging: Path) -> list[Wheel]:
    """The first wheel carries the artifact's sdist and the results of its checks."""
    if not (found := _outputs(builder, targets.wheel, ".whl")):
        raise BuildError(
            f"{targets.wheel} made no wheel.", f"Correct the target of the artifact {step.name}."
        )
    software = locked_software(builder.config) | builder.software
    for path in found:
        if (staging / path.name).exists():
            raise UsageError(
                f"Two builds made {path.name}.", "Give each artifact its own name and tags."
            )
        shutil.copyfile(path, staging / path.name)
    first, *others = [Wheel(staging / p.name, step, software, builder.version) for p in found]
    sdist = _build_sdist(builder, targets.sdist, staging) if targets.sdist else None
    failed = list(_failed_checks(builder, targets.checks))
    return [first._replace(sdist=sdist, failed_checks=failed), *others]


def _outputs(builder: Builder, target: str, suffix: str) -> list[Path]:
    outputs = builder.outputs_of(target)
    files = [p for path in outputs for p in (sorted(path.iterdir()) if path.is_dir() else [path])]
    return [path for path in files if path.name.endswith(suffix)]


def _build_sdist(builder: Builder, target: str, staging: Path) -> Path | None:
    """Returns None if the build for another Python has made it already."""
    if len(found := _outputs(builder, target, SDIST_SUFFIX)) != 1:
        raise BuildError(
            f"{target} made {len(found)} {SDIST_SUFFIX} files, and must make one.",
            "Correct the artifact's `sdist`.",
        )
    copy = staging / found[0].name
    return None if copy.exists() else shutil.copyfile(found[0], copy)


def _failed_checks(builder: Builder, checks: Sequence[str]) -> Iterator[str]:
    """One command for each, so that a check which runs nothing cannot hide behind another."""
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


def version_faults(wheel: Wheel, plan: WheelPlan) -> list[str]:
    name, suffix = Name.of(wheel.path), plan.stamp.suffix
    wanted = [wheel.step.python] if wheel.step.artifact.per_python else plan.pythons
    faults = [f"it is not for Python {python}" for python in wanted if not name.fits(python)]
    if str(name.version) != name.version.base_version + suffix:
        expected = name.version.base_version + suffix
        faults.append(
            f"it is {name.version}, not {expected}; pass {{version_suffix}} in wheels.flags"
        )
    return faults


def require_work_tree(plan: WheelPlan) -> None:
    if not (plan.repository and plan.commit):
        raise UsageError(
            "--reproduce copies a git work tree, and this is none.", "Commit the files."
        )


def build_again(
    plan: WheelPlan, wheels: list[Wheel], scratch: Path, log: Path
) -> dict[str, list[str]]:
    """Rebuilds in a copy of the work tree, and returns the members that differ in each wheel."""
    assert plan.repository
    assert plan.commit
    notify("building again in another directory")
    plan.repository.copy_to(scratch / "copy", plan.commit, plan.changes)
    root = scratch / "copy" / plan.config.root.relative_to(plan.repository.top)
    moved = {"JAXCI_JAX_GIT_DIR": str(root), "JAXCI_BAZEL_OUTPUT_BASE": str(scratch / "output")}
    config = load_config({**plan.config.environment, **moved}, root)
    again = build_all(plan, config, scratch / "second", log, from_scratch=True)
    second = {path.name: path for wheel in again for path in wheel.files()}
    return {
        path.name: differing_members(path, second[path.name])
        if path.name in second
        else ["its name"]
        for wheel in wheels
        for path in wheel.files()
    }


def manifest_entry(plan: WheelPlan, wheel: Wheel, path: Path, report: WheelReport) -> ManifestEntry:
    """`path` is the wheel's own, or its sdist's."""
    config, name = plan.config, path.name
    locks = sorted(lockfiles.lock_directory(config).glob("*.lock"))
    toolchain = {"jaxci": __version__, "bazel": wheel.bazel}
    toolchain["flags"] = " ".join(shown(plan.flags(wheel.step)))
    return ManifestEntry(
        artifact=wheel.step.name,
        version=str(Name.of(wheel.path).version),
        sha256=sha256_of(path),
        size=path.stat().st_size,
        build=plan.identity(),
        commit=plan.commit,
        dirty=bool(plan.changes),
        software=wheel.software,
        toolchain=toolchain | {lock.name: digest(lockfiles.read_lock(lock)) for lock in locks},
        settings={key: value for key, value in shown_values(config.settings).items() if value},
        gpu_code=next(audit.gpu_code for audit in report.audits if audit.wheel == name),
        tested=[f"Python {t.python} on {t.devices}" for t in report.tests if t.wheel == name],
        reproduced=name in report.differences,
        checks=list(plan.targets(wheel.step).checks),
    )
