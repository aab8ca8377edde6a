"""`jaxci exec --processes`, on one machine and over the nodes of a real Slurm."""

import signal
import sys

import psutil
import pytest

from jaxci.devices.lockdir import entries, open_ledger
from support.device_tools import L4, install_nvidia_smi, uuid
from support.processes import Jaxci, finish, is_running, wait_until
from support.ranks import (
    FAILS_IN_RANK_1,
    SHOW,
    assert_both_stacks,
    environments,
    hanging,
    lines_by_rank,
)


def test_each_rank_has_its_own_gpus_and_all_have_one_coordinator(jaxci, tmp_path):
    machine = {"PATH": install_nvidia_smi(tmp_path / "bin", [L4] * 4), "JAXCI_ACCELERATOR": "cuda"}
    proxy = {"http_proxy": "http://proxy.invalid", "no_proxy": "a.invalid", "no_grpc_proxy": None}
    arguments = ("exec", "--processes=2", "--devices=all", "--", sys.executable, "-c", SHOW)
    first, second = environments(jaxci(*arguments, **machine).stdout)
    assert first["CUDA_VISIBLE_DEVICES"] == f"{uuid(0)},{uuid(1)}"
    assert second["CUDA_VISIBLE_DEVICES"] == f"{uuid(2)},{uuid(3)}"
    assert (second["JAXCI_RANK"], second["JAX_LOCAL_DEVICE_IDS"]) == ("1", "0,1")
    assert first["JAX_COORDINATOR_BIND_ADDRESS"] == second["JAX_COORDINATOR_ADDRESS"]
    assert first["JAX_COORDINATOR_BIND_ADDRESS"].startswith("127.0.0.1:")
    jaxci.environment |= proxy
    assert environments(jaxci(*arguments).stdout)[0]["no_grpc_proxy"] == "a.invalid,127.0.0.1"


def test_output_is_by_rank(jaxci, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/rank-7.log").write_text("of an earlier run")
    script = 'printf "a$JAXCI_RANK"; sleep 0.1; echo b; echo "error$JAXCI_RANK" >&2; printf end'
    done = jaxci("exec", "--processes=2", "--logdir=logs", "--", "sh", "-c", script)
    assert lines_by_rank(done.stdout) == {0: ["a0b", "end"], 1: ["a1b", "end"]}
    assert lines_by_rank(done.stderr) == {0: ["error0"], 1: ["error1"]}
    assert sorted(path.name for path in tmp_path.glob("logs/*")) == ["rank-0.log", "rank-1.log"]
    assert "error1" in (tmp_path / "logs/rank-1.log").read_text()


def test_no_rank_starts_or_holds_a_device_until_all_can(jaxci, tmp_path):
    holder = jaxci.start("exec", "--devices=2", "--exclusive", "sh", "-c", "echo; cat")
    holder.stdout.readline()
    process = jaxci.start("exec", "--processes=3", "--", "sh", "-c", "touch ran$JAXCI_RANK")
    assert "waiting for devices" in process.stderr.readline()
    assert [len(e.shares) for e in entries(open_ledger(tmp_path / "locks"))] == [2, 0]
    assert not list(tmp_path.glob("ran*"))
    finish(holder)
    finish(process)
    assert len(list(tmp_path.glob("ran*"))) == 3


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("exit 7", 7, "exited with status 7"), ("kill -SEGV $$", -11, "killed by SIGSEGV")],
)
def test_the_first_rank_to_fail_gives_the_status(jaxci, ending, status, words):
    script = f"case $JAXCI_RANK in 0) exit 0;; 2) {ending};; *) trap '' TERM; sleep 3600;; esac"
    done = jaxci("exec", "--processes=4", "--", "sh", "-c", script, status=status)
    assert f"rank 2 of 4 failed first: {words}" in done.stderr


