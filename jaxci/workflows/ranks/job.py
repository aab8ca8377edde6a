"""Chooses where the ranks of a command run, and ends this process the way they do."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.files import write_atomically
from jaxci.model import Need
from jaxci.standalone import linux
from jaxci.standalone.ranks.output import LabelledOutput, log_path
from jaxci.standalone.ranks.plan import COMMAND, RankPlan
from jaxci.standalone.ranks.runner import COMMAND_GRACE_SECONDS
from jaxci.standalone.ranks.supervision import Supervision, block_signals
from jaxci.workflows.leased_command import LeasedCommand
from jaxci.workflows.ranks.srun import SrunRanks, nodes_to_use


class RanksRequest(NamedTuple):
    need: Need
    command: Sequence[str]
    timeout: float | None = None
    logdir: Path | None = None


def run_ranks(config: Config, request: RanksRequest) -> None:
    """Runs the ranks, and ends this process with their status."""
    assert request.need.processes
    if nodes := min(nodes_to_use(config.environment), request.need.processes):
        linux.exit_like(_run_on_nodes(config, request, nodes))
    leased, logdir = LeasedCommand(config, request.need, request.command), _fresh_logs(request)
    lease = leased.acquire()
    plan = RankPlan.of(COMMAND, leased.spec, lease)._replace(timeout=request.timeout, logdir=logdir)
    leased.run(lease, plan.runner_command(list(request.command)))


def _run_on_nodes(config: Config, request: RanksRequest, nodes: int) -> int:
    output = LabelledOutput(_fresh_logs(request))
    try:
        with SrunRanks(config.environment, request.need, request.command, nodes, output) as ranks:
            block_signals()
            supervision = Supervision(ranks, COMMAND_GRACE_SECONDS, request.timeout)
            status = supervision.run()
            if supervision.cause:
                ranks.require_all_exits()
        output.end_lines()
    except BrokenPipeError:
        return signal.SIGPIPE
    return status


def _fresh_logs(request: RanksRequest) -> str:
    if not request.logdir:
        return ""
    try:
        request.logdir.mkdir(parents=True, exist_ok=True)
        for old in request.logdir.glob("rank-*.log"):
            if old.stem.removeprefix("rank-").isdigit():  # Of an earlier run with more ranks too.
                old.unlink()
        for rank in range(request.need.processes or 0):
            write_atomically(Path(log_path(str(request.logdir), rank)), "")
    except OSError as error:
        raise UsageError(
            f"Cannot write logs to {request.logdir}: {error.strerror}.", "Give another --logdir."
        ) from None
    return str(request.logdir.absolute())
