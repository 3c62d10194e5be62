"""Mutates a sample of Arrow rows into records that reach a function's rare paths."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from iodc_spark.worker.arrow.arrays import (
    is_binary_type,
    is_list_type,
    is_mllib_vector,
    is_string_type,
)

_MAX_LITERAL_COUNT, _MAX_LITERAL_LENGTH = 256, 200
_MAX_CONSTANT_DEPTH, _MAX_CONTAINER_ITEMS = 3, 16
_MAX_SEED_COUNT, _MAX_SEED_BYTES = 32, 1 << 20
_NULL_PROBABILITY = 0.08

_INTEGERS = [0, 1, -1, 2, -2, 3, 7, 10, -10, 100, 255, 256, 1000]
_INTEGERS += [sign * 2**bits + step for bits in (31, 53) for sign in (1, -1) for step in (-1, 1)]
_FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 0.1, 2.675, 1e-7, 1e16, 2.0**63, 5e-324]
_FLOATS += [1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
_STRINGS = ["", " ", "\t\n", "\x1f", "\xa0", "\u2003", "\0", "a", "Z", "_", ",", ".", "/", "'", '"']
_STRINGS += ["\\", "é", "e\u0301", "ß", "İ", "ΑΣ", "ǆ", "中文", "😀", "٣", "²", "a b  c", "x" * 70]
_STRINGS += ["0", "-1", "+007", "1_0", "1.5", "1e400", "nan", "9" * 20, "null", "{}", "2024-02-29"]
_DATETIMES = [
    *(datetime(year, 1, 2) for year in (1, 999, 1900, 1970, 2021)),
    *(datetime(year, 12, 30, 23, 59, 59, 999_999) for year in (1969, 2024, 9999)),
    *(datetime(2024, 2, 29, 12), datetime(2024, 3, 10, 7), datetime(2024, 10, 27, 1, 30)),
]
_TIMES = [time(), time(12), time(1, 2, 3, 4000), time.max]
_DURATIONS = [timedelta(days, 0, step) for days in (0, 1, -1, 100_000) for step in (0, 1, -1)]


def list_literals(constants: Iterable[object]) -> list[object]:
    """Returns some of the numbers and strings among a function's `constants`, or inside them."""
    scalars = dict.fromkeys(_find_scalars(constants, _MAX_CONSTANT_DEPTH))
    return list(islice(scalars, _MAX_LITERAL_COUNT))


def _find_scalars(values: Iterable[Any], depth: int) -> Iterator[object]:
    for value in values if depth else ():
        if type(value) in (int, float) or (
            type(value) in (str, bytes) and len(value) <= _MAX_LITERAL_LENGTH
        ):
            yield value
        elif isinstance(value, tuple | list | set | frozenset | dict):
            yield from _find_scalars(islice(value, _MAX_CONTAINER_ITEMS), depth - 1)


