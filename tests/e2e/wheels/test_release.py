"""What may reach the output directory, with real Bazel and wheels that a genrule hands over."""

import json
import sys

import pytest

from jaxci.wheels.report import read_result
from support.processes import Jaxci
from support.wheels import make_sdist, make_wheel
from support.workspaces import commit, copy_fixture_workspace, git
from support.xla import write

ANY = "py3-none-any"
PYTHON = "{}.{}".format(*sys.version_info)
_SETTINGS = """
[wheels.artifacts.demo]
target = "//wheel"
per_python = false
smoke = "smoke.py"

[wheels.artifacts.checked]
target = "//wheel"
default = false
sdist = "//more:sdist"
checks = ["//good:pass", "//more:check"]
flags = ["--test_env=STATE="]
"""


@pytest.fixture(scope="module")
def releaser(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    root = copy_fixture_workspace(directory / "workspace")
    settings = (root / "jaxci.toml").read_text() + _SETTINGS
    write(root, {"jaxci.toml": settings, ".gitignore": "/bazel-*\n"})
    git(root, "init", "-q")
    run = Jaxci(
        root,
        JAXCI_ACCELERATOR="simulated",
        JAXCI_ARTIFACT_TYPE="release",
        JAXCI_HERMETIC_PYTHON_VERSION=PYTHON,
        JAXCI_LOCK_DIR=directory / "locks",
        JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
    )
    yield run
    run("bazel", "clean", "--expunge")


def declare(run, smoke="import demo", command="cp $< $@", **options):
    wheel = make_wheel(run.cwd / "wheel", tag=ANY, **options)
    wheel.rename(wheel.with_name("source"))
    rule = f'genrule(name = "wheel", srcs = ["source"], outs = ["{wheel.name}"], cmd = "{command}")'
    write(
        run.cwd, {"wheel/BUILD": rule, "smoke.py": smoke, "demo.py": "raise SystemExit('source')"}
    )
    return commit(run.cwd)


def published(run):
    return sorted(path.name for path in (run.cwd / "dist").glob("*.whl"))


def test_a_good_wheel_is_published_and_a_failure_leaves_no_older_one(releaser):
    first = declare(releaser, "import os; assert os.environ['JAXCI_LEASED_DEVICES']")
    releaser("wheel", "build")
    assert read_result(releaser.cwd / "test-artifacts/wheels").exit_code == 0
    (entry,) = json.loads((releaser.cwd / "dist/manifest.json").read_text())["wheels"].values()
    assert (entry["commit"], entry["version"], len(entry["tested"])) == (first, "1.0", 1)
    assert published(releaser) == [f"demo-1.0-{ANY}.whl"]
    declare(releaser, command="false")
    releaser("wheel", "build", status=1)
    assert published(releaser) == []
    assert (releaser.cwd / f"dist/.stale/demo-1.0-{ANY}.whl.stale").exists()
    for command in ("test", "suite"):
        assert "has no wheel" in releaser(command, "--wheels", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": {"stray": ""}}, "stray is not in RECORD"),
        ({"version": "1.0.dev1"}, "it is 1.0.dev1, not 1.0"),
        ({"smoke": "assert 1 == 2, 'wrong answer'"}, "wrong answer"),
        ({"files": {"demo/__init__.py": "__version__ = '0.9'"}}, "__version__ is 0.9"),
        ({"files": {"demo/__init__.py": "import forgotten"}}, "No module named 'forgotten'"),
        ({"files": {"demo/__init__.py": "raise SystemExit(0)"}}, "did not finish"),
        ({"files": {"space/module.py": "import forgotten"}}, "No module named 'forgotten'"),
    ],
    ids=["audit", "suffix", "smoke", "version", "import", "exit", "namespace"],
)
def test_a_wheel_that_fails_a_check_is_not_published(releaser, options, message):
    declare(releaser, **options)
    assert message in releaser("wheel", "build", status=3).stdout
    assert read_result(releaser.cwd / "test-artifacts/wheels").exit_code == 3
    assert published(releaser) == []


