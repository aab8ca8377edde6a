import re

LIBRARY = """
    def connect(what, where=None):
        raise RuntimeError(f"cannot open {what!r} in {where}")
    def check(value):
        assert value
"""
TESTS = """
    import lib, pytest

    @pytest.fixture
    def device(request, tmp_path):
        lib.connect(object(), tmp_path)

    def test_fixture_1(device): pass
    def test_fixture_2(device): pass
    def test_call_1(): lib.connect(1)
    def test_call_2():
        one = 1
        lib.connect(one)
    def test_other_value(): lib.connect(2)
    def test_assert_1(): assert False
    def test_assert_2(): assert False
    def test_helper_1(): lib.check(1 > 2)
    def test_helper_2(): lib.check(3 > 4)
    def test_raise_1(): raise ValueError
    def test_raise_2(): raise ValueError
    def test_unknown_1(absent): pass
    def test_unknown_2(absent): pass
"""


def test_a_broken_fixture_or_import_is_shown_once_and_other_failures_each(suite):
    suite.write("lib.py", LIBRARY)
    suite.write("broken.py", "import absent")
    suite.write("t/it_test.py", TESTS)
    for name, module in {"a": "broken", "b": "broken", "c": "gone", "d": "gone"}.items():
        suite.write(f"t/{name}_test.py", f"{name} = 1; import {module}")
    run = suite.run("t", "-j2", status=3)
    output, summary = run.process.stdout, run.text("summary.md")
    shared = re.findall(r"The same traceback in 1 more test:\n    (?:t/it_test.py::)?(.*)", output)
    assert shared == [
        "t/b_test.py",
        "t/d_test.py",
        "test_call_2",
        "test_fixture_2",
        "test_unknown_2",
    ]
    assert output.count("rerun:") == summary.count("```text") == len(run.tests) - len(shared)
    assert all(id in output and id in summary for id in run.tests)
