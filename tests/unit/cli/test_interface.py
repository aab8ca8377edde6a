"""interface.txt lists every command, argument, flag, variable and exit code, one a line.

Add a line for each new one. Never change or remove a line: people's scripts depend on it.
"""

from pathlib import Path

import click

from jaxci.cli.main import _jaxci
from jaxci.config.settings import VARIABLES
from jaxci.results.exit_codes import Exit

LISTED = set(Path(__file__).with_name("interface.txt").read_text().splitlines())


def argument_line(argument):
    name = argument.name.upper() + ("..." if argument.nargs == -1 else "")
    return name if argument.required else f"[{name}]"


def option_lines(option):
    """One line for each spelling and each choice, so that adding one changes no other line."""
    for flag in (*option.opts, *option.secondary_opts):
        if option.is_flag or option.count:
            yield flag
            continue
        yield f"{flag} VALUE"
        if option.multiple:
            yield f"{flag} VALUE (repeatable)"
        yield from (f"{flag} {choice}" for choice in getattr(option.type, "choices", ()))


def command_lines(command, name, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    yield name
    arguments = []
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            arguments.append(argument_line(parameter))
            yield from (f"{name} {choice}" for choice in getattr(parameter.type, "choices", ()))
        elif not parameter.hidden:
            yield from (f"{name} {line}" for line in option_lines(parameter))
    if arguments:
        yield " ".join([name, *arguments])
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from command_lines(command.get_command(context, child), f"{name} {child}", context)


def interface():
    return {
        *command_lines(_jaxci, "jaxci"),
        *(f"variable {variable.name}" for variable in VARIABLES.values()),
        *(f"exit {code.value} {code.name}" for code in Exit),
    }


def test_everything_that_is_listed_still_exists():
    assert sorted(LISTED - interface()) == []


def test_everything_that_exists_is_listed():
    assert sorted(interface() - LISTED) == []
