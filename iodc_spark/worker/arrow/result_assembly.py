"""Assembles Arrow arrays from the slots of a kernel's results, in the type that `returns` names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import types

from iodc_spark.errors import KernelError, RecordError
from iodc_spark.model.kernel_spec import Array, Buffers
from iodc_spark.model.layout import Role
from iodc_spark.model.value_tree import Part, Value, ValueKind
from iodc_spark.worker.arrow import result_numbers
from iodc_spark.worker.arrow.arrays import (
    compute_offsets,
    create_validity,
    find_field_index,
    rebase_offsets,
    wrap_bytes,
)
from iodc_spark.worker.arrow.group_keys import encode_keys

type _Target = pa.DataType | None  # None for the type that follows from the C type
type _NullFlags = Array | None


@dataclass(frozen=True)
class ResultAssembler:
    """Raises `KernelError` if a type does not match, and `RecordError` if a value does not fit."""

    kernel_name: str
    buffers: Mapping[str, Buffers]
    has_large_offsets: bool = False

    def assemble_value(self, value: Value, target: _Target, is_null: _NullFlags) -> pa.Array:
        """Returns `value` as `target`, with nulls at `is_null` as well as its own."""
        if value.null:
            is_null = self._add_null_flags(is_null, value.null.path)
        if Part.IS_NULL_POINTER in value.parts:
            is_null = self._add_null_flags(is_null, value.get_slot_name(Part.IS_NULL_POINTER))
        if value.kind is ValueKind.NUMBER:
            return self._assemble_numbers(value, value, target, is_null, None)
        if value.kind is ValueKind.STRINGS:
            return self._assemble_strings(value, target, is_null)
        if value.kind is ValueKind.ARRAY:
            return self._assemble_array(value, target, is_null)
        if target is None or types.is_struct(target):
            return self.assemble_members(value.children, target, is_null)
        if len(value.children) > 1:
            raise self._create_type_error(value, target)
        return self.assemble_value(value.children[0], target, is_null)

    def assemble_members(
        self, members: Sequence[Value], target: _Target, is_null: _NullFlags
    ) -> pa.Array:
        """Returns a struct of `members`, in the order of the fields of `target`."""
        names = [member.name for member in members]
        if target is None:
            children = [self.assemble_value(member, None, is_null) for member in members]
        else:
            indexes = [find_field_index(names, field.name) for field in target]
            if sorted(indexes, key=str) != sorted(range(len(names)), key=str):
                fields, labels = ", ".join(target.names), ", ".join(each.label for each in members)
                raise KernelError(
                    f"kernel {self.kernel_name}: `returns` has the fields {fields},"
                    f" but the results are {labels}."
                )
            children = [
                self.assemble_value(members[index or 0], field.type, is_null)
                for index, field in zip(indexes, target, strict=True)
            ]
            names = target.names
        struct_type = pa.struct(zip(names, (child.type for child in children), strict=True))
        return pa.Array.from_buffers(
            struct_type, len(children[0]), [create_validity(is_null)], children=children
        )

    def _add_null_flags(self, is_null: _NullFlags, slot_name: str) -> _NullFlags:
        flags = self.buffers[slot_name].values.view(np.uint8) != 0
        if not flags.any():
            return is_null
        return flags if is_null is None else flags | is_null

    def _assemble_numbers(
        self,
        value: Value,
        number: Value,
        target: _Target,
        is_null: _NullFlags,
        offsets: Array | None,
    ) -> pa.Array:
        """`number` is `value`, or else its item, and then `offsets` are those of the arrays."""
        values, scales = self.buffers[number.path].values, None
        if Part.HIGH_BITS in number.parts:
            high_words = self.buffers[number.get_slot_name(Part.HIGH_BITS)].values
            values = np.column_stack([values.view(np.int64), high_words])
        if target is None and value.scale:
            raise KernelError(
                f"kernel {self.kernel_name}: result `{value.label}` has a scale, so it is a"
                ' decimal. Give its type to iodc.kernel, as in returns="decimal(14,2)".'
            )
        if target is None:
            values = values.view(np.int64) if values.dtype == np.uint64 else values
            target = result_numbers.get_default_type(values)
        elif not result_numbers.is_convertible(values, target, bool(value.scale)):
            raise self._create_type_error(value, target)
        if value.scale:
            scales = self.buffers[value.scale.path].values
            scales = scales if offsets is None else np.repeat(scales, np.diff(offsets))
        try:
            return result_numbers.convert_numbers(values, target, scales, is_null)
        except result_numbers.MisfitError as error:
            raise RecordError(
                f"kernel {self.kernel_name}: result `{value.label}` is {error}, which does not fit"
                f" {target}.\nName a wider type in `returns`, or return null for such a record."
            ) from None

    def _assemble_strings(self, value: Value, target: _Target, is_null: _NullFlags) -> pa.Array:
        values, offsets, string_offsets, _ = self.buffers[value.path]
        assert offsets is not None and string_offsets is not None
        if target is not None and not types.is_list(target):
            raise self._create_type_error(value, target)
        item_type = pa.string() if target is None else target.value_type
        items = self._assemble_bytes(value, item_type, values, string_offsets, None)
        return self._create_list(items, offsets, is_null)

    def _assemble_array(self, value: Value, target: _Target, is_null: _NullFlags) -> pa.Array:
        values, offsets, _, length = self.buffers[value.item.first_slot_name]
        if value.depth:
            offsets = compute_offsets(self.buffers[value.get_slot_name(Part.LENGTHS)].values)
        elif offsets is None and value.is_text and value.role is Role.OUTPUT:
            values, offsets = _truncate_at_nul(values, length)
        elif offsets is None:
            offsets = np.arange(0, len(values) + 1, length, dtype=self._offset_dtype)
        element = value.parameter.element
        if value.role is Role.OUTPUT and element in ("char", "uint8_t") and not value.nulls:
            if target is None:
                target = pa.string() if value.is_text else pa.binary()
            if value.is_text or not types.is_list(target):
                return self._assemble_bytes(value, target, values, offsets, is_null)
        is_item_null = None if is_null is None else np.repeat(is_null, np.diff(offsets))
        if value.nulls:
            is_item_null = self._add_null_flags(is_item_null, value.nulls.item.path)
        if target is not None and types.is_map(target) and len(value.item.children) == 2:
            return self._assemble_map(value, target, offsets, is_null, is_item_null)
        if target is not None and not types.is_list(target):
            raise self._create_type_error(value, target)
        item_type = None if target is None else target.value_type
        if value.item.kind is ValueKind.NUMBER:
            items = self._assemble_numbers(value, value.item, item_type, is_item_null, offsets)
        else:
            items = self.assemble_value(value.item, item_type, is_item_null)
        return self._create_list(items, offsets, is_null)

    def _assemble_map(
        self,
        value: Value,
        target: pa.MapType,
        offsets: Array,
        is_null: _NullFlags,
        is_entry_null: _NullFlags,
    ) -> pa.Array:
        entry_type = pa.struct({"key": target.key_type, "value": target.item_type})
        keys, items = self.assemble_value(value.item, entry_type, is_entry_null).flatten()
        error_prefix = f"kernel {self.kernel_name}: result `{value.label}` is a map with a"
        if keys.null_count:
            raise RecordError(f"{error_prefix} null key.")
        if _has_duplicate_keys(keys, offsets):
            raise RecordError(f"{error_prefix} duplicate key.")
        map_type = pa.map_(keys.type, items.type)
        entries = pa.StructArray.from_arrays([keys, items], fields=list(map_type.field(0).type))
        buffers = [create_validity(is_null), pa.py_buffer(offsets.astype(np.int32))]
        return pa.Array.from_buffers(map_type, len(offsets) - 1, buffers, children=[entries])

    def _assemble_bytes(
        self, value: Value, target: pa.DataType, values: Array, offsets: Array, is_null: _NullFlags
    ) -> pa.Array:
        if not (is_string := types.is_string(target)) and not types.is_binary(target):
            raise self._create_type_error(value, target)
        if self.has_large_offsets:
            target = pa.large_string() if is_string else pa.large_binary()
        buffers = [create_validity(is_null), self._wrap_offsets(offsets), pa.py_buffer(values)]
        array = pa.Array.from_buffers(target, len(offsets) - 1, buffers)
        if is_string and len(values) and values.view(np.uint8).max() >= 128:
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                raise RecordError(
                    f"kernel {self.kernel_name}: result `{value.label}` is not valid UTF-8.\n"
                    "Keep each character's bytes together, or return bytes as `uint8_t *`."
                ) from None
        return array

    def _create_list(self, items: pa.Array, offsets: Array, is_null: _NullFlags) -> pa.Array:
        list_type = (pa.large_list if self.has_large_offsets else pa.list_)(items.type)
        buffers = [create_validity(is_null), self._wrap_offsets(offsets)]
        return pa.Array.from_buffers(list_type, len(offsets) - 1, buffers, children=[items])

    @property
    def _offset_dtype(self) -> type:
        return np.int64 if self.has_large_offsets else np.int32

    def _wrap_offsets(self, offsets: Array) -> pa.Buffer:
        return pa.py_buffer(rebase_offsets(offsets, self._offset_dtype))

    def _create_type_error(self, value: Value, target: pa.DataType) -> KernelError:
        return KernelError(
            f"kernel {self.kernel_name}: result `{value.label}` is `{value.parameter.c_type}`,"
            f" which cannot be returned as {target}.\nChange `returns`, or the result's C type."
        )


def _has_duplicate_keys(keys: pa.Array, offsets: Array) -> bool:
    """Returns whether a map has two equal keys. Spark does not check a map that it is given."""
    if len(keys) < 2:
        return False
    encoded = wrap_bytes(*encode_keys([keys])).dictionary_encode()
    map_indexes = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    pairs = np.sort(map_indexes * len(encoded.dictionary) + encoded.indices.to_numpy())
    return bool((pairs[1:] == pairs[:-1]).any())


def _truncate_at_nul(values: Array, length: int) -> tuple[Array, Array]:
    """Returns the bytes before the first NUL of each `length`-byte row, and their offsets."""
    is_before_nul = np.logical_and.accumulate(values.reshape(-1, length) != 0, axis=1)
    return values[is_before_nul.reshape(-1)], compute_offsets(is_before_nul.sum(axis=1))
