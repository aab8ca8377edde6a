"""Probes the devices that tests crashed or hung on, and takes failed ones out of the run."""

from jaxci.config.load import Config
from jaxci.devices.health import probe
from jaxci.devices.session import Session
from jaxci.host.listener import Progress
from jaxci.model import Cause, Inventory, Problem
from jaxci.results.events import Recorder


class Quarantine:
    def __init__(
        self,
        config: Config,
        inventory: Inventory,
        session: Session,
        recorder: Recorder,
        progress: Progress,
    ) -> None:
        self._config = config
        self._inventory = inventory
        self._session = session
        self._recorder = recorder
        self._progress = progress
        self.broken: list[str] = []
        self._blamed: set[str] = set()

    def check(self, also: tuple[str, ...] = ()) -> None:
        """Probes the devices that launchers have marked, and `also` these."""
        if self._inventory.executor:  # A worker's devices are its engine's to look after.
            return
        for id in also:
            self._session.suspect(id)
        suspects = self._session.suspects()
        for device in self._inventory.devices:
            if device.id not in suspects:
                continue
            kind = self._inventory.accelerator
            if device.id not in self.broken and (fault := probe(self._config, kind, device)):
                self._take_out(device.id, f"{device.id} ({device.model})", fault)
            self._session.settle(device.id, device.id in self.broken)

    def _take_out(self, id: str, name: str, fault: str) -> None:
        self.broken.append(id)
        text = f"{name} failed its health probe and was taken out of use: {fault}"
        self._recorder.emit(Problem(Cause.MACHINE, text))
        self._progress.line(f"jaxci: {text}")

    def excusing(self, devices: tuple[str, ...], crashed: bool) -> list[str]:
        """The broken devices that excuse a failure.

        The first test to crash on one keeps its result. It may be what broke the device, and
        run again it would break the next.
        """
        first_time = set(devices).intersection(self.broken) - self._blamed
        if crashed and first_time:
            self._blamed |= first_time
            return []
        return self.broken
