"""A pass must have computed on the backend, the devices and the build under test."""

import subprocess

import pytest

from support.processes import finish, wait_until
from support.workspaces import Results
from support.xla import write

PLACES = """
    import jax, os, pytest, threading
    double = jax.jit(lambda x: {"twice": x * 2})
    on_cpu = lambda: jax.default_device(jax.devices("cpu")[0])
    @pytest.fixture(scope="module", autouse=True)
    def warm_up():
        double(1)
        with on_cpu(): double(1)
    def test_first_call(): jax.jit(lambda x: x + 1)(1)
    def test_fast_path(): double(2)
    def test_thread(): (thread := threading.Thread(target=double, args=[3])).start(); thread.join()
    def test_both():
        with jax.debug_nans(True): double(2)
        with on_cpu(): double(2)
    def test_cpu():
        with on_cpu(): double(2)
    def test_moves():
        with jax.default_device(jax.devices(os.environ.get("MOVES_TO", "ext"))[0]): double(2)
    def test_nans_are_still_found():
        divide = jax.jit(lambda x: x / x)
        with jax.debug_nans(True), pytest.raises(FloatingPointError) as raised:
            divide(jax.numpy.ones(())), divide(jax.numpy.zeros(()))
        assert not any("jax_watcher" in str(entry.path) for entry in raised.traceback)
"""


def backends(run):
    return {id.partition("::")[2]: "+".join(run.last(id)["backends"]) for id in run.tests}


def test_only_work_on_the_plugin_is_a_pass_on_it(jax_suite, plugin):
    jax_suite.write("t/t_test.py", PLACES)
    jax_suite.write("t/plain_test.py", "def test_none(): pass")
    arguments = ["t", f"--plugin=ext={plugin}", "--expected=golden.txt", "-j1"]
    first = jax_suite.run(*arguments, "--update-golden")
    assert backends(first) == {
        **dict.fromkeys(("test_first_call", "test_fast_path", "test_thread"), "ext"),
        **dict.fromkeys(("test_moves", "test_nans_are_still_found"), "ext"),
        "test_both": "cpu+ext",
        "test_cpu": "cpu",
        "test_none": "",
    }
    assert first.outcomes["t/t_test.py::test_cpu"] == "skipped"
    assert "test_cpu: it computed only on cpu" in first.process.stdout
    assert "5 passed computing on ext" in first.text("summary.md")
    assert "1 passed without a JAX computation" in first.text("report.html")
    assert "backend=ext" in jax_suite.read("golden.txt")
    assert "test_cpu" not in jax_suite.read("golden.txt")

    moved = jax_suite.run(*arguments, "-k", "moves or none", status=3, MOVES_TO="cpu")
    assert moved.standings()["t/t_test.py::test_moves"] == "regression"
    said = jax_suite.jaxci("suite", "t", "--expected=golden.txt", status=2).stderr
    assert "was made on ext, and this run is on cpu" in said


def test_an_older_list_cannot_say_where_a_test_ran_until_it_is_updated(jax_suite, plugin):
    jax_suite.write("t_test.py", PLACES)
    jax_suite.write("golden.txt", "t_test.py::test_cpu  # Why.\nt_test.py::test_moves\n")
    arguments = ["t_test.py", f"--plugin=ext={plugin}", "--expected=golden.txt", "-j1", "-k"]
    jax_suite.run(*arguments, "moves or thread", "--update-golden")
    assert "backend=" not in jax_suite.read("golden.txt")
    older = jax_suite.run(*arguments, "cpu or moves or thread", "--update-golden")
    assert "no pass: t_test.py::test_cpu" in older.process.stdout
    assert "test_cpu  # jaxci:anywhere Why." in jax_suite.read("golden.txt")
    moved = jax_suite.run(*arguments, "cpu or moves", status=3, MOVES_TO="cpu")
    assert list(moved.standings().values()) == ["skipped", "regression"]
    waived = jax_suite.run(*arguments, "moves", MOVES_TO="cpu", JAXCI_ALLOW="cpu-only")
    assert waived.document["evidence"]["computed_on"] == {"cpu": 1}


