"""Turns a Python function and the types of its columns into a `KernelSpec`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from iodc_spark.codegen.frontend.python.columns.arguments import get_value_type
from iodc_spark.codegen.frontend.python.columns.kernel import (
    CONSTANTS,
    STATE_KINDS,
    STATUS,
    KernelInterface,
)
from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
from iodc_spark.codegen.frontend.python.lanes import create_lanes_form
from iodc_spark.codegen.frontend.python.pipeline import (
    Translation,
    locate_function,
    translate_function,
)
from iodc_spark.codegen.frontend.python.value_types import Type, create_container_type, get_mask
from iodc_spark.errors import ColumnError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.kernel_spec import (
    PYTHON_UNIT,
    Array,
    Buffers,
    KernelSpec,
    PythonSource,
)
from iodc_spark.model.layout import MERGES, Slot
from iodc_spark.model.udf_status import RowStatus
from iodc_spark.worker.arrow.column_trees import UDT_KEY, VECTOR_UDT, describe_field
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.udf.edge_records import list_literals
from iodc_spark.worker.udf.function_batch import FunctionBatch, create_result_array

__all__ = ["UDT_KEY", "VECTOR_UDT", "NativeFunction", "create_native_function"]

_DIGEST_BYTES = 16  # at the start of the encoded constants


class NativeFunction:
    """A translated function: its kernel, and the conversion of its inputs and results."""

    def __init__(
        self,
        translation: Translation,
        interface: KernelInterface,
        spec: KernelSpec,
        column_types: Sequence[pa.DataType],
        result_type: pa.DataType | None,
    ) -> None:
        self.translation, self.spec = translation, spec
        constants = (constant.value for constant in translation.function.constants)
        self.literals = list_literals([*translation.literals, *constants])
        self._interface, self._column_types = interface, column_types
        self._result_type = result_type
        self.refresh_constants()

    def refresh_constants(self) -> bool:
        """Encodes the captured values again. If they changed, replaces `spec` and returns True."""
        encoded = self.translation.encode_constants()
        binding_id = compute_digest(self.spec.key, encoded[:_DIGEST_BYTES].hex())
        if binding_id == self.spec.binding_id:
            return False
        constants = Buffers(np.frombuffer(encoded, np.uint8), length=len(encoded))
        bound = self.spec.bound | {CONSTANTS: constants}
        self.spec = replace(self.spec, bound=bound, binding_id=binding_id)
        return True

    def create_batch(self, columns: Sequence[pa.Array]) -> FunctionBatch:
        """Returns the kernel's inputs for all rows of `columns`, which have the fields' types.

        A function with no parameters takes any one column, for its length.
        """
        if self._column_types and [column.type for column in columns] != self._column_types:
            raise ColumnError(
                f"UDF {self.spec.name} was translated for columns of types"
                f" ({', '.join(map(str, self._column_types))}), but a batch has"
                f" ({', '.join(str(column.type) for column in columns)})."
            )
        if len(columns) > 1 and len(set(map(len, columns))) > 1:
            raise ColumnError(f"UDF {self.spec.name}: the columns of a batch differ in length.")
        return FunctionBatch(self._interface, columns, self.literals)

    def read_results(self, batch: InputBatch, frame: CallFrame) -> tuple[pa.Array | None, Array]:
        """Returns the result column, which is null where a row fell back, and each row's status.

        A reduce has no column. The frame must not be run again.
        """
        results = frame.take_outputs()
        statuses, node = results[STATUS].values, self._interface.result
        if node is None:
            return None, statuses
        is_valid = statuses == RowStatus.VALUE.value if statuses.max(initial=0) else None
        array = create_result_array(node, self._result_type, results, batch.row_count, is_valid)
        return array, statuses


def create_native_function(
    name: str,
    function: Callable[..., object],
    fields: Sequence[pa.Field],
    result_field: pa.Field | None,
    *,
    keywords: Sequence[str] = (),
    bound: Mapping[str, object] = {},
    states: Mapping[str, tuple[Slot, Buffers]] = {},
    key: str,
    is_strict: bool = False,
) -> NativeFunction:
    """Translates `function` without compiling it, or raises `UnsupportedFunctionError`.

    `keywords` are the parameters that take the last fields. A function with `states` is a reduce.
    If `is_strict`, a result that would have to be coerced to its type falls back.
    """
    result_field = None if states else result_field
    state_slots = [slot for slot, _ in states.values()]
    try:
        interface = _create_interface(name, fields, result_field, state_slots, is_strict)
    except ColumnError as error:
        raise UnsupportedFunctionError(str(error), locate_function(function)) from None
    types = list(map(get_value_type, interface.columns))
    positional_count = len(fields) - len(keywords)
    keyword_types = dict(zip(keywords, types[positional_count:], strict=True))
    for parameter, (slot, _) in states.items():
        item_type = Type(get_mask(STATE_KINDS[slot.element]))
        keyword_types[parameter] = create_container_type("ndarray", item_type)
    translation = translate_function(function, types[:positional_count], keyword_types, bound)

    lanes_form = create_lanes_form(translation.function, interface, translation.sites)
    source = PythonSource(
        {PYTHON_UNIT: f"{translation.c_text}\n{interface.emit_scalar_loop()}".encode()},
        (PYTHON_UNIT,),
        imports=translation.imports | ({"fma"} if lanes_form else set()),  # for its powers
        divides_by_variable=False,
        lanes_form=lanes_form,
        read_only_parameters=frozenset(
            slot.name for slot in interface.layout.slots if slot.parameter.const
        ),
    )
    lengths = {buffer.name: buffer.width for buffer in interface.fixed_buffers} | {STATUS: 1}
    slot_data = {name: Buffers(np.zeros(0), length=length) for name, length in lengths.items()}
    slot_data |= {slot.name: identity for slot, identity in states.values()}
    spec = KernelSpec(source, interface.layout, slot_data, binding_id="", assigned_key=key)
    column_types = [field.type for field in fields]
    result_type = None if result_field is None else result_field.type
    return NativeFunction(translation, interface, spec, column_types, result_type)


def _create_interface(
    name: str,
    fields: Sequence[pa.Field],
    result_field: pa.Field | None,
    states: Sequence[Slot],
    is_strict: bool,
) -> KernelInterface:
    """Raises `ColumnError` for a type that is not modeled."""
    # Every column is nullable, so that one build serves all batches.
    columns = [
        describe_field(field.with_nullable(True), f"iodc_a{index}", allows_casts=True)
        for index, field in enumerate(fields)
    ]
    for slot in states:
        if slot.element not in STATE_KINDS:
            raise ColumnError(f"a state of {slot.element} is not supported")
        if slot.merge not in MERGES:
            raise ColumnError(f"the merge of state `{slot.name}` is not one of {', '.join(MERGES)}")
    if result_field is None:
        return KernelInterface(name, columns, None, states)
    result = describe_field(result_field.with_nullable(True), "iodc_result", is_strict=is_strict)
    return KernelInterface(name, columns, result)
