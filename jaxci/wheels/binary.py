"""What one ELF file needs of the system, and the GPU code that it holds."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection, GNUVerSymSection
from elftools.elf.sections import SymbolTableSection

MAGIC = b"\x7fELF"
_FATBIN = struct.Struct("<IHHQ")  # Magic number, version, header size, size of the entries.
_FATBIN_MAGIC = 0xBA55ED50
_ENTRY = struct.Struct("<HHIQ12xI")  # Kind, version, header size, payload size, architecture.
_KINDS = {1: "compute", 2: "sm"}


class VersionNeed(NamedTuple):
    library: str
    version: str  # Such as GLIBC_2.34.
    number: int


class Binary:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._elf = ELFFile(file)
        self.machine = str(self._elf["e_machine"])
        sections = [s for s in self._elf.iter_sections() if isinstance(s, DynamicSection)]
        dynamic = [tag for section in sections for tag in section.iter_tags()]
        self.needed: list[str] = [v for tag in dynamic if (v := getattr(tag, "needed", None))]
        paths = [getattr(tag, key, "") for tag in dynamic for key in ("rpath", "runpath")]
        self.run_paths: list[str] = [entry for path in paths if path for entry in path.split(":")]

    def versions(self) -> Iterator[VersionNeed]:
        for section in self._elf.iter_sections():
            if isinstance(section, GNUVerNeedSection):
                for library, versions in section.iter_versions():
                    yield from (
                        VersionNeed(str(library.name), v.name, v["vna_other"]) for v in versions
                    )

    def undefined_symbols(self) -> dict[str, object]:
        """Maps each to its version's index. This is slow, so call it only to explain a fault."""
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
