"""The schema of `jaxci.toml`, and finding and loading it."""

import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from jaxci.config import preset, values
from jaxci.config.matrix import Cell, cells_of, text_of
from jaxci.config.table import Table
from jaxci.config.wheels import WheelsTable
from jaxci.errors import UsageError
from jaxci.model import Accelerator
from jaxci.text import read_text

_T = TypeVar("_T")
FILE_NAME = "jaxci.toml"
_GATHERED_FLAGS = "NAME_flags"
_WORKSPACE_FILES = ("MODULE.bazel", "REPO.bazel", "WORKSPACE.bazel", "WORKSPACE")


class NeedRule(Table, frozen=True):
    """The need of the tests that match, for those whose tags cannot be edited."""

    match: str
    devices: int | str | None = None
    memory: str | None = None
    exclusive: bool | None = None
    processes: int | str | None = None

    def __post_init__(self) -> None:
        self._check("processes", values.count_or("all"))
        self._check("devices", values.count_or("all"))
        self._check("memory", values.size)


class TestTable(Table, frozen=True):
    targets: tuple[str, ...] = ("//...",)
    multi_tag: str = "multiaccelerator"
    flags: tuple[str, ...] = ()
    device_memory: str | None = None

    def __post_init__(self) -> None:
        self._check("device_memory", values.size)


class _FlagsTable(Table, frozen=True):
    """A table that takes `cuda_flags`, `tpu_flags` and so on. `project_from` gathers those."""

    accelerator_flags: dict[str, tuple[str, ...]] = msgspec.field(
        default_factory=dict, name=_GATHERED_FLAGS
    )


class BazelTable(_FlagsTable, frozen=True):
    """What to build, with flags for every build and test and flags for each accelerator."""

    targets: tuple[str, ...] = ("//...",)
    flags: tuple[str, ...] = ()


class VendorTable(Table, frozen=True):
    """How to lease the devices of a vendor that is not built in."""

    list: tuple[str, ...]
    visible: str
    exclusive: bool = False
    memory: str | None = None
    platform: str | None = None
    probe: tuple[str, ...] = ()
    reset: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in ("visible", "memory", "platform"):
            if text := getattr(self, key):
                msgspec.structs.force_setattr(self, key, text.strip())
        if not self.list or not self.list[0].strip():
            raise ValueError("`list` must be a command that prints one id a line")
        self._check("visible", values.variable_name)
        self._check("memory", values.size)
        self._check("platform", values.platform)


class DevicesTable(Table, frozen=True):
    allow_simulated: bool = False
    probe: tuple[str, ...] = ()
    needs: tuple[NeedRule, ...] = ()
    vendors: dict[str, VendorTable] = {}

    def __post_init__(self) -> None:
        for name in self.vendors:
            if name in ("auto", "cpu", "gpu", *Accelerator):
                raise ValueError(f"`{name}` is built in, so the vendor needs another name")
            try:
                Accelerator(name)
            except ValueError:
                raise ValueError(
                    f"a vendor's name must be a short word of a-z, 0-9 and _, not {name[:60]!r}"
                ) from None


class ToolchainTable(Table, frozen=True):
    locks: str = "tools/locks"
    python_versions: tuple[str, ...] = ()
    python_locks: str | None = None
    cuda_versions: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    cuda_requirements: tuple[str, ...] = ()
    conda: dict[str, tuple[str, ...]] = {}

    def requirements_for(self, cuda: str | None) -> list[str]:
        extra = [text.replace("{cuda_version}", cuda) for text in self.cuda_requirements if cuda]
        return [*self.requirements, *extra]


class XlaTable(Table, frozen=True):
    patches: str | None = None


class SuiteTable(Table, frozen=True):
    paths: tuple[str, ...] = ()
    expected: str | None = None
    requirements: tuple[str, ...] = ()


class SupportTable(Table, frozen=True):
    unsupported: tuple[str, ...] = ()


class ThresholdRule(Table, frozen=True):
    match: str
    threshold: str
    measure: Literal["time", "compile", "memory", "operations", "outputs"] = "time"

    def __post_init__(self) -> None:
        self._check("threshold", values.percentage)


