"""C fragments that the loads of arguments and the stores of results share."""

from collections.abc import Iterable

from iodc_spark.model.column_type import ColumnKind, ColumnType

# The header for each kind that needs one besides `columns.h`.
HEADERS = {
    ColumnKind.DECIMAL: "decimals.h",
    ColumnKind.VECTOR: "arrays.h",
    ColumnKind.DATE: "datetimes.h",
    ColumnKind.TIMESTAMP: "datetimes.h",
    ColumnKind.TIMESTAMP_NTZ: "datetimes.h",
    ColumnKind.TIME: "datetimes.h",
    ColumnKind.DURATION: "datetimes.h",
}


def format_block(header: str, lines: Iterable[str]) -> list[str]:
    """Returns a compound statement."""
    return [f"{header} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def format_field_names(node: ColumnType) -> str:
    """Returns the definition of `PATH_names`, the names of a struct's fields as `py_value`s."""
    values = []
    for name in (child.field_name.encode() for child in node.children):
        text = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in name)
        meta = f"PY_STR | {'PY_ASCII' if name.isascii() else 0} | (uint64_t){len(name)} << 32"
        values.append(f'{{{{.bytes = (const uint8_t *)"{text}"}}, {meta}}}')
    return f"static const py_value {node.path}_names[] = {{{', '.join(values)}}};"
