"""Forked workers, the cache for one run and confirming by cause. None may change a verdict."""

import pytest

# A forked worker has the fork server's command line.
NOTE = """
import os, pathlib
def note(*words):
    is_forked = "fork_server" in pathlib.Path("/proc/self/cmdline").read_text()
    with open("notes", "a") as file:
        print(*words, "forked" if is_forked else "fresh", file=file)
"""


def notes(suite):
    return sorted(suite.read("notes").splitlines())


def test_a_forked_worker_is_like_a_fresh_one(jax_suite):
    test = """
import atexit, signal, sys, pytest
assert "jax" not in sys.modules
import jax, numpy
atexit.register(note, "exit")
def test_one():
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    note(jax.device_count(), numpy.random.rand())
@pytest.mark.multiaccelerator
def test_all(): note(jax.device_count(), numpy.random.rand())
"""
    jax_suite.write("t_test.py", NOTE + test)
    jax_suite.run("t_test.py", "-j1")
    one, four, *exits = (line.split() for line in notes(jax_suite))
    assert (one[::2], four[::2]) == (["1", "forked"], ["4", "forked"])
    assert one[1] != four[1]
    assert exits == [["exit", "forked"]] * 2


@pytest.mark.parametrize("place", ["conftest.py", "t_test.py"])
def test_an_option_that_is_set_before_jax_is_imported_holds(jax_suite, place):
    jax_suite.write("conftest.py", "")
    jax_suite.write("t_test.py", NOTE + "import jax\ndef test_it(): note(jax.numpy.ones(1).dtype)")
    setting = "import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax\n"
    jax_suite.write(place, setting + jax_suite.read(place))
    run = jax_suite.run("t_test.py", "-j1")
    assert notes(jax_suite) == ["float64 fresh"]
    assert len(run.tests["t_test.py::test_it"]["attempts"]) == 1


def test_nothing_is_forked_beside_a_thread_or_when_told(jax_suite):
    thread = "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()"
    jax_suite.write("site/zstandard.py", f"{thread}\nraise ImportError")  # jax tries to import it.
    jax_suite.write("t_test.py", NOTE + "def test_it(): note()")
    jax_suite.run("t_test.py", "-j1", PYTHONPATH=jax_suite.root / "site")
    jax_suite.run("t_test.py", "-j1", "--no-fork")
    assert notes(jax_suite) == ["fresh", "fresh"]


def test_the_run_goes_on_when_the_fork_server_is_killed(suite):
    test = """
import psutil, time
def test_it():
    note()
    server = psutil.Process().parents()[2]
    if "fork_server" in " ".join(server.cmdline()):
        server.kill()
        time.sleep(60)
"""
    suite.write("t_test.py", NOTE + test)
    assert suite.run("t_test.py", "-j1").standings() == {"t_test.py::test_it": "passing"}
    assert notes(suite) == ["forked", "fresh"]


def test_the_cache_is_shared_within_a_run_and_changes_no_verdict(jax_suite):
    test = """
import jax, os, pytest
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append("cache_hits" in name))
@pytest.fixture(autouse=True)
def compute(): jax.jit(lambda x: x * 3)(2)
def test_a_crash(): os.abort()
def test_next():
    with open("hit", "a") as file:
        file.write(str(any(hits)))
def test_other_variables(monkeypatch):
    monkeypatch.setenv("PLUGIN_OPTION", "1")
    hits.clear()
    jax.jit(lambda x: x * 3)(2)
    assert not any(hits)
def test_upset(): assert jax._src.compilation_cache._cache is None
def test_wrong(): assert False
def test_flaky():
    if not os.path.exists("flaked"):
        os.mkdir("flaked")
        assert False
"""
    jax_suite.write("t_test.py", test)
    cached = jax_suite.run("t_test.py", "-j1", status=3)
    (jax_suite.root / "flaked").rmdir()
    plain = jax_suite.run("t_test.py", "-j1", "--no-compilation-cache", status=3)
    assert jax_suite.read("hit") == "TrueFalse"
    assert cached.standings() == plain.standings()
    assert list(plain.outcomes.values()) == ["crashed", "failed", *["passed"] * 3, "failed"]
    assert "cache: t_test.py::test_upset: judged without" in cached.process.stdout
    assert not list(jax_suite.root.glob(".cache/**/programs-*"))


def test_a_file_that_resets_jaxs_cache_runs_without_the_shared_one(jax_suite):
    test = """
import jax
def test_it():
    jax.jit(lambda x: x * 3)(2)
    has_cache = jax._src.compilation_cache._cache is not None
    note(__name__, has_cache, jax.config.jax_persistent_cache_min_compile_time_secs)
"""
    imports = {
        "a": "",
        "b": "from jax.experimental.compilation_cache import compilation_cache",
        "c": "from jax._src.compilation_cache import reset_cache",
        "d": "",
    }
    for name, line in imports.items():
        jax_suite.write(f"t/{name}_test.py", NOTE + line + test)
    jax_suite.run("t", "-j1")
    seen = [line.split()[1:3] for line in notes(jax_suite)]
    assert seen == [["True", "0"], ["False", "1.0"], ["False", "1.0"], ["True", "0"]]