class BenchTable(Table, frozen=True):
    targets: tuple[str, ...] = ("//...",)
    tag: str = "benchmark"
    threshold: str = "3%"
    thresholds: tuple[ThresholdRule, ...] = ()
    pin_threads: bool = True
    python_path: tuple[str, ...] = (".", "src")
    requirements: tuple[str, ...] = ()
    compile_threshold: str = "10%"
    memory_threshold: str = "1%"
    operations_threshold: str = "10%"
    build: str | None = None

    def __post_init__(self) -> None:
        for prefix in ("", "compile_", "memory_", "operations_"):
            self._check(f"{prefix}threshold", values.percentage)


class RemoteTable(_FlagsTable, frozen=True):
    flags: tuple[str, ...] = ()
    properties: dict[str, str] = {}
    test_properties: dict[str, str] = msgspec.field(default_factory=lambda: {"gpus": "{devices}"})
    local_test_strategy: str = "sandboxed,local"


class NightlyStep(Table, frozen=True):
    name: str
    jaxci: tuple[str, ...] = ()
    run: tuple[str, ...] = ()
    builds: bool = False
    needs: tuple[str, ...] = ()
    timeout: float = 6 * 3600
    env: dict[str, Any] = {}
    matrix: bool | dict[str, Any] = False  # True means the project's [matrix].

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,60}", self.name, re.ASCII):
            raise ValueError("`name` must be up to 60 letters, digits, hyphens and underscores")
        if self.name in ("carried", "new-build"):
            raise ValueError(f"`name` cannot be `{self.name}`, a folder that a night uses itself")
        if bool(self.jaxci) == bool(self.run):
            raise ValueError("a step needs either `jaxci` or `run`")
        if self.jaxci[:1] == ("nightly",):
            raise ValueError("`jaxci nightly` cannot be a step of itself")
        if not all(name.isidentifier() for name in self.variables()):
            raise ValueError("the keys of `env` must be names of variables")
        if self.matrix is not False and (self.builds or self.run):
            raise ValueError("a step with `matrix` can have neither `builds` nor `run`")

    def variables(self) -> dict[str, str]:
        return {name: text_of(name, value) for name, value in self.env.items()}

    def cells(self, of_project: dict[str, Any]) -> list[Cell]:
        if self.matrix is False:
            return []
        return cells_of(of_project if self.matrix is True else self.matrix)


class NightlyTable(Table, frozen=True):
    steps: tuple[NightlyStep, ...] = ()
    keep: Annotated[int, msgspec.Meta(ge=1)] = 14
    bisect_budget: Annotated[float, msgspec.Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        for index, step in enumerate(self.steps):
            earlier = [other.name for other in self.steps[:index]]
            if step.name in earlier or not set(step.needs) <= set(earlier):
                raise ValueError(
                    f"step {step.name} must have a unique name, and need only earlier steps"
                )
        if sum(step.builds for step in self.steps) > 1:
            raise ValueError("only one step can have `builds`")


class TriageRule(Table, frozen=True):
    match: str
    label: str
    link: str = ""

    def __post_init__(self) -> None:
        try:
            re.compile(self.match)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"`match` is not a regular expression: {error}") from None


class TriageTable(Table, frozen=True):
    rules: tuple[TriageRule, ...] = ()


