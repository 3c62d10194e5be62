"""Merges translation units into one LLVM module with Clang alone, which needs no `llvm-link`."""

import re
from collections.abc import Sequence

UNOPTIMIZED_IR_FLAGS = ("-emit-llvm", "-Xclang", "-disable-llvm-passes")
# A definition that is not weak, and that only its own library can refer to.
_HIDDEN_DEFINITION = re.compile(r"^(define|@\S+ =) hidden ", re.MULTILINE)


def get_link_options(bitcode_paths: Sequence[str]) -> list[str]:
    """Returns the options that add these files to the module of the unit that is compiled."""
    return [*("-Xclang", "-mlink-bitcode-file", "-Xclang", path) for path in bitcode_paths]


def internalize_symbols(module: str) -> str:
    """Gives a whole library's hidden symbols internal linkage, so that unused ones are removed."""
    return _HIDDEN_DEFINITION.sub(r"\1 internal ", module)
