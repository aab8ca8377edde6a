"""`jaxci exec`: any command under a lease."""

import os
import signal
from collections.abc import Sequence

from jaxci.config.load import Config
from jaxci.devices.lockdir import open_ledger, owner_name
from jaxci.devices.pool import open_pool
from jaxci.host.listener import notify
from jaxci.model import Accelerator, Need
from jaxci.standalone.supervisor import Supervisor


def _xla_variables(config: Config) -> dict[str, str]:
    if not config.settings.names_xla:
        return {}
    from jaxci.workspace.xla_override import variables_for_children

    return variables_for_children(config)


def run_leased(config: Config, need: Need, command: Sequence[str]) -> None:
    """Never returns: this process ends the way the command does."""
    environment = {**config.environment, **_xla_variables(config)}
    ledger = open_ledger(config.settings.lock_dir)
    pool = open_pool(config, ledger, probed=True)
    for notice in pool.inventory.warnings():
        notify(notice)
    if pool.inventory.accelerator is Accelerator.SIMULATED and not config.settings.accelerator:
        notify("using simulated devices: XLA on the CPU, no real accelerator")
    spec = pool.spec_for(need)
    # Only the program's name: everyone can read this, and arguments can hold secrets.
    request = spec.request(f"{owner_name()} {os.path.basename(command[0])}")
    notice = f"waiting for devices ({need}); `jaxci doctor` shows who holds them"
    lease = ledger.acquire(request, notice)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Supervisor(ledger, lease).run(list(command), spec.environment(lease, environment))
