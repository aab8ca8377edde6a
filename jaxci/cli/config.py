import click
import msgspec

from jaxci.cli.common import current_config, json_option, print_json
from jaxci.config import reference
from jaxci.config.load import Config
from jaxci.config.project import FILE_NAME, Project, own_project
from jaxci.config.settings import VARIABLES, shown_values
from jaxci.text import printable
from jaxci.toolchain.python import choose_version

_GENERATED = {"env": reference.default_env, "markdown": reference.markdown_table}


@click.command()
@json_option
@click.option(
    "--format",
    "generated",
    type=click.Choice(list(_GENERATED)),
    help="Print the defaults instead, as a shell file or a table.",
)
def command(as_json: bool, generated: str | None) -> None:
    """Show each setting, its value and where that came from.

    Example: JAXCI_ENABLE_X64=1 jaxci config
    """
    if generated:
        click.echo(_GENERATED[generated](), nl=False)
        return
    config = current_config()
    rows = {**_variables(config), **_project_keys(config)}
    if as_json:
        print_json({name: {"value": v, "source": source} for name, (v, source) in rows.items()})
        return
    for name, (value, source) in rows.items():
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        click.echo(f"{name:<32} {source:<12} {printable(text)}")


def _variables(config: Config) -> dict[str, tuple[object, str]]:
    texts = shown_values(config.settings) | {
        "JAXCI_JAX_GIT_DIR": str(config.root),
        "JAXCI_CACHE_DIR": str(config.settings.cache_dir),
        "JAXCI_HERMETIC_PYTHON_VERSION": choose_version(config),
    }
    return {
        variable.name: (
            texts[variable.name] or f"({variable.unset})",
            "environment" if variable.name in config.settings.given else "default",
        )
        for variable in VARIABLES.values()
    }


def _project_keys(config: Config) -> dict[str, tuple[object, str]]:
    defaults = msgspec.to_builtins(Project())
    own = msgspec.to_builtins(own_project(config.root))

    def source(table: str, key: str, value: object) -> str:
        if value == defaults[table].get(key):
            return "default"
        preset = f"{config.project.extends} preset"
        if own[table].get(key) == defaults[table].get(key):
            return preset
        return FILE_NAME if value == own[table][key] else f"{preset} and {FILE_NAME}"

    return {
        f"{table}.{key}": (value, source(table, key, value))
        for table, keys in msgspec.to_builtins(config.project).items()
        if isinstance(keys, dict)
        for key, value in keys.items()
    }
