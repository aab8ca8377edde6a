"""`jaxci wheel build`: build, audit, test as installed, reproduce, and only then publish."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci import __version__
from jaxci.bazel.flags import shown
from jaxci.config.load import Config, load_config
from jaxci.config.settings import shown_values
from jaxci.errors import BuildError, UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.stored import readable_json
from jaxci.report.html.file import add_page
from jaxci.results.directory import fresh_results
from jaxci.toolchain import lockfiles
from jaxci.toolchain.bazel_version import wanted_version
from jaxci.wheels import output
from jaxci.wheels.archive import Name, differing_members, sha256_of
from jaxci.wheels.audit import audit_wheel
from jaxci.wheels.installed import Subject, Tester
from jaxci.wheels.plan import WheelBuild, WheelPlan
from jaxci.wheels.report import REPORT, WheelReport
from jaxci.workspace.building import Builder, building
from jaxci.workspace.flags import locked_software

_NO_CACHES = ("--disk_cache=", "--noremote_accept_cached")


class Wheel(NamedTuple):
    path: Path
    step: WheelBuild
    software: dict[str, str]


def build_wheels(plan: WheelPlan, test: bool, reproduce: bool, directory: Path) -> WheelReport:
    with fresh_results(directory) as results:
        report = _release(plan, test, reproduce, results.claim("logs/bazel.log"))
        results.write(REPORT, readable_json(report))
        add_page(results, report.page())
    return report


def _release(plan: WheelPlan, test: bool, reproduce: bool, log: Path) -> WheelReport:
    config, directory = plan.config, output.output_directory(plan.config)
    directory.mkdir(parents=True, exist_ok=True)
    with (
        locked(directory, f"another build into {directory}"),
        Cache(config.settings.cache_dir).scratch() as scratch,
    ):
        for name in output.retire_other_builds(directory, plan.identity()):
            notify(f"moved the older {name} to {directory / output.STALE}")
        declared = [_subject(config, Path(), step) for step in plan.steps()]
        tester = Tester(config, declared, plan.pythons) if test else None
        wheels = _build_all(plan, config, scratch / "first", log)
        report = WheelReport(
            [audit_wheel(w.path, plan.limits(w.step.artifact), scratch) for w in wheels]
        )
        for wheel, audit in zip(wheels, report.audits, strict=True):
            audit.add("version", _version_faults(wheel, plan))
        if tester and report.passed:
            report.tests = tester.test([_subject(config, w.path, w.step) for w in wheels])
        if reproduce and report.passed:
            report.differences = _build_again(plan, wheels, scratch, log)
        if report.passed:
            output.publish(directory, {w.path: _entry(plan, w, report) for w in wheels})
            report.published = [str(directory / wheel.path.name) for wheel in wheels]
    return report


def _subject(config: Config, path: Path, step: WheelBuild) -> Subject:
    smoke = step.artifact.smoke
    return Subject(path, config.root / smoke if smoke else None, step.artifact.imports)


def _build_all(
    plan: WheelPlan,
    config: Config,
    staging: Path,
    log: Path,
    flags: Sequence[str] = (),
    last: Callable[[Builder], None] = lambda _: None,
) -> list[Wheel]:
    staging.mkdir()
    wheels: list[Wheel] = []
    builders: list[Builder] = []
    try:
        for step in plan.steps():
            done = [
                w for w in wheels if w.step.name == step.name and Name.of(w.path).fits(step.python)
            ]
            if not done:
                notify(f"building {step.name} with Python {step.python}")
                with building(
                    plan.config_for(step, config),
                    step.artifact.accelerator,
                    [*plan.flags(step), *flags],
                    log,
                ) as builder:
                    builders[:] = [builder]
                    wheels += _build(builder, plan.target(step), step, staging)
    finally:
        for builder in builders:
            last(builder)
    return wheels


def _build(builder: Builder, target: str, step: WheelBuild, staging: Path) -> list[Wheel]:
    outputs = builder.outputs_of(target)
    found = [
        p for path in outputs for p in (sorted(path.glob("*.whl")) if path.is_dir() else [path])
    ]
    if not (found := [path for path in found if path.suffix == ".whl"]):
        raise BuildError(
            f"{target} made no wheel.", f"Correct the target of the artifact {step.name}."
        )
    software = locked_software(builder.config) | builder.software
    for path in found:
        if (staging / path.name).exists():
            raise UsageError(
                f"Two builds made {path.name}.", "Give each artifact its own name and tags."
            )
        shutil.copyfile(path, staging / path.name)
    return [Wheel(staging / path.name, step, software) for path in found]


def _version_faults(wheel: Wheel, plan: WheelPlan) -> list[str]:
    name, suffix = Name.of(wheel.path), plan.stamp.suffix
    wanted = [wheel.step.python] if wheel.step.artifact.per_python else plan.pythons
    faults = [f"it is not for Python {python}" for python in wanted if not name.fits(python)]
    if str(name.version) != name.version.base_version + suffix:
        expected = name.version.base_version + suffix
        faults.append(
            f"it is {name.version}, not {expected}; pass {{version_suffix}} in wheels.flags"
        )
    return faults


def _build_again(
    plan: WheelPlan, wheels: list[Wheel], scratch: Path, log: Path
) -> dict[str, list[str]]:
    """In another directory, with an empty output base and no cache of actions."""
    if not (plan.repository and plan.commit):
        raise UsageError(
            "--reproduce copies a git work tree, and this is none.", "Commit the files."
        )
    notify("building again in another directory")
    plan.repository.copy_to(scratch / "copy", plan.commit, plan.changes)
    root = scratch / "copy" / plan.config.root.relative_to(plan.repository.top)
    moved = {"JAXCI_JAX_GIT_DIR": str(root), "JAXCI_BAZEL_OUTPUT_BASE": str(scratch / "output")}
    config = load_config({**plan.config.environment, **moved}, root)
    again = _build_all(plan, config, scratch / "second", log, _NO_CACHES, Builder.expunge)
    second = {wheel.path.name: wheel.path for wheel in again}
    return {
        path.name: differing_members(path, second[path.name])
        if path.name in second
        else ["its name"]
        for path in (wheel.path for wheel in wheels)
    }


def _entry(plan: WheelPlan, wheel: Wheel, report: WheelReport) -> output.ManifestEntry:
    config, name = plan.config, wheel.path.name
    locks = sorted(lockfiles.lock_directory(config).glob("*.lock"))
    toolchain = {"jaxci": __version__, "bazel": wanted_version(config).version}
    toolchain["flags"] = " ".join(shown(plan.flags(wheel.step)))
    return output.ManifestEntry(
        artifact=wheel.step.name,
        version=str(Name.of(wheel.path).version),
        sha256=sha256_of(wheel.path),
        size=wheel.path.stat().st_size,
        build=plan.identity(),
        commit=plan.commit,
        dirty=bool(plan.changes),
        software=wheel.software,
        toolchain=toolchain | {lock.name: digest(lockfiles.read_lock(lock)) for lock in locks},
        settings={key: value for key, value in shown_values(config.settings).items() if value},
        gpu_code=next(audit.gpu_code for audit in report.audits if audit.wheel == name),
        tested=[f"Python {t.python} on {t.devices}" for t in report.tests if t.wheel == name],
        reproduced=name in report.differences,
    )
