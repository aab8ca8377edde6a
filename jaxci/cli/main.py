"""The `jaxci` command, and the one place where errors are caught."""

import gc
import importlib
import io
import os
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

import click

from jaxci import __version__
from jaxci.errors import JaxciError, UsageError, machine_error
from jaxci.github import actions
from jaxci.host.listener import listening, notify
from jaxci.job.configuration import withdraw_stale_reports
from jaxci.redaction import scrubbed
from jaxci.report.progress import TerminalListener
from jaxci.results.exit_codes import Exit, for_error
from jaxci.results.locations import NIGHT_STEP, command_words, default_results, named_results

# `jaxci --help` and docs/commands.md list them under these headings.
TASKS = {
    "Run tests": ("test", "suite", "compile", "exec"),
    "Find out why a run is red": ("triage", "report", "bisect", "reduce", "support", "history"),
    "Keep golden lists and shards": ("accept", "merge"),
    "Measure": ("bench",),
    "Build": ("build", "wheel", "xla", "bazel"),
    "Run in CI": ("matrix", "nightly", "github", "halt", "connect"),
    "Set up": ("init", "doctor", "config", "lock", "toolchain", "completion"),
}
_COMMANDS = [name for names in TASKS.values() for name in names]
# On GitHub Actions, their progress is folded into one group of the log.
_FOLDED = ("test", "suite", "merge", "bench", "wheel", "xla", "bisect", "matrix", "compile")
# These print what a test or a stranger wrote, which must not act as a workflow command.
_UNTRUSTED_OUTPUT = (
    *(*_FOLDED, "triage", "accept", "report", "nightly", "github"),
    *("support", "reduce", "history"),
)


class _LazyGroup(click.Group):
    """Imports only the command that is run, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"jaxci.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for task, names in TASKS.items():
            commands = {name.ljust(width): self.get_command(ctx, name) for name in names}
            with formatter.section(task):
                rows = [(n, c.get_short_help_str(limit=200)) for n, c in commands.items() if c]
                formatter.write_dl(rows)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jaxci")
@click.option("--verbose", is_flag=True, help="Log each command that jaxci runs, on stderr.")
@click.option(NIGHT_STEP, type=Path, hidden=True)
@click.pass_context
def _jaxci(context: click.Context, verbose: bool, night_step: Path | None) -> None:
    """Build and test JAX and XLA projects on accelerators.

    Example: jaxci doctor && jaxci test
    """
    if verbose:
        from jaxci.cli.verbose import log_commands

        log_commands()
    if night_step:
        from jaxci.cli.night_step import run_as_step

        run_as_step(context, night_step)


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
    if default := default_results(arguments):
        withdraw_stale_reports(os.environ, named_results(arguments), default, started, reason)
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


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if (
        actions.is_active()
        and (name := "".join(command_words(sys.argv[1:])[:1])) in _UNTRUSTED_OUTPUT
    ):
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
