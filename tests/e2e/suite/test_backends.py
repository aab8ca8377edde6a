"""Real JAX, on its own CPU backend and on a real PJRT plugin."""

import json
import os

import pytest

from support import ROOT
from support.device_tools import L4, install_nvidia_smi
from support.processes import Jaxci
from support.workspaces import Results, commit, git
from support.xla import snapshot, write

LINALG = """
    import jax.numpy as jnp, pytest
    def test_add(): assert jnp.ones(2).sum() == 2
    @pytest.mark.parametrize("name", ["cholesky", "inv", "qr"])
    def test_lapack(name): getattr(jnp.linalg, name)(jnp.eye(4))
"""


def test_a_real_plugin_from_first_list_to_regression_and_triage(jax_suite, plugin):
    jax_suite.write("t_test.py", LINALG)
    arguments = ["t_test.py", f"--plugin=ext={plugin}", "--expected=golden.txt", "--keep-hlo"]
    first = jax_suite.run(*arguments, "--update-golden")
    assert first.document["headline"].startswith("PASSED on the plugin ext")
    assert len(first.document["context"]["software"]["plugin_sha256"]) == 16
    assert jax_suite.read("golden.txt").splitlines()[1:] == ["t_test.py::test_add"]

    jax_suite.write("t_test.py", LINALG.replace("jnp.ones(2)", "jnp.linalg.eigvalsh(jnp.eye(2))"))
    second = jax_suite.run(*arguments, status=3, JAXCI_ENABLE_X64=1)
    assert second.standings()["t_test.py::test_add"] == "regression"
    assert "golden.txt was made with x64 0, and this run has 1" in second.process.stdout
    (family,) = json.loads(jax_suite.jaxci("triage", "--json").stdout)["groups"]
    assert "NOT_FOUND: No FFI handler registered for <name>" in family["cause"]
    assert (family["count"], family["regressions"], len(family["members"])) == (4, 1, 4)
    assert "stablehlo.custom_call @lapack_" in second.text(family["example"]["hlo"])


def installed_plugin(suite, body):
    suite.write("site/jax_plugins/vendor.py", f"def initialize():\n    {body}")
    return {"PYTHONPATH": suite.root / "site"}


def test_the_plugin_sources_in_a_jax_checkout_are_no_installed_plugin(jax_suite):
    jax_suite.write("jaxlib/jax.bzl", "")
    jax_suite.write("jax_plugins/cuda/__init__.py", "def initialize(): pass")
    jax_suite.write("t_test.py", "def test_it(): pass")
    assert jax_suite.run("t_test.py").outcomes == {"t_test.py::test_it": "passed"}


@pytest.mark.parametrize("way", ["inherited", "installed"])
def test_a_plugin_needs_no_flag_and_no_known_device(jax_suite, plugin, way):
    variables = {"PJRT_NAMES_AND_LIBRARY_PATHS": f"ext:{plugin}"}
    if way == "installed":
        register = f"register_plugin('ext', library_path='{plugin}')"
        variables = installed_plugin(jax_suite, f"import jax._src.xla_bridge as b; b.{register}")
    jax_suite.write("t_test.py", LINALG)
    run = jax_suite.run(
        "t_test.py", "-k", "add or qr", status=3, JAXCI_ACCELERATOR=None, **variables
    )
    assert list(run.outcomes.values()) == ["passed", "failed"]


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("not a library", "pytest.ini"),
        ("unknown platform", "Backend 'vendor' is not in the list"),
        ("initialize raises", "no licence"),
        ("initialize aborts", "killed by SIGABRT"),
        ("no cuda plugin", "backend cuda failed"),
        ("cuda, then cpu", "backend cuda failed"),
    ],
)
def test_a_backend_that_does_not_work_runs_nothing(jax_suite, way, message):
    def gpu(**variables):
        path = install_nvidia_smi(jax_suite.root / "bin", [L4])
        return {"PATH": path, "JAXCI_ACCELERATOR": None, **variables}

    variables = {
        "not a library": lambda: {"PJRT_NAMES_AND_LIBRARY_PATHS": "ext:./pytest.ini"},
        "unknown platform": lambda: {"JAX_PLATFORMS": "vendor"},
        "initialize raises": lambda: installed_plugin(jax_suite, "raise OSError('no licence')"),
        "initialize aborts": lambda: installed_plugin(jax_suite, "import os; os.abort()"),
        "no cuda plugin": gpu,
        "cuda, then cpu": lambda: gpu(JAX_PLATFORMS="cuda,cpu"),
    }[way]()
    arguments = ["suite", "ordinary_test.py", "--expected=golden.txt", "--update-golden"]
    assert message in jax_suite.jaxci(*arguments, status=36, **variables).stderr
    assert jax_suite.ran() == []
    assert not (jax_suite.root / "golden.txt").exists()


