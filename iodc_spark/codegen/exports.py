"""Lets vector code, which is compiled with the main file, reach another file's static symbols.

The vector code declares a pointer for each, and the build appends its definition to that file.
"""

import re


def get_export_name(unit_index: int, symbol: str) -> str:
    """Returns the name of the pointer to `symbol`. `unit_index` counts only the C files."""
    return f"iodc_export_{unit_index}_{symbol}"


def format_export_declaration(export_name: str) -> str:
    """Returns the line of vector code that requests the pointer `export_name`."""
    return f"extern void *const {export_name};"


def emit_export_definitions(simd_code: str, unit_index: int) -> str:
    """Returns the C to append to the file `unit_index`, for the pointers that `simd_code` uses."""
    prefix = get_export_name(unit_index, "")
    symbols = re.findall(rf"^extern void \*const {prefix}(\w+);$", simd_code, re.MULTILINE)
    return "".join(f"\nvoid *const {prefix}{name} = (void *)&{name};\n" for name in symbols)
