"""What the rank runner is to start, and the environment of each rank."""

import json
import os
import sys
from typing import NamedTuple

from ..lease_spec import LeaseSpec
from ..ledger import Lease
from ..visibility import Visibility

# Whom the runner works for: `jaxci exec` on this machine or on another node, Bazel, or a suite.
COMMAND, NODE, BAZEL, SUITE = "command", "node", "bazel", "suite"
LOOPBACK = "127.0.0.1"
_STANDALONE = os.path.dirname(os.path.dirname(__file__))
_START = (
    "import sys; sys.path.append(sys.argv[1]); from standalone.ranks.runner import main; "
    "main(sys.argv[2], sys.argv[3:])"
)


class RankPlan(NamedTuple):
    mode: str
    visibility: tuple[str, str, dict[str, str | None]]
    ids: list[list[str]]  # The devices of each rank on this machine.
    selectors: list[list[str]]
    total: int  # The ranks of all machines.
    first: int = 0  # The number of this machine's first rank.
    timeout: float | None = None
    logdir: str = ""

    @classmethod
    def of(cls, mode: str, spec: LeaseSpec, lease: Lease) -> "RankPlan":
        """Divides a lease among its ranks."""
        shares, size = spec.granted(lease), spec.count // spec.ranks
        parts = [shares[rank * size : (rank + 1) * size] for rank in range(spec.ranks)]
        accelerator, platform, variables = spec.visibility.fields()
        # The others are the same for every rank, and the lease has already set them.
        own = {name: text for name, text in variables.items() if "{selectors}" in (text or "")}
        ids = [[share.id for share in part] for part in parts]
        selectors = [[share.selector for share in part] for part in parts]
        return cls(mode, (accelerator, platform, own), ids, selectors, spec.ranks)

    @property
    def local_ranks(self) -> range:
        return range(self.first, self.first + len(self.ids))

    def runner_command(self, command: list[str]) -> list[str]:
        python, package = os.path.realpath(sys.executable), os.path.dirname(_STANDALONE)
        return [python, "-I", "-S", "-c", _START, package, json.dumps(self), *command]

    def environment(self, rank: int, coordinator: str, leased: dict[str, str]) -> dict[str, str]:
        """`leased` is the environment of the whole lease. `coordinator` is a host and a port."""
        local = rank - self.first
        ids, selectors = self.ids[local], self.selectors[local]
        result = Visibility(*self.visibility).apply(leased, ids, selectors, alone=True)
        result |= {
            "JAXCI_RANK": str(rank),
            "JAXCI_PROCESSES": str(self.total),
            "JAX_COORDINATOR_ADDRESS": coordinator,
            "JAX_COORDINATOR_BIND_ADDRESS": coordinator,
            "JAX_LOCAL_DEVICE_IDS": ",".join(map(str, range(len(ids)))),
            # JAX takes its rank only from a cluster that it detects. It tries Open MPI first, so
            # these also hold inside a Slurm job or a Kubernetes pod.
            "OMPI_MCA_orte_hnp_uri": f"0.0;tcp://{coordinator}",
            "OMPI_COMM_WORLD_SIZE": str(self.total),
            "OMPI_COMM_WORLD_RANK": str(rank),
            "OMPI_COMM_WORLD_LOCAL_RANK": str(local),
        }
        result.setdefault("PYTHONUNBUFFERED", "1")  # A rank that is killed flushes nothing.
        if self.mode != NODE:
            result.setdefault("NCCL_SOCKET_IFNAME", "lo")
        return result | _python_hook(leased) | _without_proxy(coordinator, leased)


def _python_hook(environment: dict[str, str]) -> dict[str, str]:
    hook = f"{_STANDALONE}/test_hook"
    # An outer jaxci may have put its own copy there.
    ours = ("", hook, environment.get("JAXCI_TEST_HOOK"))
    others = [entry for entry in environment.get("PYTHONPATH", "").split(":") if entry not in ours]
    return {"JAXCI_TEST_HOOK": hook, "PYTHONPATH": ":".join([hook, *others])}


def _without_proxy(coordinator: str, environment: dict[str, str]) -> dict[str, str]:
    """gRPC would ask a web proxy for the coordinator, even on this machine."""
    if not any(map(environment.get, ("grpc_proxy", "https_proxy", "http_proxy"))):
        return {}
    direct = environment.get("no_grpc_proxy") or environment.get("no_proxy")
    return {"no_grpc_proxy": ",".join(filter(None, (direct, coordinator.rpartition(":")[0])))}
