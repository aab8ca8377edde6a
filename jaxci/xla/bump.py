"""`jaxci xla bump`: moves every pin to another commit, or changes nothing."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import replace_together
from jaxci.results.exit_codes import Exit
from jaxci.text import printable
from jaxci.xla.archive import archive_sha256
from jaxci.xla.check import ShownPatch, patch_lines, shown_patches
from jaxci.xla.edits import Edits
from jaxci.xla_source.dependency import UPSTREAM, XlaDependency
from jaxci.xla_source.pins import Pin
from jaxci.xla_source.series import SERIES, PatchState, try_series
from jaxci.xla_source.source import Kind, Source, remote_of


class Bump(Struct):
    commit: str
    patches: list[ShownPatch]
    changed: list[str] = []
    deleted: list[str] = []
    format: int = 1

    @property
    def conflicts(self) -> bool:
        return any(patch.state == PatchState.CONFLICTS for patch in self.patches)

    @property
    def exit_code(self) -> Exit:
        return Exit.TESTS_FAILED if self.conflicts else Exit.SUCCESS

    def text(self) -> str:
        lines = [f"XLA {self.commit}", *patch_lines(self.patches)]
        lines += [f"changed {name}" for name in self.changed]
        lines += [f"deleted {name}" for name in self.deleted]
        if self.conflicts:
            names = [Path(p.patch).name for p in self.patches if p.state == PatchState.CONFLICTS]
            drops = [f"--drop {shlex.quote(name)}" for name in names]
            lines += [
                "Nothing was changed. To bump without the patches that conflict, add:",
                f"  {' '.join(drops)}",
                "If XLA still needs one, make it again afterwards in `jaxci xla checkout`.",
            ]
        elif not self.changed:
            lines.append("Every pin is already at that commit.")
        return printable("\n".join(lines))


def bump(config: Config, revision: str, sha256: str | None, drop: Sequence[str] = ()) -> Bump:
    dependency = XlaDependency(config)
    root, pins = config.root, _commit_pins(dependency)
    dropped, remote = _patches_named(dependency, drop), remote_of(dependency)
    source = Source(dependency, Kind.COMMIT, remote.resolve(revision), remote)
    kept = [patch for patch in dependency.patches if patch.path not in dropped]
    # With no patch this fetches no file, and still proves that the commit exists.
    checks = try_series(kept, source.touched_files())
    result = Bump(source.commit, shown_patches(checks, dependency))
    if result.conflicts:
        return result
    edits, checksums = Edits(), _Checksums(dependency, source.commit, sha256)
    for pin in pins:
        edits.set_commit(pin, source.commit, checksums.of(pin) if pin.checksum else "")
    dropped += [check.patch.path for check in checks if check.state is PatchState.UPSTREAM]
    _drop(dependency, dropped, edits)
    contents = edits.contents()
    replace_together(contents)
    for path, content in sorted(contents.items()):
        (result.deleted if content is None else result.changed).append(os.path.relpath(path, root))
    return result


def _commit_pins(dependency: XlaDependency) -> list[Pin]:
    """The pins that name a commit. Raises if there is none, or another repository decides it."""
    for pin in dependency.pins:
        if pin.origin:
            raise UsageError(
                f"{pin.call}: the commit of XLA comes from {pin.origin}.",
                "Move that repository's pin instead. JAXCI_XLA_COMMIT tries another XLA.",
            )
    if pins := [pin for pin in dependency.pins if pin.commit]:
        return pins
    if dependency.uses_headers:
        advice = "Change jax under [toolchain] in jaxci.toml, then run `jaxci lock`."
        raise UsageError("This workspace's XLA is that of its locked jaxlib.", advice)
    raise UsageError(f"{dependency.config.root} pins no commit of XLA.", "Run `jaxci xla show`.")


class _Checksums:
    """The SHA-256 of each pin's archive at the new commit. Each is downloaded at most once."""

    def __init__(self, dependency: XlaDependency, commit: str, given: str | None) -> None:
        self._dependency, self._commit, self._given = dependency, commit, given
        self._known: dict[str, str] = {}

    def of(self, pin: Pin) -> str:
        if self._given:
            return self._given
        template = pin if pin.urls else next((p for p in self._dependency.pins if p.urls), pin)
        urls = [url.replace(template.commit, self._commit) for url in template.urls]
        urls = urls or [f"{UPSTREAM}/archive/{self._commit}.tar.gz"]
        if not self._known.keys() & set(urls):
            with Cache(self._dependency.config.settings.cache_dir).scratch() as scratch:
                self._known |= dict.fromkeys(urls, archive_sha256(urls, self._commit, scratch))
        return next(self._known[url] for url in urls if url in self._known)


def _patches_named(dependency: XlaDependency, names: Sequence[str]) -> list[Path]:
    paths = {patch.path.name: patch.path for patch in dependency.patches}
    if unknown := [name for name in names if Path(name).name not in paths]:
        raise UsageError(f"The series has no {unknown[0]}.", "`jaxci xla check` lists its patches.")
    return [paths[Path(name).name] for name in names]


def _drop(dependency: XlaDependency, dropped: list[Path], edits: Edits) -> None:
    """Takes patches off every list, and deletes the files that nothing else refers to."""
    listed = [path for pin in dependency.pins for path, _ in pin.patches]
    for path in dropped:
        is_own = not dependency.shown(path).startswith("@")
        if is_own and dependency.mentions(path.name) <= listed.count(path):
            edits.write(path, None)
    for path, place in [entry for pin in dependency.pins for entry in pin.patches]:
        if path in dropped:
            edits.remove(place)
    if (directory := dependency.directory) and (directory / SERIES).exists():
        names = [os.path.relpath(path, directory) for path in dropped]
        edits.change_series(directory / SERIES, names, [])
