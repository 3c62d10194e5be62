"""Chooses the rows that run between guard pages, and describes a memory error.

`native/bounds.c` does the checking.
"""

from dataclasses import replace

import numpy as np

from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.layout import Form, Role
from iodc_spark.toolchain.host import Host
from iodc_spark.toolchain.reproducibility import may_have_side_effects, prints_diagnostics
from iodc_spark.worker.call_frame import CallFrame, get_slot_dtype, get_state_bytes
from iodc_spark.worker.native import INPUT_WRITTEN, CallOutcome, ffi, load_runtime

# The budget for guarded rows other than extremes: initial, per batch, and per kernel second.
_INITIAL_SECONDS, _BATCH_SECONDS, _KERNEL_TIME_FRACTION = 2e-3, 5e-6, 0.002
_ROW_COST_SECONDS, _BYTE_COST_SECONDS = 2e-7, 3e-10  # of copying a guarded row
# Above these, a guarded row runs only once.
_MAX_REPEATED_SECONDS, _MAX_REPEATED_STATE_BYTES = 1e-3, 1 << 20


class GuardedRowSelector:
    """Guards each row that sets a new extreme, and as many others as a small budget allows."""

    def __init__(self, host: Host) -> None:
        self._runtime = load_runtime(host)
        self._budget_seconds = _INITIAL_SECONDS
        self._binding = ""
        self._ranges = ffi.new("int64_t[]", self._runtime.IODC_MAX_EXTREMES)
        self._extreme_rows = ffi.new("int64_t[]", self._runtime.IODC_MAX_EXTREMES)
        self._is_needed = self._has_array_inputs = self._is_repeatable = False
        self._row_bytes = self._constant_bytes = 0

    def reset_extremes(self) -> None:
        """Forgets the extremes, so that the rows of a failed batch are checked again."""
        self._binding, self._budget_seconds = "", _INITIAL_SECONDS

    def guard_all_rows(self) -> None:
        """Guards every row from now on, since the kernel is known to have a memory error."""
        self._budget_seconds = 1e9

    def select_extreme_rows(self, spec: KernelSpec, frame: CallFrame) -> None:
        """Guards the rows of a new batch whose lengths or values exceed those seen so far."""
        if spec.source.is_python:  # its code checks every index, so `_is_needed` stays false
            return
        if spec.binding_id != self._binding:
            self._start_binding(spec)
        # Outputs and unkeyed states are guarded on every row.
        self._is_needed = self._has_array_inputs or frame.groups is not None
        if not self._is_needed or not frame.row_count:
            return
        row_count = self._runtime.iodc_find_extreme_rows(
            frame.c_frame, frame.row_count, self._ranges, self._extreme_rows
        )
        if row_count:
            frame.set_guarded_rows(np.array(sorted(set(self._extreme_rows[0:row_count])), np.int64))
        slots = zip(spec.layout.slots, frame.buffers, strict=True)
        column_bytes = sum(data.values.nbytes for slot, data in slots if slot.role is Role.COLUMN)
        self._row_bytes = column_bytes // frame.row_count + self._constant_bytes
        self._budget_seconds += _BATCH_SECONDS

    def select_prefix(
        self, frame: CallFrame, rows: range, baseline_seconds: float, production_seconds: float
    ) -> None:
        """Guards as many leading `rows` as the budget allows. Both times are per record."""
        if not self._is_needed:
            return
        is_repeated = self._is_repeatable and baseline_seconds < _MAX_REPEATED_SECONDS
        # A single row does not run in lanes, so it takes about the baseline's time.
        extra_seconds = max((1 + is_repeated) * baseline_seconds - production_seconds, 0)
        row_cost = _ROW_COST_SECONDS + _BYTE_COST_SECONDS * self._row_bytes + extra_seconds
        self._budget_seconds += _KERNEL_TIME_FRACTION * production_seconds * len(rows)
        row_count = min(int(self._budget_seconds / row_cost), len(rows))
        self._budget_seconds -= row_count * row_cost
        frame.c_frame.guarded_prefix_end = rows.start + row_count
        frame.c_frame.repeatable = is_repeated

    def _start_binding(self, spec: KernelSpec) -> None:
        """Resets the extremes and the cost estimates for a new binding of the constants."""
        layout, limits = spec.layout, np.iinfo(np.int64)
        self._binding = spec.binding_id
        self._ranges[0 : len(self._ranges)] = [limits.max, limits.min] * (len(self._ranges) // 2)
        inputs = layout.get_slots(Role.COLUMN, Role.CONSTANT)
        self._has_array_inputs = any(slot.form is not Form.SCALAR for slot in inputs)
        state_bytes = get_state_bytes(spec)
        self._constant_bytes = state_bytes + sum(
            min(spec.bound[slot.name].values.nbytes, 64 << 10)
            for slot in layout.get_slots(Role.CONSTANT)
        )
        self._is_repeatable = state_bytes <= _MAX_REPEATED_STATE_BYTES and not (
            spec.source.has_statics
            or may_have_side_effects(spec.source)
            or prints_diagnostics(spec.source)
        )


def describe_memory_error(spec: KernelSpec, fault: CallOutcome) -> tuple[str, str]:
    """Returns a description of the invalid access, and how to fix it."""
    slot = spec.layout.slots[fault.slot_index]
    if spec.layout.declared.has_adapter and (owner := spec.layout.values.owners.get(slot.name)):
        parameter = replace(owner.value.parameter, name=owner.value.label, extent=0)
        form = Form.GROWING if owner.value.is_growing else slot.form
        slot = replace(slot, parameter=parameter, role=owner.value.role, form=form)
    if fault.status == INPUT_WRITTEN:
        remedy = f"Inputs are read-only. Copy `{slot.name}` to a local buffer before changing it."
        return f"wrote to parameter `{slot.parameter}`", remedy
    problem = f"accessed memory outside parameter `{slot.parameter}`"
    if fault.byte_range and slot.parameter.is_plain:
        index, length = (
            size // np.dtype(get_slot_dtype(slot)).itemsize for size in fault.byte_range
        )
        problem += f" (index {index}, length {length})"
    if slot.form is Form.GROWING:
        return (
            problem,
            f"Write at most the number of elements that `*{slot.name}_len` has on entry.",
        )
    if slot.form is Form.STRINGS:
        return problem, "Check the index against iodc_count, and read only each string's length."
    if slot.role in (Role.OUTPUT, Role.STATE):
        declaration = "iodc.Out" if slot.role is Role.OUTPUT else "iodc.State"
        return problem, f"Check the index, or bind `{slot.name}` to a larger {declaration}(n)."
    return problem, f"Check the index against `{slot.name}_len`, and call iodc_fail if it is wrong."
