"""What one ELF file needs of the system, and the GPU code that it holds."""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, VER_FLAGS
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_DT_FLAGS_1
from elftools.elf.gnuversions import GNUVerNeedSection, GNUVerSymSection
from elftools.elf.sections import SymbolTableSection

MAGIC = b"\x7fELF"
UNREADABLE = (ELFError, ConstructError, struct.error, ValueError, OverflowError, AssertionError)
_GPUS = ("EM_CUDA", "EM_AMDGPU")
# Where glibc gives a library that says nothing of its stack an executable one.
_EXECUTABLE_STACK_BY_DEFAULT = ("EM_X86_64", "EM_386")
_FATBIN = struct.Struct("<IHHQ")  # Magic number, version, header size, size of the entries.
_FATBIN_MAGIC = 0xBA55ED50
_ENTRY = struct.Struct("<HHIQ12xI")  # Kind, version, header size, payload size, architecture.
_KINDS = {1: "compute", 2: "sm"}


class VersionNeed(NamedTuple):
    library: str
    version: str  # Such as GLIBC_2.34.
    number: int


class Linkage(NamedTuple):
    """What the dynamic loader reads of a file."""

    needed: tuple[str, ...]
    soname: str
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]
    is_library: bool  # And not a program or an object file.


class Binary:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._elf = ELFFile(file)
        self.machine = str(self._elf["e_machine"])
        sections = [s for s in self._elf.iter_sections() if isinstance(s, DynamicSection)]
        dynamic = [tag for section in sections for tag in section.iter_tags()]

        def values(key: str) -> tuple[str, ...]:
            return tuple(value for tag in dynamic if (value := getattr(tag, key, None)))

        flags = sum(tag["d_val"] for tag in dynamic if tag["d_tag"] == "DT_FLAGS_1")
        is_program = flags & ENUM_DT_FLAGS_1["DF_1_PIE"] or any(
            self._elf.iter_segments("PT_INTERP")
        )
        is_library = bool(dynamic) and self._elf["e_type"] == "ET_DYN" and not is_program
        rpath, runpath = (
            tuple(entry for path in values(key) for entry in path.split(":"))
            for key in ("rpath", "runpath")
        )
        self.needed, self.run_paths = values("needed"), rpath + runpath
        self.linkage = Linkage(self.needed, "".join(values("soname")), rpath, runpath, is_library)

    @property
    def is_for_a_gpu(self) -> bool:
        """Whether it is GPU code, which a driver reads and the dynamic loader never sees."""
        return self.machine in _GPUS

    def has_executable_stack(self) -> bool:
        if stack := next(self._elf.iter_segments("PT_GNU_STACK"), None):
            return bool(stack["p_flags"] & P_FLAGS.PF_X)
        return self.machine in _EXECUTABLE_STACK_BY_DEFAULT

    def comments(self) -> set[str]:
        """The names and versions that its compilers and linker left."""
        section = self._elf.get_section_by_name(".comment")
        return set(section.data().decode(errors="replace").split("\0")) - {""} if section else set()

    def versions(self) -> Iterator[VersionNeed]:
        """The symbol versions that it requires. The loader refuses it without them."""
        for section in self._elf.iter_sections():
            if isinstance(section, GNUVerNeedSection):
                for library, versions in section.iter_versions():
                    yield from (
                        VersionNeed(str(library.name), version.name, version["vna_other"])
                        for version in versions
                        if not version["vna_flags"] & VER_FLAGS.VER_FLG_WEAK
                    )

    def undefined_symbols(self, weak_too: bool) -> dict[str, object]:
        """Maps each undefined symbol to its version's index.

        Slow: call it only to explain a fault.
        """
        sections = list(self._elf.iter_sections())
        tables = [
            s
            for s in sections
            if isinstance(s, SymbolTableSection) and s["sh_type"] == "SHT_DYNSYM"
        ]
        versions = next((s for s in sections if isinstance(s, GNUVerSymSection)), None)
        return {
            symbol.name: versions.get_symbol(index)["ndx"] if versions else None
            for table in tables
            for index, symbol in enumerate(table.iter_symbols())
            if symbol["st_shndx"] == "SHN_UNDEF"
            if weak_too or symbol["st_info"]["bind"] != "STB_WEAK"
        }

    def gpu_code(self) -> set[str]:
        """The architectures, as cuobjdump names them: sm_90 is machine code, compute_90 is PTX."""
        found: set[str] = set()
        for section in self._elf.iter_sections():
            if section.name in (".nv_fatbin", "__nv_relfatbin"):
                found.update(
                    self._fatbins(section["sh_offset"], section["sh_offset"] + section["sh_size"])
                )
        return found

    def _fatbins(self, at: int, end: int) -> Iterator[str]:
        while at + _FATBIN.size <= end:
            magic, _, header, size = self._unpack(_FATBIN, at)
            if magic != _FATBIN_MAGIC:
                at += 8 - at % 8  # Padding between two of them.
                continue
            entry, at = at + header, at + max(header + size, 8)
            while entry < at:
                kind, _, entry_header, payload, architecture = self._unpack(_ENTRY, entry)
                entry += max(entry_header + payload, _ENTRY.size)
                if kind in _KINDS:
                    yield f"{_KINDS[kind]}_{architecture}"

    def _unpack(self, layout: struct.Struct, at: int) -> tuple[int, ...]:
        self._file.seek(at)
        return layout.unpack(self._file.read(layout.size))
