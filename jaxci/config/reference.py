"""`ci/envs/default.env` and the table in `docs/settings.md`, made from the definitions."""

from jaxci.config.settings import VARIABLES


def default_env() -> str:
    lines = [
        "# shellcheck shell=bash",
        "# The defaults of jaxci's settings, for scripts to source. Empty means unset.",
        "# Made by `jaxci config --format env`; do not edit.",
    ]
    for variable in VARIABLES.values():
        lines += ["", f"# {variable.help}"]
        if not variable.default:
            lines.append(f"# Default: {variable.unset}.")
        lines.append(f'export {variable.name}="${{{variable.name}:-{variable.default}}}"')
    return "\n".join(lines) + "\n"


def markdown_table() -> str:
    rows = [
        f"| `{v.name}` | {f'`{v.default}`' if v.default else v.unset} | {v.help} |\n"
        for v in VARIABLES.values()
    ]
    return "| Variable | Default | Meaning |\n|---|---|---|\n" + "".join(rows)
