"""Reads symbols, function signatures and source lines from an ELF file with DWARF information."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from iodc_spark.errors import KernelError
from iodc_spark.model.layout import INTEGERS, Signature
from iodc_spark.toolchain.dwarf_types import get_name, get_qualified_name, parse_signature

_WRITABLE_SECTIONS = (".data", ".bss", ".tdata", ".tbss")
# Variables that the C and C++ runtimes or the probe add to a library.
_RUNTIME_SYMBOL_PREFIXES = ("completed.", "__", "_ZSt", "_ZNSt", "_ZT", "DW.ref", "iodc_")


class ElfReader:
    """A shared library or executable, parsed without being loaded."""

    def __init__(self, path: Path) -> None:
        self._elf: Any = ELFFile(BytesIO(path.read_bytes()))

    def read_imports(self) -> frozenset[str]:
        """Returns the names of the undefined dynamic symbols."""
        symbols = self._elf.get_section_by_name(".dynsym").iter_symbols()
        return frozenset(
            symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF" and symbol.name
        )

    def has_statics(self) -> bool:
        """Returns whether the user's code has writable static or thread-local variables."""
        return any(
            symbol["st_info"]["type"] in ("STT_OBJECT", "STT_TLS")
            and isinstance(symbol["st_shndx"], int)
            and self._elf.get_section(symbol["st_shndx"]).name in _WRITABLE_SECTIONS
            and not symbol.name.startswith(_RUNTIME_SYMBOL_PREFIXES)
            for symbol in self._elf.get_section_by_name(".symtab").iter_symbols()
        )

    def read_function_ranges(self) -> list[tuple[int, int, str]]:
        """Returns the start address, end address and name of each function, by address."""
        return sorted(
            (symbol["st_value"], symbol["st_value"] + symbol["st_size"], symbol.name)
            for symbol in self._elf.get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"]
        )

    def read_signature(self, function: str) -> Signature | None:
        """Returns the signature of `function`, or None if the kernel's main unit lacks it."""
        entry = self._function_entries.get(function)
        return parse_signature(function, entry) if entry else None

    def find_merge_functions(self) -> dict[str, str]:
        """Returns the element type of each main-unit function that can merge two states."""
        element_types = {}
        for name, entry in self._function_entries.items():
            with suppress(KernelError, ValueError):
                into, other, length = parse_signature(name, entry).parameters
                are_arrays = into.pointer and other.pointer and into.element == other.element
                is_length = not length.pointer and length.element in INTEGERS
                if are_arrays and is_length and not into.const:
                    element_types[name] = into.element
        return element_types

    @cached_property
    def _function_entries(self) -> dict[str, Any]:
        """The DWARF entry of each function in the probe, which includes the main unit."""
        units = (unit.get_top_DIE() for unit in self._elf.get_dwarf_info().iter_CUs())
        probe = next(unit for unit in units if "iodc_probe" in get_name(unit))
        return {get_qualified_name(entry): entry for entry in _find_definitions(probe)}

    def find_source_line(self, address: int) -> str | None:
        """Returns `file:line` for the code at `address`, or None if it is unknown."""
        dwarf = self._elf.get_dwarf_info()
        for unit in dwarf.iter_CUs():
            program, previous = dwarf.line_program_for_CU(unit), None
            for state in (entry.state for entry in program.get_entries() if entry.state):
                if previous and previous.line and previous.address <= address < state.address:
                    file = program["file_entry"][previous.file - (program["version"] < 5)]
                    return f"{Path(file.name.decode()).name}:{previous.line}"
                previous = None if state.end_sequence else state
        return None


def _find_definitions(scope: Any) -> Iterator[Any]:
    for child in scope.iter_children():
        if child.tag == "DW_TAG_subprogram" and "DW_AT_low_pc" in child.attributes:
            yield child
        elif child.tag == "DW_TAG_namespace" and get_name(child) != "std":
            yield from _find_definitions(child)
