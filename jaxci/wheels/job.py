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
from jaxci.toolchain.python import choose_versions
from jaxci.wheels import output
from jaxci.wheels.audit import audit_wheel, project_limits
from jaxci.wheels.build import build_again, build_all, manifest_entry, version_faults
from jaxci.wheels.installed import InstallTester, WheelUnderTest
from jaxci.wheels.plan import WheelPlan
from jaxci.wheels.report import REPORT, WheelReport, result_of
from jaxci.workspace.runner import BAZEL_LOG


class WheelBuildRequest(NamedTuple):
    artifacts: Sequence[str] = ()  # Names from jaxci.toml. The default is all of them.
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
    with fresh_results(request.results_dir or config.root / DEFAULT_RESULTS / "wheels") as results:
        report = _build_check_and_publish(plan, request, results.claim(BAZEL_LOG))
        results.write(REPORT, readable_json(report))
        add_page(results, report.page())
    return result_of(report, results.path)


def _build_check_and_publish(plan: WheelPlan, request: WheelBuildRequest, log: Path) -> WheelReport:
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
        wheels = build_all(plan, config, scratch / "first", log)
        report = WheelReport()
        for wheel in wheels:
            audit = audit_wheel(wheel.path, plan.limits(wheel.step.artifact), scratch)
            audit.add("version", version_faults(wheel, plan))
            report.audits.append(audit)
        if tester and report.passed:
            built = [WheelUnderTest.of(config, w.path, w.step.artifact) for w in wheels]
            report.tests = tester.test(built)
        if request.reproduce and report.passed:
            report.differences = build_again(plan, wheels, scratch, log)
        if report.passed:
            output.publish(directory, {w.path: manifest_entry(plan, w, report) for w in wheels})
            report.published = [str(directory / wheel.path.name) for wheel in wheels]
    return report


def describe_build(config: Config, request: WheelBuildRequest) -> str:
    """The commands that `build_wheels` would run."""
    return WheelPlan(config, request.artifacts, request.pythons, request.flags).describe()


@job
def audit_wheels(config: Config, request: WheelAuditRequest) -> Result[WheelReport]:
    limits = project_limits(config, request.architectures, request.allow, request.max_size)
    with Cache(config.settings.cache_dir).scratch() as scratch:
        audits = [audit_wheel(path, limits, scratch) for path in request.wheels]
    return result_of(WheelReport(audits))


@job
def install_and_test(config: Config, request: WheelTestRequest) -> Result[WheelReport]:
    wheels = [WheelUnderTest.from_manifest(config, path, request.smoke) for path in request.wheels]
    tester = InstallTester(config, wheels, choose_versions(config, request.pythons))
    return result_of(WheelReport(tests=tester.test(wheels)))
