"""Finds the values and lengths that hold for a whole batch, which a build may compile in."""

from collections import defaultdict

import numpy as np

from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.layout import Form, Role, Specialization
from iodc_spark.toolchain.compiler_options import is_specializable
from iodc_spark.worker.arrow.input_batch import InputBatch

# Each new value costs a compile, so a slot that keeps changing, such as a seed, is not specialized.
_MAX_DISTINCT_VALUES = 2


class SpecializationTracker:
    """Remembers, across batches, which slots vary too much to specialize on."""

    def __init__(self) -> None:
        self._seen_values: dict[str, set[int]] = defaultdict(set)
        self._varying_slots: set[str] = set()

    def observe_batch(self, spec: KernelSpec, batch: InputBatch) -> Specialization:
        """Returns the value or length of each slot that is constant in `batch`, and stable."""
        specialization = {}
        for slot in filter(is_specializable, spec.layout.slots):
            if slot.name in self._varying_slots:
                continue
            if slot.role is Role.COLUMN:
                values = _get_extreme_lengths(batch, slot.name)
            else:
                buffers = spec.bound[slot.name]
                values = {int(buffers.values[0]) if slot.form is Form.SCALAR else buffers.length}
            self._seen_values[slot.name] |= values
            if len(values) > 1 or len(self._seen_values[slot.name]) > _MAX_DISTINCT_VALUES:
                self._varying_slots.add(slot.name)
            else:
                specialization[slot.name] = values.pop()
        return specialization


def has_specialized_lengths(specialization: Specialization, batch: InputBatch) -> bool:
    """Returns whether every row of `batch` has the lengths in `specialization`."""
    return all(
        _get_extreme_lengths(batch, name) == {length}
        for name, length in specialization.items()
        if name in batch.inputs
    )


def _get_extreme_lengths(batch: InputBatch, column: str) -> set[int]:
    """Returns the minimum and the maximum length in an array column."""
    offsets = batch.inputs[column].offsets
    assert offsets is not None
    lengths = np.diff(offsets)
    return {int(lengths.min()), int(lengths.max())}