def test_the_cache_does_not_stand_in_for_python_code_that_the_compiler_calls(jax_suite):
    test = """
import jax, numpy, pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.config.update("jax_num_cpu_devices", 2)
# As when the second callback gets the address of the first.
jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)

@pytest.mark.parametrize("factor", [1, 2], ids=["right", "wrong"])
def test_partitioning(factor):
    sharding = NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec("x"))
    same = custom_partitioning(lambda x: x)
    same.def_partition(
        lambda mesh, *_: (mesh, lambda x: x * factor, sharding, (sharding,)), sharding_rule="i -> i"
    )
    assert jax.jit(same)(jax.device_put(numpy.ones(2), sharding)).tolist() == [1, 1]

def test_plain(): jax.jit(lambda x: x * 3)(2)
def test_wrong_pass():
    xla = pytest.importorskip("jax.extend.xla")
    xla.register_hlo_module_transformation(lambda _: b"no module", name="wrong")
    test_plain()
"""
    jax_suite.write("t_test.py", test)
    outcomes = jax_suite.run("t_test.py", "-j1", status=3).outcomes
    passed = [id.partition("::")[2] for id, outcome in outcomes.items() if outcome == "passed"]
    assert passed == ["test_partitioning[right]", "test_plain"]


def test_the_lasting_cache_drops_what_was_used_longest_ago(jax_suite):
    jax_suite.write("t_test.py", "import jax\ndef test_it(): jax.jit(lambda x: x * 3)(2)")
    jax_suite.write(old := ".cache/compiled/other/programs-0/old", "x" * (2 << 20))
    jax_suite.run("t_test.py", "-j1", "--compilation-cache", JAXCI_COMPILATION_CACHE_SIZE="1MiB")
    assert not (jax_suite.root / old).exists()
    assert list(jax_suite.root.glob(".cache/compiled/*/programs-*/jit_*"))


def regress(suite, body):
    """Twenty listed tests, which then do `body`. Returns the arguments that run them."""
    test = "import os, time, pytest\nran = []\n"
    test += "@pytest.mark.parametrize('n', range(20))\ndef test_it(n):\n"
    suite.write("t_test.py", f"{test}    pass")
    options = ["t_test.py", "-j1", "--expected=golden.txt"]
    suite.run(*options, "--update-golden")
    suite.write("t_test.py", f"{test}    os.system(f'echo {{n}} $PPID >>pids')\n    {body}")
    return options


def test_a_few_of_a_cause_are_confirmed_alone_and_the_first_at_once(suite):
    slow = "time.sleep(3 * (n == 1 and bool(ran))); ran.append(n)"
    run = suite.run(*regress(suite, f"{slow}; assert n == 7, ['odd', 'even'][n == 19]"), status=3)
    alone = [id for id in run.tests if run.last(id).get("alone")]
    assert sorted(alone) == [f"t_test.py::test_it[{n}]" for n in (0, 19, 1, 2)]
    assert list(run.standings().values()).count("regression") == 19
    assert "With the same causes, 15 more failed again" in run.process.stdout
    starts = [line.split() for line in suite.read("pids").splitlines()]
    assert [n for n, _ in starts[:5]].count("0") == 2
    assert len({pid for _, pid in starts}) < 10


def test_a_cause_that_is_not_confirmed_gets_no_shortcut(suite):
    run = suite.run(*regress(suite, "ran.append(n); assert len(ran) == 1"))
    assert set(run.outcomes.values()) == {"passed"}


def test_what_was_red_and_what_changed_runs_first(suite):
    for name in "abc":
        suite.write(f"t/{name}_test.py", NOTE + f"def test_1(): note('{name}1')")
    suite.write("t/b_test.py", suite.read("t/b_test.py") + "\ndef test_2(): note('b2'); 1 / 0")
    suite.run("t", "-j1", status=3)
    suite.write("t/c_test.py", suite.read("t/c_test.py") + "\n")
    suite.write("notes", "")
    suite.run("t", "-j1", status=3)
    assert suite.read("notes").split()[:4:2] == ["b2", "c1"]


def test_a_skip_is_not_tried_again_if_it_saw_as_many_devices_as_the_machine_has(jax_suite):
    source = """
        import jax, pytest
        jax.config.update("jax_num_cpu_devices", {})
        def test_other(): pass
        def test_it():
            with open("started", "a") as file: file.write("x")
            pytest.skip(f"{{len(jax.devices())}} are too few")
    """
    for own_devices, starts in ((2, "x"), (1, "xxx")):
        jax_suite.write("t_test.py", source.format(own_devices))
        jax_suite.run("t_test.py", "-j1", JAXCI_ACCELERATOR_COUNT="2")
        assert (jax_suite.jaxci.cwd / "started").read_text() == starts
