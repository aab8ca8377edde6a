"""Takes a bisection's job, failing tests and ends from the results of a red run or night."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.job.last_passed import LAST_PASSED, WHOLE_STEP, LastPassed, Versions
from jaxci.model import Outcome
from jaxci.results.directory import EVENTS
from jaxci.results.events import read_run, run_in
from jaxci.results.night import NIGHT, Night, read_night
from jaxci.results.run import Run
from jaxci.workflows.bisect.outcomes import failures_of_run
from jaxci.workflows.bisect.plan import BisectRequest, bisected_job, moved_to, start_directory
from jaxci.workflows.bisect.record import WHOLE_JOB, Failure, Plan, Point
from jaxci.workflows.job_command import JOBS, JobCommand, command_of_rerun, on_variant
from jaxci.workflows.nightly import state
from jaxci.workflows.nightly.planned import PlannedStep, planned_steps
from jaxci.workflows.processes import step_command
from jaxci.workflows.stored import results_in


def plan_from_results(config: Config, request: BisectRequest) -> Plan:
    assert request.logdir
    if request.job:
        raise UsageError("--logdir already says what the job is.", "Leave out what follows `--`.")
    directory = results_in(request.logdir.absolute()).resolve()
    for night_directory in (directory, directory.parent):
        if (night_directory / NIGHT).exists():
            only = None if night_directory == directory else directory.name
            return _plan_of_night(config, request, night_directory, only)
    run = read_run(directory / EVENTS)
    failures = _failures(run, directory, request.test)
    # A rerun command has the job's flags and the run's environment.
    results = [r for r in run.results() if r.rerun]
    named = [r for r in results if r.id.startswith(failures[0].test)]
    rerun = command_of_rerun((named or results)[0].rerun if results else "")
    command = bisected_job(rerun.arguments).with_variables(
        {name: text for name, text in rerun.environment.items() if name != "JAXCI_JAX_GIT_DIR"}
    )
    plan = Plan(command.arguments, Point(), Point(), start_directory(config), request.build or "")
    plan.environment, plan.failures = dict(command.environment), failures
    if failures[0].test == WHOLE_JOB:
        raise UsageError(
            f"No single test failed in {directory}, and it does not record the whole job.",
            "Name the job after `--`, with --good.",
        )
    record = LastPassed.read(directory / LAST_PASSED)
    plan = _with_ends(config, request, plan, Versions.of(run), record)
    return _with_settings_of_run(plan, run)


def _plan_of_night(config: Config, request: BisectRequest, home: Path, only: str | None) -> Plan:
    night = read_night(home)
    red = {step.name for step in night.steps if step.status and only in (None, step.name)}
    errors = []
    for step in [step for step in planned_steps(config) if step.name in red]:
        try:
            return plan_of_step(config, request, step, home, night)
        except UsageError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise UsageError(f"No step of jaxci.toml failed in {home / (only or '')}.", "Name a red night.")


def plan_of_step(
    config: Config, request: BisectRequest, step: PlannedStep, night: Path, stored: Night
) -> Plan:
    """The plan for a red step of a night, with the night's build step as its --build."""
    steps, own = planned_steps(config), step.definition
    builder = next((s.definition for s in steps if s.definition.builds), None)
    # A failed build step is bisected through a job that uses the build.
    users = [s for s in steps if s.is_job and own.name in s.definition.needs]
    users += [s for s in steps if s.is_job and s.uses_build and not s.definition.builds]
    job_step = users[0] if own.builds and users else step
    if not job_step.is_job:
        raise UsageError(
            f"The step {step.name} is not one of jaxci's {', '.join(JOBS)}.",
            "Use `git bisect run`.",
        )
    build = request.build or ""
    if builder and job_step.uses_build and not build:
        build = shlex.join(step_command(builder.jaxci) if builder.jaxci else builder.run)
    variant = job_step.variant._replace(jax=None, xla=None)
    job = bisected_job(job_step.arguments).replacing("{results}", ".")
    command = on_variant(config, job, variant)[0]
    plan = Plan(command.arguments, Point(), Point(), ".", build.replace("{results}", "{build}/.."))
    plan.environment = dict(command.environment)
    if run := run_in(night / step.name):
        failures = _failures(run, night / step.name, request.test)
        plan.failures = [failure for failure in failures if failure.test != WHOLE_JOB]
    record = LastPassed.read(state.last_passed(night, step.name))
    bad = Versions.of(run) if run else Versions(stored.commit or "")
    if builder and not own.builds and step.uses_build and stored.build not in ("", stored.name):
        # Its own build failed, so this night tested that of an earlier commit.
        builds = LastPassed.read(state.last_passed(night, builder.name)).files.get(WHOLE_STEP)
        bad = replace(bad, commit=builds[0].commit) if builds else bad
    plan = _with_ends(config, request, plan, bad, record, step)
    return _with_settings_of_run(plan, run) if run else plan


def _failures(run: Run, directory: Path, wanted: str | None) -> list[Failure]:
    if failures := failures_of_run(run, directory, wanted):
        return failures
    raise UsageError(
        f"{f'No test {wanted}' if wanted else 'Nothing'} failed in {directory}.",
        "Name a red run, and a test as its summary does.",
    )


def _with_ends(
    config: Config,
    request: BisectRequest,
    plan: Plan,
    bad: Versions,
    record: LastPassed,
    step: PlannedStep | None = None,
) -> Plan:
    if not bad.commit:
        raise UsageError("The red run was not in a git repository.", "Name the job and both ends.")
    files = [failure.test.partition("::")[0] for failure in plan.failures] or [WHOLE_STEP]
    good = next(filter(None, (record.before(file, bad) for file in files)), None)
    if not good and not request.good:
        raise UsageError(
            f"No earlier run is known in which {files[0] or 'the step'} passed.", "Give --good."
        )
    good = good or bad
    # A jax that did not change is the one in the job's own interpreter.
    names_jax = good.jax != bad.jax or bool(step and step.variant.jax)
    plan.good, plan.bad = (
        Point(v.commit, v.xla if good.xla and bad.xla else None, v.jax if names_jax else None)
        for v in (good, bad)
    )
    command = JobCommand(plan.job)
    if request.good:
        plan.good = moved_to(config, command, plan.good, request.over, request.good)
    if request.bad:
        plan.bad = moved_to(config, command, plan.bad, request.over, request.bad)
    return plan


def _with_settings_of_run(plan: Plan, run: Run) -> Plan:
    """Adds what the red run had and its rerun commands leave out."""
    if plan.bad.xla and run.context.software.get("xla_patches") == "none applied":
        plan.environment["JAXCI_XLA_APPLY_PATCHES"] = "0"
    # Only a golden list makes a test that is gone a failure.
    is_missing = any(f.cause.startswith(Outcome.NOT_RUN.words) for f in plan.failures)
    if is_missing and run.suite and run.suite.golden:
        plan.job = JobCommand(plan.job).with_options(f"--expected={run.suite.golden}").arguments
    return plan
