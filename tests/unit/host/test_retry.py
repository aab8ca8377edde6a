import time

import pytest

from jaxci.host.retry import retry


@pytest.fixture
def slept(monkeypatch, caplog):
    caplog.set_level("INFO", "jaxci")
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def if_busy(result):
    return "it is busy" if result.startswith("busy") else None


@pytest.mark.parametrize(
    ("results", "last", "pauses"),
    [
        (["done"], "done", []),
        (["busy", "refused", "done"], "refused", [1]),
        (["busy 1", "busy 2", "busy 3", "done"], "busy 3", [1, 4]),
    ],
)
def test_only_transient_failures_are_retried(slept, caplog, results, last, pauses):
    assert retry(iter(results).__next__, (1, 4), if_busy) == last
    assert slept == pauses
    assert caplog.messages == [f"it is busy; trying again in {pause} s" for pause in pauses]


def test_a_server_can_choose_the_pause(slept):
    results = iter(["busy now", "busy long", "done"])
    assert retry(results.__next__, (1, 4), if_busy, {"busy now": 0, "busy long": 60}.get) == "done"
    assert slept == [0, 60]


def test_an_exception_is_not_retried(slept):
    with pytest.raises(ZeroDivisionError):
        retry(lambda: 1 / 0, (1,), if_busy)
    assert not slept
