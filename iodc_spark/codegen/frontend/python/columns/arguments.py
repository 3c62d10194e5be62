"""The types of arguments, and C that loads them from Arrow buffers as Spark's converter does."""

from collections.abc import Iterator, Sequence

from iodc_spark.codegen.frontend.python.columns.c_text import format_block, format_field_names
from iodc_spark.codegen.frontend.python.value_types import (
    NONE,
    Type,
    create_container_type,
    create_record_type,
    get_mask,
)
from iodc_spark.model.column_type import ColumnKind, ColumnType

_LEAF_KINDS = {
    ColumnKind.NULL: "None",
    ColumnKind.BOOLEAN: "bool",
    ColumnKind.INTEGER: "int",
    ColumnKind.FLOAT: "float",
    ColumnKind.DECIMAL: "decimal",
    ColumnKind.STRING: "str",
    ColumnKind.BINARY: "bytes",
    ColumnKind.DATE: "date",
    ColumnKind.TIMESTAMP: "datetime",
    ColumnKind.TIMESTAMP_NTZ: "datetime",
    ColumnKind.TIME: "time",
    ColumnKind.DURATION: "timedelta",
    ColumnKind.VECTOR: "dense_vector sparse_vector",
}


def get_value_type(node: ColumnType) -> Type:
    """Returns the type of the Python values of a column, or of a node of one."""
    match node.kind:
        case ColumnKind.LIST:
            result = create_container_type("list", get_value_type(node.children[0]))
        case ColumnKind.MAP:
            key, value = map(get_value_type, node.children[0].children)
            result = create_container_type("dict", key, value)
        case ColumnKind.STRUCT:
            names = [child.field_name for child in node.children]
            result = create_record_type("row", map(get_value_type, node.children), names)
        case ColumnKind.INTEGER if node.element == "uint64_t":
            result = Type(get_mask("int bigint"))
        case kind:
            result = Type(get_mask(_LEAF_KINDS[kind]))
    return result.join_type(Type(NONE)) if node.is_nullable else result


