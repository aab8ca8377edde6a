import json
import shutil
from pathlib import Path

import click

from jaxci.cli import common
from jaxci.cli.common import current_config, json_option, print_json
from jaxci.config.load import Config
from jaxci.config.project import is_project
from jaxci.host.files import link_tree
from jaxci.toolchain.lockfiles import conda_lock
from jaxci.toolchain.python import choose_version, install_python, with_wheels
from jaxci.toolchain.tools import install_tool
from jaxci.workspace.flags import compute_capabilities


def _tools(config: Config) -> list[str]:
    return ["python", "cuda", "xla", "xla-gpu", *config.project.toolchain.conda]


def _xla(config: Config) -> tuple[Path, dict[str, object]]:
    from jaxci.xla_source.dependency import XlaDependency
    from jaxci.xla_source.source import require_source

    obtained = require_source(XlaDependency(config)).obtain()
    assert obtained.tree
    return obtained.tree, dict(obtained.software())


@click.command()
@click.argument("tool", shell_complete=common.completing(_tools))
@click.option("--cuda-plugin", is_flag=True, help="With `python`: add JAX's CUDA plugin.")
@click.option("--into", type=common.DIRECTORY, help="Also put a copy of it in this directory.")
@click.option("--no-links", is_flag=True, help="With --into: copy the files, with no hard links.")
@json_option
def command(tool: str, cuda_plugin: bool, into: Path | None, no_links: bool, as_json: bool) -> None:
    """Install a locked tool and print its directory.

    TOOL is `python`, `cuda`, `xla`, `xla-gpu`, or a name under [toolchain.conda] in jaxci.toml.
    A name such as `cublas` stands for `cublas-12` or `cublas-13`, by JAXCI_CUDA_VERSION.
    Outside any project, the lock files that come with jaxci are used.

    Example: "$(jaxci toolchain cuda)/bin/nvcc" --version
    """
    config = current_config()
    if tool != "xla" and not is_project(config.root):
        from jaxci.toolchain.xla_gpu import with_locked_python

        config = with_locked_python(config)
    cuda = config.settings.cuda_version
    facts: dict[str, object] = {}
    if tool == "python":
        facts["version"] = version = choose_version(config)
        prefix = install_python(config, version, cuda if cuda_plugin else None)
        if wheels := config.environment.get("JAXCI_WHEELS"):
            prefix = with_wheels(config, prefix, json.loads(wheels))
    elif tool == "cuda":
        facts["compute_capabilities"] = compute_capabilities(config, None)
        prefix = install_tool(config, f"cuda-{cuda}")
    elif tool == "xla-gpu":
        from jaxci.toolchain.xla_gpu import install_compiler, runner_sources

        prefix, facts["runner"] = install_compiler(config, choose_version(config)), runner_sources()
    elif tool == "xla" and tool not in config.project.toolchain.conda:
        prefix, facts = _xla(config)
    else:
        per_cuda = f"{tool}-{cuda}"
        is_per_cuda = per_cuda in _tools(config) or conda_lock(config, per_cuda).exists()
        prefix = install_tool(config, per_cuda if is_per_cuda else tool)
    if into and no_links:
        shutil.copytree(prefix, into, symlinks=True, dirs_exist_ok=True)
    elif into:
        link_tree(prefix, into)
    if as_json:
        print_json({"prefix": prefix, **facts})
    else:
        click.echo(prefix)
