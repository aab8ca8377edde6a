"""The rank runner's entry point."""

import json
import signal

from .. import linux
from ..supervisor import say
from .group import LocalRanks, reserve_port
from .output import LabelledOutput
from .plan import BAZEL, LOOPBACK, NODE, SUITE, RankPlan
from .supervision import Supervision, block_signals

COMMAND_GRACE_SECONDS = 10.0
_MACHINE_ERROR = 36 << 8


def main(encoded_plan: str, command: list[str]) -> None:
    block_signals()
    plan, environment = RankPlan(*json.loads(encoded_plan)), linux.original_environment()
    try:
        status = _run(plan, command, environment)
    except BrokenPipeError:
        status = signal.SIGPIPE
    except OSError as error:
        say(f"error: cannot run the ranks of {command[0]}: {error}. Run `jaxci doctor`.")
        status = _MACHINE_ERROR
    linux.exit_like(status)


def _run(plan: RankPlan, command: list[str], leased: dict[str, str]) -> int:
    # Each mode's module is imported only when it is needed, since every test waits for this.
    if plan.mode == NODE:
        from .node import serve_node

        return serve_node(plan, command, leased)
    coordinator = f"{LOOPBACK}:{reserve_port(leased)}"
    environments = [plan.environment(rank, coordinator, leased) for rank in plan.local_ranks]
    output = LabelledOutput(plan.logdir)
    ranks = LocalRanks(plan.total, output.write)
    try:
        if plan.mode == BAZEL:
            from .bazel_test import run_bazel_test

            return run_bazel_test(ranks, command, environments)
        if plan.mode == SUITE:
            from .suite_worker import RankedWorker

            return RankedWorker(ranks, output, command, environments).run()
        for rank, environment in enumerate(environments):
            ranks.start(rank, command, environment, {})
        return Supervision(ranks, COMMAND_GRACE_SECONDS, plan.timeout).run()
    finally:
        output.end_lines()