class ArgumentLoader:
    """Emits the loads of some columns. Each buffer is a C variable with the buffer's name."""

    def __init__(self, columns: Sequence[ColumnType]) -> None:
        self._columns = columns
        nodes = [node for column in columns for node in column.walk_nodes()]
        self._string_paths = [node.path for node in nodes if node.kind is ColumnKind.STRING]

    def format_string_scans(self) -> list[str]:
        """Returns the elements of `texts` for the rows from `begin` up to `end`."""
        return [scan for node in self._columns for scan in _scan_strings(node, "begin", "end")]

    def emit_load(self, node: ColumnType, index: str, target: str) -> list[str]:
        """Returns statements that assign element `index` of `node` to the `py_value` `target`."""
        if node.kind is ColumnKind.NULL:
            return [f"{target} = py_make_none();"]
        # Arrow does not enforce `is_nullable`. Generated code checks the tags of nested values.
        return [
            f"if (PY_UNLIKELY(!{_format_validity(node, index)})) {target} = py_make_none();",
            *format_block("else", self._emit_valid_load(node, index, target)),
        ]

    def _emit_valid_load(self, node: ColumnType, index: str, target: str) -> list[str]:
        path = node.path
        start, count = _format_range(node, index)
        if node.kind is ColumnKind.VECTOR:
            return _emit_vector_load(node, index, target)
        if node.kind is ColumnKind.STRUCT:
            size = len(node.children)
            lines = [
                format_field_names(node),
                f"py_value {path}_row = py_allocate_row(cx, {path}_names, {size});",
            ]
            for field_index, child in enumerate(node.children):
                lines += self.emit_load(child, index, f"{path}_row.items[{field_index}]")
            return [*lines, f"{target} = {path}_row;"]
        if not node.children:
            return [f"{target} = {self._format_leaf(node, index)};"]
        child, child_index = node.children[0], f"{path}_start + {path}_index"
        lines = [f"int64_t {path}_start = {start}, {path}_count = {count};"]
        if node.kind is ColumnKind.LIST:
            lines += [
                f"{target} = py_new_list(cx, {path}_count);",
                f"{target}.list->size = {path}_count;",
                f"py_value *{path}_items = {target}.list->items;",
            ]
            body = self.emit_load(child, child_index, f"{path}_items[{path}_index]")
        else:
            lines.append(f"{target} = py_new_dict(cx, PY_DICT, {path}_count);")
            body = [
                f"py_value {path}_key, {path}_value;",
                *self.emit_load(child.children[0], child_index, f"{path}_key"),
                *self.emit_load(child.children[1], child_index, f"{path}_value"),
                f"py_dict_set(cx, {target}, {path}_key, {path}_value);",
                "if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);",
            ]
        loop = f"for (int64_t {path}_index = 0; {path}_index < {path}_count; {path}_index++)"
        return [*lines, *format_block(loop, body)]

    def _format_leaf(self, node: ColumnType, index: str) -> str:
        values, (start, size) = f"{node.path}_values", _format_range(node, index)
        match node.kind:
            case ColumnKind.BOOLEAN:
                return f"py_make_bool(py_get_bit({values}, {index}))"
            case ColumnKind.INTEGER if node.element == "uint64_t":
                return f"py_box_wide_int(cx, {values}[{index}])"
            case ColumnKind.INTEGER:
                return f"py_make_int({values}[{index}])"
            case ColumnKind.FLOAT:
                return f"py_make_float({values}[{index}])"
            case ColumnKind.DECIMAL:
                low, high = f"{values}[2 * ({index})]", f"{values}[2 * ({index}) + 1]"
                unscaled = f"(unsigned __int128){high} << 64 | {low}"
                return f"py_load_decimal(cx, {unscaled}, {node.scale})"
            case ColumnKind.TIME:
                return f"py_load_time(cx, (uint64_t){values}[{index}] / 1000)"
            case ColumnKind.STRING:
                text = f"texts + {self._string_paths.index(node.path)}"
                return f"py_load_str(cx, {node.path}_bytes, {start}, {size}, {text})"
            case ColumnKind.BINARY:
                return f"py_load_bytes(cx, {node.path}_bytes + {start}, {size})"
        return f"py_load_{node.kind.value}(cx, {values}[{index}])"


def _format_validity(node: ColumnType, index: str) -> str:
    return f"py_get_bit({node.path}_validity, {index})"


def _format_range(node: ColumnType, index: str) -> tuple[str, str]:
    """Returns C for the start and the length of a string or a list."""
    start = f"{node.path}_offsets[{index}]"
    return start, f"{node.path}_offsets[{index} + 1] - {start}"


def _scan_strings(node: ColumnType, begin: str, end: str) -> Iterator[str]:
    if node.kind is ColumnKind.STRING:
        offsets = f"{node.path}_offsets, sizeof({node.element})"
        yield f"py_scan_strings({node.path}_bytes, {offsets}, {begin}, {end})"
    if node.has_offsets:
        begin, end = f"{node.path}_offsets[{begin}]", f"{node.path}_offsets[{end}]"
    for child in node.children:
        yield from _scan_strings(child, begin, end)


def _emit_vector_load(node: ColumnType, index: str, target: str) -> list[str]:
    """Returns statements that do what `VectorUDT.deserialize` does, without a copy."""
    vector_type, size, indices, values = node.children
    index_start, index_count = _format_range(indices, index)
    value_start, count = _format_range(values, index)
    data = f"{values.children[0].path}_values + {value_start}, {count}"
    has_values = f"{_format_validity(vector_type, index)} && {_format_validity(values, index)}"
    is_sparse = [_format_validity(size, index), _format_validity(indices, index)]
    is_sparse += [f"{vector_type.path}_values[{index}] == 0", f"{index_count} == {count}"]
    return [
        f"if ({has_values} && {vector_type.path}_values[{index}] == 1)",
        f"    {target} = py_load_dense_vector(cx, {data});",
        f"else if ({' && '.join([has_values, *is_sparse])})",
        f"    {target} = py_load_sparse_vector(cx, {size.path}_values[{index}],",
        f"        {indices.children[0].path}_values + {index_start}, {data});",
        "else py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);",
    ]
