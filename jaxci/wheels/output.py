"""The output directory and its manifest. A wheel that is replaced is moved aside, not deleted."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.files import atomic_writer, write_atomically
from jaxci.host.interrupts import deferred_interrupts
from jaxci.host.stored import read_stored, readable_json
from jaxci.wheels.archive import SDIST_SUFFIX, Name, sha256_of

MANIFEST, STALE, FOREIGN = "manifest.json", ".stale", ".foreign"
FORMAT = 1


class ManifestEntry(Struct):
    artifact: str
    version: str
    sha256: str
    size: int
    build: str  # The same for wheels of the same sources and version.
    commit: str | None
    dirty: bool
    software: dict[str, str]
    toolchain: dict[str, str]
    settings: dict[str, str]
    gpu_code: list[str] = []
    tested: list[str] = []
    reproduced: bool = False
    checks: list[str] = []  # The Bazel tests that passed for its artifact.


class Manifest(Struct):
    format: int
    wheels: dict[str, ManifestEntry]
    sdists: dict[str, ManifestEntry] = {}

    def table_of(self, name: str) -> dict[str, ManifestEntry]:
        return self.sdists if name.endswith(SDIST_SUFFIX) else self.wheels


def output_directory(config: Config) -> Path:
    return config.settings.output_dir or config.root / "dist"


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    if not path.exists():
        return Manifest(FORMAT, {})
    return read_stored(path, Manifest, "Move it, or set JAXCI_OUTPUT_DIR.", FORMAT)


def retire_other_builds(directory: Path, build: str) -> list[str]:
    """Moves the wheels of other builds aside, so that a failed build leaves none that look new."""
    manifest = read_manifest(directory)
    listed = manifest.wheels | manifest.sdists
    stale = [name for name, entry in listed.items() if entry.build != build]
    if stale:
        shutil.rmtree(directory / STALE, ignore_errors=True)
        with deferred_interrupts():
            _move_aside(directory, stale, manifest)
            write_atomically(directory / MANIFEST, readable_json(manifest))
    return stale


def stage(wheel: Path, staging: Path) -> Path:
    """Copies a wheel that was just built to the others of its build."""
    if (staging / wheel.name).exists():
        raise UsageError(
            f"Two builds made {wheel.name}.", "Give each artifact its own name and tags."
        )
    return shutil.copyfile(wheel, staging / wheel.name)


def publish(directory: Path, files: Mapping[Path, ManifestEntry]) -> None:
    manifest, names = read_manifest(directory), set(map(_distribution, files))
    # Nobody knows what these were built from, and an installer might prefer them.
    unlisted = [
        path.name
        for path in (*directory.glob("*.whl"), *directory.glob(f"*{SDIST_SUFFIX}"))
        if path.name not in manifest.table_of(path.name) and _distribution(path) in names
    ]
    with deferred_interrupts():
        for name in unlisted:  # Not among the stale ones, which are deleted in time.
            kept = directory / FOREIGN / f"{name}.{sha256_of(directory / name)[:12]}"
            kept.parent.mkdir(exist_ok=True)
            (directory / name).replace(kept)
        # Listed first, so that a kill leaves a set that is plainly incomplete.
        for path, entry in files.items():
            manifest.table_of(path.name)[path.name] = entry
        write_atomically(directory / MANIFEST, readable_json(manifest))
        for path in files:
            with atomic_writer(directory / path.name) as copy, path.open("rb") as original:
                shutil.copyfileobj(original, copy, 1 << 20)


def _distribution(path: Path) -> str:
    # An sdist's name may have hyphens before the one that starts its version.
    name = path.name.partition("-")[0] if path.suffix == ".whl" else path.name.rpartition("-")[0]
    return name.replace("_", "-").replace(".", "-").lower()


def _move_aside(directory: Path, names: Iterable[str], manifest: Manifest) -> None:
    for name in names:
        manifest.table_of(name).pop(name, None)
        if "/" not in name and (directory / name).is_file():
            (directory / STALE).mkdir(exist_ok=True)
            (directory / name).replace(directory / STALE / f"{name}.stale")


def wheels_for(directory: Path, python: str) -> dict[Path, str]:
    """The wheels for a Python, with their SHA-256. Raises unless each project has exactly one."""
    manifest, found = read_manifest(directory), sorted(directory.glob("*.whl"))
    rebuild = "Build the wheels again with `jaxci wheel build`."
    if missing := sorted(manifest.wheels.keys() - {path.name for path in found}):
        raise UsageError(f"{directory / MANIFEST} lists {missing[0]}, which is missing.", rebuild)
    fitting = {path: sha256_of(path) for path in found if Name.of(path).fits(python)}
    if lacking := sorted(set(map(_distribution, found)) - set(map(_distribution, fitting))):
        advice = "Build one, or set JAXCI_HERMETIC_PYTHON_VERSION."
        raise UsageError(f"{directory} has no wheel of {lacking[0]} for Python {python}.", advice)
    if not fitting:
        raise UsageError(
            f"{directory} has no wheel.", f"{rebuild} JAXCI_OUTPUT_DIR says where they are."
        )
    for path, sha256 in fitting.items():
        if path.name in manifest.wheels and manifest.wheels[path.name].sha256 != sha256:
            raise UsageError(f"{path} is not the file that {MANIFEST} lists.", rebuild)
        versions = [p.name for p in fitting if _distribution(p) == _distribution(path)]
        if len(versions) > 1:
            raise UsageError(
                f"{directory} has both {' and '.join(versions)}.", "Remove the stale one."
            )
    return fitting


def describe(wheels: Mapping[Path, str]) -> str:
    return " + ".join(f"{path.name} ({sha256[:12]})" for path, sha256 in wheels.items())
