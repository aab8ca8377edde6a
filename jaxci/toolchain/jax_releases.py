"""Which releases of jax the package index has for a Python, found by asking uv to resolve them."""

import re
import tomllib

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.listener import Listener, listening
from jaxci.text import read_text
from jaxci.toolchain.uv import run_uv


def is_nightly(version: str) -> bool:
    return version == "nightly" or ".dev" in version


def with_nightly_index(config: Config) -> Config:
    """The configuration in which uv also finds nightly builds."""
    if not (index := config.settings.jax_nightly_index):
        raise UsageError(
            "A nightly jax needs the index that has it, and JAXCI_JAX_NIGHTLY_INDEX is not set.",
            "Set it to the URL under 'JAX nightly installation' in JAX's documentation.",
        )
    # By default uv takes a package only from the first index that has any version of it.
    variables = {"UV_INDEX": index, "UV_INDEX_STRATEGY": "unsafe-best-match"}
    return config._replace(environment={**config.environment, **variables})


def project_dependencies(config: Config) -> list[Requirement]:
    """What pyproject.toml requires, if there is one."""
    if not (path := config.root / "pyproject.toml").is_file():
        return []
    try:
        lines = tomllib.loads(read_text(path)).get("project", {}).get("dependencies", [])
        return [Requirement(line) for line in lines]
    except (tomllib.TOMLDecodeError, InvalidRequirement, TypeError, AttributeError) as error:
        raise UsageError(
            f"Cannot read the dependencies in {path}: {error}", "Correct it."
        ) from None


def oldest_allowed(config: Config) -> str:
    """The project's requirement of jax, if it has a lower bound."""
    bounded = [
        str(requirement)
        for requirement in project_dependencies(config)
        if requirement.name.lower() == "jax"
        and any(part.operator in (">=", ">", "==", "~=") for part in requirement.specifier)
    ]
    if not bounded:
        raise UsageError(
            "jax=oldest needs a lower bound on jax, and pyproject.toml has none.",
            'Put one such as "jax>=0.7" among its dependencies, or name a release.',
        )
    return "\n".join(bounded)


def resolve_release(config: Config, python: str, name: str) -> str:
    """The version that `name` stands for with this interpreter."""
    if name == "oldest":
        version = _resolve(config, python, oldest_allowed(config), "--resolution=lowest")
    elif name == "nightly":
        version = _resolve(with_nightly_index(config), python, "jax", "--prerelease=allow")
        if version and not is_nightly(version):
            raise UsageError(
                f"JAXCI_JAX_NIGHTLY_INDEX has no nightly jax that is newer than {version}.",
                "Check its URL, and that nightly builds are made for this Python.",
            )
    else:
        source = with_nightly_index(config) if is_nightly(name) else config
        version = _resolve(source, python, "jax" if name == "latest" else f"jax=={name}")
    if not version:
        raise UsageError(
            f"The package index has no jax {name} for {python}.", "Name another jax or Python."
        )
    return version


def releases_between(config: Config, python: str, first: str, last: str) -> list[str]:
    """The releases after `first` up to `last`, oldest first. Both are versions that exist."""
    options = []
    if is_nightly(first) or is_nightly(last):
        config, options = with_nightly_index(config), ["--prerelease=allow"]
    found = [last] if Version(first) < Version(last) else []
    while found and (
        earlier := _resolve(config, python, f"jax>{first},<={found[0]},!={found[0]}", *options)
    ):
        found.insert(0, earlier)
    return found


def _resolve(config: Config, python: str, requirement: str, *options: str) -> str | None:
    command = ["pip", "compile", "--quiet", "--no-deps", "--no-header", f"--python={python}"]
    try:
        with listening(Listener()):  # uv's words for "there is none" would only alarm.
            answer = run_uv(config, [*command, *options, "-"], "look for jax", stdin=requirement)
    except UsageError:
        return None
    found = re.search(r"^jax(?:\[.*\])?==(\S+)", answer, re.MULTILINE)
    return found[1] if found else None
