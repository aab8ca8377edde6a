import json
import os
import pty
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from jaxci.devices.lockdir import entries, open_ledger
from jaxci.standalone.placement import LeaseRequest, Share
from support.device_tools import L4, install_nvidia_smi, uuid
from support.processes import finish, is_running, wait_until

EVERYTHING = ("exec", "--devices=all", "--exclusive")


def hold(jaxci, *options, script="echo $JAXCI_LEASED_DEVICES; exec cat", **variables):
    """A command that has its lease until it is finished, and the first line that it printed."""
    process = jaxci.start("exec", *options, "--", "bash", "-c", script, **variables)
    return process, process.stdout.readline().strip()


def test_arguments_stdin_and_status_pass_untouched(jaxci):
    words = ["a b", "", "--", "--memory", "$HOME", "*", "é\n"]
    script = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()])); sys.exit(42)"
    result = jaxci("exec", "--", sys.executable, "-c", script, *words, input="typed", status=42)
    assert json.loads(result.stdout) == [words, "typed"]


def test_nothing_of_pythons_leaks_into_the_command(jaxci):
    c_locale = dict.fromkeys(["LANG", "LC_ALL", "LC_CTYPE"])
    assert "LC_CTYPE" not in jaxci("exec", "env", **c_locale).stdout
    status = jaxci("exec", "grep", "-E", "Sig(Blk|Ign)", "/proc/self/status").stdout.split()
    assert int(status[1], 16) == 0
    assert not int(status[3], 16) >> signal.SIGPIPE - 1 & 1


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_a_signal_reaches_the_command(jaxci, name):
    process, _ = hold(jaxci, script=f"trap 'exit 7' {name}; echo; while :; do read -t 0.1; done")
    process.send_signal(getattr(signal, f"SIG{name}"))
    assert process.wait(60) == 7


def test_a_command_reads_its_terminal_and_gets_one_ctrl_c(jaxci):
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    script = (
        "trap 'n=$((n+1))' INT; echo; until [[ $n ]]; do sleep 0.05; done; echo; read x; echo $n$x"
    )
    process = jaxci.start(
        *("exec", "bash", "-c", script),
        stdin=terminal,
        preexec_fn=lambda: os.close(os.open(name, os.O_RDWR)),  # Makes it the controlling one.
    )
    for keys in (b"\x03", b"typed\n"):
        process.stdout.readline()
        os.write(keyboard, keys)
    assert finish(process).stdout == "1typed\n"
    os.close(keyboard)
    os.close(terminal)


def test_a_crash_and_a_missing_program_keep_their_status(jaxci):
    jaxci("exec", "sh", "-c", "kill -SEGV $$", status=-signal.SIGSEGV)
    assert "cannot run absent" in jaxci("exec", "absent", status=127).stderr


def test_leases_spread_over_the_visible_gpus(jaxci, tmp_path):
    path = install_nvidia_smi(tmp_path / "bin", [L4] * 4)
    machine = {"PATH": path, "JAXCI_ACCELERATOR": None, "CUDA_VISIBLE_DEVICES": "3,1"}
    script = "echo $CUDA_VISIBLE_DEVICES $XLA_PYTHON_CLIENT_PREALLOCATE; exec cat"
    seen = [hold(jaxci, script=script, **machine)[1] for _ in range(3)]
    assert seen == [f"{uuid(n)} false" for n in (3, 1, 3)]


def test_a_full_machine_makes_a_command_wait_and_doctor_shows_it(jaxci):
    holder, _ = hold(jaxci, "--devices=all", "--memory=15GiB")
    waiter = jaxci.start("exec", "echo", "ran")
    assert "waiting for devices" in waiter.stderr.readline()
    report = jaxci("doctor").stdout
    assert f"(pid {holder.pid}) bash holds sim-0 (15GiB)" in report
    assert f"(pid {waiter.pid}) echo waits for 1 device" in report
    finish(holder)
    assert finish(waiter).stdout == "ran\n"


def test_an_impossible_need_fails_at_once(jaxci):
    assert "needs 5 devices" in jaxci("exec", "--devices=5", "true", status=36).stderr


def test_a_leaked_child_ends_with_the_lease(jaxci):
    result = jaxci(*EVERYTHING, "bash", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $!")
    assert not is_running(int(result.stdout))
    assert "waiting" not in jaxci(*EVERYTHING, "true").stderr


@pytest.mark.parametrize("victim", ["outer", "inner", "command"])
def test_after_a_sigkill_nothing_runs_on_the_released_device(jaxci, victim):
    process, pids = hold(jaxci, *EVERYTHING[1:], script="setsid sleep 600 & echo $$ $!; wait")
    command, leaked = map(int, pids.split())
    successor = jaxci.start(*EVERYTHING, "sh", "-c", f"! kill -0 {command} && ! kill -0 {leaked}")
    assert "waiting" in successor.stderr.readline()
    targets = {"outer": process.pid, "inner": psutil.Process(command).ppid(), "command": command}
    os.kill(targets[victim], signal.SIGKILL)
    finish(successor)


def test_no_child_survives_if_both_supervisors_are_killed(jaxci, tmp_path):
    process, pids = hold(
        jaxci, script="trap 'echo got it' USR1; sleep 600 & echo $$ $!; wait; wait"
    )
    children = list(map(int, pids.split()))
    # The monitor forwards signals only once it has told the kernel whom to kill.
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.readline() == "got it\n"
    supervisors = [process.pid, psutil.Process(children[0]).ppid()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for supervisor in supervisors:
            os.kill(supervisor, number)
    wait_until(lambda: not any(map(is_running, children)), seconds=30)
    wait_until(lambda: not entries(open_ledger(tmp_path / "locks")))


def test_a_lease_inside_a_lease_divides_it(jaxci):
    hold(jaxci, "--exclusive")
    inner = [*jaxci.program, "exec", "--exclusive", "sh", "-c", "echo $JAXCI_LEASED_DEVICES"]
    assert jaxci("exec", "--devices=2", "--exclusive", *inner).stdout == "sim-1\n"


def test_two_runs_never_get_the_same_port(jaxci):
    pick = "portpicker.pick_unused_port(portserver_address=os.environ['JAX_PORTSERVER_ADDRESS'])"
    script = f"import os, portpicker; print(*[{pick} for _ in range(400)], flush=True); input()"
    runs = [jaxci.start("exec", sys.executable, "-c", script) for _ in range(2)]
    ports = [port for run in runs for port in run.stdout.readline().split()]
    assert len(set(ports)) == 800
    assert all(25000 <= int(port) < 32768 for port in ports)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_leases_hold_between_users(jaxci):
    shared = Path(tempfile.mkdtemp())
    shared.chmod(0o755)
    holder, _ = hold(jaxci, *EVERYTHING[1:], JAXCI_LOCK_DIR=shared / "locks", umask=0o077)
    if (other := os.fork()) == 0:
        status = 1
        try:
            os.setuid(65534)
            wanted = LeaseRequest(1, [Share("sim-0", 16384, 1, 12)], "nobody")
            status = 0 if open_ledger(shared / "locks").acquire(wanted).waited else 2
        finally:
            os._exit(status)
    ledger = open_ledger(shared / "locks")
    wait_until(lambda: "nobody" in [entry.owner for entry in entries(ledger) if not entry.shares])
    holder.kill()
    assert os.waitpid(other, 0)[1] == 0
    shutil.rmtree(shared)
