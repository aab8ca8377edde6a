"""XLA in a bisection: its commits, a patched tree for each, and the pin of a project's commit."""

from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.host.cache import Cache, digest
from jaxci.host.git import Git
from jaxci.host.locks import locked
from jaxci.xla.of_jaxlib import source_of_jaxlib
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.patch import Patch, read_files
from jaxci.xla_source.series import PatchState, touched, try_series
from jaxci.xla_source.source import FFI_HEADERS, Kind, Source, choose_source, remote_of
from jaxci.xla_source.trees import Trees


class PatchedXla(NamedTuple):
    tree: Path
    patches: list[str]  # The names of those that it has, as applied or as merged upstream.


def resolve_commit(config: Config, revision: str) -> str:
    return remote_of(XlaDependency(config)).resolve(revision)


def commit_graph(config: Config, good: str, bad: str) -> Git:
    remote = remote_of(XlaDependency(config))
    directory = Cache(config.settings.cache_dir).directory(f"xla-commits/{digest(remote.name)}")
    with locked(directory):
        return remote.commit_graph(directory, [good, bad])


def patches_of(config: Config) -> list[Patch]:
    return [] if config.settings.xla_apply_patches is False else XlaDependency(config).patches


def patched_xla(config: Config, commit: str, earlier_patches: list[Patch]) -> PatchedXla:
    """XLA at a commit, with those patches that apply there. One that conflicts is left out.

    A bump drops the patches that XLA has merged, which its older commits still need. Those come
    as `earlier_patches`.
    """
    dependency = XlaDependency(config)
    series = list({patch.data: patch for patch in [*earlier_patches, *patches_of(config)]}.values())
    if dependency.uses_headers:  # They are a thousandth of XLA, and each step has another commit.
        paths = [FFI_HEADERS, *touched(series)]
        base = Trees(config).part_of(remote_of(dependency), commit, paths)
    else:
        base = Source(dependency, Kind.COMMIT, commit, remote_of(dependency)).unpatched_copy()
    checks = try_series(series, read_files(base, touched(series)))
    applying = [check.patch for check in checks if check.state is PatchState.APPLIES]
    names = [check.patch.path.name for check in checks if check.state is not PatchState.CONFLICTS]
    return PatchedXla(Trees(config).patched(base, applying) if applying else base, names)


def pin_of(config: Config) -> str:
    """What says which XLA a tree uses: a pinned commit, or the jaxlib whose headers it takes."""
    if config.settings.names_xla or not (source := choose_source(XlaDependency(config))):
        return ""
    return source.dependency.jaxlib if source.kind is Kind.HEADERS else source.commit


def pinned_commit(config: Config) -> str:
    """The commit behind `pin_of`. For a jaxlib, it is read from JAX's repository."""
    source = choose_source(XlaDependency(config))
    assert source
    return (source_of_jaxlib(source) if source.kind is Kind.HEADERS else source).commit
