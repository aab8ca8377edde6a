"""Artifacts that are PEP 517 projects, with real setuptools and the locked compilers."""

import shutil

import pytest

from support.pep517 import published, write_project
from support.workspaces import commit, git
from support.xla import write

HOST_GCC = shutil.which("gcc")
needs_host_gcc = pytest.mark.skipif(not HOST_GCC, reason="the host has no compiler to misuse")


def test_a_project_is_built_tested_and_reproduced_and_its_tree_is_untouched(jaxci):
    root = write_project(
        jaxci.cwd / "with space",
        'smoke = "smoke.py"',
        before="assert 'conda-forge' in subprocess.getoutput('cc --version')",
        options="extra_compile_args=['-g'], libraries=['stdc++']",
        version="use_scm_version=True",
    )
    files = {
        "pyproject.toml": 'build-system.requires = ["setuptools", "setuptools-scm"]',
        "smoke.py": "from demo.core import stem; assert stem('a/b.c') == 'b'",
        ".gitignore": "/dist\n/test-artifacts\n",
    }
    git(write(root, files), "init", "-q")
    jaxci("lock", cwd=root)
    head = commit(root)
    git(root, "tag", "v2.5")
    unusable = {"CXX": "false", "CXXFLAGS": "--no-such-flag", "JAXCI_BAZEL": "/no/bazel"}
    jaxci("wheel", "build", "--reproduce", cwd=root, JAXCI_ARTIFACT_TYPE="release", **unusable)
    ((name, entry),) = published(root).items()
    assert name.startswith("demo-2.5-cp3")
    assert "-manylinux_2_28_" in name
    assert (entry["commit"], entry["reproduced"], len(entry["tested"])) == (head, True, 1)
    python = entry["software"]["python"]
    locks = {"cc.lock", f"python-{python}.lock", f"build-demo-{python}.lock"}
    assert locks <= entry["toolchain"].keys()
    left = git(root, "status", "--porcelain", "--ignored").splitlines()
    assert left == ["!! dist/", "!! test-artifacts/"]


@needs_host_gcc
def test_code_and_libraries_of_the_hosts_fail_the_audit(jaxci, tmp_path_factory, library):
    host = tmp_path_factory.mktemp("host")
    (host / "libanswer.so").write_bytes(library())
    write_project(
        jaxci.cwd,
        before=f"os.environ['CC'] = {HOST_GCC!r}",
        options=f"libraries=['answer'], library_dirs=['{host}'], runtime_library_dirs=['{host}']",
        c="int answer(void); int ask(void) { return answer(); }",
    )
    said = jaxci("wheel", "build", "--no-test", status=3).stdout
    assert "has code from the host's compiler" in said
    assert "it bundles the host's libanswer.so" in said
    assert published(jaxci.cwd) == {}


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ({"c": "#error the cause"}, "error: #error the cause"),
        ({"c": "", "options": "extra_compile_args=['-march=native']"}, "crashes on others"),
        ({"before": "subprocess.run(['clang-99'], check=True)"}, "clang-99 is the host's compiler"),
        # setuptools goes on without an optional extension.
        ({"c": "#error", "options": "optional=True"}, "auditwheel cannot make"),
    ],
    ids=["source", "native", "unlocked", "optional"],
)
def test_a_build_that_fails_says_why(jaxci, project, message):
    write(write_project(jaxci.cwd, **project), {"bin/clang-99": "#!/bin/sh"})
    (jaxci.cwd / "bin/clang-99").chmod(0o755)
    path = f"{jaxci.cwd}/bin:{jaxci.environment['PATH']}"
    done = jaxci("wheel", "build", status=1, PATH=path)
    assert message in done.stdout + done.stderr
    assert published(jaxci.cwd) == {}


def test_a_build_requirement_that_does_not_exist_is_no_fault_of_the_code(jaxci):
    write(write_project(jaxci.cwd), {"pyproject.toml": 'build-system.requires = ["setuptools<0"]'})
    assert "could not install the build requirements" in jaxci("wheel", "build", status=2).stderr


def test_a_wheel_that_differs_each_time_fails_and_no_secret_is_logged(jaxci):
    setup = """
        import os, setuptools
        print("the token is", os.environ["INDEX_TOKEN"])
        open("demo.py", "w").write(f"KEY = {os.urandom(8)}")
        setuptools.setup(name="demo", version="1" + os.environ["SUFFIX"], py_modules=["demo"])
    """
    write(write_project(jaxci.cwd, "env.SUFFIX = '{version_suffix}'"), {"setup.py": setup})
    done = jaxci("wheel", "build", "--reproduce", "--no-test", status=3, INDEX_TOKEN="hunter22")
    assert "+nocommit-py3-none-any.whl differs in" in done.stdout
    log = (jaxci.cwd / "test-artifacts/wheels/logs/build.log").read_text()
    assert "the token is REDACTED" in log
    assert "hunter22" not in log


def test_an_empty_wheel_and_a_release_with_a_development_version_fail(jaxci):
    setup = "import setuptools; setuptools.setup(name='demo', version='1.dev2', packages=[])"
    git(write(write_project(jaxci.cwd), {"setup.py": setup}), "init", "-q")
    commit(jaxci.cwd)
    said = jaxci("wheel", "build", "--no-test", status=3, JAXCI_ARTIFACT_TYPE="release").stdout
    assert "it holds only metadata" in said
    assert "it is 1.dev2, which is not a release" in said
