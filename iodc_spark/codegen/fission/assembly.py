"""Edits the assembly of loop fission stages. Quoted data is never changed."""

import re
from collections.abc import Collection

_FLAGS = re.ASCII | re.MULTILINE
_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_GLOBAL = re.compile(r"^[ \t]*\.(?:globl|weak)[ \t]+([\w$]+)", _FLAGS)
_DEFINED = re.compile(r"^([\w$]+):|^[ \t]*\.set[ \t]+([\w$]+)", _FLAGS)


def remove_file_directives(assembly: str) -> str:
    """Removes `.file` lines, whose temporary directory would make equal builds differ."""
    return re.sub(r"(?am)^[ \t]*\.file[ \t].*", "", assembly)


def find_defined_globals(assembly: str) -> set[str]:
    """Returns the global and weak symbols that `assembly` defines."""
    defined = {label or alias for label, alias in _DEFINED.findall(assembly)}
    return defined.intersection(_GLOBAL.findall(assembly))


def prefix_symbols(assembly: str, symbols: Collection[str], prefix: str) -> str:
    """Prefixes `symbols` in labels and operands, but not in mnemonics or section names."""
    names = "|".join(map(re.escape, sorted(symbols)))
    skipped = rf"^[ \t]+\.section[ \t].*|^[ \t]+[\w.]++(?!:)|{_QUOTED}"
    pattern = re.compile(rf"{skipped}|(?<![\w.%@])({names})(?![\w.])", _FLAGS)
    return pattern.sub(lambda match: prefix + match[1] if match[1] else match[0], assembly)
