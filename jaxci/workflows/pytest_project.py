"""What `jaxci init` can tell of a pytest project: what its tests need, and its benchmarks."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxci.errors import UsageError
from jaxci.text import content_lines, read_text
from jaxci.toolchain import lockfiles, shipped

# The first name that the project has counts. `dev` is last, since it also has linters and the like.
_FOR_TESTS = ("test", "tests", "testing", "dev")
_REQUIREMENT_FILES = (
    *("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt"),
    *("requirements/{}.txt", "{}/requirements.txt"),
)
_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(\S+)")
_AFTER_A_REQUIREMENT = re.compile(r"\s+(?:#|--hash|\\).*")
_BENCHMARK_FOLDERS = ("benchmarks", "benchmark", "bench")
_USES_GOOGLE_BENCHMARK = re.compile(r"^(?:import|from) google_benchmark\b", re.MULTILINE)


class _Metadata(msgspec.Struct, rename="kebab"):
    name: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Metadata = msgspec.field(default_factory=_Metadata)
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}


class PytestProject(NamedTuple):
    dependencies: list[str]  # The project's own.
    test_requirements: list[str]  # What installing the project would not bring.
    benchmarks: list[str]

    def jax_release(self) -> str:
        """The jax that jaxci is tested with, or else one that the project's requirement names."""
        pins = lockfiles.pinned_versions(shipped.directory() / "locks/requirements-3.11.lock")
        allowed = SpecifierSet()
        for requirement in _valid(self.dependencies):
            if _is_same(requirement.name, "jax"):
                allowed &= requirement.specifier
        named = sorted(part.version.removesuffix(".*") for part in allowed)
        return next(filter(allowed.contains, [pins["jax"], *named]), pins["jax"])


def survey(root: Path) -> PytestProject:
    pyproject = _read_pyproject(root / "pyproject.toml")
    declared = pyproject.project.dependencies
    listed = [] if declared else list(_from_file(root / "requirements.txt", set()))
    for_tests = next(filter(None, (_named(root, pyproject, name) for name in _FOR_TESTS)), [])
    return PytestProject(
        declared or listed, list(dict.fromkeys([*listed, *for_tests])), sorted(_benchmarks(root))
    )


def _read_pyproject(path: Path) -> _Pyproject:
    try:
        return msgspec.convert(tomllib.loads(read_text(path)) if path.exists() else {}, _Pyproject)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not valid: {error}.", "Correct it.") from None


def _named(root: Path, pyproject: _Pyproject, name: str) -> list[str]:
    """The requirements of the extra and dependency group `name`, or else of its files."""
    paths = [root / pattern.format(name) for pattern in _REQUIREMENT_FILES]
    return list(_expanded(pyproject, name, set())) or [
        text for path in paths for text in _from_file(path, set())
    ]


def _expanded(pyproject: _Pyproject, name: str, seen: set[str]) -> Iterator[str]:
    """The requirements of an extra or group, with those of the groups that it includes.

    The project's own extras are expanded too, since an index may have another package of its name.
    """
    if name in seen:
        return
    seen.add(name)
    extra = pyproject.project.optional_dependencies.get(name, [])
    entries = [*extra, *pyproject.dependency_groups.get(name, [])]
    included = [entry.get("include-group", "") for entry in entries if isinstance(entry, dict)]
    for requirement in _valid(entry for entry in entries if isinstance(entry, str)):
        if _is_same(requirement.name, pyproject.project.name):
            included += sorted(requirement.extras)
        else:
            yield str(requirement)
    for other in included:
        yield from _expanded(pyproject, other, seen)


def _from_file(path: Path, seen: set[Path]) -> Iterator[str]:
    """The packages that a requirements file names. Its options and local paths are left out."""
    if not path.is_file() or path.resolve() in seen:
        return
    seen.add(path.resolve())
    for _, line in content_lines(read_text(path)):
        if include := _INCLUDE.match(line):
            yield from _from_file(path.parent / include[1], seen)
        else:
            yield from map(str, _valid([_AFTER_A_REQUIREMENT.sub("", line)]))


def _valid(texts: Iterable[str]) -> Iterator[Requirement]:
    for text in texts:
        with suppress(InvalidRequirement):
            yield Requirement(text)


def _is_same(name: str, other: str) -> bool:
    return canonicalize_name(name) == canonicalize_name(other)


def _benchmarks(root: Path) -> Iterator[str]:
    for path in (path for name in _BENCHMARK_FOLDERS for path in (root / name).rglob("*.py")):
        text = path.read_text(errors="replace") if path.is_file() else ""
        if _USES_GOOGLE_BENCHMARK.search(text) and "main(" in text:
            yield str(path.relative_to(root))
