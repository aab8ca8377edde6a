"""`jaxci exec`: any command under a lease."""

import os
import signal
from collections.abc import Sequence

from jaxci.config.load import Config
from jaxci.devices.lockdir import open_ledger, owner_name
from jaxci.devices.pool import open_pool
from jaxci.devices.ranks import lease_spec
from jaxci.host.listener import notify
from jaxci.model import Accelerator, Need
from jaxci.standalone.ledger import Lease
from jaxci.standalone.supervisor import Supervisor


def _xla_variables(config: Config) -> dict[str, str]:
    if not config.settings.names_xla:
        return {}
    from jaxci.workspace.xla_override import variables_for_children

    return variables_for_children(config)


class LeasedCommand:
    """Finds the devices for a command. Raises MachineError if this machine never has them."""

    def __init__(self, config: Config, need: Need, command: Sequence[str]) -> None:
        self._environment = {**config.environment, **_xla_variables(config)}
        self.ledger = open_ledger(config.settings.lock_dir)
        self.pool = pool = open_pool(config, self.ledger, probed=True)
        for notice in pool.inventory.warnings():
            notify(notice)
        if pool.inventory.accelerator is Accelerator.SIMULATED and not config.settings.accelerator:
            notify("using simulated devices: XLA on the CPU, no real accelerator")
        self.spec = lease_spec(pool, need)
        # Only the program's name: everyone can read this, and arguments can hold secrets.
        self.request = self.spec.request(f"{owner_name()} {os.path.basename(command[0])}")

    def acquire(self) -> Lease:
        notice = f"waiting for devices ({self.spec.need}); `jaxci doctor` shows who holds them"
        return self.ledger.acquire(self.request, notice)

    def run(self, lease: Lease, command: Sequence[str]) -> None:
        """Never returns: this process ends the way the command does."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        environment = self.spec.environment(lease, self._environment)
        Supervisor(self.ledger, lease).run(list(command), environment)


def run_leased(config: Config, need: Need, command: Sequence[str]) -> None:
    """Never returns."""
    leased = LeasedCommand(config, need, command)
    leased.run(leased.acquire(), command)
