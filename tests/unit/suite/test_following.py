from hypothesis import given
from hypothesis import strategies as st

from jaxci.suite.following import match_in_file, match_moved


@given(st.permutations(range(12)), st.sets(st.integers(0, 11)))
def test_each_line_finds_its_parameters_in_any_order(order, listed):
    parameters = {f"f::T::t{number}": f"x={value}" for number, value in enumerate(order)}
    lines = {f"f::T::t{value} @(x={value})": value for value in listed}
    found = match_in_file(lines, parameters, is_upgrade=True)
    assert found == {line: f"f::T::t{order.index(value)}" for line, value in lines.items()}


def test_edited_parameters_keep_their_number_except_in_an_upgrade():
    line, parameters = "f::T::t0 @(x=1)", {"f::T::t0": "x=2"}
    assert match_in_file([line], parameters, is_upgrade=False) == {line: "f::T::t0"}
    assert match_in_file([line], parameters, is_upgrade=True) == {}


def test_one_test_never_stands_for_two_lines():
    lines = ["f::T::t0 @(x=1)", "f::T::t1 @(x=2)"]
    found = match_in_file(lines, {"f::T::t0": "x=2"}, is_upgrade=False)
    assert found == {lines[1]: "f::T::t0"}


def test_a_move_is_followed_only_if_there_is_one_candidate():
    assert match_moved(["f::T::t"], ["g::T::t"], False) == {"f::T::t": "g::T::t"}
    assert match_moved(["f::T::t"], ["f::U::t"], False) == {"f::T::t": "f::U::t"}
    assert match_moved(["f::T::t"], ["g::T::t", "h::T::t"], False) == {}
    assert match_moved(["f::T::t", "h::T::t"], ["g::T::t"], False) == {}


def test_a_new_file_and_class_at_once_are_followed_only_in_an_upgrade():
    assert match_moved(["f::T::t0 @(1)"], ["g::U::t5 @(1)"], False) == {}
    assert match_moved(["f::T::t0 @(1)"], ["g::U::t5 @(1)"], True) == {"f::T::t0 @(1)": "g::U::t5"}