def test_a_skip_for_want_of_devices_is_pointed_out_and_no_other(jax_suite):
    tests = """
        import jax, pytest
        @pytest.mark.skipif(jax.device_count() < 2, reason="small")
        def test_marked(): jax.numpy.ones(2).sum(); open("finished", "w")
        def test_inside():
            if len(jax.devices()) < 4: pytest.skip("small")
        @pytest.mark.skipif(jax.device_count() < 8, reason="small")
        def test_too_large(): pass
        def test_other(): pytest.skip("some device lacks this")
        def test_passes(): pass
    """
    jax_suite.write("t/a_test.py", tests)
    skip = "if jax.device_count() < 2: pytest.skip('small', allow_module_level=True)"
    jax_suite.write("t/b_test.py", f"import jax, pytest\n{skip}\ndef test_it(): pass")
    (notice,) = jax_suite.run("t", "-j1").document["notices"]
    assert ": t/a_test.py::test_inside, t/a_test.py::test_marked, t/b_test.py. " in notice
    assert not (jax_suite.root / "finished").exists()


def test_a_plugin_with_too_few_devices_does_not_pass_a_test_that_needs_more(jax_suite, plugin):
    jax_suite.write("jaxci.toml", "[[devices.needs]]\nmatch = 'test_many'\ndevices = 64")
    source = "import jax\ndef test_one(): pass\ndef test_many(): jax.numpy.ones(2).sum()"
    jax_suite.write("t_test.py", source)
    run = jax_suite.run("t_test.py", f"--plugin=ext={plugin}", "-j1", JAXCI_ACCELERATOR_COUNT=64)
    assert "needs 64 devices" in run.last("t_test.py::test_many")["message"]


def test_each_test_gets_the_lease_that_its_need_names(suite):
    rules = {"pair": "devices = 2", "b_test.py": "devices = 'all'", "huge": "devices = 5"}
    rules = {key if "." in key else f"test_{key}": value for key, value in rules.items()}
    rules["//:label"] = "devices = 3"
    text = "".join(f"[[devices.needs]]\nmatch = '{k}'\n{v}\n" for k, v in rules.items())
    suite.write("jaxci.toml", text)
    suite.write("t/a_test.py", "def test_one(): pass\ndef test_pair(): pass\ndef test_huge(): pass")
    suite.write("t/b_test.py", "def test_all(): pass")
    run = suite.run("t", "-j1", status=36)
    leased = {name: devices.count("sim-") for name, _, devices in suite.ran()}
    assert leased == {"test_one": 1, "test_pair": 2, "test_all": 4}
    assert run.outcomes["t/a_test.py::test_huge"] == "not_run"
    on_one = suite.run("t", "-j1", JAXCI_ACCELERATOR_COUNT=1)
    assert on_one.outcomes["t/a_test.py::test_pair"] == "skipped"


@pytest.fixture
def build(suite, compiler):
    def library(name, source, *flags):
        suite.write(f"build/{name}.c", source)
        output = suite.root / f"build/lib{name}.so"
        output.unlink(missing_ok=True)
        command = [compiler, "-shared", "-fPIC", "-o", output, f"build/{name}.c", *flags]
        subprocess.run(command, cwd=suite.root, check=True)

    return library


LOADS = "import ctypes, helper\ndef test_it(): assert ctypes.CDLL('build/libk.so').answer()"


@pytest.mark.parametrize("change", ["library", "link", "module"])
def test_resume_refuses_results_of_another_build(suite, build, change):
    def link(name):
        (suite.root / "build/libk.so").unlink(missing_ok=True)
        (suite.root / "build/libk.so").symlink_to(f"lib{name}.so")

    for name, answer in (("one", 1), ("two", 0)):
        build(name, f"int answer(void) {{ return {answer}; }}")
    link("one")
    suite.write("helper.py", "")
    suite.write("t_test.py", LOADS)
    suite.run("t_test.py", "-j1")
    suite.run("t_test.py", "-j1", "--resume")
    {
        "library": lambda: build("one", "int answer(void) { return 0; }"),
        "link": lambda: link("two"),
        "module": lambda: suite.write("helper.py", "changed = True"),
    }[change]()
    assert "has changed since" in suite.jaxci("suite", "t_test.py", "--resume", status=2).stderr


