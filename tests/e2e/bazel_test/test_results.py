import json
import os
import pty
import re
import shlex
import signal
import subprocess
from contextlib import suppress

import junitparser
import pytest

from support.device_tools import H100, L4, install_nvidia_smi
from support.processes import finish, running_with, wait_until
from support.workspaces import Results

GOOD = ["//good:cases::C.shard0", "//good:cases::C.shard1", "//good:multi", "//good:pass"]
SHORT_IS_3_SECONDS = "--test_timeout=3,300,900,3600"


def test_two_phases_with_one_analysis_and_then_only_cache_hits(workspace):
    first = workspace.test()
    assert first.outcomes == dict.fromkeys(GOOD, "passed")
    *single, multi = workspace.ran()
    assert [devices.count("sim-") for _, devices, _ in single] == [1, 1, 1]
    assert multi == ("multi", "sim-0,sim-1,sim-2,sim-3", "0")
    analyses = re.findall(r"Analyzed .* (\d+) targets? configured", first.text("logs/bazel.log"))
    assert analyses[1:] == ["0", "0"]

    second = workspace.test("--json")
    assert workspace.ran() == []
    assert [second.last(id).get("cached") for id in GOOD] == [True] * 4
    assert json.loads(second.process.stdout) == second.document


def test_every_way_to_go_wrong(workspace):
    run = workspace.test("//bad/...", "//good:multi", "--", SHORT_IS_3_SECONDS, status=1)
    assert run.outcomes == {
        "//bad:all_skipped::a": "skipped",
        "//bad:broken_xml": "errored",
        "//bad:crash": "crashed",
        "//bad:fail::bad": "failed",
        "//bad:fail::good": "passed",
        "//bad:flake": "passed",
        "//bad:hang": "timed_out",
        "//bad:incompatible": "skipped",
        "//bad:no_build": "build_failed",
        "//good:multi": "passed",
    }
    assert [id for id, test in run.tests.items() if test["flaky"]] == ["//bad:flake"]
    assert run.last("//bad:crash")["message"] == "killed by SIGSEGV"
    assert "last words" in run.text(run.last("//bad:crash")["log"])
    assert "syntax error" in run.text(run.last("//bad:no_build")["log"])
    assert "syntax error" in run.last("//bad:no_build")["message"]
    assert "its test.xml cannot be read" in run.last("//bad:broken_xml")["message"]
    assert junitparser.JUnitXml.fromfile(str(run.directory / "junit.xml")).tests == 10
    assert not running_with(f"{workspace.state}/hanging")


def test_a_failure_comes_with_a_log_and_a_rerun_command_that_work(workspace):
    output = workspace.test("//bad:fail", "//good:pass", status=3).process.stdout
    assert "1 != 2" in output
    assert (workspace.root / re.search(r"log: +(.*)", output)[1]).is_file()
    setting, _, *arguments = shlex.split(re.search(r"rerun: (.*)", output)[1])
    assert setting == "JAXCI_ACCELERATOR=simulated"
    workspace.ran()
    workspace.jaxci(*arguments, status=3)
    assert [name for name, _, _ in workspace.ran()] == ["fail"]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["//good:pass"], 0),
        (["//good:multi"], 0),
        (["//good:pass", "--phase=multi"], 4),
        (["//:all"], 4),
        (["//bad:all_skipped"], 4),
        (["//good:pass", "//absent/..."], 1),
        (["//good:pass", "//bad:no_analysis"], 1),
        (["--", "--no_such_flag"], 2),
    ],
    ids=str,
)
def test_exit_codes(workspace, arguments, status):
    assert (workspace.test(*arguments, status=status).document["verdict"] == "passed") == (
        not status
    )


def test_a_users_tag_filter_and_subtracted_patterns_hold(workspace):
    run = workspace.test(
        "//good/...", "--", "--test_tag_filters=-multiaccelerator", "-//good:cases"
    )
    assert run.outcomes == {"//good:pass": "passed"}


