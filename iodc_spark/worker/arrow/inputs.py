"""Checks Arrow columns against a kernel's parameters, and converts them to input buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from iodc_spark.errors import ColumnError
from iodc_spark.model.kernel_spec import Array, Buffers
from iodc_spark.model.layout import DTYPES, INT128, Layout, Parameter
from iodc_spark.model.value_tree import Part, Value, ValueKind
from iodc_spark.worker.arrow import arrays
from iodc_spark.worker.arrow.input_numbers import convert_numbers, is_convertible

_SQL_TYPE_NAMES = {
    "bool": "boolean",
    "char": "tinyint",
    "int8_t": "tinyint",
    "int16_t": "smallint",
    "int32_t": "int",
    "float": "float",
    "double": "double",
    INT128: "decimal(38,0)",
}


def check_column_count(layout: Layout, names: Sequence[str]) -> None:
    """Raises `ColumnError` unless `names` has one column for each column parameter."""
    values = layout.values.columns
    if len(names) == len(values):
        return
    expected = ", ".join(f"`{value.parameter}`" for value in values) or "none"
    actual = ", ".join(f"`{name}`" for name in names) or "none"
    hints = ["Pass one column for each, in order, or set the others with bind()."]
    if len(names) > len(values):
        companions = ((value, each) for value in values for each in value.companions)
        hints += [f"`{each.name}` is filled in from `{value.name}`." for value, each in companions]
    else:
        hints += [
            f"`{parameter}` is not const. If it is a result, bind it to iodc.Out or iodc.State."
            for parameter in (value.parameter for value in values)
            if parameter.pointer and not parameter.const
        ]
    raise ColumnError(
        f"kernel {layout.signature.function}: the parameters that take columns are {expected},"
        f" but the columns given are {actual}.\n{' '.join(hints)}"
    )


def check_column_types(
    layout: Layout, names: Sequence[str], arrow_types: Sequence[pa.DataType]
) -> None:
    """Raises `ColumnError` if a column's type cannot be converted to its parameter's."""
    for value, name, arrow_type in zip(layout.values.columns, names, arrow_types, strict=True):
        decoded_type = arrays.decode_array(pa.nulls(0, arrow_type)).type  # so that it is hashable
        _check_column_type(value, decoded_type, layout.signature.function, name)


@lru_cache(256)
def _check_column_type(value: Value, arrow_type: pa.DataType, kernel_name: str, name: str) -> None:
    to_buffers(value, pa.nulls(0, arrow_type), kernel_name, name)


def to_buffers(
    value: Value, column: pa.Array, kernel_name: str, column_name: str | None
) -> dict[str, Buffers]:
    """Returns the buffers of each slot of `value`, without a copy where possible.

    `column` has nulls only if `value` has a `_null`. `column_name` is None for a constant.
    """
    converter = _Converter({}, kernel_name, column_name)
    converter.add_value(value, column)
    return converter.buffers


@dataclass(frozen=True)
class _Converter:
    """Adds the slots of the values at one position in a column to `buffers`."""

    buffers: dict[str, Buffers]
    kernel_name: str
    column_name: str | None
    field_path: str = ""
    row_offsets: Array | None = None  # of each row's first value, inside an array
    inherited_null_count: int = 0  # of values whose struct is null, which the kernel knows

    def add_value(self, value: Value, column: pa.Array) -> None:
        column, converter = arrays.decode_array(column), self
        is_wrapper = value.kind is ValueKind.STRUCT and _is_wrapper(value, column.type)
        if value.null:
            self._add_slot(value.null.path, arrays.get_null_flags(column))
            converter = replace(self, inherited_null_count=column.null_count)
        elif column.null_count > self.inherited_null_count and not is_wrapper:
            raise self._create_null_error(value)
        if is_wrapper:
            converter.add_value(value.children[0], column)
        elif value.kind is ValueKind.STRUCT:
            converter._add_struct(value, column)
        elif value.kind is ValueKind.STRINGS:
            converter._add_strings(value, column)
        elif value.kind is ValueKind.ARRAY:
            converter._add_array(value, column)
        else:
            self._check_number_type(value, column.type, column.type)
            self._add_numbers(value, value, column)
            self._add_scale(value, column.type, len(column))

    def _add_slot(self, name: str, values: Array) -> None:
        self.buffers[name] = Buffers(values, self.row_offsets)

    def _check_number_type(self, value: Value, leaf_type: pa.DataType, actual: pa.DataType) -> None:
        if not is_convertible(leaf_type, value.parameter.element, bool(value.scale)):
            raise self._create_type_error(value, actual)

    def _add_numbers(self, value: Value, number: Value, column: pa.Array) -> None:
        """`number` is `value`, or else its item."""
        parameter = replace(value.parameter, name=value.label)
        values = convert_numbers(column, parameter, bool(value.scale), self._error_prefix)
        if Part.HIGH_BITS in number.parts:
            self._add_slot(number.get_slot_name(Part.HIGH_BITS), values[:, 1].copy())
            values = values[:, 0].astype(np.uint64)
        self._add_slot(number.path, values)

    def _add_scale(self, value: Value, number_type: pa.DataType, count: int) -> None:
        if value.scale:
            scale = getattr(number_type, "scale", 0)
            self._add_slot(value.scale.path, np.full(count, scale, np.int32))

    def _add_struct(self, value: Value, column: pa.Array) -> None:
        if types.is_null(column.type):
            for member in value.children:
                self.add_value(member, column)
            return
        if not types.is_struct(column.type):
            raise self._create_type_error(value, column.type)
        names, fields = column.type.names, column.flatten()
        for member in value.children:
            if (index := arrays.find_field_index(names, member.name)) is None:
                raise ColumnError(
                    f"{self._error_prefix} must have one field `{member.name}`, for parameter"
                    f" `{member.label}`. Its fields are {', '.join(names)}."
                )
            field_path = f"{self.field_path}.{names[index]}"
            replace(self, field_path=field_path).add_value(member, fields[index])

    def _add_strings(self, value: Value, column: pa.Array) -> None:
        items, offsets = self._flatten_lists(value, column)
        if not arrays.is_string_type(items.type) and not types.is_null(items.type):
            raise self._create_type_error(value, column.type)
        if items.null_count:
            raise self._create_null_error(value, is_item=True)
        values, string_offsets = arrays.get_bytes_and_offsets(items)
        self.buffers[value.path] = Buffers(values, offsets, string_offsets)

    def _add_array(self, value: Value, column: pa.Array) -> None:
        is_binary = value.parameter.element == "uint8_t" and arrays.is_binary_type(column.type)
        if value.is_text or is_binary:
            values, offsets = self._read_bytes(value, column)
            items = arrays.wrap_numbers(values, pa.int8() if value.is_text else pa.uint8())
        elif arrays.is_mllib_vector(column.type) and value.parameter.element in ("float", "double"):
            values, offsets = arrays.densify_vectors(column)
            items = arrays.wrap_numbers(values, pa.float64())
        else:
            items, offsets = self._flatten_lists(value, column)
        inner = self._enter_array(value, column, offsets)
        if value.nulls:
            self._enter_array(value.nulls, column, offsets)
            inner._add_slot(value.nulls.item.path, arrays.get_null_flags(items))
            inner = replace(inner, inherited_null_count=items.null_count)
        if value.item.kind is not ValueKind.NUMBER:
            inner.add_value(value.item, items)
            return
        self._check_number_type(value, items.type, column.type)
        if items.null_count and not value.nulls:
            raise self._create_null_error(value, is_item=True)
        inner._add_numbers(value, value.item, items)
        self._add_scale(value, items.type, len(column))

    def _flatten_lists(self, value: Value, column: pa.Array) -> tuple[pa.Array, Array]:
        if types.is_null(column.type):
            return column[:0], np.zeros(len(column) + 1, np.int64)
        if types.is_map(column.type):
            column = arrays.view_map_as_list(column)
        elif not arrays.is_list_type(column.type):
            raise self._create_type_error(value, column.type)
        items, offsets = arrays.flatten_lists(column)
        return arrays.decode_array(items), offsets

    def _read_bytes(self, value: Value, column: pa.Array) -> tuple[Array, Array]:
        """Returns the bytes of strings or binaries, with any terminators, and their offsets."""
        if value.is_text and not (arrays.is_string_type(column.type) or types.is_null(column.type)):
            raise self._create_type_error(value, column.type)
        values, offsets = arrays.get_bytes_and_offsets(column)
        if (
            column.null_count
            and (arrays.get_null_flags(column) & (offsets[1:] != offsets[:-1])).any()
        ):
            values, offsets = arrays.get_bytes_and_offsets(
                column.cast(pa.large_binary()).fill_null(b"")
            )
        if not value.is_nul_terminated:
            return values, offsets
        if np.count_nonzero(values) != len(values):
            raise ColumnError(
                f"{self._error_prefix} has a string with a NUL in it, where the kernel would stop"
                " reading.\nGive the parameter a `_len`, or remove the character."
            )
        end = len(values)  # of any string
        texts = arrays.wrap_bytes(values, offsets)
        return arrays.get_bytes_and_offsets(pc.binary_replace_slice(texts, end, end, b"\0"))

    def _enter_array(self, value: Value, column: pa.Array, offsets: Array) -> _Converter:
        """Checks and adds the lengths of an array, and returns the converter of its items."""
        if value.length and offsets[-1] > (limit := _get_max_length(value.length)):
            self._check_lengths(value, np.diff(offsets), 0, limit)
        if extent := value.parameter.extent:
            lengths = np.diff(offsets)[~arrays.get_null_flags(column)]
            self._check_lengths(
                value, lengths, 0 if value.length or value.is_text else extent, extent
            )
        if self.row_offsets is not None:
            self._add_slot(value.get_slot_name(Part.LENGTHS), np.diff(offsets))
            offsets = offsets[self.row_offsets]
        return _Converter(
            self.buffers, self.kernel_name, self.column_name, self.field_path, offsets
        )

    def _check_lengths(self, value: Value, lengths: Array, minimum: int, maximum: int) -> None:
        if not len(misfits := lengths[(lengths < minimum) | (lengths > maximum)]):
            return
        if maximum == value.parameter.extent:
            target, remedy = (
                f"{value.parameter.c_type} {value.label}",
                "Declare a pointer and a `_len`.",
            )
        else:
            target, remedy = str(value.length), f"Declare `{value.label}_len` as int64_t."
        raise ColumnError(
            f"{self._error_prefix} has a row of length {misfits[0] - value.is_nul_terminated},"
            f" which does not fit `{target}`.\n{remedy}"
        )

    @property
    def _subject(self) -> str:
        if self.column_name is None:
            return (
                f"the constant's field `{self.field_path[1:]}`"
                if self.field_path
                else "the constant"
            )
        return f"column `{self.column_name}{self.field_path}`"

    @property
    def _error_prefix(self) -> str:
        return f"kernel {self.kernel_name}: {self._subject}"

    def _create_null_error(self, value: Value, is_item: bool = False) -> ColumnError:
        if value.name and not is_item:
            return ColumnError(
                f"{self._error_prefix} has a null.\n"
                f"To receive it, declare `bool {value.name}_null` beside `{value.label}`."
            )
        name = value.label.rpartition(".")[2]
        remedy = f"declare `const bool *{name}_nulls` beside `{value.label}`"
        if value.kind is ValueKind.STRINGS:
            remedy = f"declare `const char *const *{name}`, `{name}_len` and `{name}_nulls`"
        return ColumnError(
            f"{self._error_prefix} has a null inside an array.\n"
            f"Remove such nulls with F.array_compact, or to receive them, {remedy}."
        )

    def _create_type_error(self, value: Value, actual: pa.DataType) -> ColumnError:
        sql_type = _format_sql_type(value)
        remedy = f"Pass a value of type {sql_type}."
        if value.kind is ValueKind.STRUCT and value.parameter.pointer and value.name:
            remedy += f" For an array or a map, declare `int64_t {value.name}_len` beside it."
        elif self.column_name is not None and not self.field_path:
            cast = f'F.col("{self.column_name}").cast("{sql_type}")'
            remedy = f"Pass a column of {sql_type}, or cast it: {cast}." if value.name else remedy
        subject, parameter = self._subject, f"parameter `{value.label}`"
        if not value.name:
            subject, parameter = f"an item of {subject}", f"an item of {parameter}"
        return ColumnError(
            f"kernel {self.kernel_name}: {parameter} is `{value.parameter.c_type}`,"
            f" but {subject} is {actual}.\n{remedy}"
        )


def _is_wrapper(struct: Value, arrow_type: pa.DataType) -> bool:
    """Returns whether the only member of `struct` stands for the whole value."""
    if len(struct.children) > 1:
        return False
    return not types.is_struct(arrow_type) or arrays.is_mllib_vector(arrow_type)


@lru_cache
def _get_max_length(length: Parameter) -> int:
    return int(np.iinfo(DTYPES[length.element]).max)


def _format_sql_type(value: Value) -> str:
    """Returns the Spark SQL type to suggest for `value` in an error message."""
    element = value.parameter.element
    if value.kind is ValueKind.STRINGS:
        return "array<string>"
    if value.kind is ValueKind.STRUCT:
        fields = (f"{member.name}:{_format_sql_type(member)}" for member in value.children)
        return f"struct<{','.join(fields)}>"
    name = "decimal(18,2)" if value.scale else _SQL_TYPE_NAMES.get(element, "bigint")
    if value.kind is ValueKind.NUMBER:
        return name
    item_type = name if value.item.kind is ValueKind.NUMBER else _format_sql_type(value.item)
    return {"char": "string", "uint8_t": "binary"}.get(element, f"array<{item_type}>")
