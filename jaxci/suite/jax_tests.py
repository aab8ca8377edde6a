"""Fetching JAX's own tests for the installed version."""

import re
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.fetch import GitRemote
from jaxci.host.git import is_commit
from jaxci.host.listener import notify
from jaxci.host.locks import locked
from jaxci.host.process import capture

# From `jax/`, only the test helpers: a module that the wheel lacks by mistake must stay missing.
_NEEDED = (
    *("/tests/", "/conftest.py", "/pyproject.toml", "/docs/**/*.rst"),
    *("/jax/**/*test_util.py", "/jax/_src/internal_test_util/", "/jax/_src/pallas/pipelining/"),
    "/jax/experimental/mosaic/gpu/examples/",
)
HELPERS = ".test-helpers"  # Holds that part of `jax`, where it cannot hide the installed package.
_PRINT_COMMIT = "import jax.version; print(getattr(jax.version, '_git_hash', None) or '')"


def fetch_jax_tests(config: Config, version: str, python: str) -> Path:
    """Fetches the tests at a release's tag, or at the commit of a development or nightly jax."""
    remote = GitRemote(
        config.settings.jax_remote, "JAXCI_JAX_REMOTE", config.environment, config.started_in
    )
    is_release = re.fullmatch(r"[0-9]+(\.[0-9]+)+", version)
    revision = f"jax-v{version}" if is_release else _commit_of(config, remote, version, python)

    def build(directory: Path) -> None:
        notify(f"fetching JAX's tests at {revision}")
        try:
            remote.check_out(remote.resolve(revision), directory, _NEEDED)
        except UsageError as error:  # The user named no commit, so the remote is what is wrong.
            raise RemoteError(
                f"Cannot fetch {revision}: {error.problem}", "Name a mirror in JAXCI_JAX_REMOTE."
            ) from None
        (directory / HELPERS).mkdir()
        if (directory / "jax").is_dir():
            (directory / "jax").rename(directory / HELPERS / "jax")

    key = f"{remote.name} {revision} {_NEEDED}"
    return Cache(config.settings.cache_dir).entry("jax-tests", key, build)


def are_jaxs_own(root: Path) -> bool:
    """Whether the tests under `root` are JAX's, so that they change with its version."""
    return (root / HELPERS).is_dir() or (root / "jax/version.py").is_file()


def _commit_of(config: Config, remote: GitRemote, version: str, python: str) -> str:
    """A wheel records its commit, and so does a version such as 0.5.1.dev20250101+e58560fdc."""
    command = [python, "-c", _PRINT_COMMIT]
    printed = capture(command, config.environment, 120, Path("/")).stdout.split()
    found = re.search(r"(?:^|\+g?)([0-9a-f]{7,40})\b", "".join(printed[-1:]) or version)
    if not found:
        raise UsageError(
            f"--jax-tests needs a jax that names its release or commit, and the interpreter has "
            f"{version or 'none'}.",
            "Give the path of the tests in a checkout instead.",
        )
    if is_commit(found[1]):
        return found[1]
    # A remote hands out a commit only by its whole hash.
    graph = Cache(config.settings.cache_dir).directory("jax-commits")
    with locked(graph):
        commit = remote.commit_graph(graph, ["main"]).resolve(found[1])
    if not commit:
        raise UsageError(
            f"jax {version} was built from {found[1]}, which is not on main in {remote.name}.",
            "Set JAXCI_JAX_REMOTE to the checkout that it was built from.",
        )
    return commit
