"""`jaxci reduce`: runs a failed test again to capture its program, and stores the smallest form."""

import os
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import MachineError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import write_atomically
from jaxci.host.stored import read_stored
from jaxci.results.directory import EVENTS
from jaxci.results.events import read_run, run_in
from jaxci.results.exit_codes import Exit
from jaxci.results.matching import is_named
from jaxci.results.reduction import REDUCED, REDUCTION, REPRODUCER, Reduction
from jaxci.results.run import Run, TestResult
from jaxci.workflows.job_command import command_of_rerun
from jaxci.workflows.processes import StepProcesses, last_error, step_command, step_environment


class ReduceRequest(NamedTuple):
    """The options of `jaxci reduce`, which has their descriptions."""

    test: str
    logdir: Path
    output: Path
    budget: float = 600


def reduce_test(config: Config, request: ReduceRequest) -> Reduction:
    failure = _failure(read_run(request.logdir / EVENTS), request)
    _check_output(request.output)
    with Cache(config.settings.cache_dir).scratch() as scratch, StepProcesses() as processes:
        results, log = scratch / "results", scratch / "job.log"
        command = command_of_rerun(failure.rerun).with_results(results)
        command = command.with_options(f"--reduce-in={scratch}", f"--reduce-for={request.budget}")
        environment = step_environment({**config.environment, **command.environment})
        words = step_command(command.arguments)
        status = processes.run(words, environment, config.started_in, log, float("inf"))
        if not (scratch / REDUCTION).exists():
            raise _why_not(failure, run_in(results), status, log)
        request.output.mkdir(parents=True, exist_ok=True)
        for name in REPRODUCER:
            write_atomically(request.output / name, (scratch / REDUCED / name).read_bytes())
        return read_stored(scratch / REDUCTION, Reduction, "Run it again.")


def _failure(run: Run, request: ReduceRequest) -> TestResult:
    if not run.suite:
        raise UsageError(
            f"{request.logdir} holds no suite run.", "Run the test with `jaxci suite`."
        )
    failed = [r for r in run.results() if r.outcome.is_failure and r.id != r.planned.test]
    named = [r for r in failed if r.id == request.test]
    named = named or [r for r in failed if is_named(r.id, request.test)]
    if not named:
        raise UsageError(
            f"No test {request.test} failed in {request.logdir}.",
            "`jaxci triage` lists some that did.",
        )
    if named[1:]:
        raise UsageError(
            f"{len(named)} failed tests match {request.test}.", f"Name one, such as {named[0].id}."
        )
    return named[0]


def _check_output(output: Path) -> None:
    """Only an earlier reproducer is replaced."""
    script = output / "run.py"
    is_earlier = script.is_file() and b"Runs module.mlir on inputs.npz" in script.read_bytes()
    taken = [name for name in REPRODUCER if os.path.lexists(output / name)]
    if taken and not is_earlier:
        raise UsageError(
            f"{output / taken[0]} exists, and jaxci did not write it.", "Choose another --output."
        )


def _why_not(failure: TestResult, run: Run | None, status: int, log: Path) -> BaseException:
    if status == Exit.INTERRUPTED:
        return KeyboardInterrupt()
    if status not in (Exit.SUCCESS, Exit.TESTS_FAILED, Exit.NOTHING_RAN):
        reason = run.problems[0].text if run and run.problems else last_error(log)
        problem, _, advice = reason.partition("\n")
        kind = UsageError if status == Exit.USAGE else MachineError
        return kind(problem, advice or "Run this where the suite ran.")
    if status != Exit.TESTS_FAILED:
        return UsageError(
            f"{failure.id} does not fail now, by itself.",
            "It may be fixed, be flaky, or depend on other tests.",
        )
    return UsageError(
        f"{failure.id} fails, but none of its programs does by itself or differs from the CPU's.",
        "The fault may be in tracing, a transfer, a callback or a program on several devices, or "
        "be within the tolerance of its dtype. Start from the test's log.",
    )
