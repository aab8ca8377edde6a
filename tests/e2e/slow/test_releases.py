"""Bisections and matrices that install other releases of jax and Python."""

import json
import zipfile
from pathlib import Path

from support import ROOT
from support.workspaces import commit, git
from support.xla import write


def matrix(jaxci, *arguments, **options):
    return json.loads(jaxci("matrix", "--json", *arguments, **options).stdout)


def explained(found):
    return {each["text"]: each["tests"] for each in found["explanations"]}


def test_the_release_that_removed_an_argument_is_found(project):
    test = "import jax.numpy as jnp\ndef test_it(): jnp.clip(jnp.arange(3), a_max=1)"
    project.commit(files={"t_test.py": test})
    ends = ["--over=jax", "--good=0.9.2", "--bad=0.10.1"]
    found = json.loads(project.jaxci("bisect", "--json", *ends, "--", "suite", "t_test.py").stdout)
    assert found["culprit"] == "0.10.0"


def test_each_cell_runs_on_the_jax_that_it_names(jaxci, tmp_path):
    project = "[project]\nname = 'p'\ndependencies = ['jax>=0.10.1']"
    test = "import jax\ndef test_it(): assert jax.__version__ == '0.10.1'"
    write(tmp_path, {"pyproject.toml": project, "t_test.py": test})
    arguments = ["--axis=jax=oldest,0.10.2", "--", "suite", "t_test.py"]
    found = matrix(jaxci, *arguments, status=3)
    assert explained(found) == {"from jax 0.10.2": ["t_test.py::test_it"]}
    # A jax on PYTHONPATH hides the cell's own.
    write(tmp_path, {"t_test.py": "import jax\ndef test_it(): pass"})
    python = Path(jaxci("toolchain", "python", cwd=ROOT).stdout.strip())
    locked = next(python.glob("lib/*/site-packages"))
    found = matrix(jaxci, *arguments, status=2, PYTHONPATH=locked)
    assert "It was to run on jax 0.10.1" in found["cells"][0]["problem"]


def test_a_python_that_is_not_locked_gets_the_projects_dependencies(jaxci, tmp_path):
    project = "[project]\nname = 'p'\ndependencies = ['einops']"
    test = "import einops, jax, sys\ndef test_it(): assert sys.version_info < (3, 12)"
    write(tmp_path, {"pyproject.toml": project, "t_test.py": test})
    found = matrix(jaxci, "--axis=python=3.11,3.12", "--", "suite", "t_test.py", status=3)
    assert explained(found) == {"from Python 3.12": ["t_test.py::test_it"]}


def test_a_nightly_jax_runs_the_tests_of_its_own_commit(project, tmp_path):
    """The nightly is the locked jax under another version, in an index on disk."""
    remote = write(tmp_path / "remote", {"pyproject.toml": "[tool.pytest.ini_options]"})
    write(remote, {"tests/t_test.py": "def test_then(): pass"})
    git(remote, "init", "-qb", "main")
    made_of, version = commit(remote), "0.10.3.dev20260101"
    write(remote, {"tests/t_test.py": "def test_now(): pass"})
    commit(remote)

    python = Path(project.jaxci("toolchain", "python", cwd=ROOT).stdout.strip())
    locked = next(python.glob("lib/*/site-packages"))
    name, info = f"jax-{version}-py3-none-any.whl", f"jax-{version}.dist-info"
    index = write(tmp_path / "index", {"jax/index.html": f'<a href="{name}">{name}</a>'})
    own = f"\n__version__, _git_hash = {version!r}, {made_of[:12]!r}\n"
    metadata = f"Metadata-Version: 2.1\nName: jax\nVersion: {version}\n"
    metadata += "Requires-Dist: jaxlib==0.10.2\nRequires-Dist: opt_einsum\n"
    with zipfile.ZipFile(index / "jax" / name, "w") as wheel:
        for path in (locked / "jax").rglob("*.py"):
            ending = own if path == locked / "jax/version.py" else ""
            wheel.writestr(str(path.relative_to(locked)), path.read_text() + ending)
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")

    places = {"JAXCI_JAX_NIGHTLY_INDEX": index.as_uri(), "JAXCI_JAX_REMOTE": remote}
    job = ("suite", "--jax-tests", "t_test.py")
    found = matrix(project.jaxci, "--axis=jax=nightly", "--", *job, **places)
    assert found["tests"] == {"tests/t_test.py::test_then": ["passed"]}
    assert found["cells"][0]["software"]["jax"] == version
