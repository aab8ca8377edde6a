import shlex
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.config.project import load_project
from jaxci.errors import UsageError
from jaxci.host.listener import notify
from jaxci.workflows.init import GitHubOptions, initialise


@click.command()
@click.argument("directory", type=common.DIRECTORY, default=".")
@click.option("--github", is_flag=True, help="Also write workflows for GitHub Actions.")
@click.option(
    "--jaxci", metavar="OWNER/NAME@COMMIT", help="The jaxci that the workflows check out."
)
@click.option("--runner", metavar="LABEL", help="The workflows' GPU runner.  [default: linux-gpu]")
@click.option("--image", metavar="IMAGE", help="The container of the GPU jobs.  [default: none]")
@common.json_option
def command(directory: Path, github: bool, as_json: bool, **given: str | None) -> None:
    """Add jaxci to a Bazel or pytest repository, or start a kernel library in an empty directory.

    It overwrites nothing.

    Example: jaxci init my-kernels && cd my-kernels && jaxci test
    """
    options = GitHubOptions(**given)
    if not github and options != GitHubOptions():
        raise UsageError("--jaxci, --runner and --image are for the workflows.", "Add --github.")
    written, kept, next_command = initialise(directory.resolve(), options if github else None)
    common.print_each("files", [directory / name for name in written], as_json)
    for name in kept:
        notify(f"kept the existing {directory / name}")
    if github:
        if not options.jaxci:
            notify(
                "write jaxci's repository and commit under `env` in the workflows, as --jaxci "
                "does; the variables JAXCI_REPOSITORY and JAXCI_COMMIT do not reach forks"
            )
        if not load_project(directory.resolve()).nightly.steps:
            notify("the nightly workflow needs [[nightly.steps]] in jaxci.toml")
    enter = "" if directory.resolve() == Path.cwd() else f"cd {shlex.quote(str(directory))} && "
    notify(f"next: {enter}{next_command}")
