"""Every check of one wheel that needs no interpreter."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from jaxci.config import values
from jaxci.config.load import Config
from jaxci.model import format_size
from jaxci.text import plural
from jaxci.wheels import loader, metadata, platform
from jaxci.wheels.archive import Name, files_of, installed_name, open_wheel
from jaxci.wheels.binary import MAGIC, UNREADABLE, Binary, Linkage

_MAX_SHOWN = 50


class Limits(NamedTuple):
    max_size: int  # MiB
    allowed_libraries: Sequence[str] = ()
    architectures: Sequence[str] | None = None  # Such as sm_90. None skips the check.


def project_limits(
    config: Config,
    architectures: Sequence[str] | None,
    allow: Sequence[str] = (),
    max_size: int | None = None,
) -> Limits:
    """The limits of jaxci.toml. `allow` adds to its libraries, and `max_size` replaces its size."""
    table = config.project.wheels
    size = max_size or values.size(table.max_size.strip())
    return Limits(size, [*table.allowed_libraries, *allow], architectures)


class Fault(Struct):
    rule: str
    text: str


class Audit(Struct):
    wheel: str
    faults: list[Fault] = []
    notes: list[str] = []
    binaries: int = 0
    gpu_code: list[str] = []

    def add(self, rule: str, texts: Iterable[str], member: str = "") -> None:
        self.faults += [Fault(rule, f"{member} {text}".strip()) for text in texts]

    def lines(self) -> list[str]:
        gpu = f", with {' '.join(self.gpu_code)}" if self.gpu_code else ""
        inside = plural(self.binaries, "binary", "binaries")
        lines = [f"{'FAILED' if self.faults else 'passed'}  {self.wheel} ({inside}{gpu})"]
        lines += [f"  {fault.rule}: {fault.text}" for fault in self.faults[:_MAX_SHOWN]]
        if len(self.faults) > _MAX_SHOWN:
            lines.append(f"  and {len(self.faults) - _MAX_SHOWN} more, which --json lists")
        return [*lines, *(f"  note: {note}" for note in self.notes)]


def audit_wheel(path: Path, limits: Limits, scratch: Path) -> Audit:
    audit = Audit(path.name)
    with open_wheel(path) as archive:
        name = Name.of(path)
        audit.add("size", size_faults(path, limits))
        if len(infos := metadata.info_directories(archive)) == 1:
            audit.add("metadata", metadata.metadata_faults(archive, name, infos[0]))
            audit.add("record", metadata.record_faults(archive, infos[0]))
        else:
            audit.add("metadata", [f"it has {len(infos)} .dist-info directories, and needs one"])
        _Binaries(audit, archive, name, limits).check(scratch)
    return audit


def size_faults(path: Path, limits: Limits) -> Iterator[str]:
    if (size := path.stat().st_size) > limits.max_size << 20:
        yield f"it is {size / 2**20:.1f} MiB; the limit is {format_size(limits.max_size)}"


class _Binaries:
    """Checks the ELF files of one wheel, and adds what it finds to the audit."""

    def __init__(self, audit: Audit, archive: zipfile.ZipFile, name: Name, limits: Limits) -> None:
        self._audit, self._archive, self._limits = audit, archive, limits
        self._tags = sorted({tag.platform for tag in name.tags})
        parsed = [found for tag in self._tags if (found := platform.parse_tag(tag))]
        # For each processor, the oldest system that it claims. Later ones have all that it has.
        oldest = {p.machine: p for p in sorted(parsed, key=lambda p: p.glibc, reverse=True)}
        self._platforms = list(oldest.values())
        self._name = name
        self._linkages: dict[str, Linkage] = {}  # By where each is installed.
        self._members = [member for member in files_of(archive) if self._is_binary(member)]
        self._bundled = {member.filename.rpartition("/")[2] for member in self._members}
        self._with_bazel_run_paths = 0

    def _is_binary(self, member: zipfile.ZipInfo) -> bool:
        with self._archive.open(member) as file:
            return file.read(len(MAGIC)) == MAGIC

    def check(self, scratch: Path) -> None:
        audit = self._audit
        unknown = [tag for tag in self._tags if tag != "any" and not platform.parse_tag(tag)]
        audit.add("platform", [f"{tag} is not a manylinux or musllinux tag" for tag in unknown])
        for member in self._members:
            with tempfile.TemporaryFile(dir=scratch) as copy, self._archive.open(member) as file:
                shutil.copyfileobj(file, copy, 1 << 20)
                try:
                    self._check(member.filename, Binary(copy))
                except (*UNREADABLE, OSError, MemoryError) as error:
                    audit.add("platform", [f"is a damaged ELF file: {error}"], member.filename)
        self._check_bundled()
        if self._limits.architectures and not audit.gpu_code:
            audit.add(
                "gpu",
                [f"it has no GPU code, and {' '.join(self._limits.architectures)} is declared"],
            )
        if self._with_bazel_run_paths:
            found = plural(self._with_bazel_run_paths, "binary has", "binaries have")
            audit.notes.append(f"{found} run paths of Bazel's under $ORIGIN, which lead nowhere")

    def _check(self, name: str, binary: Binary) -> None:
        audit = self._audit
        if binary.is_for_a_gpu:
            return
        audit.binaries += 1
        if "any" in self._tags:
            audit.add("platform", ["is a binary, and the tag says any platform"], name)
        self._linkages[installed_name(name) or name] = binary.linkage
        audit.add("platform", self._extension_faults(name), name)
        for tag in self._platforms:
            audit.add("platform", platform.symbol_faults(binary, tag, self._bundled), name)
            audit.add("platform", platform.stack_faults(binary, tag), name)
            allowed = self._limits.allowed_libraries
            audit.add("library", platform.library_faults(binary, tag, self._bundled, allowed), name)
        audit.add("run path", platform.run_path_faults(binary), name)
        self._with_bazel_run_paths += platform.has_bazel_run_paths(binary)
        if code := binary.gpu_code():
            audit.gpu_code = sorted(
                {*audit.gpu_code, *code}, key=lambda c: (c[0] == "c", len(c), c)
            )
            self._check_architectures(name, {c for c in code if c.startswith("sm_")})

    def _extension_faults(self, name: str) -> Iterator[str]:
        """A Python imports an extension module only if its suffix names that Python's ABI."""
        if not (built := re.fullmatch(r"(.*)\.cpython-(\d+)([a-z]*)-[\w-]+\.so", name)):
            return
        module, python, abi = built[1], f"cp{built[2]}", f"cp{built[2]}{built[3]}"
        tags = self._name.tags
        if not any(t.abi == abi or (t.interpreter == python and t.abi[:2] != "cp") for t in tags):
            yield f"is for {abi}, and the tag is not"
        elif any(tag.abi == "abi3" for tag in tags):
            for_others = {f"{module}{suffix}" for suffix in (".abi3.so", ".so", ".py")}
            if for_others.isdisjoint(self._archive.namelist()):
                yield f"is for {abi} alone, and the tag abi3 lets later Pythons install it"

    def _unreachable(self, entry: str) -> Iterator[str]:
        """Reports bundled libraries that `entry` cannot find if it is the first to be loaded."""
        allowed, platforms = self._limits.allowed_libraries, self._platforms
        is_musl = bool(platforms) and all(tag.is_musl for tag in platforms)
        for library in loader.not_found(entry, self._linkages, is_musl):
            is_on_system = bool(platforms) and all(tag.provides(library) for tag in platforms)
            is_allowed = any(fnmatchcase(library, glob) for glob in allowed)
            if library in self._bundled and not (is_on_system or is_allowed):
                yield f"needs {library}, and no run path of its own leads to it"

    def _check_bundled(self) -> None:
        """Checks that the loader can find each bundled library, and that none is empty."""
        for entry in loader.entry_points(self._linkages):
            self._audit.add("library", self._unreachable(entry), entry)
        empty = [
            m.filename
            for m in files_of(self._archive)
            if m.filename.endswith(".so") and not m.file_size
        ]
        self._audit.add("platform", [f"{name} is empty" for name in empty])

    def _check_architectures(self, name: str, found: set[str]) -> None:
        if self._limits.architectures is not None:
            expected = {architecture.rstrip("a") for architecture in self._limits.architectures}
            missing = [f"has no code for the declared {a}" for a in sorted(expected - found)]
            extra = [f"has code for {a}, which is not declared" for a in sorted(found - expected)]
            self._audit.add("gpu", [*missing, *extra], name)
