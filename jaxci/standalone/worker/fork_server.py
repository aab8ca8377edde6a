"""A process that has imported pytest and jax, and forks a worker whenever the harness asks.

It starts no backend and holds no lease. Each child runs the launcher's code, whose own child
becomes the worker, so the processes and the lease are those of a worker that starts afresh.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys
from typing import Any

from .main import main as work
from .preloaded import PreloadedJax


def main(fd: int, dump_signal: int) -> None:
    if sys.path[0] == "":
        sys.path[0] = os.getcwd()
    launcher = importlib.import_module("jaxci_standalone.launcher")
    with socket.socket(fileno=fd) as harness:
        gc.disable()
        try:
            importlib.import_module(f"{__package__}.plugin")  # With pytest.
            for name in sys.modules["_pytest.config"].default_plugins:
                importlib.import_module(f"_pytest.{name}")
            preloaded = PreloadedJax()
        except Exception as error:  # A fresh worker will report any that is more than UnsafeToFork.
            _reply(harness, str(error))
            return
        gc.freeze()
        gc.enable()
        _reply(harness, "")
        request, channel = _serve(harness, launcher.linux)
    if sys.path[0] == os.getcwd():
        sys.path[0] = ""  # The worker puts its own directory there.
    os.chdir(request["cwd"])
    try:
        launcher.main(
            request["session"],
            [*request["command"], str(channel), str(dump_signal)],
            request["environment"],
            lambda environment: preloaded.suits(environment | request["variables"]),
        )
    except sys.modules["jaxci_standalone.supervisor"].Forked as forked:
        environment = forked.environment
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    work(channel, dump_signal, preloaded)


def _serve(harness: socket.socket, linux: Any) -> tuple[dict[str, Any], int]:
    """Returns only in a child, with its request and its socket to the harness."""
    while True:
        line, descriptors, _, _ = socket.recv_fds(harness, 1 << 16, 2)
        while line and not line.endswith(b"\n"):
            line += harness.recv(1 << 16) or b"\n"
        if not line:
            os._exit(0)
        request = json.loads(line)
        if "poll" in request:  # A child stays a zombie until then, so its id is not reused.
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            _reply(harness, os.waitstatus_to_exitcode(status) if pid else None)
            continue
        channel, output = descriptors
        if not (child := os.fork()):
            os.setsid()
            linux.signal_when_parent_ends(signal.SIGKILL)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            os.set_inheritable(channel, True)
            return request, channel
        os.close(channel)
        os.close(output)
        _reply(harness, child)


def _reply(harness: socket.socket, value: object) -> None:
    harness.sendall(json.dumps(value).encode() + b"\n")
