from jaxci.suite.time_left import TimeLeft


def words_after(count, durations, last_run=None, workers=1):
    """The estimate once `count` tests have ended. `durations` are by file; None is a skip."""
    tests = [(f, f"{f}{n}", each) for f, own in durations.items() for n, each in enumerate(own)]
    estimate, now = TimeLeft([test[:2] for test in tests], last_run or {}), 0.0
    for file, id, seconds in tests[:count]:
        now += (seconds or 0.001) / workers
        estimate.finished(file, id, seconds or 0.001, seconds is None, now)
    return estimate.words(now)


def test_skips_that_come_first_do_not_lower_the_estimate():
    two_files = {"a": [None] * 5000, "b": [2.0] * 2020}
    one_file = {"a": [None] * 5000 + [2.0] * 2020}
    for durations in (two_files, one_file):
        assert words_after(5000, durations) == "running"
        assert words_after(5020, durations) == "about 1:06:40 left"


def test_skips_among_the_other_tests_do():
    durations = {"a": [2.0, None] * 80, "b": [2.0, None] * 60}
    assert words_after(40, durations, workers=2) == "about 2:00 left"


def test_long_tests_that_the_last_run_put_first_do_not_raise_it():
    last_run = {f"a{n}": 30.0 for n in range(22)}
    assert words_after(20, {"a": [30.0] * 22 + [0.01] * 1000}, last_run) == "about 1:00 left"
