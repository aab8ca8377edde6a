"""Prints docs/commands.md, from the commands' own help."""

import inspect
from collections.abc import Iterator

import click

from jaxci.cli.main import TASKS, _jaxci

_INTRODUCTION = """\
# Commands

This page is generated from each command's `--help`. `jaxci --verbose COMMAND` logs every program
that the command starts. See also the [exit codes](results.md#exit-codes) and the
[settings](settings.md)."""


def reference() -> str:
    root = click.Context(_jaxci, info_name="jaxci", **_jaxci.context_settings)
    blocks = [_INTRODUCTION]
    for task, names in TASKS.items():
        blocks += [f"## {task}", *(block for name in names for block in _command(root, name))]
    return "\n\n".join(blocks) + "\n"


def _command(parent: click.Context, name: str) -> Iterator[str]:
    assert isinstance(parent.command, click.Group)
    command = parent.command.get_command(parent, name)
    assert command
    context = click.Context(command, parent, info_name=name)
    text, _, example = inspect.cleandoc(command.help or "").replace("\b", "").partition("Example:")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield from (f"### {context.command_path}", text.strip(), f"Usage: `{usage}`")
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from _command(context, child)
        return
    yield f"```sh\n{' '.join(example.split())}\n```"
    options = [option for option in command.params if isinstance(option, click.Option)]
    records = filter(None, (option.get_help_record(context) for option in options))
    rows = [(flags.replace("|", "/"), " ".join(meaning.split())) for flags, meaning in records]
    if rows:
        lines = (f"| `{flags}` | {meaning.replace('|', 'or')} |" for flags, meaning in rows)
        yield "\n".join(["| Option | Meaning |", "|---|---|", *lines])


if __name__ == "__main__":
    print(reference(), end="")