def test_a_library_that_is_rebuilt_during_the_run_is_no_one_build(suite, build):
    build("k", "int answer(void) { return 1; }")
    suite.write("helper.py", "import os")
    waits = "def test_waits():\n open('waiting', 'w').close()\n"
    waits += " while not helper.os.path.exists('go'): pass"
    suite.write("t_test.py", f"{LOADS}\n{waits}")
    process = suite.jaxci.start("suite", "t_test.py", "-j1", "--keep-order")
    wait_until(lambda: (suite.root / "waiting").exists())
    wait_until(lambda: "libk.so" in suite.read("test-artifacts/events.jsonl"))
    build("k", "int answer(void) { return 2; }")
    suite.write("go", "")
    assert "libk.so changed while the tests ran" in finish(process, 36).stdout


FORWARDING = """
    #include <dlfcn.h>
    #include <stdlib.h>
    int version(void);
    void *GetPjrtApi(void) {
      void *(*real)(void) = dlsym(dlopen(getenv("REAL"), RTLD_NOW), "GetPjrtApi");
      return version() ? real() : 0;
    }
"""
NOTES_HITS = """
    import ctypes, jax
    def test_it():
        ctypes.CDLL("build/liblate.so")
        note = lambda event, **_: print(event, file=open("seen", "a"))
        jax.monitoring.register_event_listener(note)
        jax.jit(lambda x: x * 3)(2)
"""


def test_the_compilation_cache_follows_linked_and_loaded_libraries(jax_suite, plugin, build):
    def hits():
        jax_suite.write("seen", "")
        options = ["--plugin=ext=build/libext.so", "--compilation-cache", "-j1"]
        jax_suite.run("t_test.py", *options, REAL=plugin)
        return "cache_hits" in jax_suite.read("seen")

    jax_suite.write("t_test.py", NOTES_HITS)
    jax_suite.write("pytest.ini", "")
    for name in ("linked", "late"):
        build(name, "int version(void) { return 1; }")
    build("ext", FORWARDING, "-Lbuild", "-llinked", "-ldl", "-Wl,-rpath,$ORIGIN")
    assert [hits(), hits()] == [False, True]
    for name in ("linked", "late"):
        build(name, "int version(void) { return 2; }")
        assert not hits()


def test_the_results_name_the_jax_that_the_tests_imported(jax_suite):
    jax_suite.write("vendored/jax/__init__.py", "__version__ = '9.9'")
    jax_suite.write("pytest.ini", "[pytest]\npythonpath = vendored")
    jax_suite.write("t_test.py", "import jax\ndef test_it(): pass")
    assert jax_suite.run("t_test.py", "-j1").document["context"]["software"]["jax"] == "9.9"


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_a_fresh_environment_never_falls_back_on_the_source_tree(jaxci, mode):
    tests = """
        import pytest
        from .helper import SHARED
        def test_installed(): import library.core; assert "site-packages" in library.core.__file__
        def test_forgotten_package(): import library.forgotten
        def test_forgotten_sibling(): import library.needs_sibling
    """
    build = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n"
    wheel = "[tool.hatch.build.targets.wheel]\npackages = ['library']\n"
    empty = ("library/__init__.py", "library/core.py", "library/forgotten/__init__.py")
    files = {
        "pyproject.toml": f"[project]\nname = 'library'\nversion = '1'\n{build}{wheel}"
        "exclude = ['forgotten', 'tests']\n[tool.pytest.ini_options]\npythonpath = ['.']",
        **dict.fromkeys((*empty, "library/tests/__init__.py", "sibling.py", "conftest.py"), ""),
        "library/needs_sibling.py": "import sibling",
        "library/tests/helper.py": "SHARED = 1",
        "library/tests/it_test.py": tests,
    }
    write(jaxci.cwd, files)
    arguments = ["library", "--fresh-env", "-j1", "--", f"--import-mode={mode}"]
    jaxci("suite", *arguments, status=3, JAXCI_JAX_VERSION="0.10.1")
    run = Results(jaxci.cwd / "test-artifacts")
    assert list(run.outcomes.values()) == ["failed", "failed", "passed"]
    assert "the installed project lacks it" in run.log(
        "library/tests/it_test.py::test_forgotten_package"
    )
