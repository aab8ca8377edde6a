"""Runs one step of a workflow, and kills all that it started if the workflow is killed.

The workflow sends TERMINATE or RELEASE over a socket, and reads the step's exit code from it.
What a step leaves running, such as Bazel's server, may serve later steps. So the guard stays until
it is released. If the socket closes before that, it kills every descendant.
"""

import os
import select
import signal
import time

from . import linux

TERMINATE, RELEASE = b"T", b"R"
_GRACE_SECONDS = 2


def main(fd: int, command: list[str]) -> None:
    os.set_inheritable(fd, False)
    linux.adopt_orphans()
    switch = linux.DeadMansSwitch()
    try:
        step = linux.spawn(command, linux.original_environment(), 0, set())
    except OSError as error:
        print(f"jaxci: cannot run {command[0]}: {error.strerror}", flush=True)
        os.write(fd, b"2\n")
        return
    switch.aim(-step)
    try:
        if _serve(fd, step):
            switch.aim(0)
            return
    except OSError:  # The workflow ended while the exit code was being sent.
        pass
    linux.send(-step, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline and _has_running_children():
        time.sleep(0.02)
    linux.kill_descendants()


def _serve(fd: int, step: int) -> bool:
    """Handles messages and reports the step's exit code. Returns whether it was released."""
    while True:
        if select.select([fd], [], [], 0.05)[0]:
            message = os.read(fd, 1)
            if message != TERMINATE:
                return message == RELEASE
            linux.send(-step, signal.SIGTERM)
        try:
            if (status := linux.reap(step)) is not None:
                os.write(fd, b"%d\n" % os.waitstatus_to_exitcode(status))
        except ChildProcessError:
            return True  # Nothing is left to guard.


def _has_running_children() -> bool:
    try:
        linux.reap(-1)
    except ChildProcessError:
        return False
    return True
