"""What Bazel's --run_under starts: leases devices for one test, then runs it.

`jaxci test` leaves each test's order in a session directory. What happened goes into the
test's own log as `jaxci: lease` lines, because the log is cached along with the result.
"""

import _signal
import marshal
import posix
import time

from . import linux
from .ledger import Lease, Ledger
from .order import Offer, Order
from .supervisor import Supervisor, say

ORDERS, LOCK, SUSPECT, BROKEN = "orders", "lock", "suspect.", "broken."
_MACHINE_ERROR = 36


class _Refused(Exception):
    pass


class _TestSupervisor(Supervisor):
    def __init__(self, ledger: Ledger, lease: Lease, session: str, ids: list[str]) -> None:
        super().__init__(ledger, lease)
        self._session = session
        self._ids = ids

    def ended(self, status: int) -> None:
        number = _fatal_signal(status)
        if number or self.stopped:
            # Marked before the release, so that no other test starts here ahead of the probe.
            for device in self._ids:
                mark(self._session, SUSPECT, device)
        if number:
            posix.write(2, b"\n")
            say(f"lease ended: signal={number}")


def _fatal_signal(status: int) -> int:
    if posix.WIFSIGNALED(status):
        return posix.WTERMSIG(status)
    # A wrapper script reports its child's signal as 128 plus the number.
    number = posix.WEXITSTATUS(status) - 128
    return number if 0 < number < 32 else 0


def mark(session: str, state: str, device: str) -> None:
    posix.close(posix.open(f"{session}/{state}{device}", posix.O_WRONLY | posix.O_CREAT, 0o600))


def marked(session: str, state: str) -> list[str]:
    return [name[len(state) :] for name in posix.listdir(session) if name.startswith(state)]


def main(session: str, command: list[str]) -> None:
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    environment = linux.original_environment()
    target = environment.get("TEST_TARGET", "")
    try:
        ledger, order, owner = _load(session, target)
        order, lease, waited = _acquire(ledger, order, session, f"{owner} {target}")
    except (OSError, _Refused) as error:
        say(f"lease refused: {error}")
        posix._exit(_MACHINE_ERROR)
    ids = order.ids(lease)
    say(f"lease granted: devices={','.join(ids)} waited={waited:.3f} need={order.need}")
    _TestSupervisor(ledger, lease, session, ids).run(command, order.environment(lease, environment))


def _load(session: str, target: str) -> tuple[Ledger, Order, str]:
    with open(f"{session}/{ORDERS}", "rb", buffering=0) as file:
        path, identity, owner, orders, targets = marshal.loads(file.read())
    # Bazel's versions differ in how many @ start a label.
    index = targets.get(target.lstrip("@"))
    if index is None:
        raise _Refused(f"jaxci planned no devices for {target}. Start it with `jaxci test`.")
    accelerator, need, count, offers = orders[index]
    order = Order(accelerator, need, count, [Offer(*fields) for fields in offers])
    return _open_shared(path, identity), order, owner


def _open_shared(path: str, identity: tuple[int, int]) -> Ledger:
    try:
        ledger = Ledger(path)
        if ledger.identity() == identity and posix.access(path, posix.W_OK):
            return ledger
    except OSError:
        pass
    raise _Refused(
        f"the lock directory {path} is not shared with this test's sandbox, so a lease would "
        "protect nothing. Set JAXCI_LOCK_DIR to a directory that the sandbox can write."
    )


def _acquire(ledger: Ledger, order: Order, session: str, owner: str) -> tuple[Order, Lease, float]:
    """A lease on devices that have not failed a health probe, and the time that it took."""
    waited = 0.0
    while True:
        broken = marked(session, BROKEN)
        order = order.without(broken)
        if len(order.offers) < order.count:
            raise _Refused(f"too few healthy devices are left; out of use: {', '.join(broken)}")
        lease = ledger.acquire(order.request(owner), f"jaxci: lease waiting: need={order.need}\n")
        waited += lease.waited + _await_probe(session, order.ids(lease))
        if set(order.ids(lease)).isdisjoint(marked(session, BROKEN)):
            return order, lease, waited
        ledger.release(lease)


def _await_probe(session: str, ids: list[str]) -> float:
    started, waited = time.monotonic(), 0.0
    lock = f"{session}/{LOCK}"  # Held while the job that would run the probe is still there.
    while not set(ids).isdisjoint(marked(session, SUSPECT)) and linux.is_locked(lock):
        if not waited:
            say("lease waiting: for a health probe")
        time.sleep(0.02)
        waited = time.monotonic() - started
    return waited
