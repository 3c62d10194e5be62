"""The reference tier: calls a function on Arrow rows as Spark's Arrow-optimized UDFs do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.tracebacks import mark_call_loop
lazy from iodc_spark.model.kernel_spec import Array


@dataclass(frozen=True, eq=False)
class Conversions:
    """Spark's own conversions for one UDF, which the `spark` package supplies.

    Attributes:
        fields: the Arrow fields of the columns, with their user-defined types marked.
        result_field: the same for the result. None in a reduce.
        input_types: the SQL types of the columns, as the log shows them.
        read_columns: returns the Python values of each column.
        convert_result: prepares one result for `pyarrow.array`. None if it needs no change.
        wrap_stop_iteration: a decorator that turns StopIteration into Spark's error.
        is_cast_safe: whether a cast of the results rejects a loss of information.
        batch_row_count: the size of Spark's batches, within which results are converted together.
        unsupported_reason: if not empty, why native code cannot reproduce these conversions.
        is_strict: whether native code may return only values that need no coercion.
    """

    fields: Sequence[pa.Field]
    result_field: pa.Field | None
    input_types: str
    read_columns: Callable[[Sequence[pa.Array]], list[list[Any]]]
    convert_result: Callable[[Any], Any] | None
    wrap_stop_iteration: Callable[[Callable[..., Any]], Callable[..., Any]]
    is_cast_safe: bool
    batch_row_count: int
    unsupported_reason: str = ""
    is_strict: bool = False

    @cached_property
    def schema_id(self) -> bytes:
        """Identifies the exact Arrow types, of which several may have the same `input_types`."""
        fields = [*self.fields, *filter(None, [self.result_field])]
        return bytes(pa.schema(fields).serialize())


class Interpreter:
    """Runs one function in CPython. An exception of the function propagates unchanged."""

    def __init__(self, spec: UdfSpec, conversions: Conversions) -> None:
        self.conversions, self._keywords = conversions, spec.keywords
        self._function = partial(spec.function, **spec.bound) if spec.bound else spec.function
        self._call_rows = conversions.wrap_stop_iteration(_call_rows)
        self.result_type = conversions.result_field and conversions.result_field.type

    def evaluate_rows(self, columns: Sequence[pa.Array]) -> list[Any]:
        """Returns the function's result for each row, in order."""
        return self.evaluate_values(self.conversions.read_columns(columns))

    def evaluate_values(self, values: list[list[Any]]) -> list[Any]:
        """The same for columns of Python values."""
        results: list[Any] = self._call_rows(self._function, values, self._keywords)
        return results

    def evaluate_without_arguments(self, row_count: int) -> list[Any]:
        function = self._function
        results: list[Any] = self._call_rows(lambda _: function(), [range(row_count)], ())
        return results

    def reduce_rows(
        self, columns: Sequence[pa.Array], states: Mapping[str, Array], groups: Array | None
    ) -> None:
        """Calls the function on each row, with the states that `groups` selects."""
        values: list[Any] = self.conversions.read_columns(columns)
        function, keywords = self._function, self._keywords
        if groups is None:
            function = partial(function, **{name: state[0] for name, state in states.items()})
        else:
            indexes = groups.tolist()
            values += (map(state.__getitem__, indexes) for state in states.values())
            keywords += tuple(states)
        self._call_rows(function, values, keywords)

    def convert_results(self, results: list[Any]) -> list[Any]:
        """Returns `results` as `create_array` takes them."""
        convert = self.conversions.convert_result
        return results if convert is None else [convert(result) for result in results]

    def create_array(self, converted: list[Any]) -> pa.Array:
        """Returns the result column of one whole batch."""
        try:
            return pa.array(converted, self.result_type)
        except pa.ArrowInvalid:
            return pa.array(converted).cast(self.result_type, self.conversions.is_cast_safe)

    def try_create_array(self, converted: list[Any]) -> pa.Array | None:
        """Returns the results of some rows, or None if they would depend on the other rows."""
        try:
            return pa.array(converted, self.result_type)
        except pa.ArrowInvalid:
            return None


@mark_call_loop
def _call_rows(
    function: Callable[..., Any], columns: list[Any], keywords: tuple[str, ...]
) -> list[Any]:
    # `map` would be faster, but it ends silently if the function raises StopIteration.
    if keywords:
        count = len(columns) - len(keywords)
        return [
            function(*row[:count], **dict(zip(keywords, row[count:])))  # noqa: B905 - it is hot
            for row in zip(*columns, strict=True)
        ]
    if len(columns) == 1:
        return [function(value) for value in columns[0]]
    return [function(*row) for row in zip(*columns, strict=True)]
