"""The `jaxci` command, and the one place where errors are caught."""

import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

import click

from jaxci import __version__
from jaxci.cli.exit_codes import Exit, for_error
from jaxci.errors import JaxciError, machine_error
from jaxci.github import actions
from jaxci.host.console import say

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
    try:
        return int(_jaxci.main(prog_name="jaxci", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return Exit.USAGE
    except (click.Abort, KeyboardInterrupt):
        say("interrupted")
        return Exit.INTERRUPTED
    except JaxciError as error:
        actions.unfold()
        say(f"error: {error}")
        actions.annotate("jaxci", str(error))
        return for_error(error)
    except OSError as error:
        say(f"error: {machine_error(error)}")
        return Exit.MACHINE
    except Exception:
        import traceback

        say(f"{traceback.format_exc()}This is a bug in jaxci. Please report it with this output.")
        return Exit.BUG


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if actions.is_active() and (name := "".join(sys.argv[1:2])) in _SPEAKING:
        actions.guard_output()
        if name in _FOLDED:
            actions.fold(f"jaxci {name}")
    status = _run()
    try:
        sys.stdout.flush()
    except OSError:
        # Keeps the interpreter from trying again at exit, and changing our status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # Spares the collection at exit.
    sys.exit(status)
