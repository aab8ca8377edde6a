"""What srun starts on each node: leases that node's devices, and then runs its ranks."""

import sys
from collections.abc import Sequence

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.lockdir import ledger_path
from jaxci.devices.ranks import cannot_join
from jaxci.errors import JaxciError
from jaxci.model import Need
from jaxci.standalone.ledger import Lease, Ledger
from jaxci.standalone.ranks import node as protocol
from jaxci.standalone.ranks.plan import NODE, RankPlan
from jaxci.workflows.leased_command import LeasedCommand


class _Busy(Exception):
    pass


def ranks_of_node(node: int, nodes: int, processes: int) -> range:
    """Neighbouring ranks share a node, and the first nodes take any that are left over."""
    each, extra = divmod(processes, nodes)
    first = node * each + min(node, extra)
    return range(first, first + each + (node < extra))


def run_node(config: Config, need: Need, nodes: int, command: Sequence[str]) -> None:
    """Leases this node's devices and runs its ranks. It ends this process."""
    assert need.processes
    node = protocol.node_number(dict(config.environment))
    name = config.environment.get("SLURMD_NODENAME", "")
    ranks = ranks_of_node(node, nodes, need.processes)
    try:
        leased = LeasedCommand(config, replace(need, processes=len(ranks)), command)
        if need.processes > 1 and leased.pool.vendor.one_or_all:
            raise cannot_join(leased.pool)
    except JaxciError as error:
        texts = [text.encode("ascii", "replace").decode() for text in (error.problem, error.advice)]
        protocol.report(node, protocol.REFUSED, name, *(t[: protocol.MAX_TEXT // 2] for t in texts))
        sys.exit(0)
    lease = _lease_with_the_others(config, leased, node, name)
    plan = RankPlan.of(NODE, leased.spec, lease)._replace(total=need.processes, first=ranks.start)
    leased.run(lease, plan.runner_command(list(command)))


def _lease_with_the_others(config: Config, leased: LeasedCommand, node: int, name: str) -> Lease:
    """While one node waits for its devices the others hold none, so two jobs cannot deadlock."""
    lease = None
    while True:
        order, *arguments = protocol.read_order()
        if order == protocol.GO and lease:
            return lease
        if order == protocol.LEASE:
            lease = lease or _lease_if_free(config, leased)
            protocol.report(node, protocol.LEASED if lease else protocol.BUSY, name)
        elif order == protocol.WAIT and arguments == [node]:
            lease = leased.ledger.acquire(leased.request)
            protocol.report(node, protocol.LEASED, name)
        elif order == protocol.WAIT:
            if lease:
                leased.ledger.release(lease)
            lease = None
        else:
            sys.exit(0)


def _lease_if_free(config: Config, leased: LeasedCommand) -> Lease | None:
    def give_up(notice: str) -> None:
        raise _Busy

    ledger = Ledger(str(ledger_path(config.settings.lock_dir)), give_up)
    try:
        return ledger.acquire(leased.request, "busy")
    except _Busy:
        return None
    finally:
        ledger.close()
