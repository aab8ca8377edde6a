"""`jaxci wheel build`, `audit` and `test`. A build publishes only wheels that pass every check."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.stored import readable_json
from jaxci.job.contract import job
from jaxci.report.html.file import add_page
from jaxci.results.directory import fresh_results
from jaxci.results.envelope import Result
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.toolchain.python import choose_versions, python_of_version
from jaxci.wheels import output, sdist
from jaxci.wheels.archive import SDIST_SUFFIX, Name
from jaxci.wheels.audit import Audit, audit_wheel, project_limits
from jaxci.wheels.build import (
    Logs,
    Wheel,
    build_again,
    build_all,
    content_faults,
    manifest_entry,
    require_work_tree,
    version_faults,
)
from jaxci.wheels.build_log import BUILD_LOG
from jaxci.wheels.installed import InstallTester, WheelUnderTest
from jaxci.wheels.plan import WheelPlan
from jaxci.wheels.report import REPORT, WheelReport, result_of
from jaxci.workspace.runner import BAZEL_LOG


class WheelBuildRequest(NamedTuple):
    artifacts: Sequence[str] = ()  # Names from jaxci.toml. Without any, its default ones.
    pythons: Sequence[str] = ()  # Such as "3.12" or "all". The default is the configured one.
    flags: Sequence[str] = ()  # Further flags for Bazel.
    test: bool = True
    reproduce: bool = False
    results_dir: Path | None = None


class WheelAuditRequest(NamedTuple):
    wheels: Sequence[Path]
    architectures: Sequence[str] | None = None  # The GPU code that each must hold, such as sm_90.
    allow: Sequence[str] = ()  # Globs of further libraries that they may need.
    max_size: int | None = None  # MiB. The default is wheels.max_size.


class WheelTestRequest(NamedTuple):
    wheels: Sequence[Path]
    pythons: Sequence[str] = ()
    smoke: Path | None = None  # The default is the script of each wheel's artifact.


@job
def build_wheels(config: Config, request: WheelBuildRequest) -> Result[WheelReport]:
    plan = WheelPlan(config, request.artifacts, request.pythons, request.flags)
    if request.reproduce:
        require_work_tree(plan)
    with fresh_results(request.results_dir or config.root / DEFAULT_RESULTS / "wheels") as results:
        logs = Logs(results.claim(BAZEL_LOG), results.claim(BUILD_LOG))
        report = _build_check_and_publish(plan, request, logs)
        results.write(REPORT, readable_json(report))
        add_page(results, report.page())
    return result_of(report, results.path)


def _build_check_and_publish(
    plan: WheelPlan, request: WheelBuildRequest, logs: Logs
) -> WheelReport:
    config, directory = plan.config, output.output_directory(plan.config)
    directory.mkdir(parents=True, exist_ok=True)
    with (
        locked(directory, f"another build into {directory}"),
        Cache(config.settings.cache_dir).scratch() as scratch,
    ):
        for name in output.retire_other_builds(directory, plan.identity()):
            notify(f"moved the older {name} to {directory / output.STALE}")
        # Made first, so that a missing device or smoke test does not waste a long build.
        planned = [WheelUnderTest.of(config, Path(), step.artifact) for step in plan.steps()]
        tester = InstallTester(config, planned, plan.pythons) if request.test else None
        wheels = build_all(plan, config, scratch / "first", logs)
        report = WheelReport()
        for wheel in wheels:
            audit = audit_wheel(wheel.path, plan.limits(wheel.step.artifact), scratch)
            audit.add("version", version_faults(wheel, plan))
            audit.add("check", wheel.failed_checks)
            audit.add("toolchain", wheel.unlocked)
            audit.add("content", content_faults(wheel))
            report.audits.append(audit)
            if wheel.sdist:
                report.audits.append(_check_sdist(plan, wheel, wheel.sdist, request.test, scratch))
        if tester and report.passed:
            built = [WheelUnderTest.of(config, w.path, w.step.artifact) for w in wheels]
            report.tests = tester.test(built)
        if request.reproduce and report.passed:
            report.differences = build_again(plan, wheels, scratch, logs)
        if report.passed:
            entries = {p: manifest_entry(plan, w, p, report) for w in wheels for p in w.files()}
            output.publish(directory, entries)
            report.published = [str(directory / path.name) for path in entries]
    return report


def _check_sdist(plan: WheelPlan, wheel: Wheel, path: Path, test: bool, scratch: Path) -> Audit:
    audit = sdist.audit_sdist(path, plan.limits(wheel.step.artifact))
    audit.add("version", sdist.mismatches(path, wheel.path))
    # Native code would need the compilers, which only Bazel has.
    is_pure = all(tag.platform == "any" for tag in Name.of(wheel.path).tags)
    if test and is_pure and not audit.faults:
        notify(f"building a wheel from {path.name}")
        python = python_of_version(plan.config, wheel.step.python)
        audit.add("sources", sdist.rebuild_faults(plan.config, path, wheel.path, python, scratch))
    else:
        audit.notes.append("no wheel was built from it")
    return audit


def describe_build(config: Config, request: WheelBuildRequest) -> str:
    """The commands that `build_wheels` would run."""
    return WheelPlan(config, request.artifacts, request.pythons, request.flags).describe()


@job
def audit_wheels(config: Config, request: WheelAuditRequest) -> Result[WheelReport]:
    limits = project_limits(config, request.architectures, request.allow, request.max_size)
    with Cache(config.settings.cache_dir).scratch() as scratch:
        audits = [
            sdist.audit_sdist(path, limits)
            if path.name.endswith(SDIST_SUFFIX)
            else audit_wheel(path, limits, scratch)
            for path in request.wheels
        ]
    return result_of(WheelReport(audits))


@job
def install_and_test(config: Config, request: WheelTestRequest) -> Result[WheelReport]:
    wheels = [WheelUnderTest.from_manifest(config, path, request.smoke) for path in request.wheels]
    tester = InstallTester(config, wheels, choose_versions(config, request.pythons))
    return result_of(WheelReport(tests=tester.test(wheels)))
