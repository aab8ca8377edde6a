"""Bisects a night's red steps, for as long as `nightly.bisect_budget` allows."""

import time
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import JaxciError
from jaxci.host.listener import current_listener
from jaxci.results.exit_codes import Exit
from jaxci.results.night import Culprit, Night
from jaxci.workflows.bisect.job import run_bisection
from jaxci.workflows.bisect.plan import BisectRequest
from jaxci.workflows.bisect.record import WHOLE_JOB
from jaxci.workflows.bisect.red_run import plan_of_step
from jaxci.workflows.bisect.report import answer_of
from jaxci.workflows.bisect.runner import MACHINE_FAULTS
from jaxci.workflows.nightly.planned import PlannedStep, planned_steps
from jaxci.workflows.processes import TIMED_OUT

BISECTIONS = "bisect"  # In a step's directory.


def add_culprits(config: Config, night: Night, earlier: Night | None, directory: Path) -> None:
    """The steps that were green last night go first, since their culprit is not known yet."""
    deadline = time.monotonic() + config.project.nightly.bisect_budget
    statuses = {step.name: step.status for step in night.steps}
    was_red = {step.name for step in earlier.steps if step.status} if earlier else set()
    steps = [s for s in planned_steps(config) if _may_have_culprit(s, statuses.get(s.name))]
    for step in sorted(steps, key=lambda step: step.name in was_red):
        if (seconds := deadline - time.monotonic()) <= 0:
            night.notes.append(f"{step.name} was not bisected: the time budget ran out.")
            continue
        current_listener().section(f"nightly: bisecting {step.name}")
        try:
            _bisect(config, night, step, directory, seconds)
        except JaxciError as error:
            night.notes.append(f"{step.name} was not bisected: {error.problem}")
        current_listener().section(None)


def _may_have_culprit(step: PlannedStep, status: int | None) -> bool:
    """No commit explains a fault of the machine or of the set-up."""
    if step.definition.builds and step.definition.run:  # Its codes are its own: make fails with 2.
        return status not in (None, Exit.SUCCESS, TIMED_OUT, *MACHINE_FAULTS)
    return status in (Exit.TESTS_FAILED, Exit.BUILD_FAILED)


def _bisect(
    config: Config, night: Night, step: PlannedStep, directory: Path, seconds: float
) -> None:
    results = f"{step.name}/{BISECTIONS}"
    request = BisectRequest(budget=seconds, results_dir=directory / results)
    plan = plan_of_step(config, request, step, directory, night)
    bisection = run_bisection(config, request._replace(plan=plan)).details
    night.culprits += [
        Culprit(
            step.name,
            finding.answer.culprit,
            answer_of(finding.answer, 12),
            finding.cause,
            [test for test in finding.tests if test != WHOLE_JOB],
            " && ".join(finding.answer.repeat),
            results,
        )
        for finding in bisection.findings
    ]
    remarks = [*(problem.text for problem in bisection.problems), *bisection.notes]
    night.notes += [f"Bisecting {step.name}: {remark}" for remark in remarks]
