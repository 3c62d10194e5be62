"""Describes Arrow fields as `ColumnType`s, and exposes the buffers of arrays without a copy."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import types

from iodc_spark.errors import ColumnError
from iodc_spark.model.column_type import ColumnKind, ColumnType
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.layout import DTYPES
from iodc_spark.worker.arrow.arrays import decode_array, flatten_lists, is_list_type

# A field, at any depth, whose metadata has UDT_KEY holds a user-defined type. Only VECTOR_UDT,
# for `pyspark.ml.linalg.VectorUDT`, has a `ColumnKind`.
UDT_KEY, VECTOR_UDT = b"iodc.udt", b"vector"
# Spark marks a child of the struct that holds one of these types.
_OPAQUE_STRUCT_KEYS = {b"variant", b"geometry", b"geography"}
_VECTOR_ELEMENTS = ["", "int8_t", "int32_t", "int32_t", "int32_t", "int32_t", "double"]

_LEAVES = {
    pa.null(): (ColumnKind.NULL, ""),
    pa.bool_(): (ColumnKind.BOOLEAN, "bool"),
    pa.float32(): (ColumnKind.FLOAT, "float"),
    pa.float64(): (ColumnKind.FLOAT, "double"),
    pa.string(): (ColumnKind.STRING, "int32_t"),
    pa.large_string(): (ColumnKind.STRING, "int64_t"),
    pa.binary(): (ColumnKind.BINARY, "int32_t"),
    pa.large_binary(): (ColumnKind.BINARY, "int64_t"),
    pa.date32(): (ColumnKind.DATE, "int32_t"),
    pa.timestamp("us"): (ColumnKind.TIMESTAMP_NTZ, "int64_t"),
    pa.time64("ns"): (ColumnKind.TIME, "int64_t"),
    pa.duration("us"): (ColumnKind.DURATION, "int64_t"),
    **{
        pa.from_numpy_dtype(dtype): (ColumnKind.INTEGER, element)
        for element, dtype in DTYPES.items()
        if "int" in element
    },
}
_DTYPES = {element: np.dtype(dtype) for element, dtype in DTYPES.items()}
_ZERO_BYTES = np.zeros(8, np.uint8)


def describe_field(
    field: pa.Field, path: str, *, allows_casts: bool = False, is_strict: bool = False
) -> ColumnType:
    """Returns the type of `field`, or raises `ColumnError` if it has no `ColumnKind`.

    With `allows_casts`, it also accepts the types that `read_buffers` converts without loss.
    """
    arrow_type = _get_plain_type(field.type) if allows_casts else field.type
    child_fields, element, precision, scale = [], "", 0, 0
    if arrow_type in _LEAVES:
        kind, element = _LEAVES[arrow_type]
    elif types.is_timestamp(arrow_type) and arrow_type.unit == "us":
        kind, element = ColumnKind.TIMESTAMP, "int64_t"
    elif types.is_decimal128(arrow_type):
        kind, element = ColumnKind.DECIMAL, "uint64_t"
        precision, scale = arrow_type.precision, arrow_type.scale
    elif isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.MapType):
        kind = ColumnKind.MAP if types.is_map(arrow_type) else ColumnKind.LIST
        element = "int64_t" if types.is_large_list(arrow_type) else "int32_t"
        child_fields = [arrow_type.field(0)]
    elif types.is_struct(arrow_type) and _is_plain_struct(arrow_type):
        kind, child_fields = ColumnKind.STRUCT, list(arrow_type)
    else:
        raise ColumnError(f"the type {field.type} is not supported")
    children = tuple(
        describe_field(child, f"{path}_{index}", allows_casts=allows_casts, is_strict=is_strict)
        for index, child in enumerate(child_fields)
    )
    udt = (field.metadata or {}).get(UDT_KEY)
    is_nullable = field.nullable or kind is ColumnKind.NULL
    kind = ColumnKind.VECTOR if udt else kind
    node = ColumnType(
        kind, path, element, is_nullable, children, field.name, precision, scale, is_strict
    )
    if udt and (udt, [each.element for each in node.walk_nodes()]) != (
        VECTOR_UDT,
        _VECTOR_ELEMENTS,
    ):
        raise ColumnError("the only supported user-defined type is `pyspark.ml.linalg.VectorUDT`")
    return node


def _is_plain_struct(arrow_type: pa.StructType) -> bool:
    """Returns whether a struct has fields with distinct names, and becomes a Row in Spark."""
    keys = {key for field in arrow_type for key in field.metadata or ()}
    names = arrow_type.names
    return 0 < len(names) == len(set(names)) and not keys & _OPAQUE_STRUCT_KEYS


def _get_plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """Returns the type with the same Python values that `read_buffers` converts arrays to."""
    if types.is_dictionary(arrow_type):
        return _get_plain_type(arrow_type.value_type)
    if types.is_string_view(arrow_type):
        return pa.large_string()
    if types.is_binary_view(arrow_type) or types.is_fixed_size_binary(arrow_type):
        return pa.large_binary()
    if is_list_type(arrow_type) and not types.is_list(arrow_type):
        return pa.large_list(arrow_type.value_field)
    if types.is_timestamp(arrow_type) and arrow_type.unit != "ns":
        return pa.timestamp("us", arrow_type.tz)
    if types.is_duration(arrow_type) and arrow_type.unit != "ns":
        return pa.duration("us")
    return pa.time64("ns") if types.is_time(arrow_type) else arrow_type


_PLAIN_TYPE_IDS = {each.id for each in _LEAVES if not types.is_temporal(each)} | {
    each.id for each in (pa.list_(pa.null()), pa.large_list(pa.null()), pa.struct([]), pa.date32())
}


def _convert_to_plain_type(array: pa.Array) -> pa.Array:
    array = decode_array(array)
    if array.type == (plain_type := _get_plain_type(array.type)):
        return array
    if not is_list_type(array.type):
        # The value under a null may overflow, and no check can be limited to the others.
        return array.take(np.arange(len(array))).cast(plain_type)
    items, offsets = flatten_lists(array)
    return pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())


def read_buffers(node: ColumnType, array: pa.Array) -> Iterator[Array]:
    """Yields the data of each of `node.list_buffers()`, such that the first element has index 0.

    None is missing, and only a bitmap that starts inside a byte is copied.
    """
    if array.type.id not in _PLAIN_TYPE_IDS:
        array = _convert_to_plain_type(array)
    start, length, buffers = array.offset, len(array), array.buffers()
    if buffers[0] is None:
        yield np.full((length + 7) // 8, 0 if node.kind is ColumnKind.NULL else 255, np.uint8)
    else:
        yield _read_bitmap(buffers[0], start, length)
    if node.has_offsets:
        dtype = _DTYPES[node.element]
        offsets = (
            _read_values(buffers[1], dtype, start, length + 1)
            if length
            else _ZERO_BYTES.view(dtype)[:1]
        )
        yield offsets
        if node.is_bytes:
            yield _read_values(buffers[2], _ZERO_BYTES.dtype, 0, offsets[-1])
        else:
            yield from read_buffers(node.children[0], array.values.slice(0, offsets[-1]))
    elif node.kind is ColumnKind.BOOLEAN:
        yield _read_bitmap(buffers[1], start, length)
    elif node.element:
        width = 2 if node.kind is ColumnKind.DECIMAL else 1
        yield _read_values(buffers[1], _DTYPES[node.element], start * width, length * width)
    else:
        for index, child in enumerate(node.children):
            yield from read_buffers(child, array.field(index))


def _read_values(buffer: pa.Buffer | None, dtype: np.dtype, start: int, count: int) -> Array:
    if not count:
        return _ZERO_BYTES.view(dtype)[:0]
    return np.frombuffer(buffer, dtype, count, start * dtype.itemsize)  # type: ignore[arg-type]


def _read_bitmap(buffer: pa.Buffer | None, start: int, count: int) -> Array:
    first_byte, shift = divmod(start, 8)
    bitmap = _read_values(buffer, _ZERO_BYTES.dtype, first_byte, count and (shift + count + 7) // 8)
    if not shift:
        return bitmap
    return np.packbits(np.unpackbits(bitmap, bitorder="little")[shift:], bitorder="little")
