"""`jaxci xla build` and the XLA preset, with real Bazel on a small repository of XLA's shape."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

from jaxci.xla.report import read_result
from support.device_tools import H100, install_nvidia_smi, install_script, uuid
from support.processes import Jaxci, finish, wait_until
from support.workspaces import Results
from support.xla import snapshot, write

BUILD = ("xla", "build", "--min-disk=1M", "--min-memory=1M")


@pytest.fixture(scope="module")
def builder(upstream, tmp_path_factory):
    directory = tmp_path_factory.mktemp("build")
    run = Jaxci(
        upstream.pin_in(directory / "repository"),
        JAXCI_LOCK_DIR=directory / "locks",
        JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
        JAXCI_XLA_REMOTE=upstream.root,
        PATH=install_nvidia_smi(directory / "bin", [H100] * 2),
    )
    run.own = Path(shutil.copytree(upstream.root, directory / "own", symlinks=True))
    run.output = directory / "output"
    yield run
    run("bazel", "clean", "--expunge", cwd=run.own)


def built(builder):
    (path,) = builder.output.glob("execroot/*/bazel-out/*/bin/xla/compiler.txt")
    return path.read_text().splitlines()


def test_the_patched_pin_is_configured_built_and_tested_under_leases(builder, upstream):
    done = builder(*BUILD, "--test")
    assert built(builder)[0] == "CUDA:sm_90 opt"
    assert "ten" in built(builder)
    assert done.stdout.startswith("BUILT for CUDA")
    assert read_result(builder.cwd / "test-artifacts").exit_code == 0
    results = Results(builder.cwd / "test-artifacts", done)
    assert results.outcomes == {"//xla:atomic_test": "passed", "//xla:collective_test": "passed"}
    assert results.last("//xla:collective_test")["devices"] == [uuid(0), uuid(1)]
    assert upstream.pinned in results.document["context"]["software"]["xla"]
    report = json.loads(results.text("build.json"))
    assert "//xla:compiler" in report["slowest"][0]["name"]
    assert (report["executed"], report["cache_hit_rate"]) == (1, 0)
    assert json.loads(builder(*BUILD, "--json").stdout)["cache_hit_rate"] == 1


def test_a_users_tree_is_built_without_being_written(builder):
    own, before = {"JAXCI_XLA_GIT_DIR": builder.own}, snapshot(builder.own)
    builder(*BUILD, "--backend=cpu", **own)
    assert built(builder)[0] == "CPU: opt"
    assert "BUILD FAILED" in builder(*BUILD, "//xla:broken", status=1, **own).stdout
    assert read_result(builder.cwd / "test-artifacts").exit_code == 1
    builder(*BUILD, "--test", "//xla:fail", status=3, **own)
    assert read_result(builder.cwd / "test-artifacts").exit_code == 3
    failed = Results(builder.cwd / "test-artifacts").tests["//xla:fail"]
    assert len(failed["attempts"]) == 1
    assert "xla build --test --backend=cuda //xla:fail" in failed["rerun"]
    assert snapshot(builder.own) == before
    assert not list(builder.own.glob("bazel-*"))


def test_a_failed_fetch_is_retried(builder, tmp_path):
    rule = f"""\
        def _fetch(ctx):
            if ctx.execute(["mkdir", "{tmp_path}/tried"]).return_code == 0:
                ctx.download("file://{tmp_path}/absent", "absent")
            ctx.file("BUILD", "filegroup(name = 'late')")

        late = repository_rule(_fetch)
    """
    workspace = (builder.own / "WORKSPACE").read_text()
    late = f'{workspace}load("//:late.bzl", "late")\nlate(name = "late")\n'
    write(builder.own, {"late.bzl": rule, "WORKSPACE": late})
    assert "trying again" in builder(*BUILD, "@late", JAXCI_XLA_GIT_DIR=builder.own).stderr


@pytest.mark.parametrize("target", ["slow_build", "slow_test"])
def test_ctrl_c_is_exit_8_with_reports(builder, tmp_path, target):
    # The sandbox would hide the marker.
    hang = f"touch {tmp_path}/started; exec sleep 600"
    rules = f"""\
        load("//:defs.bzl", "act")
        genrule(name = "slow_build", outs = ["never"], cmd = "{hang}", tags = ["local"])
        act("slow_test", does = "hang", args = ["{tmp_path}/started"], tags = ["local"])
    """
    write(builder.own, {"slow/BUILD": rules})
    process = builder.start(*BUILD, "--test", f"//slow:{target}", JAXCI_XLA_GIT_DIR=builder.own)
    wait_until(lambda: (tmp_path / "started").exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    said, results = finish(process, 8).stdout, builder.cwd / "test-artifacts"
    assert "INTERRUPTED" in said
    assert read_result(results).exit_code == 8
    assert "interrupted" in (results / "report.html").read_text().lower()
    assert (results / "junit.xml").exists() == (target == "slow_test")


def test_ctrl_c_while_xla_is_fetched_is_exit_8_with_reports(pinning, tmp_path):
    hang = f'[ "$1" != fetch ] || {{ touch {tmp_path}/started; exec sleep 600; }}'
    path = install_script(tmp_path / "bin", "git", f'{hang}\nexec {shutil.which("git")} "$@"')
    process = pinning.start(*BUILD, "--test", PATH=path)
    wait_until((tmp_path / "started").exists)
    process.send_signal(signal.SIGINT)
    assert "BUILD INTERRUPTED" in finish(process, 8).stdout
    assert read_result(pinning.cwd / "test-artifacts").exit_code == 8


def test_the_preset_tests_an_unmodified_checkout(builder):
    builder("test", cwd=builder.own)
    results = Results(builder.own / "test-artifacts")
    assert {id: test["phase"] for id, test in results.tests.items()} == {
        "//xla:atomic_test": "single",
        "//xla:collective_test": "multi",
    }


def test_remote_actions_ask_for_the_workers_that_the_repository_names(builder, upstream, tmp_path):
    table = '[remote]\nproperties = { pool = "big" }\ntest_properties = { gpu = "{devices}" }\n'
    root = write(upstream.pin_in(tmp_path / "repository"), {"jaxci.toml": table})
    remote = {
        "JAXCI_BUILD_ARTIFACT_WITH_RBE": 1,
        "JAXCI_REMOTE_EXECUTOR": "grpc://127.0.0.1:1",
        "JAXCI_REMOTE_TESTS": 1,
    }
    plan = builder(*BUILD, "--test", "--dry-run", cwd=root, **remote).stdout
    assert plan.count("--remote_default_exec_properties=pool=big") == plan.count(" bazel ") > 2
    assert plan.count("--bes_backend= ") == plan.count(" bazel ")
    platforms = [Path(path, "BUILD") for path in re.findall(r"jaxci_remote=(\S+)", plan)]
    assert any("'test.gpu': '1'" in path.read_text() for path in platforms)


@pytest.mark.parametrize(
    ("argument", "status", "message"),
    [
        ("--min-disk=900T", 36, "GiB free"),
        ("--min-memory=900T", 36, "GiB of RAM"),
        ("--configure=--absent", 2, "unrecognized arguments: --absent"),
    ],
)
def test_what_cannot_work_is_refused_before_bazel_starts(builder, argument, status, message):
    assert message in builder(*BUILD, argument, status=status, JAXCI_BAZEL="false").stderr
