"""`jaxci bisect` over a project's commits, with real git and pytest."""

import json
import signal

import pytest

from jaxci import api
from support.processes import finish, shell_of, wait_until
from support.workspaces import git
from support.xla import snapshot, write

SUITE = ("suite", "t_test.py")


def bisect(project, *options, job=SUITE, **variables):
    job = ("--", *job) if job else ()
    return json.loads(project.jaxci("bisect", "--json", *options, *job, **variables).stdout)


def results_of(found):
    return {step["name"]: step["result"] for step in found["steps"]}


def test_another_failure_and_a_broken_build_are_not_blamed(project, tmp_path):
    states = ["", "", "svd-missing", "broken", "svd-abort", "", "svd-wrong", "svd-wrong"]
    commits = project.commits(*states)
    write(project.root, {"state": "uncommitted", "notes": "untracked"})
    before = snapshot(project.root)
    build = "--build=! grep broken state"
    found = bisect(project, "--good", commits[0], build, "--results-dir=../out")
    assert (found["culprit"], found["suspects"]) == (commits[6], [commits[6]])
    results = results_of(found)
    assert [results[commits[n]] for n in (0, 5, 6, 7)] == ["good", "good", "bad", "bad"]
    assert {results.get(commit, "skipped") for commit in commits[2:5]} == {"skipped"}
    assert "skipped" in results.values()
    assert snapshot(project.root) == before

    (finding,) = found["findings"]
    assert finding["tests"] == ["t_test.py::test_op[svd]"]
    assert "wrong result" in finding["cause"]
    assert api.load(project.root / "../out").details.culprit == commits[6]
    git(project.root, "checkout", "-qf")
    shell = shell_of(project.jaxci, tmp_path)
    assert "1 failed" in shell(" && ".join(finding["searches"][0]["repeat"]), status=3).stdout


def test_skips_beside_the_culprit_leave_a_range(project):
    commits = project.commits("", "", "broken", "broken svd-wrong", "svd-wrong")
    done = project.jaxci(
        "bisect", "--good", commits[0], "--build=! grep broken state", "--", *SUITE
    )
    assert done.stdout.startswith("RANGE: no single culprit; 3 suspects")
    assert "step left" in done.stderr or "steps left" in done.stderr
    found = json.loads((project.results / "bisect/bisect.json").read_text())
    assert (found["culprit"], found["suspects"]) == (None, commits[2:])


def test_two_regressions_share_their_builds_across_a_merge(project, tmp_path):
    good = project.commit()
    git(project.root, "checkout", "-qb", "side")
    _, first = project.commits("", "add-missing")
    git(project.root, "checkout", "-q", "main")
    project.commit()
    git(project.root, "merge", "-q", "--no-edit", "side")
    second = project.commit("add-missing svd-wrong")
    build = f"--build=git rev-parse HEAD >>{tmp_path}/builds"
    found = bisect(project, "--good", good, build)
    culprits = {f["tests"][0][-4:-1]: f["searches"][0]["culprit"] for f in found["findings"]}
    assert culprits == {"add": first, "svd": second}
    builds = (tmp_path / "builds").read_text().split()
    assert len(builds) == len(set(builds)) < found["runs"]


def test_a_test_that_fails_every_other_time_is_repeated(project, tmp_path):
    flaky = f"""\
        import os
        def test_it():
            with open({str(tmp_path / "count")!r}, "a") as file:
                file.write("x")
                assert not (open("state").read() and file.tell() % 2 == 0), "race"
    """
    project.commit(files={"t_test.py": flaky})
    commits = project.commits("", "", "racy", "racy")
    found = bisect(project, "--good", commits[0])
    assert found["culprit"] == commits[2]
    assert "flaky" in found["findings"][0]["searches"][0]["notes"][0]
    assert next(step["passed"] for step in found["steps"] if step["name"] == commits[1]) >= 7


def test_each_step_tests_its_own_build(project, compiler):
    test = """\
        import ctypes, os
        def test_it():
            for library in ("./in_tree.so", os.environ["JAXCI_OUTPUT_DIR"] + "/out.so"):
                assert ctypes.CDLL(library).answer() == 42
    """
    sources = [f"int answer() {{ return {value}; }}" for value in (42, "oops", 42, 41, 41)]
    commits = [project.commit(files={"a.c": text, "t_test.py": test}) for text in sources]
    build = f"--build={compiler} -shared -fPIC a.c -o in_tree.so && cp in_tree.so {{build}}/out.so"
    assert bisect(project, "--good", commits[0], build)["culprit"] == commits[3]
    found = bisect(project, "--good", commits[0], "--bad", commits[1], build)
    assert found["culprit"] == commits[1]
    assert "oops" in found["findings"][0]["cause"]


