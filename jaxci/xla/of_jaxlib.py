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
    """The whole XLA for a workspace that has only jaxlib's headers. JAX's tag says which it is."""
    declared, config = headers.declared, headers.declared.config
    jax = GitRemote(config.settings.jax_remote, "JAXCI_JAX_REMOTE", config.environment)
    tag = f"jax-v{declared.jaxlib}"

    def build(directory: Path) -> None:
        notify(f"reading the pin of {tag} from {jax.name}")
        jax.check_out(jax.resolve(tag), directory, _PINNING)

    files = Cache(config.settings.cache_dir).entry("jax-pins", f"{jax.name} {tag}", build)
    commits = [pin.commit for pin in Pins(files, Mode(False, True)).all() if pin.commit]
    if not commits:
        raise UsageError(f"{tag} of {jax.name} pins no XLA.", "Set JAXCI_XLA_COMMIT.")
    return Source(declared, Kind.PIN, commits[0], remote_of(declared))
