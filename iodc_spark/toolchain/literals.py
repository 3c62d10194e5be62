"""Extracts a kernel's numeric and string literals from its assembly.

The compiler has parsed them, so they do not depend on this package's own C parser.
"""

import codecs
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

_MAX_OBJECT_BYTES, _MAX_OBJECT_COUNT, _MAX_TABLE_ELEMENTS = 256, 2048, 16
_INTEGER_SIZES = {"byte": 1, "value": 2, "short": 2, "hword": 2, "long": 4, "word": 4}
_INTEGER_SIZES |= {"quad": 8, "xword": 8}
_DIRECTIVE = rf"[ \t]*\.(string|asci[iz]|zero|{'|'.join(_INTEGER_SIZES)})[ \t]+(.*)\n"
_OBJECT = re.compile(rf"(?m)^[\w.$]+:.*\n((?:{_DIRECTIVE}){{1,{_MAX_OBJECT_BYTES}}})")
_SECTION = re.compile(r"(?m)^(?=[ \t]*\.(?:section|text|data|bss)\b)")
_NUMBER = r"-?(?:0x[0-9a-f]+|\d+)"
# An instruction's immediate operand: `$1` on x86-64, and `#1` or `1` on AArch64.
_IMMEDIATE = re.compile(rf"(?m)^\t([a-z]\w*)\t(?:\$|[wx]\d+, (?:[wx]\d+, )?#?)({_NUMBER})")
_GENERATED_FUNCTION = re.compile(r"(?ms)^(iodc_\w+):.*?^\t\.size\s+\1,")


@dataclass
class Literals:
    """The literals of a kernel, which seed the values of synthetic records."""

    integers: list[int] = field(default_factory=list)
    floats: list[float] = field(default_factory=list)
    strings: list[bytes] = field(default_factory=list)


def read_literals(build_directory: Path) -> Literals:
    """Returns the literals in the assembly files of an unoptimized build."""
    literals = Literals()
    for path in sorted(build_directory.glob("*.s")):
        sections = _SECTION.split(_GENERATED_FUNCTION.sub("", path.read_text("latin-1")))
        assembly = "".join(text for text in sections if ".debug" not in text.partition("\n")[0])
        _add_immediates(literals, assembly)
        for match in list(_OBJECT.finditer(assembly))[:_MAX_OBJECT_COUNT]:
            _add_object(literals, match[1])
    return literals


def _add_immediates(literals: Literals, assembly: str) -> None:
    """Adds the immediate operands of the instructions in `assembly`."""
    compared_bytes = bytearray()  # `s[0] == 'a' && s[1] == 'b'` compares with the string "ab"
    for mnemonic, text in _IMMEDIATE.findall(assembly):
        value = int(text, 0)
        literals.integers.append(value)
        if mnemonic.startswith("cmp") and -128 <= value < 256:
            compared_bytes.append(value % 256)
        elif not -(2**15) <= value < 2**16:  # a short string or a float may be moved as an integer
            data = (value % 2**64).to_bytes(8, "little")[: 8 if abs(value) >= 2**32 else 4]
            literals.strings.append(data.rstrip(b"\0"))
            literals.floats += struct.unpack("<d" if len(data) == 8 else "<f", data)
    literals.strings += [bytes(compared_bytes[i : i + 8]) for i in range(len(compared_bytes) - 1)]


def _add_object(literals: Literals, directives: str) -> None:
    """Adds one data object, interpreted as a string, as integers and as floats."""
    data, integers = bytearray(), []
    for name, operand in re.findall(_DIRECTIVE, directives):
        if text := re.match(r'"((?:[^"\\]|\\.)*)"', operand):
            data += codecs.escape_decode(text[1].encode("latin-1"))[0] + b"\0" * (name != "ascii")
        elif number := re.match(rf"{_NUMBER}\b", operand):
            value = int(number[0], 0)
            if name == "zero":
                data += bytes(min(value, _MAX_OBJECT_BYTES))
            else:
                integers.append(value)
                data += (value % 2**64).to_bytes(8, "little")[: _INTEGER_SIZES[name]]
    if not integers or len(data) == len(integers):
        literals.strings.append(bytes(data[:_MAX_OBJECT_BYTES]).removesuffix(b"\0"))
    literals.integers += integers[:_MAX_TABLE_ELEMENTS]
    for type_code in "fd" if integers else "":  # the directives do not give the element type
        size = struct.calcsize(type_code)
        if len(data) % size == 0:
            elements = struct.iter_unpack(type_code, data[: size * _MAX_TABLE_ELEMENTS])
            literals.floats += [value for (value,) in elements]