def test_the_users_own_checkout_is_never_what_a_step_tests(project, tmp_path):
    test = "import library\ndef test_it(): assert library.VALUE == 1"
    files = [{"src/library.py": f"VALUE = {value}", "t_test.py": test} for value in (1, 1, 22)]
    commits = [project.commit(files=each) for each in files]
    source = project.root / "src"
    assert bisect(project, "--good", commits[0], PYTHONPATH=source)["culprit"] == commits[2]
    # As `pip install -e` does.
    write(tmp_path, {"site/sitecustomize.py": f"import sys; sys.path.append({str(source)!r})"})
    found = bisect(project, "--good", commits[0], status=2, PYTHONPATH=tmp_path / "site")
    assert "from your checkout" in found["problems"][0]["text"]


def test_a_machine_fault_stops_the_search_which_can_be_resumed(project, tmp_path):
    commits = project.commits("", "", "", "svd-wrong", "svd-wrong")
    (tmp_path / "ill").touch()
    check = f"git rev-parse HEAD | tee -a {tmp_path}/builds | grep -E '{commits[0]}|{commits[4]}'"
    build = f"--build={check} || [ ! -e {tmp_path}/ill ] || exit 36"
    found = bisect(project, "--good", commits[0], build, status=36)
    assert (found["culprit"], found["suspects"]) == (None, commits[1:])
    assert "--resume" in found["problems"][0]["text"]
    assert len((tmp_path / "builds").read_text().split()) == 2 + 3
    (tmp_path / "ill").unlink()
    project.commit()
    assert bisect(project, "--resume", job=())["culprit"] == commits[3]
    assert (tmp_path / "builds").read_text().count(commits[0]) == 1


def test_ctrl_c_and_the_budget_keep_what_is_known(project, tmp_path):
    commits = project.commits("", "hang", "svd-wrong")
    build = f"--build=! grep hang state || {{ touch {tmp_path}/hung; sleep 600; }}"
    options = ("--good", commits[0], build)
    process = project.jaxci.start("bisect", "--json", *options, "--", *SUITE)
    wait_until((tmp_path / "hung").exists)
    process.send_signal(signal.SIGINT)
    assert json.loads(finish(process, 8).stdout)["suspects"] == commits[1:]
    found = bisect(project, "--resume", "--budget=1", job=())
    assert (found["culprit"], found["suspects"]) == (None, commits[1:])


def test_a_red_run_names_the_job_the_test_and_both_ends(project):
    project.commit()
    project.jaxci(*SUITE, "--expected=../golden.txt", "--update-golden")
    commits = project.commits("", "svd-wrong", "svd-wrong add-missing")
    project.jaxci(*SUITE, "--expected=../golden.txt", status=3)
    golden = (project.root / "../golden.txt").read_text()
    found = bisect(project, "--logdir=test-artifacts", "test_op[svd]", job=())
    assert [f["searches"][0]["culprit"] for f in found["findings"]] == [commits[1]]
    assert (project.root / "../golden.txt").read_text() == golden
    said = project.jaxci("bisect", "--logdir=test-artifacts", "test_none", status=2).stderr
    assert "No test test_none failed" in said


@pytest.mark.parametrize(
    ("states", "words"),
    [(["", ""], "did not fail at the bad end"), (["svd-wrong"] * 2, "fails at the good end")],
)
def test_ends_that_do_not_hold(project, states, words):
    found = bisect(project, "--good", project.commits(*states)[0], status=2)
    assert found["culprit"] is None
    assert words in found["problems"][0]["text"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--good=nowhere -- suite", "nowhere"),
        ("--good=HEAD -- suite", "nothing to search"),
        ("--good=HEAD --bad=HEAD~ -- suite", "No commit lies between"),
        ("-- suite", "needs both ends"),
        ("--good=HEAD~", "No job is named"),
        ("--good=HEAD~ -- doctor", "cannot run `doctor`"),
        ("--good=HEAD~ -- suite --nonsense", "--nonsense"),
        ("--good=HEAD~ -- test --dry-run", "would run nothing"),
        ("--good=0.9.0 --bad=0.10.0 --over=jax -- test", "no other would reach it"),
        ("--resume", "no bisection to resume"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built(project, tmp_path, arguments, words):
    project.commits("", "svd-wrong")
    build = f"--build=touch {tmp_path}/built"
    assert words in project.jaxci("bisect", build, *arguments.split(), status=2).stderr
    assert not (tmp_path / "built").exists()
    assert not project.results.exists()
