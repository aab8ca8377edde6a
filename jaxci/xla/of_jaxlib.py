"""The commit of XLA that a released jaxlib was built from."""

from pathlib import Path

from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.fetch import GitRemote
from jaxci.host.listener import notify
from jaxci.xla_source.pins import Mode, Pins
from jaxci.xla_source.source import Kind, Source, remote_of

_PINNING = ("/WORKSPACE", "/MODULE.bazel", "/third_party/xla/")


def source_of_jaxlib(headers: Source) -> Source:
    """Returns the XLA that JAX's release tag pins, for a workspace with only jaxlib's headers."""
    dependency, config = headers.dependency, headers.dependency.config
    jax = GitRemote(config.settings.jax_remote, "JAXCI_JAX_REMOTE", config.environment, config.cwd)
    tag = f"jax-v{dependency.jaxlib}"

    def build(directory: Path) -> None:
        notify(f"reading the pin of {tag} from {jax.name}")
        jax.check_out(jax.resolve(tag), directory, _PINNING)

    files = Cache(config.settings.cache_dir).entry("jax-pins", f"{jax.name} {tag}", build)
    commits = [pin.commit for pin in Pins(files, Mode(False, True)).all() if pin.commit]
    if not commits:
        raise UsageError(f"{tag} of {jax.name} pins no XLA.", "Set JAXCI_XLA_COMMIT.")
    return Source(dependency, Kind.PIN, commits[0], remote_of(dependency))
