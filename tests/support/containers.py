"""A container as CI systems start one, made of real namespaces."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

OTHER_USER = 54321
_START = "mount -t tmpfs -o size=64m shm /dev/shm && echo ready && exec sleep infinity"


@contextmanager
def container(cwd):
    """Yields what runs a command in it, as `docker exec` does. Its process 1 reaps nothing."""
    is_root = os.geteuid() == 0
    command = ["unshare", *([] if is_root else ["--map-root-user"])]
    command += ["--pid", "--kill-child", "--mount-proc", "sh", "-c", _START]
    try:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    except FileNotFoundError:
        pytest.skip("unshare is not installed")
    with process:
        try:
            if process.stdout.readline() != "ready\n":
                pytest.skip("namespaces cannot be made here")
            (init,) = psutil.Process(process.pid).children()
            user = [] if is_root else ["--user", "--preserve-credentials"]
            yield ["nsenter", f"--target={init.pid}", *user, "--pid", "--mount", "env", "-C", cwd]
        finally:
            process.kill()


@contextmanager
def hidden_directory():
    """A directory that Bazel's sandbox hides, unlike tmp_path, which it mounts for a workspace."""
    with tempfile.TemporaryDirectory(prefix="jaxci-test-", dir="/tmp") as name:
        yield Path(name)


def give_away(*paths, recursive=True, user=OTHER_USER):
    if os.geteuid() != 0:
        pytest.skip("only root can give files to another user")
    subprocess.run(["chown", "-hR" if recursive else "-h", str(user), *paths], check=True)
