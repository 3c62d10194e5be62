"""Reads a program's executable: its code, imports and translation units."""

import bisect
import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.elf import ElfReader

_SHF_ALLOC = 2  # the flag of a section that is loaded into memory


class Executable(ElfReader):
    """An ELF executable."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def hash_code(self) -> str:
        """Returns a hash of the loaded sections, which leaves out debugging information."""
        hasher = hashlib.sha256()
        for section in self._elf.iter_sections():
            if section["sh_flags"] & _SHF_ALLOC and section["sh_type"] != "SHT_NOBITS":
                hasher.update(section.data())
        return hasher.hexdigest()[:16]

    def read_imports(self) -> frozenset[str]:
        """Returns the imported symbols or, if it is linked statically, all its functions."""
        if self._elf.get_section_by_name(".interp"):
            return super().read_imports()
        symbol_table = self._elf.get_section_by_name(".symtab")
        return (
            frozenset(name for _, _, name in self.read_function_ranges())
            if symbol_table
            else frozenset()
        )

    def list_libraries(self) -> list[str]:
        """Returns the names of the shared libraries that it needs."""
        dynamic = self._elf.get_section_by_name(".dynamic")
        return [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")] if dynamic else []

    def disassemble_code(self, timeout: float) -> str:
        """Returns the disassembly, or "" on a host without binutils, and so without GCC."""
        if not shutil.which("objdump"):
            return ""
        command = ["objdump", "-d", "--no-show-raw-insn", str(self._path)]
        return subprocess_runner.run_command(command, timeout=timeout).stdout.replace(":\t", "\n\t")

    def count_ticks_by_unit(self, addresses: Iterable[int]) -> Counter[str]:
        """Returns the number of `addresses` in each translation unit, and under "" the rest."""
        ranges = sorted(self._read_unit_ranges())
        starts, ticks = [start for start, _, _ in ranges], Counter[str]()
        for address, count in Counter(addresses).items():
            start, end, unit = ranges[bisect.bisect(starts, address) - 1] if ranges else (0, 0, "")
            ticks[unit if start <= address < end else ""] += count
        return ticks

    def _read_unit_ranges(self) -> Iterable[tuple[int, int, str]]:
        """Yields the start, the end and the unit of each range of code."""
        table = self._elf.get_section_by_name(".debug_aranges") and self._elf.get_dwarf_info()
        names: dict[int, str] = {}
        for entry in table.get_aranges().entries if table else ():
            if entry.info_offset not in names:
                attributes = table.get_CU_at(entry.info_offset).get_top_DIE().attributes
                parts = (
                    attributes[key].value
                    for key in ("DW_AT_comp_dir", "DW_AT_name")
                    if key in attributes
                )
                names[entry.info_offset] = str(Path(*map(os.fsdecode, parts)))
            yield entry.begin_addr, entry.begin_addr + entry.length, names[entry.info_offset]
