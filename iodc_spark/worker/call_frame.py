"""Lays out a batch's inputs, constants and results as the `iodc_frame` of generated code."""

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from iodc_spark.model.kernel_spec import Array, Buffers, KernelSpec, allocate_aligned_zeros
from iodc_spark.model.layout import DTYPES, Form, Role, Slot
from iodc_spark.system.guarded_memory import allocate_guarded, get_guard_size
from iodc_spark.worker.native import ffi

_libc = ffi.dlopen(None)
_VOID_POINTER = ffi.typeof("void *")
_INITIAL_CAPACITY_BYTES = 64
_STATE_MARGIN_BYTES = 64
_templates: dict[int, Any] = {}  # by the id of a live `KernelSpec`, which is not hashable
_SLOT_KINDS = {
    (Role.COLUMN, Form.SCALAR): _libc.IODC_SCALAR_COLUMN,
    (Role.COLUMN, Form.ARRAY): _libc.IODC_ARRAY_COLUMN,
    (Role.COLUMN, Form.STRINGS): _libc.IODC_STRINGS_COLUMN,
    (Role.CONSTANT, Form.SCALAR): _libc.IODC_SCALAR_CONSTANT,
    (Role.CONSTANT, Form.ARRAY): _libc.IODC_ARRAY_CONSTANT,
    (Role.CONSTANT, Form.STRINGS): _libc.IODC_STRINGS_CONSTANT,
    (Role.OUTPUT, Form.SCALAR): _libc.IODC_FIXED_OUTPUT,
    (Role.OUTPUT, Form.ARRAY): _libc.IODC_FIXED_OUTPUT,
    (Role.OUTPUT, Form.GROWING): _libc.IODC_GROWING_OUTPUT,
    (Role.OUTPUT, Form.STRINGS): _libc.IODC_STRINGS_OUTPUT,
    (Role.OUTPUT, Form.APPENDED): _libc.IODC_GROWING_OUTPUT,
    (Role.SCRATCH, Form.ARRAY): _libc.IODC_SCRATCH,
    (Role.STATE, Form.SCALAR): _libc.IODC_STATE,
    (Role.STATE, Form.ARRAY): _libc.IODC_STATE,
}


class CallResults(NamedTuple):
    """What a kernel wrote: the `iodc_null` flag of each row, and the buffers of each result."""

    nulls: Array
    buffers: dict[str, Buffers]


class FrameCheckpoint(NamedTuple):
    """A copy of the states that rows from `row` on can change."""

    row: int
    state_indices: Array | slice
    states: dict[str, Array]


def get_slot_dtype(slot: Slot) -> str:
    """Returns the NumPy dtype of the slot's elements."""
    return DTYPES.get(slot.element, "uint8")


def is_growing_output(slot: Slot) -> bool:
    """Returns whether the slot is a variable-length output, which the kernel reallocates."""
    return slot.role is Role.OUTPUT and slot.form in (Form.GROWING, Form.STRINGS, Form.APPENDED)


def get_state_bytes(spec: KernelSpec) -> int:
    """Returns the total size of the kernel's states for one key."""
    return sum(spec.bound[slot.name].values.nbytes for slot in spec.layout.get_slots(Role.STATE))


def create_initial_states(spec: KernelSpec, key_count: int | None = None) -> dict[str, Array]:
    """Returns each state's identity, in a row for each key, or in one row if there are no keys."""
    states = {}
    for slot in spec.layout.get_slots(Role.STATE):
        identity = spec.bound[slot.name].values
        # An unkeyed state adjoins a guard page. Generated code reads a keyed state's neighbors.
        margin = 0 if key_count is None else _STATE_MARGIN_BYTES // identity.itemsize
        element_count = len(identity) * (1 if key_count is None else key_count)
        block = allocate_guarded(element_count + 2 * margin, identity.dtype)
        states[slot.name] = block[margin : margin + element_count].reshape(-1, len(identity))
        if identity.view(np.uint8).any():
            states[slot.name][:] = identity
    return states


def _may_be_written(spec: KernelSpec, slot: Slot) -> bool:
    """Returns whether the kernel gets a pointer into the column, and might write through it."""
    parameter, value, _ = spec.layout.values.owners[slot.name]
    return value.is_zero_copy and parameter.name not in spec.source.read_only_parameters


