"""`jaxci init`: writes jaxci.toml, CI scripts and, in an empty directory, a Bazel workspace."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.bench.request import is_bazel_pattern
from jaxci.config.preset import recognise
from jaxci.config.project import FILE_NAME, is_workspace, load_project
from jaxci.errors import UsageError
from jaxci.host.files import replace_together
from jaxci.host.listener import notify
from jaxci.text import read_text
from jaxci.toolchain import shipped
from jaxci.workflows.pytest_project import PytestProject, survey

_TEMPLATES = Path(__file__).parents[1] / "templates"
_HEADER = "# What this repository is, for jaxci. The keys are described in its docs/settings.md.\n"
_SCRIPT = """\
#!/usr/bin/env bash
# {purpose} Arguments go to jaxci.
root="$(cd "$(dirname "${{BASH_SOURCE[0]}}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${{JAXCI_JAX_GIT_DIR:-$root}}"
{command} "$@"
"""
_BAZEL_SCRIPTS = {
    "run_bazel_test_gpu.sh": ("Single-, then multi-accelerator Bazel tests.", "exec jaxci test"),
    "run_bazel_test_cpu.sh": (
        "The Bazel tests on simulated devices.",
        "JAXCI_ACCELERATOR=simulated exec jaxci test",
    ),
}
_PYTEST_SCRIPTS = {
    "run_jax_testsuite.sh": ("The pytest suite, with the Python at hand.", "exec jaxci suite"),
    "run_pytest_gpu.sh": (
        "The pytest suite in a clean environment, with the JAX that JAXCI_JAX_VERSION names.",
        "exec jaxci suite --fresh-env",
    ),
}
_BENCH_TABLE = """
[bench]
# What `jaxci bench` measures when it is given no file.
{targets}
# What they and `jaxci compile` need besides JAX. The project comes from its source.
requirements = {requirements}
"""
_NO_BENCHMARKS = (
    "wrote no benchmark workflow, since there is nothing to measure. Name Python files that use "
    "google_benchmark in bench.targets of jaxci.toml, and run this again"
)
_PYTEST_SIGNS = ("pyproject.toml", "pytest.ini", "setup.cfg", "setup.py", "tox.ini", "conftest.py")
_TEST_FILES = ("test_*.py", "*_test.py")
# A repository that a hosting site has just made counts as empty.
_IGNORED = (".", "README", "LICENSE", "COPYING")
_OWN_LOCKS = ("jaxci", "jaxci-dev", "buildifier", "bubblewrap", "linters", "patchelf")
_PROGRAMS = "ci/compile_programs.py"
_CONTAINER_OPTIONS = "--gpus all --shm-size=1g"


class GitHubOptions(NamedTuple):
    """What is written into the workflows, since a pull request from a fork gets no variables."""

    jaxci: str | None = None  # OWNER/NAME@COMMIT
    runner: str | None = None
    image: str | None = None

    def defaults(self) -> dict[str, str]:
        """The value that stands in for each repository variable."""
        values = {}
        if self.jaxci is not None:
            form = "OWNER/NAME@COMMIT, with all 40 digits of the commit"
            source = _checked("--jaxci", self.jaxci, r"[\w.-]+/[\w.-]+@[0-9a-fA-F]{40}", form)
            values["JAXCI_REPOSITORY"], values["JAXCI_COMMIT"] = source.split("@")
        if self.runner is not None:
            form = "one label, such as linux-gpu"
            values["JAXCI_GPU_RUNNER"] = _checked("--runner", self.runner, r"[\w./=+-]+", form)
        if self.image is not None:
            image = _checked(
                "--image", self.image, r"\w[\w./:@-]*\w", "NAME@sha256:DIGEST or NAME:TAG"
            )
            container = {"image": image, "options": _CONTAINER_OPTIONS}
            # A colon before a space would end the YAML string.
            values["JAXCI_GPU_CONTAINER"] = json.dumps(container, separators=(",", ":"))
        return values


def _checked(option: str, text: str, pattern: str, form: str) -> str:
    if not re.fullmatch(pattern, text.strip(), re.ASCII):
        raise UsageError(f"{option}={text} is not valid.", f"Give {form}.")
    return text.strip()


def initialise(root: Path, github: GitHubOptions | None) -> tuple[list[str], list[str], str]:
    """Returns the files written, the files that already existed, and a command to try next."""
    defaults = github.defaults() if github else {}
    root.mkdir(parents=True, exist_ok=True)
    files, command = _files_for(root)
    uses_bazel = command != "jaxci suite"
    if github:
        is_scaffold = "MODULE.bazel" in files or (root / "compile/programs.py").exists()
        workflows = _workflows(defaults, "//compile:programs" if is_scaffold else _PROGRAMS)
        files |= {} if is_scaffold else {_PROGRAMS: _template("compile_programs.py.in")}
        files |= workflows if uses_bazel else _pytest_workflows(root, workflows)
    if uses_bazel and (github or "MODULE.bazel" in files):
        files[FILE_NAME] += _nightly_table("test")
    kept = sorted(name for name in files if os.path.lexists(root / name))
    new = {root / name: text.encode() for name, text in files.items() if name not in kept}
    for path in new:
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_together(new)
    for path in [path for path in new if path.suffix == ".sh"]:
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)
    if ".gitignore" in kept:
        _advise_ignoring(root / ".gitignore", files[".gitignore"])
    return sorted(files.keys() - kept), kept, command


def _advise_ignoring(existing: Path, wanted: str) -> None:
    """Names the lines that a kept .gitignore lacks, so that build outputs are not committed."""
    lines = read_text(existing).split()
    if missing := [pattern for pattern in wanted.split() if pattern not in lines]:
        notify(f"add these lines to {existing.name}, which was kept: {' '.join(missing)}")


def _files_for(root: Path) -> tuple[dict[str, str], str]:
    has_pytest = _has_pytest(root)
    if is_workspace(root):
        tables = _template("bazel.toml")
        if preset := recognise(root):
            tables = f'extends = "{preset}"\n{_template("preset.toml")}'
        tables += _template("pytest.toml") if has_pytest else ""
        scripts = _BAZEL_SCRIPTS | (_PYTEST_SCRIPTS if has_pytest else {})
        return _with_scripts(tables + _template("devices.toml"), scripts), "jaxci test --dry-run"
    if has_pytest:
        tables = _pytest_tables(survey(root)) + _template("devices.toml")
        # A runner has neither JAX nor the project. It is here without --github, for a later one.
        tables += _nightly_table("suite", "--fresh-env")
        return _with_scripts(tables, _PYTEST_SCRIPTS), "jaxci suite"
    if any(not path.name.startswith(_IGNORED) for path in root.iterdir()):
        raise UsageError(
            f"{root} is not empty, and is neither a Bazel workspace nor a pytest project.",
            "Run this at the root of one, or name a new directory: jaxci init DIRECTORY.",
        )
    return _with_scripts(_template("workspace.toml"), _BAZEL_SCRIPTS) | _workspace(), "jaxci test"


def _has_pytest(root: Path) -> bool:
    folders = (root, root / "tests", root / "test")
    has_tests = any(any(folder.glob(pattern)) for folder in folders for pattern in _TEST_FILES)
    has_settings = any((root / name).exists() for name in _PYTEST_SIGNS)
    return has_settings or (has_tests and not is_workspace(root))


def _template(name: str) -> str:
    return (_TEMPLATES / name).read_text()


def _array(texts: Sequence[str]) -> str:
    """TOML reads a JSON array of strings as it is."""
    line = json.dumps(texts, ensure_ascii=False)
    return line if len(line) < 80 else json.dumps(texts, ensure_ascii=False, indent=4)


def _nightly_table(*arguments: str) -> str:
    return _template("nightly.toml").replace('["COMMAND"]', _array(arguments))


def _pytest_tables(project: PytestProject) -> str:
    tables = _template("pytest.toml")
    if needed := project.test_requirements:
        tables = tables.replace('# requirements = ["absl-py"]', f"requirements = {_array(needed)}")
    if project.benchmarks or project.dependencies:
        targets = (
            f"targets = {_array(project.benchmarks)}" if project.benchmarks else "# targets = []"
        )
        tables += _BENCH_TABLE.format(targets=targets, requirements=_array(project.dependencies))
    return tables


def _pytest_workflows(root: Path, workflows: dict[str, str]) -> dict[str, str]:
    """Changes the commands for a runner that has only Python, and leaves out what cannot work."""
    project = survey(root)
    targets = project.benchmarks
    if (root / FILE_NAME).exists():  # It is kept, so it decides.
        targets = [t for t in load_project(root).bench.targets if not is_bazel_pattern(t, root)]
    if not targets:
        notify(_NO_BENCHMARKS)
    jax = project.jax_release()
    return {
        name: text.replace("jaxci test", "jaxci suite --fresh-env")
        .replace("jaxci bench ab", f"jaxci bench ab --base-jax={jax} --head-jax={jax}")
        .replace("jaxci compile", f"jaxci compile --jax={jax}")
        for name, text in workflows.items()
        if targets or "jaxci bench ab" not in text
    }


def _with_scripts(tables: str, scripts: dict[str, tuple[str, str]]) -> dict[str, str]:
    texts = {f"ci/{name}": _SCRIPT.format(purpose=p, command=c) for name, (p, c) in scripts.items()}
    return {FILE_NAME: _HEADER + tables, **texts}


def _workflows(defaults: dict[str, str], programs: str) -> dict[str, str]:
    workflows = {}
    for path in (_TEMPLATES / "github").iterdir():
        text = path.read_text().replace(_PROGRAMS, programs)
        for name, value in defaults.items():
            text = re.sub(rf"(?<=vars\.{name} \|\| )'[^']*'", f"'{value}'", text)
        workflows[f".github/workflows/jaxci-{path.name}"] = text
    return workflows


def _workspace() -> dict[str, str]:
    """Returns a new workspace's files. Templates are named dot* and *.in to hide from tools."""
    source = _TEMPLATES / "workspace"
    files = {
        str(path.relative_to(source)).removesuffix(".in").removeprefix("dot"): path.read_text()
        for path in source.rglob("*.in")
    }
    locks = [p for p in (shipped.directory() / "locks").iterdir() if p.stem not in _OWN_LOCKS]
    return files | {f"tools/locks/{path.name}": path.read_text() for path in locks}
