import json
import shutil
import sys

import pytest

from jaxci.results.night import read_night
from support import FIXTURES
from support.processes import finish, wait_until
from support.xla import write

_FILES = {
    "jaxci.toml": """\
        [[nightly.steps]]
        name = "plugin"
        run = ["sh", "build.sh", "{build}"]
        builds = true

        [[nightly.steps]]
        name = "suite"
        jaxci = ["suite", "t_test.py", "--jobs=1"]
        needs = ["plugin"]

        [[nightly.steps]]
        name = "other"
        run = ["true"]
    """,
    "build.sh": "cp source $1/plugin && while [ -e hang ]; do touch hung; sleep 0.1; done",
    "t_test.py": """\
        import os, pytest

        @pytest.mark.parametrize("op", "abc")
        def test_op(op):
            assert op in open(os.environ["JAXCI_OUTPUT_DIR"] + "/plugin").read()
    """,
}


@pytest.fixture
def night(jaxci, tmp_path):
    write(tmp_path, _FILES)
    jaxci.environment |= {
        "JAXCI_NIGHTLY_STATE": str(tmp_path / "state"),
        "JAXCI_PYTHON": sys.executable,
    }
    jaxci.environment |= {
        "JAXCI_CACHE_DIR": str(tmp_path / "cache"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    def run(source, *arguments, **options):
        (tmp_path / "source").unlink(missing_ok=True)
        write(tmp_path, {"source": source} if source else {})
        return jaxci("nightly", *arguments, **options)

    run.latest = tmp_path / "state/latest"
    run.golden = lambda: "".join(
        op for op in "abc" if f"[{op}]" in run.read("carried/golden-suite.txt")
    )
    run.read = lambda name: (run.latest / name).read_text()
    return run


def test_a_first_night_a_regression_and_the_recovery(night):
    assert "This is the first night" in night("ab").stdout
    assert (night.golden(), night.read("suite/failing.txt").count("::")) == ("ab", 1)

    said = night("ac", status=3, JAX_DISABLE_JIT=1, JAX_MY_TOKEN="hush").stdout
    assert "JAX_DISABLE_JIT: none -> 1" in said
    assert "JAX_DISABLE_JIT=1 jaxci suite" in night.read("report.html")
    assert "hush" not in night.read("suite/events.jsonl")
    assert said.index("newly failing (1)\n  - t_test.py::test_op[b]") < said.index("Steps")
    assert "other: passed" in said
    assert "1 regression" in night.read("suite/triage.txt")
    assert night.golden() == "ab"

    assert "recovered (1)" in night("abc").stdout
    assert night.golden() == "abc"
    assert [rates.files["t_test.py"] for rates in read_night(night.latest).rates] == [
        (2, 3),
        (2, 3),
        (3, 3),
    ]

    said = night(None, status=1).stdout
    assert "ran on the last good build" in said
    assert "suite: passed" in said
    assert "cannot stat" in night.read("report.html")
    night("a", "--accept", status=3)
    assert night.golden() == "a"


def test_a_killed_or_overlapping_night_loses_nothing(jaxci, night, tmp_path):
    night("ab")
    (tmp_path / "hang").touch()
    killed = jaxci.start("nightly")
    wait_until((tmp_path / "hung").exists)
    waiting = jaxci.start("nightly", "--json")
    assert "waiting for another nightly run" in waiting.stderr.readline()
    killed.kill()
    killed.wait()
    (tmp_path / "hang").unlink()
    assert json.loads(finish(waiting).stdout)["previous"]
    (night.latest / "carried/golden-suite.txt").unlink()
    assert "--first-night" in night("a", status=2).stderr


def test_state_comes_only_from_sound_artifacts_of_main(night, github, tmp_path):
    def on_a_new_runner(source, **options):
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        return night(source, "--from-github", **options)

    github.add_run(conclusion="skipped")
    assert "first night" in on_a_new_runner("ab").stdout
    github.add_run(night.latest.resolve(), conclusion="success")
    good = shutil.copytree(night.latest, tmp_path / "good")
    (night.latest / "carried/golden-suite.txt").write_text("")
    github.add_run(night.latest.resolve(), head_repository={"id": 2})
    for _ in range(110):
        github.add_run(event="pull_request")
    github.add_run(conclusion="cancelled")
    assert "newly failing" in on_a_new_runner("a", status=3).stdout
    assert [token for _, _, token in github.storage.requests] == [None]
    assert {token for _, _, token in github.api.requests} == {"Bearer hush"}

    github.add_run(good)
    github.files[len(github.runs)] = None
    assert "403" in on_a_new_runner("a", status=34).stderr
    github.add_run(good, expired=True)
    assert "has expired" in on_a_new_runner("a", status=34).stderr
    github.add_run(conclusion="success")
    assert "is gone" in on_a_new_runner("a", status=34).stderr


def test_format_1_opens():
    assert read_night(FIXTURES / "formats/night-1").rates[-1].files == {"t_test.py": (2, 3)}
