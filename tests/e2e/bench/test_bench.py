"""Real Google Benchmark programs in real repositories. Times are manual, so none is asserted on."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaxci.bench.job import calibrate, compare_benchmarks, run_benchmarks
from jaxci.bench.request import BenchmarkRequest, CalibrationRequest, ComparisonRequest
from jaxci.bench.stored import read_result
from jaxci.config.load import load_config
from jaxci.errors import UsageError
from jaxci.host.listener import Listener
from jaxci.results.envelope import Kind, Variant
from support.processes import clean_environment, is_running, wait_until
from support.workspaces import commit, git
from support.xla import snapshot, write

BENCHMARKS = """\
import os, random, google_benchmark as benchmark
import product

def register(name):
    @benchmark.register(name=name)
    @benchmark.option.use_manual_time()
    def run(state):
        product.ACTS.get(name, lambda: None)()
        seconds = product.COSTS[name] * float(os.environ.get("FACTOR", 1)) * random.gauss(1, 0.001)
        while state:
            state.set_iteration_time(seconds)
        state.items_processed = 5 * state.iterations

for name in product.COSTS:
    register(name)
benchmark.main()
"""


def product(costs, acts="{}"):
    return {"src/product/__init__.py": f"import os\nCOSTS = {costs}\nACTS = {acts}\n"}


@pytest.fixture
def bench(jaxci, tmp_path, hermetic_python):
    jaxci.cwd = write(tmp_path / "a project", {"b.py": BENCHMARKS, **product({"a": 1, "b": 1})})
    jaxci.environment |= {
        "JAXCI_PYTHON": hermetic_python,
        "JAXCI_CACHE_DIR": str(tmp_path / "cache"),
    }
    jaxci.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    git(jaxci.cwd, "init", "-qb", "main")
    jaxci.first = commit(jaxci.cwd)
    return jaxci


def ab(bench, *arguments, **options):
    done = bench("bench", "ab", "b.py", "--json", *arguments, **options)
    rows = json.loads(done.stdout)["rows"]
    return {row["name"].removesuffix("/manual_time"): row for row in rows}, done


def verdicts(rows):
    return {name: row["verdict"] for name, row in rows.items()}


def test_the_uncommitted_tree_is_compared_with_the_merge_base(bench, tmp_path):
    git(bench.cwd, "checkout", "-qb", "change")
    write(bench.cwd, {"note": ""})
    head = commit(bench.cwd)
    write(bench.cwd, product({"a": 1.1, "b": 1}))
    before, results = snapshot(bench.cwd), tmp_path / "results"
    # As after `pip install -e`, the user's own tree is importable too.
    rows, done = ab(bench, "--results-dir", results, status=3, PYTHONPATH=bench.cwd / "src")
    assert verdicts(rows) == {"a": "slower", "b": "unchanged"}
    assert rows["a"]["low"] < 1.1 < rows["a"]["high"]
    assert f"base: {bench.first}\njaxci: head: {head} with uncommitted" in done.stderr
    assert "Each side imported its own product" in done.stdout
    assert snapshot(bench.cwd) == before
    again = bench(
        "bench", "compare", results / "base.json", results / "head.json", "--markdown", status=3
    )
    assert again.stdout.splitlines()[-2:] == (results / "summary.md").read_text().splitlines()[-2:]


def test_errors_crashes_and_hangs_are_listed_and_the_rest_is_measured(bench):
    broken = ["raises", "crashes", "hangs", "strays", "logs"]
    costs = dict.fromkeys(["gone", *broken, "both", "fine"], 1)
    write(bench.cwd, product(costs, "{'both': lambda: 1 / 0}"))
    base = commit(bench.cwd)
    acts = "{'both': lambda: 1 / 0, 'raises': lambda: [][1], 'crashes': os.abort, "
    for name, line in {"strays": b"x", "logs": b'{"loss": 1}\n'}.items():
        acts += f"{name!r}: lambda: [os.write(fd, {line}) for fd in range(3, 30) if os.path.exists("
        acts += "p := f'/proc/self/fd/{fd}') and 'socket' in os.readlink(p)], "
    acts += "'hangs': lambda: os.read(os.pipe()[0], 1)}"
    write(bench.cwd, product({"new" if n == "gone" else n: 1 for n in costs}, acts))
    rows, _ = ab(bench, "--base", base, "--timeout", 4, "--budget", 0.1, status=3)
    assert verdicts(rows) == {
        **dict.fromkeys(broken, "errors on head"),
        "both": "errors on both",
        "gone": "removed",
        "new": "added",
        "fine": "inconclusive",
    }
    assert "IndexError" in rows["raises"]["message"]
    assert "SIGABRT" in rows["crashes"]["message"]
    assert all("file descriptor" in rows[name]["message"] for name in ("strays", "logs"))


def test_results_beside_the_sources_hide_no_change_and_an_idle_file_fails(bench):
    write(bench.cwd, product({"a": 9}) | {"idle.py": ""})
    assert ab(bench, "--results-dir=.", "--budget=0.1", status=3)[0]["a"]["verdict"] == "slower"
    assert (
        "it runs no benchmark"
        in bench("bench", "b.py", "idle.py", "--processes=1", status=3).stdout
    )


def test_a_head_that_cannot_start_fails(bench):
    write(bench.cwd, {"src/product/__init__.py": "import absent"})
    rows, _ = ab(bench, "--filter", "^a", status=3)
    assert verdicts(rows) == {"a": "errors on head"}
    assert "No module named 'absent'" in rows["a"]["message"]


def test_a_side_that_imports_the_users_tree_is_refused(bench):
    git(bench.cwd, "mv", "src", "lib")
    base = commit(bench.cwd)
    write(bench.cwd, {"note": ""})
    done = bench("bench", "ab", "b.py", "--base", base, status=2, PYTHONPATH=bench.cwd / "lib")
    assert "imported product from" in done.stderr


def test_sides_can_differ_by_environment_alone_and_secrets_stay_out(bench):
    rows, done = ab(bench, "--head-env", "FACTOR=0.5", "--head-env", "MY_TOKEN=hush", "--filter=^a")
    assert verdicts(rows) == {"a": "faster"}
    assert "hush" not in done.stdout + done.stderr + str(snapshot(bench.cwd / "test-artifacts"))


def test_the_base_runs_the_jax_release_that_is_named(bench):
    # The reported time is the minor version of the jax that the process imported.
    write(bench.cwd, product("{'a': __import__('jax').__version_info__[1]}"))
    # The usual cache, so that a machine installs this release once.
    cache = clean_environment().get("JAXCI_CACHE_DIR")
    rows, done = ab(bench, "--base-jax", "0.9.2", "--budget=0.1", JAXCI_CACHE_DIR=cache)
    base, head = (json.loads(done.stdout)[side]["software"]["jax"] for side in ("base", "head"))
    assert base == "0.9.2" != head
    assert (round(rows["a"]["base"]), round(rows["a"]["head"])) == (9, int(head.split(".")[1]))


def test_paths_are_relative_to_where_they_were_typed(bench, tmp_path):
    arguments = ["a project/b.py", "--processes=1", "--results-dir=out"]
    bench("bench", *arguments, cwd=tmp_path, JAXCI_JAX_GIT_DIR=bench.cwd)
    assert read_result(tmp_path / "out").exit_code == 0


_SLOWER = ComparisonRequest(
    ["b.py"], head=Variant(environment={"FACTOR": "9"}), budget=0.00001, results_dir=Path("out")
)


@pytest.mark.parametrize(
    ("job", "job_request", "kind", "exit_code"),
    [
        (compare_benchmarks, _SLOWER, Kind.COMPARISON, 3),
        (calibrate, CalibrationRequest(_SLOWER, comparisons=1), Kind.CALIBRATION, 0),
        (
            run_benchmarks,
            BenchmarkRequest(["b.py"], results_dir=Path("out"), processes=1),
            Kind.BENCHMARKS,
            0,
        ),
    ],
)
def test_a_job_runs_silently_in_a_thread_and_its_result_is_stored(
    bench, capfd, job, job_request, kind, exit_code
):
    config, listener, notices = load_config(bench.environment, bench.cwd), Listener(), []
    listener.notice = notices.append
    capfd.readouterr()
    with ThreadPoolExecutor() as pool:
        result = pool.submit(job, config, job_request, listener).result()
    assert (result.kind, result.exit_code, result.variant.commit) == (kind, exit_code, bench.first)
    assert read_result(bench.cwd / "out") == result
    assert any(notice.startswith("measuring on") for notice in notices)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "fields", [{"budget": 0}, {"filter": "("}, {"devices": 0}, {"base": Variant(jax="../x")}]
)
def test_a_job_refuses_what_the_command_line_would(configure, fields):
    with pytest.raises(UsageError, match="which is not"):
        compare_benchmarks(configure(), ComparisonRequest(**fields))


def test_ctrl_c_ends_a_comparison_and_leaves_no_result(bench, tmp_path):
    mark = tmp_path / "started"
    act = f"lambda: (open({str(mark)!r}, 'w'), os.read(os.pipe()[0], 1))"
    write(bench.cwd, product({"a": 1}, f"{{'a': {act}}}"))
    running = bench.start("bench", "ab", "b.py", "--results-dir", tmp_path / "out")
    wait_until(mark.exists)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 8
    assert read_result(tmp_path / "out") is None


def test_a_calibration_of_nothing_is_not_green(bench):
    assert bench("bench", "calibrate", "b.py", "--filter=absent", status=4).stdout == ""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["b.py"], 2, "Both sides are"),
        (["b.py", "--base", "absent"], 2, "has no commit absent"),
        (["b.py", "--head-xla", "main"], 2, "another XLA would not reach it"),
        (["absent.py", "--aa"], 2, "There is no file"),
        (["b.py", "--aa", "--filter", "("], 2, "a regular expression"),
        (["b.py", "--aa", "--filter", "absent"], 4, "results are in"),
    ],
)
def test_what_cannot_be_compared_is_not_green(bench, arguments, status, message):
    assert message in bench("bench", "ab", *arguments, status=status).stderr


def test_calibration_counts_alarms_and_gives_the_detectable_change(bench):
    found = json.loads(
        bench("bench", "calibrate", "b.py", "--comparisons=2", "--filter=^a", "--json").stdout
    )
    assert (found["identical"], found["alarms"]["jaxci"]) == (True, 0)
    assert 0.02 < found["benchmarks"][0]["detectable"] < 0.04


def test_run_keeps_samples_by_process_and_adds_them_to_history(bench):
    samples = json.loads(bench("bench", "run", "b.py", "--processes=2", "--json").stdout)
    first, _ = samples["benchmarks"]["a/manual_time"]["processes"]
    assert first["counters"]["items_per_second"] == pytest.approx(5, rel=0.01)
    assert (samples["commit"], samples["machine"]["devices"][:13]) == (bench.first, "4 x simulated")
    assert "2 benchmarks, 1 commit" in bench("bench", "history").stdout


def test_arguments_and_a_set_number_of_iterations_are_kept(bench):
    program = """\
        import google_benchmark as benchmark

        @benchmark.register
        @benchmark.option.args([3, -4])
        @benchmark.option.iterations(7)
        def once(state):
            turns = 0
            while state:
                turns += 1
            state.counters["seen"] = turns * state.range(0) * state.range(1)

        benchmark.main()
    """
    write(bench.cwd, {"c.py": program})
    found = json.loads(bench("bench", "c.py", "--processes=1", "--json").stdout)["benchmarks"]
    assert found["once/3/-4/iterations:7"]["processes"][0]["counters"] == {"seen": -84}


def test_the_lease_is_exclusive_and_a_kill_ends_the_benchmark(bench):
    act = "{'a': lambda: (open('pid', 'w').write(str(os.getpid())), os.read(os.pipe()[0], 1))}"
    write(bench.cwd, product({"a": 1}, act))
    running = bench.start("bench", "run", "b.py", "--devices=all")
    pid = int(wait_until(lambda: (bench.cwd / "pid").exists() and (bench.cwd / "pid").read_text()))
    other = bench.start("exec", "--memory=1M", "--", "true")
    assert "waiting for devices" in other.stderr.readline()
    running.kill()
    assert other.wait() == 0
    assert not is_running(pid)


def test_a_slowdown_is_bisected_by_comparing_with_the_good_end(bench):
    commits = []
    for costs in ({"a": 1.001, "b": 1}, {"a": 1.2, "b": 1}, {"a": 1.2, "b": 0.5}):
        write(bench.cwd, product(costs))
        commits.append(commit(bench.cwd))
    done = bench("bisect", "--json", "--good", bench.first, "--", "bench", "run", "b.py")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["tests"], finding["cause"]) == (["a/manual_time"], "slower")
    assert finding["searches"][0]["culprit"] == commits[1]
