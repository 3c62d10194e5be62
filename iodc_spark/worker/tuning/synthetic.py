"""Synthetic records: real rows, mutated with edge values and with the kernel's own literals.

They reach the rare paths that a sample misses. Many are not valid input, so callers screen them.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from iodc_spark.model.kernel_spec import Array, Buffers, KernelSpec
from iodc_spark.model.layout import Form, Layout, Role, Slot, Specialization
from iodc_spark.toolchain.literals import Literals
from iodc_spark.worker.call_frame import get_slot_dtype

# A row has a value for each column: its bytes, or for an iodc_strings a list of byte strings.
type Value = Any
type Row = list[Value]

_POWERS = [2**bits for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63, 64)]
_EDGE_INTEGERS = [0, 1, -1, 2, -2, *(s * p + d for p in _POWERS for s in (1, -1) for d in (0, -1))]
_EDGE_FLOATS = [
    0.0,
    0.5,
    1.0,
    2.5,
    np.inf,
    np.nan,
    5e-324,
    1e-45,
    3e38,
    1e308,
    *map(float, _POWERS),
]
_EDGE_STRINGS = [
    b"",
    b" ",
    b"\0",
    b"\t\r\n",
    b"0",
    b"-1.5e3",
    b"aZ",
    b"\x7f\x80\xff",
    "é€".encode(),
]
_MAX_MUTATED_LENGTH = 256
_MAX_CONSTANT_ELEMENTS = 16


@dataclass(frozen=True)
class SyntheticRecords:
    """Rows of Python values, which a replay can take in place of a batch."""

    layout: Layout
    records: list[Row]

    @property
    def row_count(self) -> int:
        return len(self.records)

    @cached_property
    def inputs(self) -> dict[str, Buffers]:
        columns = zip(self.layout.columns, zip(*self.records, strict=True), strict=True)
        return {slot.name: _encode_column(slot, values) for slot, values in columns}

    def take_rows(self, indexes: Sequence[int]) -> SyntheticRecords:
        return SyntheticRecords(self.layout, [self.records[index] for index in indexes])


def decode_rows(layout: Layout, inputs: dict[str, Buffers]) -> list[Row]:
    """Returns the rows of a batch's buffers."""
    columns = [_decode_column(slot, inputs[slot.name]) for slot in layout.columns]
    return list(map(list, zip(*columns, strict=True)))


def make_plain_rows(layout: Layout, lengths: Sequence[int]) -> list[Row]:
    """Returns a row of small, ordinary values for each array length, in place of real rows."""

    def make_value(slot: Slot, length: int, number: int) -> Value:
        _, value, is_derived = layout.values.owners[slot.name]
        if is_derived:
            number = 1  # so that every slot of a nested value has `length` elements
        elif value.is_nul_terminated and not slot.is_nul_terminated:
            return bytes(length)  # the slot holds the terminators
        elif slot.element == "bool" and value.name.endswith(("_null", "_nulls")):
            number = 0
        if slot.form is Form.STRINGS:
            return [b"%d" % number] * length
        if slot.element == "char":
            return b"%d" % number * length
        return np.full(
            1 if slot.form is Form.SCALAR else length, number, get_slot_dtype(slot)
        ).tobytes()

    return [
        [make_value(slot, length, index % 9 + 1) for slot in layout.columns]
        for index, length in enumerate(lengths)
    ]


