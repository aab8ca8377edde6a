"""`jaxci test --wheels`: the wheels of the output directory in place of the pinned ones."""

import json

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host import git
from jaxci.host.listener import notify
from jaxci.toolchain.python import choose_version
from jaxci.wheels import output
from jaxci.wheels.archive import Name


def with_wheels(config: Config) -> tuple[Config, dict[str, str]]:
    """Returns a configuration with which Bazel uses the wheels, and their versions to record."""
    directory = output.output_directory(config)
    wheels = output.wheels_for(directory, choose_version(config))
    names = {name.distribution: str(name.version) for name in map(Name.of, wheels)}
    commits = {entry.commit for entry in output.read_manifest(directory).wheels.values()}
    if others := commits - {git.describe(config.root, config.environment)[0]}:
        notify(f"warning: the wheels were built from another commit: {', '.join(map(str, others))}")
    software = {"wheels": output.describe(wheels)} | {
        k: v for k, v in names.items() if k in ("jax", "jaxlib")
    }
    if own := config.project.wheels.bazel_directory:
        if directory.resolve() != (config.root / own).resolve() or "jaxlib" not in names:
            problem = f"This workspace's Bazel needs a wheel of jaxlib in {config.root / own}."
            raise UsageError(problem, "Build it there, and leave JAXCI_OUTPUT_DIR unset.")
        build_jax = "false" if "jax" in names else config.settings.build_jax
        return config.building(jaxlib="false", jax=build_jax), software
    if not config.project.toolchain.python_versions:
        raise UsageError(
            "jaxci cannot put wheels into this workspace's Python.",
            "Use its hermetic Python, or set wheels.bazel_directory if Bazel reads them by itself.",
        )
    # With the checksums, so that a new wheel of the same name makes Bazel set up Python again.
    listed = json.dumps({str(path): sha256 for path, sha256 in wheels.items()})
    return config._replace(environment={**config.environment, "JAXCI_WHEELS": listed}), software