def _get_slot_template(spec: KernelSpec) -> Any:
    """Returns an `iodc_slot[]` with the fields that are the same in every batch."""
    if (template := _templates.get(id(spec))) is not None:
        return template
    template = ffi.new("iodc_slot[]", len(spec.layout.slots))
    for c_slot, slot in zip(template, spec.layout.slots, strict=True):
        dtype = np.dtype(get_slot_dtype(slot))
        c_slot.element_size, c_slot.element_kind = dtype.itemsize, ord(dtype.kind)
        c_slot.kind = (
            _libc.IODC_RETURN_VALUE if slot.returned else _SLOT_KINDS[slot.role, slot.form]
        )
        if slot.role is Role.COLUMN and slot.form is not Form.SCALAR:
            c_slot.may_be_written = _may_be_written(spec, slot)
        if is_growing_output(slot):
            c_slot.values_capacity = c_slot.bounds_capacity = _INITIAL_CAPACITY_BYTES
    _templates[id(spec)] = template
    weakref.finalize(spec, _templates.pop, id(spec), None)
    return template


class CallFrame:
    """The buffers of one batch, and the `iodc_frame` that points to them.

    In a keyed reduce, `groups` has the index of the state that each row updates.
    """

    def __init__(
        self,
        spec: KernelSpec,
        inputs: Mapping[str, Buffers],
        row_count: int,
        states: Mapping[str, Array] | None = None,
        groups: Array | None = None,
    ) -> None:
        self.row_count, self._layout, self.groups = row_count, spec.layout, groups
        self._states = create_initial_states(spec) if states is None else states
        self.nulls = np.zeros(row_count, np.uint8)
        self.buffers = [self._create_buffers(spec, slot, inputs) for slot in spec.layout.slots]
        self._c_slots = ffi.new("iodc_slot[]", len(self.buffers))
        template = _get_slot_template(spec)
        ffi.memmove(self._c_slots, template, ffi.sizeof(template))
        self._growing_slots = []
        for c_slot, (values, offsets, bounds, length) in zip(
            self._c_slots, self.buffers, strict=True
        ):
            c_slot.length = length
            if offsets is not None:
                c_slot.offsets = _get_pointer(offsets)
            if c_slot.bounds_capacity:  # the kernel reallocates these, so they come from malloc
                c_slot.values = _libc.calloc(_INITIAL_CAPACITY_BYTES, 1)
                c_slot.bounds = _libc.calloc(_INITIAL_CAPACITY_BYTES, 1)
                self._growing_slots.append(c_slot)
                continue
            c_slot.values, c_slot.values_capacity = ffi.from_buffer(values), values.nbytes
            if bounds is not None:
                c_slot.bounds = _get_pointer(bounds)
            if offsets is None:  # a merge has no columns
                c_slot.may_be_written = False
        self.c_frame = ffi.new(
            "iodc_frame *", [self._c_slots, _get_pointer(groups), _get_pointer(self.nulls)]
        )
        self.c_frame.slot_count, self.c_frame.guard_size = len(self.buffers), get_guard_size()

    def set_guarded_rows(self, rows: Array) -> None:
        """Makes these rows, an ascending int64 array, run on copies that adjoin guard pages."""
        self._guarded_rows = rows
        self.c_frame.guarded_rows, self.c_frame.guarded_row_count = _get_pointer(rows), len(rows)

    def __del__(self) -> None:
        for c_slot in getattr(self, "_growing_slots", ()):
            _libc.free(c_slot.values)
            _libc.free(c_slot.bounds)

    def _create_buffers(
        self, spec: KernelSpec, slot: Slot, inputs: Mapping[str, Buffers]
    ) -> Buffers:
        if buffers := inputs.get(slot.name):
            return buffers
        if slot.role in (Role.COLUMN, Role.CONSTANT, Role.SCRATCH):
            return spec.bound.get(slot.name) or Buffers(np.zeros(0))
        if slot.role is Role.STATE:
            return Buffers(self._states[slot.name].reshape(-1), length=spec.bound[slot.name].length)
        if is_growing_output(slot):
            placeholder = np.zeros(_INITIAL_CAPACITY_BYTES, np.uint8)
            return Buffers(placeholder, np.zeros(self.row_count + 1, np.int64), placeholder)
        length = spec.bound[slot.name].length
        allocate = np.empty if slot.returned else allocate_aligned_zeros
        return Buffers(allocate(self.row_count * length, get_slot_dtype(slot)), length=length)

    def prefault_results(self) -> None:
        """Touches every page of the results, so that their page faults are not timed."""
        for slot, buffers in zip(self._layout.slots, self.buffers, strict=True):
            if slot.role in (Role.OUTPUT, Role.STATE):
                buffers.values.view(np.uint8)[::4096] |= 0

    def create_checkpoint(self, row: int, end: int | None = None) -> FrameCheckpoint:
        """Returns what `restore_checkpoint` needs to undo the rows from `row` up to `end`."""
        groups = None if self.groups is None else self.groups[:end]
        state_indices: Array | slice = slice(None)
        if groups is not None and len(groups) - row < len(next(iter(self._states.values()))):
            state_indices = groups[row:]
        states = {name: state[state_indices].copy() for name, state in self._states.items()}
        return FrameCheckpoint(row, state_indices, states)

    def restore_checkpoint(self, checkpoint: FrameCheckpoint) -> None:
        """Restores the states, and clears the fixed-size outputs from `checkpoint.row` on."""
        self.nulls[checkpoint.row :] = 0
        for name, saved_state in checkpoint.states.items():
            self._states[name][checkpoint.state_indices] = saved_state
        for slot, buffers in zip(self._layout.slots, self.buffers, strict=True):
            if slot.role is Role.OUTPUT and not is_growing_output(slot):
                buffers.values[checkpoint.row * buffers.length :] = 0

    def take_results(self) -> CallResults:
        """Returns the results, which then own their memory. The frame must not be run again."""
        outputs = self.take_outputs()
        return CallResults(self.nulls, {n: _canonicalize_nans(each) for n, each in outputs.items()})

    def take_outputs(self) -> dict[str, Buffers]:
        """Returns the buffers of `take_results`, but with each NaN as the kernel wrote it."""
        results = {}
        for index, (slot, buffers) in enumerate(zip(self._layout.slots, self.buffers, strict=True)):
            if slot.role is not Role.OUTPUT and slot.role is not Role.STATE:
                continue
            if is_growing_output(slot):
                c_slot = self._c_slots[index]
                values = _take_ownership(c_slot.values, c_slot.values_capacity)
                buffers = Buffers(
                    values, buffers.offsets, _take_ownership(c_slot.bounds, c_slot.bounds_capacity)
                )
                c_slot.values = c_slot.bounds = ffi.NULL
            results[slot.name] = _trim_result(slot, buffers, self.row_count)
        return results