MOVES = {
    "platform": "jax.config.update('jax_platforms', 'cpu')",
    "fixture": "@pytest.fixture(autouse=True)\ndef f():\n"
    " with jax.default_device(jax.devices('cpu')[0]): yield",
}


@pytest.mark.parametrize("move", MOVES)
def test_a_suite_that_moves_itself_to_the_cpu_is_stopped(jax_suite, plugin, move):
    jax_suite.write("t_test.py", f"import jax, pytest\n{MOVES[move]}\ndef test_it(): jax.devices()")
    run = jax_suite.run("t_test.py", f"--plugin=ext={plugin}", status=36)
    assert set(run.outcomes.values()) == {"not_run"}
    assert "left JAX on cpu, and the run is for ext" in run.process.stdout


def test_a_poisoned_backend_fails_only_the_tests_that_fail_alone(jax_suite):
    jax_suite.write(
        "t_test.py",
        """
        import jax, jax.numpy as jnp
        def lost(*_): raise RuntimeError("the device is lost")
        def test_poisoner():
            jnp.ones(2)
            jax.device_put = lost
        def test_victim(): jax.device_put(1)
        def test_later(): jax.device_put(1)
        """,
    )
    run = jax_suite.run("t_test.py", "--jobs=1")
    assert run.tests["t_test.py::test_victim"]["attempts"][0]["interference"] == "process"
    assert jax_suite.names() == ["test_poisoner", "test_victim", "test_later", "test_victim"]


def test_a_failed_callback_that_one_test_expects_does_not_fail_the_next(jax_suite):
    jax_suite.write(
        "t_test.py",
        """
        import jax, pytest
        from jax.experimental import io_callback
        jax.config.update("jax_num_cpu_devices", 2)  # On one, the call itself raises the error.
        def call(function):
            spec = jax.P("x")
            with jax.set_mesh(jax.make_mesh((2,), ("x",))):
                body = lambda x: io_callback(function, x, x, ordered=True)
                mapped = jax.shard_map(body, out_specs=spec, check_vma=False)
                jax.jit(mapped)(jax.device_put(jax.numpy.ones(2), spec)).block_until_ready()
        def test_expects_it():
            with pytest.raises(Exception, match="division by zero"):
                call(lambda x: 1 / 0)
        def test_victim(): call(lambda x: x)
        def test_broken(): call(lambda x: 1 / 0)
        """,
    )
    run = jax_suite.run("t_test.py", "--jobs=1", status=3)
    victim, broken = (run.tests[f"t_test.py::test_{name}"] for name in ("victim", "broken"))
    assert [attempt["outcome"] for attempt in victim["attempts"]] == ["failed", "passed"]
    assert (victim["outcome"], broken["outcome"]) == ("passed", "failed")


def test_a_file_that_asks_for_cpu_devices_gets_them_after_any_other(jax_suite):
    jax_suite.write(
        "a_test.py", "import jax; jax.devices()\ndef test_a(): assert jax.device_count() == 1"
    )
    jax_suite.write(
        "b_test.py",
        """
        import jax, jax._src.test_util as jtu
        jtu.request_cpu_devices(3)
        def test_b(): assert jax.device_count() == 3
        """,
    )
    assert jax_suite.run("a_test.py", "b_test.py", "--jobs=1").document["counts"]["passed"] == 2


