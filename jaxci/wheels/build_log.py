"""Runs a step of a project's build, with its output in a log."""

import os
import re
import signal
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jaxci.bazel.flags import shown
from jaxci.errors import BuildError, MachineError
from jaxci.host.listener import Progress
from jaxci.host.logs import open_text_log
from jaxci.host.process import Environment, start_piped
from jaxci.redaction import scrubbed
from jaxci.text import printable, shorten, signal_name
from jaxci.toolchain.uv import uv_failure

BUILD_LOG = "logs/build.log"
_SHOWN_LINES = 40
_NO_REQUIREMENTS = re.compile(r"cause: Failed to (resolve|install) requirements from `build-system")


def run_logged(
    what: str, command: Sequence[str], environment: Environment, cwd: Path, log: Path
) -> None:
    """If the command fails, shows the end of its output and raises."""
    secrets = (*command, *(f"{name}={value}" for name, value in environment.items()))
    last: deque[str] = deque(maxlen=_SHOWN_LINES)
    with open_text_log(log) as file, Progress() as progress:
        print("$", *shown(command), file=file, flush=True)
        with start_piped(command, environment, cwd) as process:
            assert process.stdout
            try:
                for data in process.stdout:
                    last.append(scrubbed(data.decode(errors="replace").rstrip(), secrets))
                    print(last[-1], file=file, flush=True)
                    progress.status(printable(shorten(last[-1], 200)))
                    progress.tick()
            except BaseException:  # Such as Ctrl-C, which does not reach the compilers.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        if not process.returncode:
            return
        progress.line(ending := "\n".join(shorten(line, 1000) for line in last))
    advice = f"Its output is in {log}."
    if process.returncode < 0:
        raise MachineError(f"{what} was ended by {signal_name(-process.returncode)}.", advice)
    if _NO_REQUIREMENTS.search(ending):  # The project's code has not run, so it is not at fault.
        raise uv_failure("uv could not install the build requirements.", ending)
    raise BuildError(f"{what} failed.", advice)
