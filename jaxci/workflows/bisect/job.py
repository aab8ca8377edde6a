"""`jaxci bisect`: plan, find the failures, search for each one's culprit, and report."""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from jaxci.config.load import Config, load_config
from jaxci.errors import JaxciError, UsageError
from jaxci.host.listener import notify
from jaxci.host.run_environment import with_recorded
from jaxci.host.stored import read_stored
from jaxci.job.contract import job
from jaxci.model import Cause, Problem
from jaxci.redaction import redacted, redacted_arguments, redacted_variables
from jaxci.results.directory import fresh_results
from jaxci.results.envelope import Result
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.text import plural
from jaxci.workflows.bisect import report
from jaxci.workflows.bisect.checkout import Checkout
from jaxci.workflows.bisect.investigation import Investigation
from jaxci.workflows.bisect.plan import BisectRequest, history_between, plan_from_flags
from jaxci.workflows.bisect.record import JOURNAL, Bisection, Journal, Plan
from jaxci.workflows.bisect.red_run import plan_from_results
from jaxci.workflows.bisect.runner import OutOfTime, StepRunner
from jaxci.workflows.bisect.session import RunJournal
from jaxci.workflows.job_command import JobCommand
from jaxci.workflows.processes import StepProcesses


@job
def run_bisection(config: Config, request: BisectRequest) -> Result[Bisection]:
    directory = (request.results_dir or config.root / DEFAULT_RESULTS / "bisect").absolute()
    plan, journal = _plan_and_journal(config, request, directory)
    config = _for_steps(config, plan)
    history = history_between(config, plan, plan.good, plan.bad)
    candidates = plural(len(history.candidates), "candidate")
    notify(f"bisecting `jaxci {JobCommand(plan.job).text()}`: {candidates}")
    checkout = Checkout(config, directory)
    with (
        fresh_results(directory, request.resume) as results,
        checkout.locked(),
        StepProcesses() as processes,
    ):
        if not request.results_dir:
            results.rewrite(".gitignore", "*\n")
        if not request.resume:
            checkout.forget_builds()
        runner = StepRunner(config, plan, checkout, processes, _countdown(request.budget))
        runs = RunJournal(journal, plan.good, results, runner)
        investigation = Investigation(plan, history, runs, checkout)
        try:
            investigation.run()
            checkout.forget_builds()
        except OutOfTime:
            investigation.stop("The time budget ran out. `jaxci bisect --resume` continues it.")
        except KeyboardInterrupt:
            investigation.stop("It was interrupted. `jaxci bisect --resume` continues it.", True)
        except JaxciError as error:
            is_usage = isinstance(error, UsageError)
            advice = "" if is_usage else "Then `jaxci bisect --resume` continues it."
            investigation.problems.append(Problem(Cause(error.cause), f"{error} {advice}".strip()))
            investigation.stop("The search stopped early.")
        bisection = investigation.bisection()
        report.write_reports(bisection, results)
        checkout.shut_down_bazel()
    return report.result_of(bisection, directory)


def _plan_and_journal(
    config: Config, request: BisectRequest, directory: Path
) -> tuple[Plan, Journal]:
    """The plan to run, and the journal. The journal's copy of the plan has no credentials."""
    if request.logdir and request.logdir.resolve() == directory.resolve():
        raise UsageError("The bisection would overwrite the red run.", "Change --results-dir.")
    plan = request.plan or (plan_from_results(config, request) if request.logdir else None)
    if not plan and (request.job or request.good or not request.resume):
        plan = plan_from_flags(config, request)
    if not request.resume:
        assert plan
        return plan, Journal(_redacted(plan), lacks_secrets=_redacted(plan) != plan)
    if not (directory / JOURNAL).exists():
        raise UsageError(f"{directory} holds no bisection to resume.", "Leave out --resume.")
    journal = read_stored(directory / JOURNAL, Journal, "Leave out --resume.")
    if plan and _redacted(plan) != journal.plan:
        raise UsageError(
            "The bisection to resume had another job or other ends.",
            "Give only --resume, or leave it out to start again.",
        )
    if not plan and journal.lacks_secrets:
        raise UsageError(
            "The job to resume has credentials, which were not stored.",
            "Give the whole command again, with --resume.",
        )
    return plan or journal.plan, journal


def _redacted(plan: Plan) -> Plan:
    job, environment = tuple(redacted_arguments(plan.job)), redacted_variables(plan.environment)
    return replace(plan, job=job, build=redacted(plan.build), environment=environment)


def _for_steps(config: Config, plan: Plan) -> Config:
    """The configuration in the job's directory, with the variables that the red run had."""
    environment = with_recorded({**config.environment, **plan.environment})
    if plan.bad.xla:  # The search names XLA's commits itself.
        environment = {**environment, "JAXCI_XLA_COMMIT": "", "JAXCI_CLONE_MAIN_XLA": "0"}
    directory = config.root / plan.directory
    return load_config(environment, directory)._replace(program=config.program)


def _countdown(seconds: float | None) -> Callable[[], float]:
    end = time.monotonic() + (seconds or float("inf"))
    return lambda: end - time.monotonic()
