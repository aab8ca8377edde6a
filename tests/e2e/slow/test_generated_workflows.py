"""What `jaxci init --github` writes in a pytest project, run where nothing is installed."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from support.github import GitHub
from support.processes import shell_of
from support.workspaces import commit, git
from support.xla import write

LIBRARY = """
    import einops, jax.numpy as jnp
    def total(n): return einops.reduce(jnp.arange(n), "a ->", "sum")
"""
TEST = """
    import library, tomli_w
    def test_total(): assert library.total(4) == 6
"""
PACKAGED = {
    "pyproject.toml": """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "library"
        version = "1"
        dependencies = ["jax>=0.7", "einops"]
        optional-dependencies = { test = ["tomli-w"] }
    """,
    "src/library/__init__.py": LIBRARY,
    "tests/test_it.py": TEST,
    "benchmarks/total.py": """
        import google_benchmark, library
        @google_benchmark.register
        def total(state):
            while state:
                library.total(4).block_until_ready()
        google_benchmark.main()
    """,
}
LOOSE = {
    "requirements.txt": "einops",
    "requirements-dev.txt": "tomli-w",
    "conftest.py": "",
    "library.py": LIBRARY,
    "tests/test_it.py": TEST,
}
CONFIGURED = {name: text for name, text in LOOSE.items() if name != "conftest.py"} | {
    "pyproject.toml": "[tool.pytest.ini_options]\ntestpaths = ['tests']",
    "another_module.py": "",
}


@pytest.fixture
def runner(jaxci, tmp_path):
    """A shell whose python3 has no packages, with the variables of GitHub's runner."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    jaxci.cwd = tmp_path / "project"
    jaxci.environment["PATH"] = f"{tmp_path}/bare/bin:{jaxci.environment['PATH']}"
    jaxci.environment["PYTHONDONTWRITEBYTECODE"] = "1"
    github = GitHub()
    shell = shell_of(jaxci, tmp_path)
    shell.environment |= github.variables() | {"RUNNER_TEMP": str(tmp_path / "temp")}
    yield shell
    shell.stop_all()
    github.close()


def adopt(runner, files):
    """Returns the command of each generated workflow, and of its job that compiles."""
    root = write(runner.cwd, files)
    git(root, "init", "-qb", "main")
    runner("jaxci init --github")
    commit(root)
    return {
        path.stem.removeprefix("jaxci-") + " compile" * (name == "compile"): step["with"]["run"]
        for path in root.glob(".github/workflows/*")
        for name, job in yaml.safe_load(path.read_text())["jobs"].items()
        for step in job["steps"]
        if step.get("uses", "").endswith("/actions/run")
    }


@pytest.mark.parametrize(
    "files", [PACKAGED, LOOSE, CONFIGURED], ids=["packaged", "loose", "configured"]
)
def test_the_presubmit_and_the_nightly_run_the_tests(runner, tmp_path, files):
    commands = adopt(runner, files)
    assert "1 passed computing on cpu" in runner(commands["presubmit"]).stdout
    assert git(runner.cwd, "status", "--porcelain") == ""
    shutil.rmtree(runner.cwd / "test-artifacts")
    runner(commands["nightly"], OPTION="")
    results = json.loads((tmp_path / "temp/nights/latest/tests/results.json").read_text())
    assert results["counts"]["passed"] == 1
    assert git(runner.cwd, "status", "--porcelain") == ""


def test_the_benchmark_workflow_finds_a_slowdown(runner):
    commands = adopt(runner, PACKAGED)
    base = git(runner.cwd, "rev-parse", "HEAD")
    slower = LIBRARY.replace("return ", "import time; time.sleep(0.02); return ")
    head = commit(write(runner.cwd, {"src/library/__init__.py": slower}))
    done = runner(commands["benchmark"], BASE=base, HEAD=head, FILTER="", status=3)
    assert "1 slower" in done.stdout
    assert git(runner.cwd, "status", "--porcelain") == ""


def test_the_presubmit_compiles_the_project_and_compares_it_with_the_base(runner):
    command = adopt(runner, PACKAGED)["presubmit compile"]
    assert "COMPILED for L4, 8 x H100" in runner(command, BASE="").stdout
    programs = "import library\nPROGRAMS = {'total': (lambda: library.total(1 << 20),)}"
    base = commit(write(runner.cwd, {"ci/compile_programs.py": programs}))
    larger = LIBRARY.replace('"sum")', '"sum") + jnp.ones(n)')
    commit(write(runner.cwd, {"src/library/__init__.py": larger}))
    assert "Peak memory grew" in runner(command, BASE=base, status=3).stdout