def mutate_rows(
    spec: KernelSpec,
    rows: list[Row],
    specialization: Specialization,
    literals: Literals,
    counts: range,
    seed: int,
) -> SyntheticRecords:
    """Returns `rows[0]`, then mutations, in a number within `counts`. Fixed lengths are kept.

    Each value is first tried alone in each column. The rest change several columns at once.
    """
    rng = random.Random(seed)
    _add_constants(literals, spec)
    layout = spec.layout
    mutators = [
        _Mutator(
            slot, slot.name in specialization or _has_linked_length(layout, slot), literals, rng
        )
        for slot in layout.columns
    ]
    for slot, mutator in zip(layout.columns, mutators, strict=True):
        if layout.values.owners[slot.name].is_derived:
            mutator.values = []
    singles = [(index, value) for index, each in enumerate(mutators) for value in each.values]
    rng.shuffle(singles)
    records = [rows[0]]
    for index, value in singles:
        if len(records) >= counts.stop:
            break
        row = rng.choice(rows)
        variants = mutators[index].make_variants(row[index], value)
        records += [[*row[:index], variant, *row[index + 1 :]] for variant in variants]
    for _ in range(max(counts.start - len(records), len(records) // 4)):
        row = list(rng.choice(records))
        for index in rng.choices(range(len(row)), k=rng.randint(1, len(row))):
            row[index] = mutators[index].mutate_randomly(row[index])
        records.append(row)
    return SyntheticRecords(spec.layout, records)


def _has_linked_length(layout: Layout, slot: Slot) -> bool:
    """Returns whether a row's length in `slot` must agree with other slots, or with a type."""
    parameter, value, _ = layout.values.owners[slot.name]
    return not parameter.is_direct or bool(value.nulls) or value.name.endswith("_nulls")


class _Mutator:
    """Mutates one column's values."""

    def __init__(
        self, slot: Slot, has_fixed_length: bool, literals: Literals, rng: random.Random
    ) -> None:
        self._slot, self._has_fixed_length, self._rng = slot, has_fixed_length, rng
        dtype = np.dtype(get_slot_dtype(slot))
        self._element_size = dtype.itemsize
        values = _encode_numbers(literals, dtype)
        if slot.form is not Form.SCALAR and dtype.itemsize == 1 and dtype.kind != "b":
            # Only literal bytes, since text need not be tried with each integer's low byte.
            characters = [bytes([n % 256]) for n in literals.integers if -128 <= n < 256]
            values = [*literals.strings, *_EDGE_STRINGS, *characters]
        # An integer is a length for the array to take.
        lengths = [n + d for n in (1, *literals.integers) for d in (-1, 0, 1)]
        is_resizable = slot.form is not Form.SCALAR and not has_fixed_length
        resizes = [n for n in lengths if is_resizable and 0 <= n <= _MAX_MUTATED_LENGTH]
        self.values: list[bytes | int] = list(dict.fromkeys([*values, *resizes]))

    def mutate_randomly(self, current: Value) -> Value:
        if not self.values:
            return current
        return self._rng.choice(list(self.make_variants(current, self._rng.choice(self.values))))

    def make_variants(self, current: Value, value: bytes | int) -> Iterator[Value]:
        """Yields `current` with `value` put in at several positions."""
        if self._slot.form is Form.SCALAR:
            yield value
        elif self._slot.form is not Form.STRINGS:
            yield from self._make_array_variants(current, value)
        elif isinstance(value, int):
            yield ((current or [b"a"]) * value)[:value]
        else:
            index = self._rng.randrange(len(current) or 1)
            for variant in self._make_array_variants(b"".join(current[index : index + 1]), value):
                yield [*current[:index], variant, *current[index + 1 :]]

    def _make_array_variants(self, current: bytes, value: bytes | int) -> Iterator[bytes]:
        size = self._element_size
        if isinstance(value, int):
            yield ((current[: value * size] or b"\1" * size) * value)[: value * size]
            return
        middle = self._rng.randrange(len(current) // size or 1) * size
        variants = [
            value + current[len(value) :],
            current[:middle] + value + current[middle + len(value) :],
        ]
        if size == 1 and len(value) != 1:
            variants += [value, current[: max(len(current) - len(value), 0)] + value]
        elif self._rng.random() < 0.25:
            variants.append(value * (len(current) // size))
        for variant in variants:
            yield (variant + current)[: len(current)] if self._has_fixed_length else variant


def _add_constants(literals: Literals, spec: KernelSpec) -> None:
    """Adds bound constants to `literals`, since a kernel compares columns with both."""
    for slot in spec.layout.get_slots(Role.CONSTANT):
        values, _, bounds, length = spec.bound[slot.name]
        if bounds is not None:
            literals.strings += _split_bytes(values, bounds[: _MAX_CONSTANT_ELEMENTS + 1])
        elif slot.form is Form.ARRAY and values.itemsize == 1:
            literals.strings.append(values[:_MAX_MUTATED_LENGTH].tobytes().removesuffix(b"\0"))
        else:
            numbers = literals.floats if values.dtype.kind == "f" else literals.integers
            numbers += values[:_MAX_CONSTANT_ELEMENTS].tolist()
        literals.integers.append(length)


def _encode_numbers(literals: Literals, dtype: np.dtype[Any]) -> list[bytes]:
    """Returns each literal, its neighbors and each edge value, as elements of `dtype`."""
    if dtype.kind == "b":
        return [b"\0", b"\1"]
    if dtype.kind != "f":
        integers = [n + d for n in literals.integers for d in (0, -1, 1)] + _EDGE_INTEGERS
        integers += [int(x) for x in literals.floats if 1 <= abs(x) <= 2**63]
        return [(n % 2**64).to_bytes(8, "little")[: dtype.itemsize] for n in integers]
    with np.errstate(all="ignore"):
        exact = np.array([*literals.floats, *_EDGE_FLOATS], float).astype(dtype)
        above, below = (np.nextafter(exact, dtype.type(limit)) for limit in (np.inf, -np.inf))
        integral = np.array(literals.integers, float).astype(dtype)
    return [value.tobytes() for value in np.concatenate([exact, -exact, above, below, integral])]


def _split_bytes(values: Array, offsets: Array) -> list[bytes]:
    return [values[start:end].tobytes() for start, end in pairwise(offsets.tolist())]


def _decode_column(slot: Slot, buffers: Buffers) -> list[Value]:
    values, offsets, bounds, _ = buffers
    if offsets is None:
        return [value.tobytes() for value in values]
    if bounds is None:
        return [
            row[:-1] if slot.is_nul_terminated else row for row in _split_bytes(values, offsets)
        ]
    return [_split_bytes(values, bounds[start : end + 1]) for start, end in pairwise(offsets)]


def _encode_column(slot: Slot, rows: Sequence[Value]) -> Buffers:
    if slot.is_nul_terminated:
        rows = [row.partition(b"\0")[0] + b"\0" for row in rows]
    items = [item for row in rows for item in row] if slot.form is Form.STRINGS else rows
    values = np.frombuffer(b"".join(items), get_slot_dtype(slot))
    item_offsets = np.cumsum([0, *map(len, items)]) // values.itemsize
    if slot.form is Form.STRINGS:
        return Buffers(values, np.cumsum([0, *map(len, rows)]), item_offsets)
    return Buffers(values, None if slot.form is Form.SCALAR else item_offsets)
