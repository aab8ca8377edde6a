"""`jaxci history`, over real nights."""

import json
import shutil
import sys

import pytest

from support.xla import write

_FILES = {
    "jaxci.toml": """\
        [[nightly.steps]]
        name = "suite"
        jaxci = ["suite", "t_test.py", "--jobs=1", "--flaky=flaky.txt"]
    """,
    "flaky.txt": "",
    "t_test.py": """\
        import os, pathlib

        def test_steady(): pass
        def test_breaks(): assert "broken" not in os.environ["TONIGHT"]
        def test_race():
            if "race" in os.environ["TONIGHT"] and not (seen := pathlib.Path("seen")).exists():
                seen.touch()
                raise TimeoutError
    """,
}


@pytest.fixture
def night(jaxci, tmp_path):
    write(tmp_path, _FILES)
    jaxci.environment |= {"JAXCI_NIGHTLY_STATE": str(tmp_path / "state")}
    jaxci.environment |= {"JAXCI_CACHE_DIR": str(tmp_path / "cache")}
    jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def run(tonight, **options):
        (tmp_path / "seen").unlink(missing_ok=True)
        return jaxci("nightly", TONIGHT=tonight, **options).stdout

    return run


def history(jaxci, *arguments):
    document = json.loads(jaxci("history", *arguments, "--json").stdout)
    return document["nights"]["suite"], {t["id"].split("::")[1]: t for t in document["tests"]}


def test_outcomes_flake_rates_and_suggestions(night, jaxci, tmp_path):
    assert "holds no finished night" in jaxci("history", status=2).stderr
    night("fine")
    assert "Suggested" not in night("race")
    # As a release without histories left them.
    shutil.rmtree(tmp_path / "state/latest/carried/test-history")
    assert history(jaxci)[1]["test_race"]["marks"] == ".~"
    line = "t_test.py::test_race  # flaky on 2 of 3 nights"
    assert line in night("race, broken", status=3)
    assert line in (tmp_path / "state/latest/report.html").read_text()

    (tmp_path / "flaky.txt").write_text(line)
    assert "Suggested" not in night("broken", status=3)
    nights, tests = history(jaxci)
    assert {name: test["marks"] for name, test in tests.items()} == {
        "test_breaks": "..FF",
        "test_race": ".~~.",
        "test_steady": "....",
    }
    assert (tests["test_breaks"]["failing_since"], tests["test_breaks"]["flake_rate"]) == (
        nights[2],
        0,
    )
    assert (tests["test_race"]["failing_since"], tests["test_race"]["flake_rate"]) == (None, 0.5)

    overview = jaxci("history").stdout
    assert "1 failing, 1 flaky" in overview
    assert "test_steady" not in overview
    assert f"Failing since {nights[2]}" in jaxci("history", "test_breaks").stdout
    assert "No night ran a test test_typo" in jaxci("history", "test_typo", status=2).stderr
    assert "It has suite" in jaxci("history", "--step=typo", status=2).stderr


def test_a_damaged_history_does_not_end_the_night(night, jaxci, tmp_path):
    night("fine")
    (tmp_path / "state/latest/carried/test-history/suite.json").write_text("{")
    assert "is damaged" in jaxci("history", status=2).stderr
    assert "The history of the tests of suite starts again" in night("fine")
