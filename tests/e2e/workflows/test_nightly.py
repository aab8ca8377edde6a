import json
import shutil
import signal
import sys

import pytest

from jaxci.results.night import read_night
from support import FIXTURES
from support.processes import finish, is_running, wait_until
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


def test_a_first_night_a_regression_and_the_recovery(jaxci, night):
    assert "This is the first night" in night("ab").stdout
    assert (night.golden(), night.read("suite/failing.txt").count("::")) == ("ab", 1)

    said = night("ac", status=3, JAX_DISABLE_JIT=1, JAX_MY_TOKEN="hush").stdout
    assert "JAX_DISABLE_JIT: none -> 1" in said
    assert "JAX_DISABLE_JIT=1 " in night.read("report.html")
    assert "hush" not in night.read("suite/events.jsonl")
    assert said.index("newly failing (1)\n  - t_test.py::test_op[b]") < said.index("Steps")
    assert "other: passed" in said
    assert "1 regression" in night.read("suite/triage.txt")
    for place in (night.latest, night.latest.parent):  # Each stands for its one run of tests.
        assert "1 regression" in jaxci("triage", f"--logdir={place}").stdout
    assert night.golden() == "abc"  # A first pass counts on a red night too.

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


def steps(tmp_path, *commands):
    tables = [
        f"[[nightly.steps]]\nname = 's{n}'\n{command}\n" for n, command in enumerate(commands)
    ]
    (tmp_path / "jaxci.toml").write_text("".join(tables))


@pytest.mark.parametrize(
    "step",
    [
        "jaxci = ['suite', 'u_test.py', '--expected', 'own.txt', '--logdir=out']",
        "jaxci = ['suite', '-j', '1']\n[suite]\npaths = ['u_test.py']\nexpected = 'own.txt'",
    ],
    ids=["its own", "the project's"],
)
def test_a_suite_step_keeps_the_golden_list_that_it_has_alone(night, tmp_path, step):
    tests = "import os\ndef test_a(): assert 0\ndef test_b(): assert os.environ['B']"
    write(tmp_path, {"u_test.py": tests, "own.txt": "u_test.py::test_a"})
    steps(tmp_path, step)
    night(None, status=3, B=1)
    assert "on no golden list (1)\n  - u_test.py::test_b" in night(None, status=3, B="").stdout
    assert (tmp_path / "own.txt").read_text() == "u_test.py::test_a"
    assert "1 regression" in night.read("s0/triage.txt")


def test_any_command_can_be_a_step(night, tmp_path):
    write(tmp_path, {"u_test.py": "def test_a(): pass"})
    commands = (
        ["suite", "u_test.py", "--shard=1/1", "--logdir=shard"],
        ["merge", "shard"],
        ["triage", "--logdir={results}/../s1"],
        ["config"],
        ["bench", "history"],
    )
    steps(tmp_path, *(f"jaxci = {command}" for command in commands))
    found = json.loads(night(None, "--json", status=4).stdout)
    assert [step["status"] for step in found["steps"]] == [0, 0, 0, 0, 4]
    assert "1 passed" in found["steps"][1]["summary"]


def test_tests_that_pass_only_alone_are_never_no_change(night, tmp_path):
    tests = """\
        import os, pytest
        seen = []
        def test_0(): seen.extend(os.environ["LEAK"])
        @pytest.mark.parametrize("n", range(5))
        def test_victim(n): assert not seen
    """
    write(tmp_path, {"u_test.py": tests})
    steps(tmp_path, "jaxci = ['suite', 'u_test.py', '-j1', '--keep-order']")
    night(None, LEAK="")
    for _ in range(2):
        said = night(None, LEAK="x").stdout
        assert said.splitlines()[0].endswith("; 5 tests passed only alone")


def test_a_stored_build_never_changes(night, tmp_path):
    build = "ln source $0/linked && ln -s $PWD/source $0/pointing && ln -s linked $0/inner"
    steps(
        tmp_path,
        f"run = ['sh', '-c', '{build}', '{{build}}']\nbuilds = true",
        "run = ['sh', '-c', 'echo more | tee -a source $0/linked $0/new', '{build}']",
    )
    night("first")
    first = night.latest.resolve()
    night("second", "--reuse-build")
    for directory in (first, night.latest):
        stored = {path.name: path.read_text() for path in (directory / "carried/build").iterdir()}
        assert stored == dict.fromkeys(("linked", "pointing", "inner"), "first")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_of_a_killed_night_runs_on(jaxci, night, tmp_path, number):
    daemon = 'setsid sh -c "trap \\"\\" TERM; echo \\$\\$ >>pids; exec sleep 600" &'
    write(tmp_path, {"daemon.sh": daemon, "pids": ""})
    steps(tmp_path, "run = ['sh', 'daemon.sh']", "run = ['sh', '-c', '. ./daemon.sh; wait']")
    process = jaxci.start("nightly")
    wait_until(lambda: (tmp_path / "pids").read_text().count("\n") == 2)
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert all(map(is_running, pids))
    process.send_signal(number)
    wait_until(lambda: not any(map(is_running, pids)), seconds=30)


def test_a_step_that_runs_out_of_time_is_ended(night, tmp_path):
    steps(tmp_path, "run = ['sleep', '600']\ntimeout = 0.5", "run = ['./absent']")
    found = json.loads(night(None, "--json", status=2).stdout)
    assert [step["status"] for step in found["steps"]] == [124, 2]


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
