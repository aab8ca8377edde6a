from pathlib import Path

import click

from jaxci.cli import common
from jaxci.config.project import load_project
from jaxci.host.listener import notify
from jaxci.workflows.init import initialise


@click.command()
@click.argument("directory", type=common.DIRECTORY, default=".")
@click.option("--github", is_flag=True, help="Also write workflows for GitHub Actions.")
@common.json_option
def command(directory: Path, github: bool, as_json: bool) -> None:
    """Add jaxci to a Bazel or pytest repository, or start a JAX workspace in an empty directory.

    It overwrites nothing.

    Example: jaxci init my-kernels && cd my-kernels && jaxci test
    """
    directory.mkdir(parents=True, exist_ok=True)
    written, kept, next_command = initialise(directory.resolve(), github)
    common.print_each("files", [directory / name for name in written], as_json)
    for name in kept:
        notify(f"kept the existing {directory / name}")
    if github:
        notify("on GitHub, set the variables JAXCI_REPOSITORY, JAXCI_COMMIT and JAXCI_GPU_RUNNER")
        if not load_project(directory.resolve()).nightly.steps:
            notify("the nightly workflow needs [[nightly.steps]] in jaxci.toml")
    notify(f"next: {next_command}")