class Project(Table, frozen=True):
    version: int = 1
    extends: str | None = None
    test: TestTable = TestTable()
    bazel: BazelTable = BazelTable()
    devices: DevicesTable = DevicesTable()
    toolchain: ToolchainTable = ToolchainTable()
    xla: XlaTable = XlaTable()
    suite: SuiteTable = SuiteTable()
    bench: BenchTable = BenchTable()
    wheels: WheelsTable = WheelsTable()
    remote: RemoteTable = RemoteTable()
    nightly: NightlyTable = NightlyTable()
    triage: TriageTable = TriageTable()
    support: SupportTable = SupportTable()
    matrix: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.version != 1:
            raise ValueError(f"version {self.version} needs a newer jaxci; this one reads 1")
        if self.extends not in (None, *preset.NAMES):
            raise ValueError(f"`extends` must be one of {', '.join(preset.NAMES)}")
        for name, artifact in self.wheels.artifacts.items():
            if artifact.accelerator not in self.accelerators():
                known = ", ".join(self.accelerators())
                raise ValueError(f"`wheels.artifacts.{name}.accelerator` must be one of {known}")
            if unknown := set(artifact.tools).difference(self.toolchain.conda):
                raise ValueError(f"{name}'s tool `{min(unknown)}` is not in [toolchain.conda]")
        if self.matrix:
            cells_of(self.matrix)
        names = {step.name for step in self.nightly.steps}
        for step in self.nightly.steps:
            if taken := names & {f"{step.name}-{cell.slug}" for cell in step.cells(self.matrix)}:
                raise ValueError(f"{min(taken)} names both a step and a cell of {step.name}")

    def accelerators(self) -> list[str]:
        return [*Accelerator, *self.devices.vendors]


def project_from(document: dict[str, Any]) -> Project:
    """Converts a parsed jaxci.toml, in which any vendor can have a key for its flags."""
    devices = document.get("devices")
    vendors = devices.get("vendors") if isinstance(devices, dict) else None
    names = [*Accelerator, *(vendors if isinstance(vendors, dict) else ())]
    document = dict(document)
    for key in ("bazel", "remote"):
        if isinstance(document.get(key), dict):
            table = dict(document[key])
            flags = {str(n): table.pop(f"{n}_flags") for n in names if f"{n}_flags" in table}
            document[key] = {_GATHERED_FLAGS: flags, **table}
    return msgspec.convert(document, Project)


def is_workspace(directory: Path) -> bool:
    return any((directory / name).is_file() for name in _WORKSPACE_FILES)


def is_project(directory: Path) -> bool:
    return is_workspace(directory) or (directory / FILE_NAME).is_file()


def find_root(start: Path) -> Path:
    """The nearest Bazel workspace or directory with a `jaxci.toml`, else `start`."""
    return next(filter(is_project, (start, *start.parents)), start)


def own_project(root: Path) -> Project:
    """What `jaxci.toml` itself says, without the values of its preset."""
    path = root / FILE_NAME
    return _load(path, project_from) if path.exists() else Project(extends=preset.recognise(root))


def load_project(root: Path, facts: preset.Facts = preset.DEFAULT_FACTS) -> Project:
    """A preset applies if the file extends it, or if there is no file and it knows the checkout."""
    path, project = root / FILE_NAME, own_project(root)
    if not project.extends:
        return project
    own = tomllib.loads(read_text(path)) if path.exists() else {"extends": project.extends}
    base = preset.preset_for(project.extends, root, facts)
    return project_from(preset.merge(base, own, replaced=("targets",)))


def load_table(path: Path, kind: type[_T]) -> _T:
    return _load(path, lambda table: msgspec.convert(table, kind))


def _load(path: Path, convert: Callable[[dict[str, Any]], _T]) -> _T:
    try:
        table = tomllib.loads(read_text(path))
        if any("\0" in text for text in _strings(table)):
            raise UsageError(f"{path} has a string with a NUL (\\u0000).", "Remove it.")
        return convert(table)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {str(error).replace('`$.', '`')}.", _advice(error)) from None
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise UsageError(f"{path} is not valid TOML: {reason}.", "Correct it.") from None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _advice(error: msgspec.ValidationError) -> str:
    from difflib import get_close_matches

    tables = [*Table.__subclasses__(), *_FlagsTable.__subclasses__()]
    keys = [key for table in tables for key in table.__struct_fields__]
    keys = [*(k for k in keys if k != "accelerator_flags"), *(f"{a}_flags" for a in Accelerator)]
    unknown = re.search(r"unknown field `(.*?)`", str(error))
    others = [key for key in keys if unknown and key != unknown[1]]
    if close := get_close_matches(unknown[1], others, n=1, cutoff=0.75) if unknown else []:
        return f"Did you mean `{close[0]}`?"
    return "Correct it. The keys are listed in jaxci's docs/settings.md."
