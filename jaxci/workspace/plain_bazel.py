"""`jaxci bazel`: the command line of plain Bazel, with the XLA that the settings name."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.host.process import Environment
from jaxci.workspace.flags import prepare_bazel

# The commands that use external repositories.
_RESOLVING = (
    *("build", "test", "run", "coverage", "query", "cquery", "aquery"),
    *("fetch", "sync", "vendor", "mod", "info"),
)


class BazelInvocation(NamedTuple):
    command: Sequence[str]
    environment: Environment
    cwd: Path


def plain_bazel(config: Config, arguments: Sequence[str]) -> BazelInvocation:
    bazel, settings, words = prepare_bazel(config), config.settings, list(arguments)
    index = next((i for i, word in enumerate(words) if word in _RESOLVING), None)
    if index is not None and (settings.names_xla or settings.xla_apply_patches is not None):
        from jaxci.workspace.xla_override import Override  # Slow to import, and rarely needed.

        xla = Override(config, words[index + 1 :], words[index])
        bazel.environment.update(xla.environment())
        words[index + 1 : index + 1] = xla.flags()
    # Bazel takes --version only as its sole argument.
    command = [bazel.program, *words] if words == ["--version"] else bazel.command(*words)
    return BazelInvocation(command, bazel.environment, config.cwd)
