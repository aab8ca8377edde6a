"""The variables that a rerun command has to repeat."""

import re
import shlex
from collections.abc import Sequence

from jaxci.bazel.flags import redacted
from jaxci.config.load import Config

_TELLING = (
    "JAXCI_ACCELERATOR",
    "JAXCI_ACCELERATOR_COUNT",
    "JAXCI_HERMETIC_PYTHON_VERSION",
    "JAXCI_CUDA_VERSION",
    "JAXCI_BUILD_JAXLIB",
    "JAXCI_BUILD_JAX",
    "JAXCI_ENABLE_X64",
    "JAXCI_BUILD_ARTIFACT_WITH_RBE",
    "JAXCI_REMOTE_TESTS",
    "JAXCI_XLA_GIT_DIR",
    "JAXCI_XLA_COMMIT",
    "JAXCI_CLONE_MAIN_XLA",
    "JAXCI_XLA_APPLY_PATCHES",
)


def rerun_settings(config: Config, also: Sequence[str] = ()) -> list[str]:
    names = [*(["JAXCI_JAX_GIT_DIR"] if config.elsewhere else []), *_TELLING, *also]
    given = {name: config.environment.get(name, "").strip() for name in names}
    return [f"{name}={shlex.quote(value)}" for name, value in given.items() if value]


def jax_variables(config: Config) -> dict[str, str]:
    """What a suite's tests inherit, and JAX or XLA obey."""
    names = sorted(name for name in config.environment if re.fullmatch(r"(JAX|XLA)_\w+", name))
    pairs = [redacted(f"{name}={config.environment[name]}").partition("=") for name in names]
    return {name: value for name, _, value in pairs if "REDACTED" not in value}