def test_a_pass_counts_only_for_its_kind_of_device_and_x64_setting(workspace):
    def runs_on(card, **variables):
        path = install_nvidia_smi(workspace.state / "bin", [card])
        workspace.test("//good:pass", PATH=path, JAXCI_ACCELERATOR="auto", **variables)
        return [x64 for _, _, x64 in workspace.ran()]

    assert [runs_on(L4), runs_on(L4), runs_on(H100)] == [["0"], [], ["0"]]
    assert runs_on(H100, JAXCI_ENABLE_X64="on") == ["1"]


def test_the_multi_phase_is_skipped_on_one_device(workspace):
    run = workspace.test(JAXCI_ACCELERATOR_COUNT=1)
    assert run.outcomes == dict.fromkeys(GOOD, "passed") | {"//good:multi": "skipped"}
    assert "the multi phase needs more than one device" in run.process.stdout


def test_the_dry_run_prints_the_commands_that_a_run_starts(workspace):
    script = workspace.jaxci("test", "--dry-run", JAXCI_LOCAL_TEST_JOBS=2).stdout
    assert workspace.ran() == []
    lines = script.replace("\\\n", "").splitlines()
    printed = [shlex.split(line) for line in lines if line.startswith("jaxci")]
    log = workspace.test(JAXCI_LOCAL_TEST_JOBS=2).text("logs/bazel.log")
    started = [shlex.split(line) for line in log.splitlines() if line.startswith("$ ")]
    assert len(printed) == 3
    for shown, real in zip(printed, started, strict=True):
        flags = shown[shown.index("test") + 1 :]
        assert real[-len(flags) :] == flags
        # `jaxci bazel` adds these itself, where jaxci or its cache is under /tmp.
        added = real[real.index("test") + 1 : -len(flags)]
        assert all(flag.startswith("--sandbox_add_mount_pair=") for flag in added)


def test_a_secret_in_a_mistyped_flag_reaches_no_result(workspace):
    run = workspace.test("//good:pass", "--", "--remote_heder=x-api=hunter2", status=2)
    texts = [path.read_text() for path in run.directory.rglob("*") if path.is_file()]
    assert "hunter2" not in "".join([*texts, run.process.stdout, run.process.stderr])
    assert "--remote_heder" in run.process.stdout


def test_secrets_reach_no_result(workspace):
    run = workspace.test(
        "//bad:fail", "--", "--test_env=MY_TOKEN=hunter2", status=3, OTHER="hunter2"
    )
    texts = [path.read_text() for path in run.directory.rglob("*") if path.is_file()]
    assert "hunter2" not in "".join([*texts, run.process.stdout, run.process.stderr])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_tests_and_keeps_what_finished(workspace, number):
    process = workspace.jaxci.start(
        "test", "//good:pass", "//bad:hang", "//good:multi", JAXCI_LOCAL_TEST_JOBS=2
    )
    while "passed  //good:pass" not in process.stderr.readline():
        assert process.poll() is None
    wait_until(lambda: running_with(f"{workspace.state}/hanging"))
    os.killpg(process.pid, number)
    run = Results(workspace.results, finish(process, 8))
    expected = {"//good:pass": "passed", "//bad:hang": "not_run", "//good:multi": "not_run"}
    assert (run.outcomes, run.document["finished"]) == (expected, False)
    assert not running_with(f"{workspace.state}/hanging")


def test_killing_jaxci_stops_the_tests_and_leaves_no_old_report(workspace):
    workspace.test("//good:pass")
    process = workspace.jaxci.start("test", "//bad:hang")
    wait_until(lambda: running_with(f"{workspace.state}/hanging"))
    process.kill()
    wait_until(lambda: not running_with(f"{workspace.state}/hanging"), seconds=30)
    assert not (workspace.results / "junit.xml").exists()


def test_a_terminal_gets_a_live_status_line(workspace):
    screen, terminal = pty.openpty()
    arguments = ["test", "//bad:hang", "--", SHORT_IS_3_SECONDS]
    process = workspace.jaxci.start(
        *arguments, stderr=terminal, stdin=subprocess.DEVNULL, TERM="xterm"
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # How Linux says that the other side has closed.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    finish(process, 3)
    assert b"0/1" in shown
    assert b"\r\x1b[2K" in shown
