import msgspec
from hypothesis import given
from hypothesis import strategies as st

from jaxci.model import Outcome
from jaxci.suite.messages import AttemptReport, Failing, Inbox, Next, Started
from support.damage import damaged

SENT = [Started(7, ("a",)), Failing(AttemptReport(Outcome.FAILED, "é\n\u2028")), Next()]
STREAM = msgspec.json.Encoder().encode_lines(SENT)


@given(st.lists(st.integers(0, len(STREAM))).map(sorted))
def test_messages_arrive_whole_wherever_the_stream_is_cut(cuts):
    inbox, spans = Inbox(), zip([0, *cuts], [*cuts, None], strict=True)
    assert [message for a, b in spans for message in inbox.feed(STREAM[a:b])] == SENT


@given(damaged(STREAM))
def test_a_message_is_never_lost_unnoticed(stream):
    inbox = Inbox()
    received = inbox.feed(STREAM + stream + b"\n" * (stream[-1:] != b"\n")) + inbox.feed(STREAM)
    assert received[:3] == SENT
    assert len(received) < 7 if inbox.garbled else received[-3:] == SENT