def test_a_build_that_depends_on_its_directory_is_not_reproducible(releaser):
    declare(releaser, command=f"cp $< $@; chmod u+w $@; {sys.executable} $(location tag.py) $@")
    tag = """\
        import os, sys, zipfile
        with zipfile.ZipFile(sys.argv[1], "a") as wheel:
            wheel.comment = os.getcwd().encode()
    """
    rule = (releaser.cwd / "wheel/BUILD").read_text().replace("outs", 'tools = ["tag.py"], outs')
    commit(write(releaser.cwd, {"wheel/tag.py": tag, "wheel/BUILD": rule}))
    assert "differs in" in releaser("wheel", "build", "--reproduce", "--no-test", status=3).stdout


def test_reproducing_outside_git_is_refused_before_the_build(jaxci, tmp_path):
    copy_fixture_workspace(root := tmp_path / "workspace")
    write(root, {"jaxci.toml": (root / "jaxci.toml").read_text() + _SETTINGS})
    said = jaxci("wheel", "build", "--reproduce", status=2, JAXCI_JAX_GIT_DIR=root).stderr
    assert "copies a git work tree" in said
    assert "building" not in said


def test_a_dirty_release_and_an_unknown_artifact_are_refused(releaser):
    declare(releaser, smoke="pass")
    assert (
        "These are declared: demo, checked."
        in releaser("wheel", "build", "absent", status=2).stderr
    )
    write(releaser.cwd, {"forgotten.txt": ""})
    assert "forgotten.txt.\nCommit" in releaser("wheel", "build", status=2).stderr


def test_a_published_wheel_is_tested_with_its_artifacts_smoke_test_or_another(releaser, tmp_path):
    declare(releaser, smoke="import demo, os")
    versions = ("--python-version", f"{PYTHON},{PYTHON}")
    assert (
        f"# demo for Python {PYTHON}\n" in releaser("wheel", "build", "--dry-run", *versions).stdout
    )
    releaser("wheel", "build", "--no-test")
    wheel = releaser.cwd / f"dist/demo-1.0-{ANY}.whl"
    assert "1 import, smoke.py" in releaser("wheel", "test", wheel, *versions).stdout
    other = write(tmp_path, {"other.py": "assert False, 'wrong answer'"}) / "other.py"
    assert "wrong answer" in releaser("wheel", "test", wheel, "--smoke", other, status=3).stdout


def declare_more(run, check='act("check", "pass")', files=(), wheel_files=()):
    sdist = make_sdist(run.cwd / "more", files)
    build = f'load("//:defs.bzl", "act")\nfilegroup(name = "sdist", srcs = ["{sdist.name}"])\n'
    write(run.cwd, {"more/BUILD": build + check})
    declare(run, files=wheel_files)


def test_an_sdist_is_published_with_its_wheel_and_retired_with_it(releaser):
    declare_more(releaser)
    releaser("wheel", "build", "checked")
    manifest = json.loads((releaser.cwd / "dist/manifest.json").read_text())
    (entry,) = manifest["wheels"].values()
    assert entry["checks"] == ["//good:pass", "//more:check"]
    assert entry["toolchain"]["bazel"] == "7.7.1"
    assert list(manifest["sdists"]) == ["demo-1.0.tar.gz"]
    assert "passed" in releaser("wheel", "audit", "dist/demo-1.0.tar.gz").stdout

    declare_more(releaser, wheel_files={"demo/forgotten.py": ""})
    assert "lacks demo/forgotten.py" in releaser("wheel", "build", "checked", status=3).stdout
    assert sorted(path.name for path in (releaser.cwd / "dist").glob("demo*")) == []


@pytest.mark.parametrize(
    ("check", "message"),
    [('act("check", "fail")', "failed"), ('filegroup(name = "check")', "ran no test")],
)
def test_a_check_that_does_not_pass_stops_the_release(releaser, check, message):
    declare_more(releaser, check)
    said = releaser("wheel", "build", "checked", "--no-test", status=3).stdout
    assert f"check: //more:check {message}" in said
    assert "//good:pass" not in said
    assert published(releaser) == []
