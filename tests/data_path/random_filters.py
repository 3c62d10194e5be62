"""Generates random partitioned Parquet tables, and random conditions on them as SQL."""

from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ColumnSpec(NamedTuple):
    """`values` are in ascending order. `format_value` returns the SQL literal for one."""

    arrow_type: pa.DataType
    values: list
    format_value: object
    is_numeric: bool = False


def create_float_spec(sql_type, arrow_type):
    texts = ["-inf", "-1.5", "-0.0", "0.0", "0.1", "1", "16777216", "inf", "nan"]
    values = [float(text) for text in texts]
    return ColumnSpec(arrow_type, values, lambda value: f"{sql_type}('{value}')", True)


def create_decimal_spec(precision, scale, texts):
    return ColumnSpec(
        pa.decimal128(precision, scale), list(map(Decimal, texts)), "{:f}BD".format, True
    )


INTEGERS = ColumnSpec(pa.int32(), [-(2**31), -1, 0, 1, 2, 2**24 + 1, 2**31 - 1], str, True)
TEXTS = ["", "A", "a", "a b", "ab", "abc", "b", "é", "\uffee", "😀"]
STRINGS = ColumnSpec(pa.string(), TEXTS, "'{}'".format)
MICROSECONDS = [-(10**15), -1, 0, 1, 86_400 * 10**6, 10**15, 10**18]
COLUMNS = {
    "flag": ColumnSpec(pa.bool_(), [False, True], str),
    "tiny": ColumnSpec(pa.int8(), [-128, -1, 0, 1, 127], "{}Y".format, True),
    "whole": INTEGERS,
    "unsigned": ColumnSpec(pa.uint32(), [0, 1, 2**31, 2**32 - 1], "{}L".format, True),
    "big": ColumnSpec(
        pa.int64(), [-(2**63), -1, 0, 1, 2**53, 2**53 + 1, 2**63 - 1], "{}L".format, True
    ),
    "single": create_float_spec("float", pa.float32()),
    "real": create_float_spec("double", pa.float64()),
    "cents": create_decimal_spec(7, 2, ["-99999.99", "-1.50", "0.00", "0.10", "1.00", "1.15"]),
    "huge": create_decimal_spec(30, 9, ["-1e20", "-1e-9", "0", "0.1", "1", "9007199254740993"]),
    "text": STRINGS,
    "bytes": ColumnSpec(
        pa.binary(), [b"", b"\0", b"a", b"\x80", b"\xff"], lambda value: f"X'{value.hex()}'"
    ),
    "day": ColumnSpec(
        pa.date32(), [-800_000, -1, 0, 1, 20_000, 3_000_000], "date_from_unix_date({})".format
    ),
    "instant": ColumnSpec(pa.timestamp("us", "UTC"), MICROSECONDS, "timestamp_micros({})".format),
    "clock": ColumnSpec(
        pa.timestamp("us"), MICROSECONDS, "cast(timestamp_micros({}) as timestamp_ntz)".format
    ),
}
OPERANDS = COLUMNS | {
    "record.number": INTEGERS,
    "record.inner.text": STRINGS,
    "part": INTEGERS,
    "region": STRINGS,
}
OPERATORS = ["=", "!=", "<", "<=", ">", ">=", "<=>"]


def create_column(rng, spec, row_count):
    """Returns values that are often sorted, so that the statistics of row groups differ."""
    indexes = rng.choices(range(len(spec.values) + rng.choice([0, 1, 4])), k=row_count)
    if rng.random() < 0.8:
        indexes.sort(reverse=rng.random() < 0.5)
    values = [spec.values[index] if index < len(spec.values) else None for index in indexes]
    return pa.array(values, spec.arrow_type)


def create_struct(rng, fields, row_count):
    mask = pa.array([rng.random() < 0.15 for _ in range(row_count)])
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)


def write_random_table(rng, directory, file_count=8):
    """Writes files partitioned by `part` and `region`. Only the first has every column."""
    next_id = 0
    for index in range(file_count):
        row_count = rng.randint(10, 40)
        columns = {name: create_column(rng, spec, row_count) for name, spec in COLUMNS.items()}
        inner = create_struct(rng, {"text": create_column(rng, STRINGS, row_count)}, row_count)
        fields = {"number": create_column(rng, INTEGERS, row_count), "inner": inner}
        if index and rng.random() < 0.2:
            del fields[rng.choice(list(fields))]
        columns["record"] = create_struct(rng, fields, row_count)
        if index and rng.random() < 0.3:  # narrower than the table's type
            columns["big"] = create_column(rng, INTEGERS, row_count)
        columns = {
            name.upper() if index and rng.random() < 0.1 else name: column
            for name, column in columns.items()
            if not index or rng.random() < 0.9
        }
        columns["id"] = range(next_id, next_id := next_id + row_count)
        # Spark takes the schema from the first path.
        part = rng.choice([0, 1, 2, NULL_PARTITION]) if index else -1
        region = rng.choice(["a", "ab", "b", "é", NULL_PARTITION]) if index else "a"
        path = directory / f"part={part}" / f"region={region}" / f"{index}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(
            pa.table(columns),
            path,
            row_group_size=rng.choice([1, 3, 7, 100]),
            write_statistics=rng.random() < 0.9,
            store_decimal_as_integer=rng.random() < 0.5,
        )


def create_literal(rng, spec):
    if rng.random() < 0.04:
        return "null"
    if spec.is_numeric and rng.random() < 0.25:
        spec = rng.choice([other for other in COLUMNS.values() if other.is_numeric])
    return spec.format_value(rng.choice(spec.values))


def create_leaf(rng):
    name, spec = rng.choice(list(OPERANDS.items()))
    draw = rng.random()
    if draw < 0.1:
        return f"{rng.choice([name, name.split('.')[0]])} is {rng.choice(['', 'not '])}null"
    if draw < 0.3:
        # Spark converts a list of more than ten literals to a set.
        literals = [create_literal(rng, spec) for _ in range(rng.choice([2, 3, 12]))]
        if spec.is_numeric and rng.random() < 0.4:
            literals += map(str, range(100, 112))
        return f"{name} {rng.choice(['in', 'not in'])} ({', '.join(literals)})"
    if draw < 0.4:
        peers = [
            other_name
            for other_name, other in OPERANDS.items()
            if other is spec or (other.is_numeric and spec.is_numeric)
        ]
        return f"{name} {rng.choice(OPERATORS)} {rng.choice(peers)}"
    if draw < 0.47:
        return f"{name} between {create_literal(rng, spec)} and {create_literal(rng, spec)}"
    if draw < 0.75 and spec is STRINGS:
        return f"{name} like '{rng.choice(['{}%', '%{}', '%{}%']).format(rng.choice(TEXTS[1:]))}'"
    if draw < 0.55:
        return rng.choice(["flag", "isnan(real)", "isnan(single)"])
    operands = [name, create_literal(rng, spec)]
    rng.shuffle(operands)
    return f" {rng.choice(OPERATORS)} ".join(operands)


def create_condition(rng, depth=3):
    draw = rng.random()
    if not depth or draw < 0.45:
        return create_leaf(rng)
    if draw < 0.6:
        return f"not ({create_condition(rng, depth - 1)})"
    left, right = (create_condition(rng, depth - 1) for _ in range(2))
    return f"({left}) {rng.choice(['and', 'or'])} ({right})"
