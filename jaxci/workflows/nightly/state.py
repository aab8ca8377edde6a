"""The nights in a state directory. Each holds all that the next one needs, and is not changed."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.errors import RemoteError, UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import link_tree
from jaxci.host.run_environment import state_home
from jaxci.results.night import NIGHT, Night, read_night

CARRIED, BUILD, HISTORY = "carried", "carried/build", "carried/bench-history"
ARTIFACT = "jaxci-nightly"


class StoredNight(NamedTuple):
    directory: Path
    night: Night


def golden_list(night: Path, step: str) -> Path:
    return night / CARRIED / f"golden-{step}.txt"


def last_passed(night: Path, step: str) -> Path:
    return night / CARRIED / "last-passed" / f"{step}.json"


def outcome_history(night: Path, step: str) -> Path:
    return night / CARRIED / "test-history" / f"{step}.json"


def state_directory(config: Config) -> Path:
    """The default is outside the cache, because users may delete the cache."""
    own = f"{config.root.name}-{digest(str(config.root))[:8]}"
    return config.settings.nightly_state or state_home(config.environment) / own


def _nights(state: Path) -> list[Path]:
    found = [path for path in state.glob("night-*") if path.name.removeprefix("night-").isdigit()]
    return sorted(found, key=lambda path: int(path.name.removeprefix("night-")))


def new_directory(state: Path) -> Path:
    """Nights are numbered and not dated, so that a wrong clock cannot change their order."""
    numbers = [int(path.name.removeprefix("night-")) for path in _nights(state)]
    return state / f"night-{max(numbers, default=0) + 1:05}"


def finished_nights(state: Path) -> list[Path]:
    return [path for path in _nights(state) if (path / NIGHT).exists()]


def night_before(night: Path) -> Path | None:
    nights = finished_nights(night.parent)
    return nights[nights.index(night) - 1] if night in nights[1:] else None


def results_of_step(directory: Path, file: str) -> Path:
    """Lets a night or a state directory stand for its one step whose results have `file`.

    Any other directory is returned as it is.
    """
    night = next((d for d in (directory / "latest", directory) if (d / NIGHT).exists()), None)
    steps = sorted(path.parent for path in night.glob(f"*/{file}")) if night else []
    if steps[1:]:
        names = ", ".join(step.name for step in steps)
        raise UsageError(
            f"Several steps of {night} have such results: {names}.",
            f"Name one, such as {steps[0]}.",
        )
    return steps[0] if steps else directory


def last_night(state: Path) -> StoredNight | None:
    finished = finished_nights(state)
    start_over = "Restore it, or start again without a baseline with --first-night."
    if (latest := state / "latest").is_symlink() and not (latest / NIGHT).exists():
        raise UsageError(f"The last night, {latest.resolve()}, is gone.", start_over)
    if not finished:
        return None
    night = read_night(finished[-1])
    for path in [golden_list(finished[-1], step) for step in night.golden_lists]:
        if not path.is_file():
            raise UsageError(f"The last night's golden list {path} is gone.", start_over)
    return StoredNight(finished[-1], night)


def import_from_github(config: Config, state: Path) -> StoredNight | None:
    from jaxci.github.artifacts import fetch_latest

    with Cache(config.settings.cache_dir).scratch() as scratch:
        if not (files := fetch_latest(config.environment, ARTIFACT, scratch)):
            return None
        if not (files / NIGHT).is_file():
            raise RemoteError(f"The last {ARTIFACT} has no {NIGHT}.", "Delete that artifact.")
        shutil.rmtree(state / "importing", ignore_errors=True)
        link_tree(files, state / "importing")
    finish(state, (state / "importing").rename(new_directory(state)), keep=0)
    return last_night(state)


def begin(state: Path, earlier: StoredNight | None) -> tuple[Path, str]:
    """A directory with what the last night handed on, and a name for the night."""
    directory = new_directory(state)
    (directory / CARRIED).mkdir(parents=True)
    if earlier and (earlier.directory / CARRIED).is_dir():
        link_tree(earlier.directory / CARRIED, directory / CARRIED)
    # These must not stay hard links: editing one in place would change the earlier nights' too.
    for path in (directory / CARRIED).glob("golden-*"):
        data = path.read_bytes()
        path.unlink()
        path.write_bytes(data)
    return directory, time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())


def copy_build(source: Path, destination: Path) -> None:
    """Copies a build into files of its own, so that no link lets anything change it later."""
    root = source.resolve()

    def copy(folder: Path, target: Path, within: tuple[Path, ...]) -> None:
        target.mkdir()
        for path in folder.iterdir():
            real, new = path.resolve(), target / path.name
            if path.is_symlink() and real.is_relative_to(root):  # Such as libx.so to libx.so.1.
                new.symlink_to(os.path.relpath(destination / real.relative_to(root), target))
            elif path.is_dir() and real not in within:
                copy(path, new, (*within, real))
            elif path.is_file():
                shutil.copy2(path, new)

    copy(source, destination, (root,))


@contextmanager
def working_copy_of_build(night: Path) -> Iterator[None]:
    """Puts a copy in the stored build's place while steps use it, since they may write to it."""
    build, stored = night / BUILD, night / ".stored-build"
    if not build.is_dir():
        yield
        return
    build.rename(stored)
    try:
        copy_build(stored, build)
        yield
    finally:
        shutil.rmtree(build, ignore_errors=True)
        stored.rename(build)


def finish(state: Path, directory: Path, keep: int) -> None:
    link = state / ".latest"
    link.unlink(missing_ok=True)
    link.symlink_to(directory.name)
    link.replace(state / "latest")
    for old in _nights(state)[:-keep] if keep else ():
        (old / NIGHT).unlink(missing_ok=True)
        shutil.rmtree(old, ignore_errors=True)
