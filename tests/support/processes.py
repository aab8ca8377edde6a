"""Running the real command line, and waiting for what it does."""

import os
import shlex
import subprocess
import sys
import tempfile
import time

import psutil

from support import ROOT
from support.device_tools import install_script

_START = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from jaxci.cli.main import main; main()"
_DEVICE_VARIABLES = ("CUDA_", "ROCR_", "HIP_", "TPU_", "JAX_", "XLA_", "USE_BAZEL", "BAZEL")
# These say where tools come from, so they hold for the tests too.
_KEPT = ("JAXCI_CACHE_DIR", "JAXCI_CONDA_CHANNEL")


def clean_environment():
    dropped = ("JAXCI_", "GITHUB_", "PYTEST_XDIST_", *_DEVICE_VARIABLES)
    kept = {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(dropped)}
    state = os.path.join(tempfile.gettempdir(), f"jaxci-test-state-{os.getuid()}")
    # No test may find another's work in the disk cache.
    return kept | {"JAXCI_DISK_CACHE_SIZE": "0", "XDG_STATE_HOME": state}


class Jaxci:
    """Starts jaxci in `cwd`. Keywords in capitals are variables, and None unsets one."""

    def __init__(self, cwd, program=(sys.executable, "-I", "-c", _START), **variables):
        self.cwd = cwd
        self.program = program
        self.environment = clean_environment() | {k: str(v) for k, v in variables.items()}
        self._started = []

    def start(self, *arguments, **options):
        variables = self.environment | {k: options.pop(k) for k in list(options) if k.isupper()}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*self.program, *map(str, arguments)],
            env={k: str(v) for k, v in variables.items() if v is not None},
            **{"cwd": self.cwd, "text": True, "start_new_session": True, **pipes, **options},
        )
        self._started.append(process)
        return process

    def __call__(self, *arguments, status=0, input=None, **options):
        return finish(self.start(*arguments, **options), status, input)

    def stop_all(self):
        for process in self._started:
            with process:
                process.kill()
        self._started.clear()


def shell_of(jaxci, directory):
    """Runs lines of bash, with this jaxci on PATH."""
    install_script(directory / "bin", "jaxci", f'exec {shlex.join(jaxci.program)} "$@"')
    path = {"PATH": f"{directory}/bin:{jaxci.environment['PATH']}"}
    return Jaxci(jaxci.cwd, ("bash", "-ec"), **jaxci.environment | path)


def finish(process, status=0, input=None):
    stdout, stderr = process.communicate(input, timeout=900)
    assert process.returncode == status, f"exit {process.returncode}\n{stdout}\n{stderr}"
    assert "This is a bug in jaxci" not in (stderr or "")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, seconds=120):
    """The deadline only ends a test that would hang; nothing is expected to come near it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def running_with(word):
    """The processes that have `word` as an argument, also in another PID namespace."""
    return [p for p in psutil.process_iter(["cmdline"]) if word in (p.info["cmdline"] or [])]
