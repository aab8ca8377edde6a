"""What the commands share."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click

from jaxci.config import values
from jaxci.config.load import Config, load_config
from jaxci.errors import JaxciError
from jaxci.github import actions
from jaxci.host.stored import readable_json
from jaxci.job.configuration import configure
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.standalone.linux import original_environment
from jaxci.text import printable

if TYPE_CHECKING:  # Not every command runs a job.
    from jaxci.job.contract import Job, Request
    from jaxci.results.envelope import Details, Result

Decorator = Callable[[Any], Any]
RESULTS = DEFAULT_RESULTS
FILE = click.Path(dir_okay=False, path_type=Path)
PATH_OR_LABEL = click.Path(readable=False)  # Any text, but a shell completes it as a file.
DIRECTORY = click.Path(file_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

only_option = click.option(
    "--only", multiple=True, metavar="TEST", help="Run this in place of the paths or targets."
)

dry_run_option = click.option("--dry-run", is_flag=True, help="Print the commands; run nothing.")


def file_option(name: str, help: str) -> Decorator:
    return click.option(name, type=FILE, help=help)


def flag_option(name: str, help: str) -> Decorator:
    return click.option(name, is_flag=True, help=help)


def all_of(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def for_each_side(name: str, metavar: str, help: str, **more: Any) -> Decorator:
    """--base-NAME and --head-NAME."""
    flags = [(f"--{side}-{name}", help.format(side)) for side in ("base", "head")]
    return all_of(*(click.option(flag, metavar=metavar, help=text, **more) for flag, text in flags))


def results_dir_option(default: str = RESULTS) -> Decorator:
    help = f"The results directory.  [default: {default} in the repository]"
    return click.option("--results-dir", "--logdir", type=DIRECTORY, help=help)


def run_directory(config: Config, named: Path | None) -> Path:
    """The results of the test run that a command reads. It may be named by its night."""
    from jaxci.results.directory import EVENTS
    from jaxci.workflows.nightly.state import results_of_step

    return results_of_step(named or config.root / RESULTS, EVENTS)


def current_config() -> Config:
    return configure(original_environment(), Path.cwd())._replace(program=program_name())


def run_job(job: "Job[Request, Details]", request: "Request") -> "Result[Details]":
    """Returns the result also if Ctrl-C cut the job short, so that its summary is printed."""
    from jaxci.job.contract import Interrupted

    try:
        return job(current_config(), request)
    except Interrupted as interrupt:
        return interrupt.result


def check_job_arguments(arguments: Sequence[str]) -> None:
    """Refuses a mistake in the command line of a job before a workflow builds anything for it."""
    root = click.get_current_context().find_root()
    assert isinstance(root.command, click.Group)
    if arguments and (command := root.command.get_command(root, arguments[0])):
        command.make_context(arguments[0], list(arguments[1:]), root)


def completing(names: Callable[[Config], Iterable[str]]) -> Callable[..., list[str]]:
    """Offers a shell names from jaxci.toml. A mistake there must not garble the prompt."""

    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        try:
            config = load_config(original_environment(), Path.cwd())
        except (JaxciError, OSError):
            return []
        return sorted({name for name in names(config) if name.startswith(typed)})

    return complete


def program_name() -> str:
    """How a person here would start jaxci."""
    path = Path(sys.argv[0])
    if path.parts[-2:] != ("tools", "jaxci"):
        return "jaxci"
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def print_json(value: object) -> None:
    click.echo(readable_json(value), nl=False)


class Printable(Protocol):
    def text(self) -> str: ...


def print_report(report: Printable, as_json: bool) -> None:
    print_either(report, report.text(), as_json)


def print_plan(script: str, as_json: bool) -> None:
    print_either({"format": 1, "script": script}, script, as_json)


def print_each(key: str, items: Sequence[object], as_json: bool) -> None:
    """A line for each, for a shell's loop."""
    if as_json:
        print_json({"format": 1, key: items})
    elif items:
        print_either(None, "\n".join(map(str, items)), as_json=False)


def print_either(value: object, text: str, as_json: bool) -> None:
    actions.unfold()
    with suppress(BrokenPipeError):  # `| head` must not change the exit code.
        if as_json:
            print_json(value)
        else:
            click.echo(printable(text))


class Parsed(click.ParamType[Any]):
    """A flag's value, read by the parser that the settings use."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value).strip())
        except ValueError as expected:
            self.fail(f"{value!r} is not {expected}.", param, ctx)


side_variables_option = for_each_side(
    "env",
    "NAME=VALUE",
    "A variable of the {} side.",
    multiple=True,
    type=Parsed("", values.assignment),
)


class WithPassedFlags(click.Command):
    """Hands everything after `--` to the callback as `passed`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.params["passed"] = tuple(args[split + 1 :])
        return super().parse_args(ctx, args[:split])
