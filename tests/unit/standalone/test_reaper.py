"""The reaper stands for its command, and reaps what that leaves behind."""

import os
import pty
import signal
import sys

import pytest

from jaxci.host.process import REAPER
from support.containers import container
from support.processes import Jaxci, finish, is_running, wait_until

_DAEMON = "setsid sleep 600 >&- 2>&- & echo $!"


@pytest.fixture
def reaper(tmp_path):
    runner = Jaxci(tmp_path, REAPER)
    yield runner
    runner.stop_all()


def test_a_daemon_outlives_its_command_and_leaves_no_zombie(tmp_path):
    with container(tmp_path) as enter:
        run = Jaxci(tmp_path, enter)

        def state(pid):
            return run("sh", "-c", f"cut -d' ' -f3 /proc/{pid}/stat || true").stdout.strip()

        run(*REAPER, "true")
        assert "Z" not in run("sh", "-c", "cut -d' ' -f3 /proc/[0-9]*/stat").stdout
        for prefix, end in (((), "Z"), (REAPER, "")):
            pid = int(run(*prefix, "sh", "-c", _DAEMON).stdout)
            assert state(pid) in ("R", "S", "D")
            run("sh", "-c", f"kill {pid}")
            wait_until(lambda pid=pid, end=end: state(pid) == end)


def test_input_variables_and_status_pass_untouched(reaper):
    script = 'cat; echo "$1 ${LC_CTYPE-unset}"; yes | head -1; exit 7'
    no_locale = dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"))
    done = reaper("sh", "-c", script, "sh", "a  é", status=7, input="in\n", **no_locale)
    assert (done.stdout, done.stderr) == ("in\na  é unset\ny\n", "")
    reaper("sh", "-c", "kill -SEGV $$", status=-signal.SIGSEGV)
    assert "Cannot run /absent: No such file" in reaper("/absent", status=36).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_command(reaper, number):
    process = reaper.start("sh", "-c", "echo $$; exec sleep 600")
    pid = int(process.stdout.readline())
    process.send_signal(number)
    finish(process, -number)
    wait_until(lambda: not is_running(pid))


def test_a_terminals_interrupt_arrives_once(reaper):
    script = (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGINT, s.SIGUSR1])\n"
        "print(flush=True)\n"
        "for _ in range(2): print(s.sigwait([s.SIGINT, s.SIGUSR1]).name, flush=True)"
    )
    ours, theirs = pty.openpty()
    leader = Jaxci(reaper.cwd, ["setsid", "--ctty", *REAPER])
    process = leader.start(sys.executable, "-c", script, stdin=theirs, start_new_session=False)
    process.stdout.readline()
    os.write(ours, b"\x03")
    assert process.stdout.readline() == "SIGINT\n"
    process.send_signal(signal.SIGUSR1)  # It takes the way of a forwarded interrupt, behind it.
    assert finish(process).stdout == "SIGUSR1\n"
    os.close(ours)
    os.close(theirs)
