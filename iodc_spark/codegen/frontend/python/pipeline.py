"""Translates a Python function to C: lowering, simplification, inference, selection, emission."""

import decimal
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, MappingProxyType
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Constant, Operation, Value
from iodc_spark.codegen.frontend.python.constants import encode_value, join_constants
from iodc_spark.codegen.frontend.python.emitter import emit_function
from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError, UnsupportedPathError
from iodc_spark.codegen.frontend.python.function_key import find_code
from iodc_spark.codegen.frontend.python.inference import TypeInference
from iodc_spark.codegen.frontend.python.integer_widths import choose_integer_widths
from iodc_spark.codegen.frontend.python.library.decimals import is_default_context
from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError
from iodc_spark.codegen.frontend.python.lowering.context import Lowering
from iodc_spark.codegen.frontend.python.lowering.driver import lower_call
from iodc_spark.codegen.frontend.python.lowering.recursion import RecursionFound
from iodc_spark.codegen.frontend.python.rejection import reject_side_effects, reject_unless_useful
from iodc_spark.codegen.frontend.python.selection import TypedFunction, select_instructions
from iodc_spark.codegen.frontend.python.simplification import simplify_graph
from iodc_spark.codegen.frontend.python.snapshot import Snapshot
from iodc_spark.codegen.frontend.python.value_types import Type
from iodc_spark.model.udf_status import FallbackSite

_MAX_PATTERN_COUNT = 2048
_MAX_INSTRUCTION_COUNT = 20_000  # of the typed IR; a C compiler takes about a second for 3,000
_NO_KEYWORDS: Mapping[str, Any] = MappingProxyType({})
_LIBM_CALL = re.compile(r"\b(a?(?:sin|cos|tan)h?|atan2|exp(?:2|m1)?|log(?:2|10|1p)?|cbrt|erfc?)\(")


@dataclass
class Translation:
    """The C for one function object, with the constants that it must be given."""

    function: TypedFunction
    c_text: str
    sites: list[FallbackSite]
    snapshot: Snapshot
    literals: list[object]  # the numbers and strings that the function compares and computes with
    may_mutate_arguments: bool
    # The regular expressions that are compiled from run-time strings, by flags and then by text.
    _patterns: dict[int, dict[str, re.Pattern[str]]] = field(default_factory=dict)

    @property
    def result_type(self) -> Type:
        return self.function.result_type

    @property
    def imports(self) -> frozenset[str]:
        """The functions of libm that the C may call, which a compiler must not fold."""
        return frozenset(["pow", *_LIBM_CALL.findall(self.c_text)])

    def encode_constants(self) -> bytes:
        """Returns the argument of `py_open_context`."""
        return join_constants(self.list_encoded_constants())

    def list_encoded_constants(self) -> list[bytes]:
        encoded = [constant.encoded for constant in self.function.constants]
        return [encode_value(self._patterns), *encoded]

    def learn_patterns(self) -> bool:
        """Adds the patterns that the interpreter has compiled. Returns whether any is new."""
        old_count = count = sum(map(len, self._patterns.values()))
        for (cls, text, flags), pattern in list(re._cache.items()):  # type: ignore[attr-defined]
            is_new = cls is str and text not in self._patterns.get(flags, ())
            if is_new and count < _MAX_PATTERN_COUNT:
                with suppress(UnsupportedConstantError):
                    encode_value((text, pattern))
                    self._patterns.setdefault(int(flags), {})[text] = pattern
                    count += 1
        return count > old_count


def translate_function(
    function: Callable[..., object],
    arguments: Sequence[Type],
    keywords: Mapping[str, Type] = _NO_KEYWORDS,
    bound: Mapping[str, object] = _NO_KEYWORDS,
) -> Translation:
    """Returns C for a call with `arguments` and `keywords` of these types, and the `bound` values.

    Raises `UnsupportedFunctionError` if the function must stay in the interpreter.
    """
    first_site = locate_function(function)
    try:
        lowering = _lower_function(function, arguments, keywords, bound)
        inference = _infer_types(lowering)
        typed = select_instructions(inference)
    except RecursionError:
        raise UnsupportedFunctionError("it is nested too deeply", first_site) from None
    except UnsupportedPathError as error:
        raise UnsupportedFunctionError(f"{error.operation} is not supported", first_site) from None
    sites = list(lowering.sites)
    if sum(len(block.body) for block in typed.blocks) > _MAX_INSTRUCTION_COUNT:
        raise UnsupportedFunctionError("its translation is too long to compile", first_site)
    literals = [
        argument.value
        for operation in inference.operations
        for argument in operation.arguments
        if isinstance(argument, Constant) and type(argument.value) in (int, float, str)
    ]
    reject_side_effects(inference, sites)
    is_mutating = _may_mutate_arguments(inference, [*arguments, *keywords.values()])
    reject_unless_useful(lowering, inference, sites)
    return Translation(
        typed, emit_function(typed, sites), sites, lowering.capture.snapshot, literals, is_mutating
    )


def locate_function(function: Any) -> FallbackSite:
    code = find_code(function)
    file, line = (code.co_filename, code.co_firstlineno) if code else ("<built-in>", 0)
    return FallbackSite(file, line, "the function")


def _lower_function(
    function: Callable[..., object],
    arguments: Sequence[Type],
    keywords: Mapping[str, Type],
    bound: Mapping[str, object],
) -> Lowering:
    recursive_codes: list[CodeType] = []
    while True:
        lowering = Lowering(locate_function(function), recursive_codes)
        convert = lowering.capture.convert_object
        positional = list(map(Value, arguments))
        named = {name: Value(value_type) for name, value_type in keywords.items()}
        lowering.entry.parameters = [*positional, *named.values()]
        constants = {name: convert(value) for name, value in bound.items()}
        try:
            lower_call(lowering, convert(function), positional, constants | named)
        except RecursionFound as found:
            recursive_codes.append(found.code)
        else:
            return lowering


def _infer_types(lowering: Lowering) -> TypeInference:
    """Returns the final types, after the optimizations that need types have run."""
    run_inference = partial(TypeInference, lowering.entry, lowering.exception_classes)
    simplify_graph(lowering.entry)
    inference = run_inference()

    def may_share(operation: Operation) -> bool:
        cells = vt.list_reachable_cells(operation.result.type)
        return operation in inference.operations and cells.isdisjoint(inference.heap.mutated_cells)

    if simplify_graph(lowering.entry, may_share):
        inference = run_inference()
    if choose_integer_widths(inference):
        inference = run_inference()
    masks = (operation.result.type.mask for operation in inference.operations)
    has_decimals = any(mask & vt.get_mask("decimal") for mask in masks)
    if has_decimals and not lowering.capture.snapshot.record_binding(_has_default_context, bool):
        raise UnsupportedPathError("a decimal context other than the default")
    return inference


def _may_mutate_arguments(inference: TypeInference, types: Sequence[Type]) -> bool:
    joined = vt.join_types(types)
    cells, mutated_cells = vt.list_reachable_cells(joined), inference.heap.mutated_cells
    # The arrays of a vector have no cell in its type, so any array that changes may be one.
    masks = [joined.mask, *(cell.item.mask | cell.value.mask for cell in cells)]
    has_vectors = any(mask & vt.get_mask("dense_vector sparse_vector") for mask in masks)
    changes_arrays = any(cell.mask & vt.get_mask("ndarray") for cell in mutated_cells)
    return not cells.isdisjoint(mutated_cells) or (has_vectors and changes_arrays)


def _has_default_context() -> bool:
    return is_default_context(decimal.getcontext())
