"""The command that runs one test of a suite again."""

import os
import shlex
from pathlib import Path

from jaxci.bazel.flags import shown
from jaxci.config.load import Config
from jaxci.job.rerun import rerun_environment, rerun_results
from jaxci.suite.messages import File
from jaxci.suite.request import SuiteRequest
from jaxci.suite.worker_host import WorkerHost

SETTINGS = ("JAXCI_PYTHON", "JAXCI_JAX_VERSION", "JAXCI_OUTPUT_DIR")  # These choose the software.


class RerunCommand:
    def __init__(self, request: SuiteRequest, host: WorkerHost, results: Path) -> None:
        self._start = _command_start(host.config, request, results)
        self._base = host.spec.cwd if request.jax_tests else host.config.started_in
        self._end = " ".join(["--", *shown(request.arguments)]) if request.arguments else ""

    def parts(self, file: File) -> tuple[str, str, str]:
        """What comes before a test's id, the path in its id, and what comes after."""
        inside = Path(file.path).is_relative_to(self._base)
        path = os.path.relpath(file.path, self._base) if inside else file.path
        return self._start, path, self._end


def _command_start(config: Config, request: SuiteRequest, results: Path) -> str:
    words = [config.program, "suite"]
    if request.python:
        words.append(f"--python={request.python}")
    if request.plugin:
        words.append(f"--plugin={request.plugin[0]}={request.plugin[1]}")
    if request.platform:
        words.append(f"--platform={request.platform}")
    if request.timeout != SuiteRequest().timeout:
        words.append(f"--timeout={request.timeout:g}")
    if request.jax_tests:
        words.append("--jax-tests")
    if request.no_fork:
        words.append("--no-fork")
    if request.fresh_env:
        words.append("--wheels" if request.wheels else "--fresh-env")
    if request.merged_in:  # The user is on a login node, which may have no devices.
        words.append("--slurm=1")
    words.append(rerun_results(config, request.merged_in or results))
    return " ".join([*rerun_environment(config, config.environment, SETTINGS), shlex.join(words)])