def test_a_rank_that_fails_because_another_did_is_not_the_cause(jaxci, tmp_path):
    """The runner is stopped meanwhile, so that it finds both ranks dead."""
    script = "echo $PPID $$; until [ -e go$JAXCI_RANK ]; do sleep 0.01; done; exit 1$JAXCI_RANK"
    process = jaxci.start("exec", "--processes=2", "--", "sh", "-c", script)
    lines = lines_by_rank(process.stdout.readline() + process.stdout.readline())
    runner = psutil.Process(int(lines[0][0].split()[0]))
    runner.suspend()
    for rank in (1, 0):
        (tmp_path / f"go{rank}").touch()
        wait_until(lambda rank=rank: not is_running(int(lines[rank][0].split()[1])))
    runner.resume()
    assert "rank 1 of 2 failed first" in finish(process, 11).stderr


def test_a_hang_dumps_every_stack(jaxci):
    process, _ = hanging(jaxci)
    process.terminate()
    assert_both_stacks(finish(process, -signal.SIGTERM).stderr)
    done = jaxci("exec", "--processes=2", "--timeout=0.1", "sleep", "3600", status=124)
    assert "stopped after 0.1 s; still running: rank 0, 1" in done.stderr


def test_signals_reach_the_ranks_unless_they_are_ignored(jaxci):
    script = "trap 'exit 0' USR1; echo; while :; do sleep 0.01; done"
    process = Jaxci(jaxci.cwd, ("nohup", *jaxci.program), **jaxci.environment).start(
        "exec", "--processes=1", "--", "env", "--default-signal=HUP", "sh", "-c", script
    )
    process.stdout.readline()
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGUSR1)
    finish(process)


def test_no_rank_outlives_a_killed_jaxci(jaxci):
    process, pids = hanging(jaxci)
    ours = [psutil.Process(pids[0]).parent(), *psutil.Process(process.pid).children(), process]
    for each in ours[:2]:
        each.suspend()
    for each in ours:
        each.kill()
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--processes=0", "true"], 2, "a whole number from 1"),
        (["--processes=5", "true"], 36, "It needs 5 processes with 1 device each"),
        (["--processes=200", "true"], 36, "at most 128"),
        (["--timeout=1", "true"], 2, "need --processes"),
        (["--processes=2", "--logdir=/dev/null/x", "true"], 2, "Cannot write logs"),
        (["--processes=2", "no-such-program"], 127, "cannot run no-such-program"),
    ],
)
def test_what_cannot_run_is_refused(jaxci, arguments, status, said):
    assert said in jaxci("exec", *arguments, status=status).stderr


def test_a_jax_rank_that_fails_ends_the_one_that_waits_for_it(jaxci, hermetic_python):
    script = FAILS_IN_RANK_1.format(failure="sys.exit(7)")
    done = jaxci("exec", "--processes=2", "--", hermetic_python, "-c", script, status=7)
    assert "rank 1 of 2 failed first" in done.stderr
    assert "[rank 1] ranks [0, 1]" in done.stdout


def test_ranks_are_spread_over_the_nodes_of_a_job(in_job):
    done = in_job("exec", "--processes=3", "--", sys.executable, "-c", SHOW, BIG="x" * 5000)
    found = environments(done.stdout)
    assert [each["SLURMD_NODENAME"] for each in found] == ["n1", "n1", "n2"]
    assert [each["OMPI_COMM_WORLD_LOCAL_RANK"] for each in found] == ["0", "1", "0"]
    assert len({each["JAX_COORDINATOR_ADDRESS"] for each in found}) == 1
    assert {each["BIG"] for each in found} == {"x" * 5000}


def test_a_failure_on_one_node_ends_the_ranks_on_the_other(in_job):
    script = "[ $JAXCI_RANK = 0 ] || exit 7; trap '' TERM; sleep 3600"
    done = in_job("exec", "--processes=2", "--", "sh", "-c", script, status=7)
    assert "rank 1 of 2 failed first, on n2: exited with status 7" in done.stderr
