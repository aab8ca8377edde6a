from hypothesis import given
from hypothesis import strategies as st

from jaxci.suite.backlog import Backlog, Forecast
from jaxci.suite.messages import File

A, B = File("a", "a"), File("b", "b")


def backlog_of(tests, seconds=None, slots=2, fatal=()):
    backlog = Backlog()
    backlog.add_tests(tests, Forecast(seconds or {}, fatal), slots)
    return backlog


def taken(backlog, slots):
    return "".join(backlog.take(slot).test for slot in slots)


def test_a_slot_stays_with_its_file_and_then_takes_the_back_half_of_another():
    assert taken(backlog_of({A: "abcdefg", B: "x"}), [0, 1, 1, 1, 0]) == "axefb"


def test_long_tests_go_first_and_the_rest_keep_their_order():
    seconds = {"a": 0.01, "b": 0.05, "c": 9, "x": 30}
    assert taken(backlog_of({A: "abc", B: "x"}, seconds), [0] * 4) == "xcab"
    assert taken(backlog_of({A: "abc", B: "x"}, seconds, fatal="b"), [0] * 4) == "bxca"


@given(st.lists(st.floats(0, 10), max_size=40), st.randoms(use_true_random=False))
def test_every_test_is_handed_out_once(durations, random):
    seconds = {str(number): value for number, value in enumerate(durations)}
    backlog = backlog_of({A: list(seconds)[::2], B: list(seconds)[1::2]}, seconds, 3)
    assert len(backlog) == len(seconds)
    tasks = [backlog.take(random.randrange(3)) for _ in seconds]
    assert sorted(task.test for task in tasks) == sorted(seconds)
    assert backlog.take(0) is None
