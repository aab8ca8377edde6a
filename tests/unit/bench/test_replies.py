import math

import pytest
from hypothesis import given

from jaxci.bench.replies import read_reply
from support.damage import damaged

_LOADED = b'"modules": {"a": "/\\udcff/a.py"}, "software": {"python": "3.11.7"}'
_ANSWERS = {
    "names": b'{"names": ["a", "b/8"], %s}' % _LOADED,
    "slice": b'{"seconds": 0.005}',
    "close": b'{"closed": true, "counters": {"items": 2.5}, %s}' % _LOADED,
}
_USABLE = {
    "names": lambda reply: all(isinstance(name, str) for name in reply.names),
    "slice": lambda reply: isinstance(reply.seconds, float),
    "close": lambda reply: all(isinstance(value, float) for value in reply.counters.values()),
}


@pytest.mark.parametrize("kind", _ANSWERS)
def test_a_damaged_reply_is_usable_or_refused(kind):
    assert _USABLE[kind](read_reply(_ANSWERS[kind], kind))

    @given(damaged(_ANSWERS[kind]))
    def check(line):
        reply = read_reply(line, kind)
        assert reply is None or _USABLE[kind](reply)

    check()


@pytest.mark.parametrize("kind", _ANSWERS)
def test_the_answer_to_another_request_is_refused(kind):
    others = [b"{}", b'{"closed": true}', b'{"seconds": 1, "loss": 2}', b"[]"]
    others += [_ANSWERS[name] for name in ("names", "slice") if name != kind]
    assert [read_reply(line, kind) for line in others] == [None] * len(others)


def test_a_time_that_is_no_number_arrives_to_be_judged():
    assert math.isnan(read_reply(b'{"seconds": NaN}', "slice").seconds)