def create_edge_records(
    columns: Sequence[pa.Array],
    literals: Iterable[object],
    rng: np.random.Generator,
    row_count: int = 256,
) -> list[pa.Array]:
    """Returns `row_count` rows of the same types: rows of `columns`, with some values mutated.

    An edge value may be a loop's bound, so whatever runs these rows needs a timeout.
    """
    generator = random.Random(int(rng.integers(2**63)))
    mutator = _ValueMutator(literals, generator)
    sample_size = len(columns[0])
    row_bytes = sum(column.nbytes for column in columns) // max(sample_size, 1) + 1
    seed_count = min(sample_size, _MAX_SEED_COUNT, _MAX_SEED_BYTES // row_bytes + 1)
    seeds = [
        [_read_value(column, row) for column in columns]
        for row in generator.sample(range(sample_size), seed_count)
    ] or [[None] * len(columns)]
    rows = []
    for index in range(row_count):
        row = list(generator.choice(seeds))
        # Most rows differ in one column, so that the others pass the function's earlier tests.
        for position in {index % len(row), *generator.choices(range(len(row)), k=index % 3 // 2)}:
            row[position] = mutator.mutate_value(row[position], columns[position].type, True)
        rows.append(row)
    return [
        pa.array([row[position] for row in rows], column.type)
        for position, column in enumerate(columns)
    ]


def _read_value(column: pa.Array, row: int) -> object:
    try:
        return column[row].as_py()
    except ValueError, OverflowError:  # invalid UTF-8, or a year beyond 9999
        return None


class _ValueMutator:
    """Changes Python values in the form that `pyarrow.array` takes for their Arrow type."""

    def __init__(self, literals: Iterable[object], generator: random.Random) -> None:
        self._generator, literals = generator, list(literals)
        self._numbers = [
            value for value in literals if isinstance(value, int | float) and abs(value) < 1e300
        ]
        texts = (value.decode("latin-1") if type(value) is bytes else value for value in literals)
        self._texts = [
            text.encode(errors="replace").decode() for text in texts if type(text) is str
        ]

    def mutate_value(self, value: Any, arrow_type: pa.DataType, is_nullable: bool) -> Any:
        """Returns a value near `value` or at an edge of its type. `value` may be None."""
        choose = self._generator.choice
        if is_nullable and self._generator.random() < _NULL_PROBABILITY:
            return None
        if types.is_dictionary(arrow_type):  # new values might not fit the type of its indexes
            is_narrow = arrow_type.index_type.bit_width < 16
            return value if is_narrow else self.mutate_value(value, arrow_type.value_type, False)
        if types.is_nested(arrow_type):
            return self._mutate_container(value, arrow_type)
        if types.is_boolean(arrow_type):
            return choose((False, True))
        if types.is_integer(arrow_type):
            limits = np.iinfo(arrow_type.to_pandas_dtype())
            integer = int(self._choose_number(value, [*_INTEGERS, limits.min, limits.max]))
            return min(max(integer + choose((-1, 0, 0, 1)), limits.min), limits.max)
        if types.is_floating(arrow_type):
            real = float(self._choose_number(value, _FLOATS))
            return math.nextafter(real, choose((-math.inf, real, real, math.inf)))
        if types.is_decimal(arrow_type):
            limit = 10**arrow_type.precision - 1
            scaled = int(self._choose_number(value, _INTEGERS) * 10 ** max(arrow_type.scale, 0))
            unscaled = choose((scaled, scaled + 1, scaled - 5, scaled, limit, -limit))
            return Decimal(f"{min(max(unscaled, -limit), limit)}E{-arrow_type.scale}")
        if is_string_type(arrow_type):
            return self._mutate_text(value or "")
        if is_binary_type(arrow_type):
            data = self._mutate_text((value or b"").decode("latin-1"))
            data_bytes = data.encode(choose(("latin-1", "utf-8")), "replace")
            width = arrow_type.byte_width if types.is_fixed_size_binary(arrow_type) else None
            return data_bytes[:width].ljust(width or 0)
        return choose(_list_temporal_values(arrow_type) or [value])

    def _choose_number(self, value: Any, edges: Sequence[float]) -> Any:
        neighbors = [] if value is None else [value, -value]
        return self._generator.choice(
            self._generator.choice([edges, self._numbers or edges, neighbors or edges])
        )

    def _mutate_text(self, text: str) -> str:
        choose = self._generator.choice
        piece = choose(choose([_STRINGS, self._texts or _STRINGS]))
        position = self._generator.randint(0, len(text))
        head, tail = text[:position], text[position:]
        edits = [piece, piece, piece + text, text + piece, head + piece + tail]
        return choose([*edits, head + piece + tail[1:], head, tail, text.swapcase(), f" {text}\n"])

    def _mutate_container(self, value: Any, arrow_type: pa.DataType) -> Any:
        generator = self._generator
        if is_mllib_vector(arrow_type):
            return self._mutate_vector(value)
        if types.is_struct(arrow_type):
            fields = dict(value or {})
            changed_fields = [generator.choice(list(arrow_type))] if fields else arrow_type
            for field in changed_fields:
                old_value = fields.get(field.name)
                fields[field.name] = self.mutate_value(old_value, field.type, field.nullable)
            return fields
        if not is_list_type(arrow_type) and not types.is_map(arrow_type):
            return value
        items, item_field = list(value or ()), arrow_type.field(0)
        if types.is_map(arrow_type):
            items = [dict(zip(item_field.type.names, item, strict=True)) for item in items]
        position = generator.randrange(len(items) or 1)
        old_item = items[position] if items else None
        new_item = self.mutate_value(old_item, item_field.type, item_field.nullable)
        replaced = [*items[:position], new_item, *items[position + 1 :]]
        if types.is_fixed_size_list(arrow_type):
            return (replaced * arrow_type.list_size)[: arrow_type.list_size]
        edits = [[], [new_item], replaced, replaced, [*items, new_item, new_item], items[::-1]]
        items = generator.choice(edits)
        return [tuple(item.values()) for item in items] if types.is_map(arrow_type) else items

    def _mutate_vector(self, vector: dict[str, Any] | None) -> dict[str, Any]:
        """Returns a well-formed vector, as a rule of the same size."""
        generator = self._generator
        vector = vector or {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]}
        values = list(vector["values"] or ())
        if values:
            position = generator.randrange(len(values))
            values[position] = self.mutate_value(values[position], pa.float64(), False)
        edits = [vector | {"values": values}]
        if vector["type"] == 1:
            indices = [index for index in range(len(values)) if generator.random() < 0.5]
            sparse = {"type": 0, "size": len(values), "indices": indices}
            edits += [sparse | {"values": [values[index] for index in indices]}]
            edits += [vector | {"values": generator.choice([[], [0.0] * len(values)])}]
        return generator.choice(edits)


def _list_temporal_values(arrow_type: pa.DataType) -> Sequence[date | time | timedelta]:
    if types.is_date(arrow_type):
        return [value.date() for value in _DATETIMES]
    if types.is_timestamp(arrow_type):
        return [] if arrow_type.unit == "ns" else _DATETIMES
    if types.is_duration(arrow_type):
        return _DURATIONS
    return _TIMES if types.is_time(arrow_type) else []
