import sys
from types import SimpleNamespace

from jaxci.bazel.invoke import run_bazel


def test_output_without_a_newline_comes_in_pieces_and_none_is_lost(tmp_path):
    lines, script = [], "print('a\\n\\nb'); print('x' * (8 << 20)); print('last', end='')"
    listener = SimpleNamespace(output=lines.append, tick=lambda: None)
    run_bazel([sys.executable, "-c", script], {}, tmp_path, tmp_path / "events", listener)
    assert (lines[:3], lines[-1], sum(map(len, lines[3:-1]))) == (["a", "", "b"], "last", 8 << 20)
    assert max(map(len, lines)) <= 1 << 17