def finalize_result(slot: Slot, buffers: Buffers, row_count: int) -> Buffers:
    """Returns the first `row_count` rows of a result, in its dtype and with canonical NaNs."""
    return _canonicalize_nans(_trim_result(slot, buffers, row_count))


def _trim_result(slot: Slot, buffers: Buffers, row_count: int) -> Buffers:
    values, offsets, bounds, length = buffers
    if is_growing_output(slot):
        assert offsets is not None and bounds is not None
        offsets = offsets.view(np.int64)[: row_count + 1]
        bounds = bounds.view(np.int64)[: offsets[-1] + 1] if slot.form is Form.STRINGS else None
        size = offsets[-1] if bounds is None else bounds[-1]
        values = values[: size * np.dtype(get_slot_dtype(slot)).itemsize].view(get_slot_dtype(slot))
    else:
        values, offsets, bounds = values.view(get_slot_dtype(slot)), None, None
        values = values if slot.role is Role.STATE else values[: row_count * length]
    return Buffers(values, offsets, bounds, length)


def _canonicalize_nans(buffers: Buffers) -> Buffers:
    # A NaN's sign and payload depend on the operand order, which builds may swap.
    values = buffers.values
    if values.dtype.kind == "f" and len(values) and np.isnan(values.max()):
        values = np.where(np.isnan(values), values.dtype.type(np.nan), values)
    return buffers._replace(values=values)


def _get_pointer(array: Array | None) -> Any:
    return ffi.NULL if array is None else ffi.cast(_VOID_POINTER, ffi.from_buffer(array))


def _take_ownership(block: Any, size: int) -> Array:
    """Returns a byte array over a block from malloc, which is freed with the array."""
    pointer = ffi.gc(ffi.cast("char *", block), _libc.free, size)
    return np.frombuffer(ffi.buffer(pointer, size), np.uint8)
