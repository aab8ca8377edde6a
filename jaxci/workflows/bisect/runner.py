"""Runs a bisection's job on one variant: check out, build, run, and read the outcomes."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.bench.comparison import Comparison
from jaxci.config.load import Config
from jaxci.errors import MachineError, UsageError
from jaxci.host.listener import Listener, listening, notify
from jaxci.model import Waiver
from jaxci.results.envelope import Result, Variant
from jaxci.results.exit_codes import Exit
from jaxci.results.run import Run
from jaxci.workflows.bisect import outcomes, xla
from jaxci.workflows.bisect.checkout import Checkout
from jaxci.workflows.bisect.record import PASS, WHOLE_JOB, Failure, JobRun, Plan, Point
from jaxci.workflows.job_command import JobCommand, base_python, mismatch, on_variant
from jaxci.workflows.processes import (
    TIMED_OUT,
    StepProcesses,
    last_error,
    step_command,
    step_environment,
)
from jaxci.workflows.stored import stored_result
from jaxci.workspace.xla_override import variables_for_tree

BUILD_PLACEHOLDER = "{build}"
_TRIES = 3  # Of a step that the machine or the network spoils.
_KILLED = (128 + 9, 128 + 15)
MACHINE_FAULTS = (Exit.MACHINE, Exit.REMOTE, Exit.INTERRUPTED, *_KILLED)


class OutOfTime(Exception):
    """The time budget ran out during a step."""


class BackendFault(MachineError):
    """The backend did not start, which the machine or the commit under test can be to blame for."""


class _Side(NamedTuple):
    """A variant that is ready to run."""

    command: JobCommand
    cwd: Path
    variant: Variant = Variant()
    patches: Sequence[str] = ()
    unbuilt: str = ""  # The cause, if --build failed or the commit's files cannot be used.


class StepRunner:
    def __init__(
        self,
        config: Config,
        plan: Plan,
        checkout: Checkout,
        processes: StepProcesses,
        time_left: Callable[[], float],
    ) -> None:
        self._config, self._plan = config, plan
        self._checkout, self._processes, self._time_left = checkout, processes, time_left
        self._job = JobCommand(plan.job, plan.environment)

    def run(
        self, point: Point, directory: Path, failures: Sequence[Failure], narrow: bool, count: int
    ) -> JobRun:
        """Runs the job at a point, with `count` attempts of each test.

        With `narrow`, only the tests of `failures` run. With no `failures`, it looks for some.
        """
        for tries_left in reversed(range(_TRIES)):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            try:
                return self._run_once(point, directory, failures, narrow, count)
            except MachineError as fault:
                if not tries_left:
                    raise
                notify(f"the machine is at fault, so the step runs again: {fault.problem}")
        raise AssertionError

    def _run_once(
        self, point: Point, directory: Path, failures: Sequence[Failure], narrow: bool, count: int
    ) -> JobRun:
        record, log = JobRun(point, narrowed=narrow), directory / "job.log"
        command = self._narrowed(failures, count) if narrow else self._job
        side = self._prepare(point, command, directory)
        record.patches = list(side.patches)
        if side.unbuilt:
            return failed_as_a_whole(record, side.unbuilt)
        if self._plan.build and failures and all(map(_is_build_failure, failures)):
            record.outcomes = {WHOLE_JOB: [PASS]}
            return record
        if self._job.name == "bench":
            side = self._against_good_end(side, point, directory)
        command = side.command.with_results(directory)
        status = self._start(step_command(command.arguments), command, side.cwd, log)
        result = stored_result(directory)
        if status in MACHINE_FAULTS:
            reason = result.problems[0].text if result and result.problems else last_error(log)
            is_backend = "smoke test" in reason or "The plugin" in reason
            kind = BackendFault if is_backend else MachineError
            problem, _, advice = reason.partition("\n")
            raise kind(problem, f"{advice} Its output is in {log}.".strip())
        if result and (wrong := mismatch(side.variant, result.context)):
            raise UsageError(wrong, "Take that package off PYTHONPATH.")
        if result:
            return self._read(record, result, directory, failures, count)
        if status == Exit.SUCCESS:  # A build, which has no result.
            record.outcomes = {WHOLE_JOB: [PASS]}
        elif status == Exit.BUILD_FAILED:
            return failed_as_a_whole(record, outcomes.cause_of_build(log))
        else:
            record.problem = last_error(log).partition("\n")[0]
        return record

    def _read(
        self,
        record: JobRun,
        result: Result[Any],
        directory: Path,
        failures: Sequence[Failure],
        count: int,
    ) -> JobRun:
        details = result.details
        if isinstance(details, Comparison):
            record.outcomes = outcomes.outcomes_of_comparison(details) | {WHOLE_JOB: [PASS]}
            record.failures = [Failure(n, c[0]) for n, c in record.outcomes.items() if c != [PASS]]
            record.problem = "the comparison was inconclusive, or lacks the benchmark"
            return record
        assert isinstance(details, Run)
        self._checkout.require_own_code(details, bool(self._plan.build))
        if not failures:
            failures = record.failures = outcomes.failures_of_run(
                details, directory, self._plan.test
            )
        record.outcomes = outcomes.outcomes_of_run(details, directory, failures, count)
        if details.compilation:  # Compiling again would give the same.
            record.outcomes = {id: causes[-1:] * count for id, causes in record.outcomes.items()}
        record.problem = outcomes.problem_of_run(details, directory)
        return record

    def _narrowed(self, failures: Sequence[Failure], count: int) -> JobCommand:
        selectors = dict.fromkeys(failure.selector for failure in failures)
        command = self._job.without(options=["--shard", "--only"])
        command = command.with_options(*(f"--only={selector}" for selector in selectors))
        if command.name == "test":
            return command.with_passed(f"--runs_per_test={count}")
        return command.with_options(f"--attempts={count}") if command.name == "suite" else command

    def _prepare(self, point: Point, command: JobCommand, directory: Path) -> _Side:
        plan, checkout = self._plan, self._checkout
        try:
            earlier = []
            if point.patches_of:
                earlier = xla.patches_of(checkout.switch_to(Point(point.patches_of)))
            config = checkout.switch_to(point)
            patched = xla.patched_xla(config, point.xla, earlier) if point.xla else None
        except UsageError as error:  # Such as a jaxci.toml that this commit broke.
            return _Side(command, checkout.tree, unbuilt=error.problem)
        places = ("JAXCI_JAX_GIT_DIR", "JAXCI_BAZEL_OUTPUT_BASE")
        command = command.with_variables({name: config.environment[name] for name in places})
        command, variant = self._with_interpreter(command, point)
        xla_variables = variables_for_tree(patched.tree) if patched else {}
        side = _Side(command, config.cwd, variant, patched.patches if patched else ())
        if plan.build:
            cache = checkout.build_cache(point)
            given = {k: v for k, v in self._config.environment.items() if BUILD_PLACEHOLDER in v}
            command = command.with_variables({**given, "JAXCI_OUTPUT_DIR": str(cache.output)})
            command = command.replacing(BUILD_PLACEHOLDER, str(cache.output))
            builder = command.with_variables(xla_variables)
            if unbuilt := self._build(point, builder, config.cwd, directory / "job.log"):
                return side._replace(unbuilt=unbuilt)
        if command.name != "suite":  # A suite gets its XLA through what --build made.
            command = command.with_variables(xla_variables)
        if command.name == "test":
            command = command.with_passed("--nocache_test_results")
        if command.name == "compile":  # A program that needs a GPU would make each step exit 36.
            command = command.with_variables({"JAXCI_ALLOW": Waiver.NEEDS_GPU})
        return side._replace(command=checkout.relocated(command, bool(plan.build)))

    def _with_interpreter(self, command: JobCommand, point: Point) -> tuple[JobCommand, Variant]:
        """An interpreter in the user's tree is not in the copy, so it is named by its full path."""
        config = self._config
        if command.uses_interpreter and (command.option("--python") or config.settings.python):
            python = base_python(config, command)
            command = command.without(options=["--python"]).with_options(f"--python={python}")
        return on_variant(config, command, Variant(jax=point.jax))

    def _build(self, point: Point, command: JobCommand, cwd: Path, log: Path) -> str:
        """Runs --build unless this variant has been built. Returns the cause of its failure."""
        cache = self._checkout.build_cache(point)
        if cache.in_tree.exists():
            self._checkout.restore_build(cache)
            return ""
        shutil.rmtree(cache.directory, ignore_errors=True)
        cache.output.mkdir(parents=True)
        script = self._plan.build.replace(BUILD_PLACEHOLDER, str(cache.output))
        if python := command.option("--python"):
            command = command.with_variables({"JAXCI_PYTHON": python})
        status = self._start(["sh", "-c", script], command, cwd, log)
        if status in MACHINE_FAULTS:
            problem = f"--build ended with {status}: {last_error(log)}"
            raise MachineError(problem, f"Its output is in {log}.")
        if status:
            return outcomes.cause_of_build(log)
        self._checkout.keep_build(cache)
        return ""

    def _against_good_end(self, head: _Side, point: Point, directory: Path) -> _Side:
        """Turns a benchmark job into a paired comparison, which makes its own two checkouts."""
        base = self._prepare(self._plan.good, self._job, directory)
        command = as_comparison(self._job).with_options("--aa")
        for name, side, at in (("base", base, self._plan.good), ("head", head, point)):
            variables = side.command.environment.items()
            options = [f"--{name}-env={k}={v}" for k, v in variables if self._is_of_variant(k)]
            options += [f"--{name}={at.commit}"] if at.commit else []
            if at.jax:
                options.append(f"--{name}-python={side.command.option('--python')}")
            command = command.with_options(*options)
        return head._replace(command=command, cwd=self._config.started_in)

    def _is_of_variant(self, variable: str) -> bool:
        is_for_build = BUILD_PLACEHOLDER in self._config.environment.get(variable, "")
        is_named = is_for_build or variable in self._plan.environment
        return is_named or variable.startswith(("JAXCI_XLA_", "JAXCI_OUTPUT_DIR"))

    def _start(self, words: Sequence[str], command: JobCommand, cwd: Path, log: Path) -> int:
        environment = step_environment({**self._config.environment, **command.environment})
        with listening(Listener()):  # Its output is in the log, and would bury the search's.
            status = self._processes.run(words, environment, cwd, log, self._time_left())
        if status == TIMED_OUT and self._time_left() <= 0:
            raise OutOfTime
        return status


def as_comparison(job: JobCommand) -> JobCommand:
    """A benchmark job as `bench ab`, without its sides."""
    words = job.without(options=["--processes", "--base", "--head"]).arguments[1:]
    return JobCommand(("bench", "ab", *(words[1:] if words[:1] in (("run",), ("ab",)) else words)))


def _is_build_failure(failure: Failure) -> bool:
    return failure.cause.startswith(outcomes.BUILD_FAILED)


def failed_as_a_whole(record: JobRun, cause: str) -> JobRun:
    record.outcomes, record.problem = {WHOLE_JOB: [cause]}, cause
    record.failures = [Failure(WHOLE_JOB, cause)]
    return record
