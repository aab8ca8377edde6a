"""Probes the devices that tests crashed or hung on. A failed one is reset, or leaves the run."""

import time

from jaxci.config.load import Config
from jaxci.devices import health
from jaxci.devices.session import Session
from jaxci.host.listener import Progress
from jaxci.model import Cause, Device, Inventory, Notice, Problem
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
        self._resets: list[tuple[str, float]] = []  # Each device, and when its probe began.
        self._blamed: set[tuple[str, float]] = set()
        self._excused_as_first: set[str] = set()

    def check(self, also: tuple[str, ...] = ()) -> None:
        """Probes the devices that launchers have marked, and `also` these."""
        if self._inventory.executor:  # A worker's devices are its engine's to look after.
            return
        # A launcher marks its devices before it releases them, so no test has started there since.
        idle = self._session.suspects()
        for id in also:
            self._session.suspect(id)
        for device in self._inventory.devices:
            if device.id in (*idle, *also):
                if device.id not in self.broken:
                    self._probe(device, is_idle=device.id in idle)
                self._session.settle(device.id, device.id in self.broken)

    def _probe(self, device: Device, is_idle: bool) -> None:
        began = time.time()
        found = health.check(self._config, self._inventory.accelerator, device, is_idle=is_idle)
        if found.fault:
            self.broken.append(device.id)
            name = f"{device.id} ({device.model})"
            text = f"{name} failed its health probe and was taken out of use: {found.fault}"
            self._report(Problem(Cause.MACHINE, text))
        elif found.cured:
            self._resets.append((device.id, began))
            self._report(Notice(health.reset_notice(device, found.cured)))

    def _report(self, event: Problem | Notice) -> None:
        self._recorder.emit(event)
        self._progress.line(f"jaxci: {event.text}")

    def excusing(
        self, test: str, devices: tuple[str, ...], leased_at: float, crashed: bool
    ) -> list[str]:
        """The devices that excuse a failure: they are broken, or were reset since `leased_at`.

        Two kinds of test get no excuse. One is the first to crash on such a device: it may have
        broken it, and would break the next if it ran again. The other has twice been the first to
        fail before a reset: it would otherwise be retried for ever.
        """
        breaks = {(id, 0.0) for id in self.broken if id in devices}
        resets = {(id, at) for id, at in self._resets if id in devices and at > leased_at}
        if crashed and (breaks | resets) - self._blamed:
            self._blamed |= breaks | resets
            return []
        if resets - self._blamed:
            self._blamed |= resets
            if test in self._excused_as_first:
                return self.broken
            self._excused_as_first.add(test)
        return [*self.broken, *(id for id, _ in resets)]
