import os
import pty
import select
import stat

import pytest

from support.processes import finish

STEP = ("halt", "--", "sh", "-c", "exit 7 # the step")


@pytest.fixture(autouse=True)
def sockets(jaxci, tmp_path):
    jaxci.environment["JAXCI_HALT_DIR"] = str(tmp_path / "sockets")


def read_until(terminal, text):
    seen = ""
    while text not in seen:
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096).decode(errors="replace")
    return seen


def halted(jaxci, **variables):
    job = jaxci.start(*STEP, JAXCI_HALT="on-error", **variables)
    hint = next(line for line in job.stderr if "halted" in line)
    terminal, far_end = pty.openpty()
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), far_end)
    visitor = jaxci.start("connect", cwd="/", TERM="dumb", **ends)
    read_until(terminal, "(halted job)")
    return job, hint, visitor, terminal


def test_a_visitor_gets_the_jobs_place_and_the_job_keeps_its_status(jaxci, tmp_path):
    job, hint, visitor, terminal = halted(jaxci, SECRET="hush", JAXCI_HALT_HINT="ssh ci {command}")
    assert f"connect {job.pid}" in hint.partition("ssh ci ")[2]
    (socket,) = [path for path in (tmp_path / "sockets").rglob("*") if not path.is_dir()]
    assert (socket.stat().st_mode, socket.parent.stat().st_mode & 0o777) == (
        stat.S_IFSOCK | 0o600,
        0o700,
    )
    os.write(terminal, b'history; echo "$PWD $SECRET" $((6 * 7))\n')
    seen = read_until(terminal, " 42")
    assert f"{tmp_path} hush 42" in seen
    assert "exit 7 # the step" in seen
    assert job.poll() is None
    os.write(terminal, b"exit\n")
    finish(job, 7)
    assert (visitor.wait(), socket.exists()) == (0, False)


def test_the_job_goes_on_when_the_connection_dies(jaxci):
    job, _, visitor, _ = halted(jaxci)
    visitor.kill()
    finish(job, 7)
    assert "no such halted job" in jaxci("connect", status=2).stderr


@pytest.mark.parametrize(
    ("label", "choice", "attempt", "halts"),
    [
        ("other", "no", 2, False),
        ("other", "yes", 1, True),
        ("CI Connection Halt - Always", "no", 1, True),
        ("CI Connection Halt - On Retry", "no", 1, False),
        ("CI Connection Halt - On Retry", "no", 2, True),
        ("CI Connection Halt - On Error", "no", 1, True),
    ],
)
def test_it_halts_only_when_asked_and_nobody_need_come(
    jaxci, github, event, label, choice, attempt, halts
):
    event(pull_request={"number": 7, "labels": []}, inputs={"halt-for-connection": choice})
    github.labels.append({"name": label})
    done = jaxci(*STEP, status=7, GITHUB_RUN_ATTEMPT=attempt, JAXCI_HALT_TIMEOUT=0.1)
    assert ("nobody connected" in done.stderr) == halts
