import fcntl
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxci.devices.lockdir import entries, open_ledger
from jaxci.standalone.placement import LeaseRequest, Share
from support.damage import damaged


def exclusive(*devices):
    return LeaseRequest(1, [Share(device, 100, 100, 1) for device in devices], "me")


def test_files_left_by_a_reboot_hold_nothing(tmp_path):
    ledger = open_ledger(tmp_path)
    stale = tmp_path / "leases/held.0000000000001.ab.1"
    stale.write_text("1 5.0 gone\na 100 100 1")
    (tmp_path / "leases/wait.0000000000002.ab").write_text("cut sho")
    assert ledger.acquire(exclusive("a")).waited == 0
    assert [entry.owner for entry in entries(ledger)] == ["me"]
    assert not stale.exists()


def test_a_lease_in_the_documented_format_is_honoured(tmp_path):
    ledger = open_ledger(tmp_path)
    with (tmp_path / "leases/held.0000000000077.ab.2").open("w") as other_version:
        fcntl.flock(other_version, fcntl.LOCK_EX)
        other_version.write("1 5.0 someone else\nb 100 1 12\na 100 1 12 later-field")
        other_version.flush()
        assert ledger.acquire(exclusive("a", "b")).chosen == [1]


def test_an_unreadable_live_lease_stops_grants(tmp_path):
    ledger = open_ledger(tmp_path)
    with (tmp_path / "leases/held.0000000000077.ab.1").open("w") as unknown:
        fcntl.flock(unknown, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="in use but unreadable"):
            ledger.acquire(exclusive("a"))


def test_release_ends_a_lease_whose_descriptor_leaked(tmp_path):
    ledger = open_ledger(tmp_path)
    lease = ledger.acquire(exclusive("a"))
    leaked = os.dup(lease.fd)
    ledger.release(lease)
    assert entries(ledger) == []
    os.close(leaked)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_in_the_shared_directory_is_not_written_through(tmp_path, link):
    ledger = open_ledger(tmp_path)
    (tmp_path / "precious").write_text("untouched")
    link(tmp_path / "precious", tmp_path / "leases/tickets")
    with pytest.raises(OSError, match="link"):
        ledger.acquire(exclusive("a"))
    assert (tmp_path / "precious").read_text() == "untouched"


def test_any_owner_is_read_back_with_its_devices(tmp_path):
    ledger = open_ledger(tmp_path)

    @given(st.text(st.characters() | st.sampled_from("\n\r \ud800"), max_size=400))
    def check(owner):
        lease = ledger.acquire(LeaseRequest(1, [Share("a", 100, 5, 12)], owner))
        ((_, request, chosen),) = ledger.entries()
        ledger.release(lease)
        assert ([(s.device, s.memory) for s in request.shares], chosen) == ([("a", 5)], [0])

    check()


def test_a_damaged_live_lease_is_listed_or_named_and_never_dropped(tmp_path):
    ledger, path = open_ledger(tmp_path), tmp_path / "leases/held.0000000000077.ab.2"

    @given(damaged(b"1 5.0 someone\nb 100 1 12\na 100 1 12"))
    def check(record):
        with path.open("wb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(record)
            try:
                found = len(entries(ledger))
            except OSError as error:
                found = str(error).count(path.name)
            assert (found, path.exists()) == (1, True)

    check()
