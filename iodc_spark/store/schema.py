"""Converts between the log's row types and Arrow tables."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import inspect

from iodc_spark.model.log_schema import Row

_ARROW_TYPES = {
    inspect.StrType: pa.string(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.BoolType: pa.bool_(),
    inspect.DateTimeType: pa.timestamp("us", "UTC"),
    inspect.ListType: pa.list_(pa.float64()),
}


@cache
def get_arrow_schema(row_type: type[Row]) -> pa.Schema:
    """Returns the Arrow schema of `row_type`, with each column's description as its metadata."""
    type_info: Any = inspect.type_info(row_type)
    return pa.schema(
        pa.field(
            field.name, _get_arrow_type(field.type.type), metadata=field.type.extra_json_schema
        )
        for field in type_info.fields
    )


def _get_arrow_type(field_type: inspect.Type) -> pa.DataType:
    if isinstance(field_type, inspect.DictType):
        return pa.map_(pa.string(), _get_arrow_type(field_type.value_type))
    if isinstance(field_type, inspect.UnionType):  # `T | None`
        return _get_arrow_type(field_type.types[0])
    return _ARROW_TYPES[type(field_type)]


def convert_to_table(row_type: type[Row], rows: Sequence[Row]) -> pa.Table:
    """Returns `rows` as a table with the schema of `row_type`."""
    return pa.Table.from_pylist(
        [msgspec.structs.asdict(row) for row in rows], get_arrow_schema(row_type)
    )


def conform_to_schema(row_type: type[Row], table: pa.Table) -> pa.Table:
    """Casts a table written by any release to the current schema. Missing columns are null."""
    current_schema = get_arrow_schema(row_type)
    if table.schema.equals(current_schema):
        return table
    columns = [
        table[field.name].cast(field.type)
        if field.name in table.column_names
        else pa.nulls(len(table), field.type)
        for field in current_schema
    ]
    return pa.table(columns, schema=current_schema)


def validate_table(row_type: type[Row], table: pa.Table) -> pa.Table:
    """Returns `table`. Raises `ValueError` or `ArrowException` if its rows are not `row_type`."""
    conformed = conform_to_schema(row_type, table)
    if conformed["id"].null_count or conformed["time"].null_count:
        raise ValueError("column `id` or `time` is missing or has nulls")
    return table


def convert_to_rows[R: Row](row_type: type[R], table: pa.Table) -> list[R]:
    """Returns the valid rows of `table`. A null is replaced by the column's default."""
    map_columns = {field.name for field in table.schema if pa.types.is_map(field.type)}
    rows = []
    for record in table.to_pylist():
        values = {
            name: dict(value) if name in map_columns else value
            for name, value in record.items()
            if value is not None
        }
        with suppress(msgspec.ValidationError):
            rows.append(msgspec.convert(values, row_type))
    return rows
