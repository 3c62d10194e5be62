"""Replaces generated identifiers in a message with the names that the user wrote."""

import re

_IDENTIFIER = re.compile(r"(`?)\b(iodc_\w+)\b(?!\.[a-z])\1")
# Prefixes of wrapped and copied functions. Stored messages may have any of them.
_GENERATED_PREFIX = re.compile(r"^(iodc_(unit|in)\d+__|iodc_inner_)+")
# The functions behind the macros of native/include/math.h.
_LIBM_NAMES = {"iodc_square": "pow", "iodc_squaref": "powf"} | {
    f"iodc_{name}": name for name in ("fmax", "fmaxf", "fmin", "fminf")
}
_PUBLIC_NAMES = {
    f"iodc_{name}" for name in ("append", "count", "fail", "get", "null", "spark", "strings")
}


def restore_names(text: str, source_text: str) -> str:
    """Returns `text` with each generated identifier replaced by its name in the source.

    An identifier that occurs in `source_text` was written by the user, and is left unchanged.
    """

    def replace_identifier(match: re.Match[str]) -> str:
        quote, name = match.groups()
        if name in _PUBLIC_NAMES or re.search(rf"\b{name}\b", source_text):
            return match[0]
        name = _GENERATED_PREFIX.sub("", name)
        name = _LIBM_NAMES.get(name, name)
        return "generated code" if name.startswith("iodc_") else f"{quote}{name}{quote}"

    return _IDENTIFIER.sub(replace_identifier, text)
