"""What `jaxci init` writes and says. tests/e2e/slow runs the commands that it writes."""

import pytest

from jaxci.config.project import load_project
from jaxci.errors import UsageError
from jaxci.workflows.init import GitHubOptions, initialise
from support.releases import locked_release
from support.xla import write

BENCHMARK = "import google_benchmark\ngoogle_benchmark.main()"
WORKFLOW = ".github/workflows/jaxci-benchmark.yml"


def test_without_benchmarks_there_is_no_workflow_for_them_until_some_are_named(jaxci, tmp_path):
    write(tmp_path, {"test_it.py": "", "benchmarks/plot.py": "main()"})
    jaxci("init")
    assert "wrote no benchmark workflow" in jaxci("init", "--github").stderr
    assert len(list(tmp_path.glob(".github/workflows/*"))) == 2
    assert [step.jaxci for step in load_project(tmp_path).nightly.steps] == [
        ("suite", "--fresh-env")
    ]
    with (tmp_path / "jaxci.toml").open("a") as file:
        file.write("[bench]\ntargets = ['speed.py']")
    assert jaxci("init", "--github").stdout.split() == [WORKFLOW]


@pytest.mark.parametrize(
    ("requirement", "release"),
    [("jax>=0.4", None), ("JAX[cuda12]==0.6.2", "0.6.2"), ("jax>=0.5,<0.7", "0.5")],
)
def test_benchmarks_get_a_jax_that_the_project_allows(tmp_path, requirement, release):
    project = f"[project]\ndependencies = ['{requirement}']"
    write(tmp_path, {"pyproject.toml": project, 'bench/é "x".py': BENCHMARK})
    initialise(tmp_path, GitHubOptions())
    release = release or locked_release()
    assert f"--base-jax={release} --head-jax={release} " in (tmp_path / WORKFLOW).read_text()
    bench = load_project(tmp_path).bench
    assert (bench.targets, bench.requirements) == (('bench/é "x".py',), (requirement,))


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": """
                [project]
                name = "my_lib"
                optional-dependencies = { test = ["a", "My-Lib[io]"], io = ["b>1"], dev = ["c"] }
            """
        },
        {"pyproject.toml": "[dependency-groups]\ndev = ['a', {include-group = 'x'}]\nx = ['b>1']"},
        {
            "test_it.py": "",
            "requirements.txt": "a  # Why.",
            "requirements-test.txt": "-e .\n-r requirements.txt\nb>1 \\\n  --hash=sha256:0",
        },
    ],
    ids=["extra", "group", "files"],
)
def test_what_the_tests_need_is_copied(tmp_path, files):
    initialise(write(tmp_path, files), None)
    assert load_project(tmp_path).suite.requirements == ("a", "b>1")


def test_a_broken_pyproject_is_named_and_nothing_is_written(tmp_path):
    with pytest.raises(UsageError, match=r"pyproject.toml is not valid.*dependencies"):
        initialise(write(tmp_path, {"pyproject.toml": "project.dependencies = 1"}), None)
    assert not (tmp_path / "jaxci.toml").exists()


def test_the_next_command_enters_the_new_directory(jaxci):
    assert "next: cd 'my kernels' && jaxci test" in jaxci("init", "my kernels").stderr


def test_what_an_existing_gitignore_lacks_is_named(jaxci, tmp_path):
    (tmp_path / ".gitignore").write_text("/dist/\n")
    said = jaxci("init").stderr
    assert "add these lines to .gitignore, which was kept: /bazel-* /test-artifacts/" in said
    assert "next: jaxci test" in said
    assert (tmp_path / ".gitignore").read_text() == "/dist/\n"
