"""The `jaxci` command, and the one place where errors are caught."""

import gc
import importlib
import io
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from jaxci import __version__
from jaxci.errors import JaxciError, UsageError, machine_error
from jaxci.github import actions
from jaxci.host.listener import listening, notify
from jaxci.redaction import scrubbed
from jaxci.report.progress import TerminalListener
from jaxci.results.exit_codes import Exit, for_error

_COMMANDS = (
    *("test", "suite", "triage", "accept", "merge", "report", "exec"),
    *("bench", "xla", "wheel", "build", "bazel", "nightly", "github", "halt", "connect"),
    *("init", "doctor", "config", "lock", "toolchain", "completion"),
)
_FOLDED = ("test", "suite", "merge", "bench", "wheel", "xla")
# These print what a test or a stranger wrote.
_SPEAKING = (*_FOLDED, "triage", "accept", "report", "nightly", "github")


class _LazyGroup(click.Group):
    """Imports only the command that is run, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"jaxci.cli.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jaxci")
def _jaxci() -> None:
    """Build and test JAX and XLA projects on accelerators.

    Example: jaxci doctor && jaxci test
    """


def _run() -> int:
    arguments, started = sys.argv[1:], time.time()
    try:
        return int(_jaxci.main(prog_name="jaxci", standalone_mode=False) or 0)
    except (click.Abort, KeyboardInterrupt):
        notify("interrupted")
        return Exit.INTERRUPTED
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo(scrubbed(shown.getvalue(), arguments), err=True, nl=False)
        status, reason = Exit.USAGE, scrubbed(error.format_message(), arguments)
    except Exception as error:
        status, reason = _explain(error)
        reason = scrubbed(reason, arguments)
        actions.unfold()
        notify(reason if status is Exit.BUG else f"error: {reason}")
        actions.annotate("jaxci", reason)
    _withdraw_earlier_reports(arguments, started, reason)
    return status


def _explain(error: Exception) -> tuple[Exit, str]:
    if isinstance(error, OSError):
        error = machine_error(error)
    elif isinstance(error, ValueError) and "embedded null" in str(error):
        error = UsageError("An input holds a NUL.", "Remove it from the file that was named.")
    if isinstance(error, JaxciError):
        return for_error(error), str(error)
    import traceback

    advice = "This is a bug in jaxci. Please report it with this output."
    return Exit.BUG, "".join([*traceback.format_exception(error), advice])


def _withdraw_earlier_reports(arguments: list[str], started: float, reason: str) -> None:
    """The next step of a CI job publishes whatever the results directory holds."""
    from jaxci.config.project import find_root
    from jaxci.results.directory import ResultsDirectory
    from jaxci.results.events import withdraw_reports
    from jaxci.results.locations import default_results, named_results
    from jaxci.standalone.linux import is_locked

    if not (default := default_results(arguments)):
        return
    with suppress(OSError):
        root = find_root(Path(os.environ.get("JAXCI_JAX_GIT_DIR", "").strip()).resolve())
        path = named_results(arguments) or root / default
        # A directory that is locked belongs to another jaxci, which is still running.
        if not is_locked(str(path)) and not ResultsDirectory(path).was_written_since(started):
            withdraw_reports(path, reason)


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if actions.is_active() and (name := "".join(sys.argv[1:2])) in _SPEAKING:
        actions.guard_output()
        if name in _FOLDED:
            actions.fold(f"jaxci {name}")
    with listening(TerminalListener()):
        status = _run()
    try:
        sys.stdout.flush()
    except OSError:
        # Keeps the interpreter from trying again at exit, and changing our status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # Spares the collection at exit.
    sys.exit(status)
