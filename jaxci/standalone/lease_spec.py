"""Which devices a command may lease, and the environment that it gets with them."""

from .ledger import Lease
from .placement import LeaseRequest, Share
from .visibility import Visibility


class DeviceShare(Share):
    """A share with the device's selector. `alone` says that no other process uses the device."""

    def __init__(
        self, device: str, capacity: int, memory: int, slots: int, selector: str, alone: bool
    ) -> None:
        super().__init__(device, capacity, memory, slots)
        self.selector = selector
        self.alone = alone

    def fields(self) -> tuple[str, int, int, int, str, bool]:
        return self.device, self.capacity, self.memory, self.slots, self.selector, self.alone


class LeaseSpec:
    """Asks for any `count` of the candidate shares. `need` describes it, as in `1x2GiB`."""

    def __init__(
        self, visibility: Visibility, need: str, count: int, candidates: list[DeviceShare]
    ) -> None:
        self._visibility = visibility
        self.accelerator = visibility.accelerator
        self.need = need
        self.count = count
        self.candidates = candidates

    def fields(self) -> tuple[object, ...]:
        """The spec in a form that `marshal` can store."""
        candidates = [share.fields() for share in self.candidates]
        return self._visibility.fields(), self.need, self.count, candidates

    def is_shared(self) -> bool:
        """Whether another lease may use a device at the same time."""
        return any(share.slots > 1 for share in self.candidates)

    def without(self, ids: list[str]) -> "LeaseSpec":
        candidates = [share for share in self.candidates if share.id not in ids]
        return LeaseSpec(self._visibility, self.need, self.count, candidates)

    def inside(self, lease: Lease) -> "LeaseSpec":
        """This spec, nested in a lease that is already held, so that it never has to wait."""
        candidates = [
            DeviceShare(f"{lease.name}/{share.id}", *share.fields()[1:])
            for share in self._granted(lease)
        ]
        return LeaseSpec(self._visibility, self.need, self.count, candidates)

    def request(self, owner: str) -> LeaseRequest:
        return LeaseRequest(self.count, list(self.candidates), owner)

    def ids(self, lease: Lease) -> list[str]:
        return [share.id for share in self._granted(lease)]

    def environment(self, lease: Lease, inherited: dict[str, str]) -> dict[str, str]:
        shares = self._granted(lease)
        selectors, alone = [s.selector for s in shares], all(s.alone for s in shares)
        result = self._visibility.apply(inherited, self.ids(lease), selectors, alone)
        result["JAXCI_LEASE"] = lease.name
        return result

    def _granted(self, lease: Lease) -> list[DeviceShare]:
        return [self.candidates[index] for index in lease.chosen]