@pytest.mark.parametrize("backend", ["cpu", "plugin"])
def test_the_compilation_cache_is_reused_and_upsets_no_test(jax_suite, plugin, backend):
    named = f"--plugin=ext={plugin}" if backend == "plugin" else "--platform=cpu"
    jax_suite.write(
        "t_test.py",
        """
        import jax, jax._src.test_util as jtu
        class Test(jtu.JaxTestCase):
            def test_it(self):
                self.create_tempdir()
                note = lambda event, **_: print(event, file=open("seen", "a"))
                jax.monitoring.register_event_listener(note)
                self.assertEqual(jax.jit(lambda x: x * 3)(2), 6)
        """,
    )
    hits = []
    for flags in ("", "", "--xla_cpu_enable_fast_math=false"):
        jax_suite.write("seen", "")
        run = jax_suite.run(
            "t_test.py", named, "--compilation-cache", "--", "-Wignore", XLA_FLAGS=flags
        )
        assert len(run.tests["t_test.py::Test::test_it"]["attempts"]) == 1
        hits.append("cache_hits" in jax_suite.read("seen"))
    assert hits == [False, True, False]


def test_jaxs_tests_are_fetched_at_the_installed_version(jax_suite, jax_version):
    remote = jax_suite.root / "remote"
    jax_suite.write("remote/pyproject.toml", "[tool.pytest.ini_options]")
    jax_suite.write("remote/jax/__init__.py", "raise SystemExit('this hides the installed jax')")
    jax_suite.write("remote/tests/t_test.py", "import jax\ndef test_tagged(): pass")
    git(remote, "init", "-q")
    commit(remote)
    arguments = ["--jax-tests", "t_test.py"]
    assert (
        f"jax-v{jax_version}"
        in jax_suite.jaxci("suite", *arguments, status=34, JAXCI_JAX_REMOTE=remote).stderr
    )
    git(remote, "tag", f"jax-v{jax_version}")
    jax_suite.write("remote/tests/t_test.py", "def test_later(): pass")
    commit(remote)
    settings = (remote / ".git/config").read_text()
    run = jax_suite.run(*arguments, JAXCI_JAX_REMOTE="remote", GIT_DIR=remote / ".git")
    assert (remote / ".git/config").read_text() == settings
    assert run.outcomes == {"tests/t_test.py::test_tagged": "passed"}


LIBRARY = {
    "pyproject.toml": """
        build-system.requires = ["setuptools", "setuptools-scm"]
        tool.setuptools.packages = ["library"]
        tool.setuptools_scm.version_file = "library/version.py"
        [project]
        name = "library"
        dynamic = ["version"]
        dependencies = ["jax"]
        optional-dependencies.test = ["portpicker"]
    """,
    "jaxci.toml": 'suite.requirements = [".[test]"]',
    ".gitignore": "/build\ngenerated.py",
    "library/__init__.py": "import jax",
    "library/generated.py": "",
    "build/lib/library/deleted.py": "",
    "tests/it_test.py": """
        import importlib.util, portpicker
        from library import generated, version
        def test_it():
            assert "site-packages" in generated.__file__
            assert version.version == "2.5"
            assert not importlib.util.find_spec("library.deleted")
    """,
}


def test_a_library_is_tested_as_installed_with_the_named_jax_and_its_tree_stays(jaxci, tmp_path):
    jaxci.cwd = write(tmp_path / "project", LIBRARY)
    git(jaxci.cwd, "init", "-q")
    commit(jaxci.cwd)
    git(jaxci.cwd, "tag", "v2.5")
    before, arguments = snapshot(jaxci.cwd), ["suite", "--fresh-env", f"--logdir={tmp_path}/out"]
    assert "has no wheel of jax" in jaxci(*arguments, status=2, JAXCI_OUTPUT_DIR=".").stderr
    process = jaxci(*arguments, JAXCI_JAX_VERSION="0.10.1", PYTHONDONTWRITEBYTECODE=None)
    assert "jax 0.10.1" in process.stdout
    assert Results(tmp_path / "out").document["counts"]["passed"] == 1
    assert snapshot(jaxci.cwd) == before


def test_a_bare_run_of_the_script_checks_the_acceptance_suite(tmp_path):
    script = Jaxci(ROOT, [ROOT / "ci/run_jax_testsuite.sh"], JAXCI_LOCK_DIR=tmp_path / "locks")
    script("--logdir", tmp_path / "results", JAXCI_ACCELERATOR="simulated", cwd=os.sep)
    assert set(Results(tmp_path / "results").standings().values()) == {"passing"}
