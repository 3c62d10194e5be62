"""Lowers a kernel's entry function, whose arguments come from the slots of a call frame."""

from collections.abc import Sequence

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.batch_loop import INITIAL_CAPACITY
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import c_types, calls, values
from iodc_spark.codegen.frontend.c.c_types import (
    VOID_POINTER,
    PointerType,
    UnsupportedConstructError,
)
from iodc_spark.codegen.frontend.c.context import LoweringContext, LValue, RValue
from iodc_spark.codegen.frontend.c.translation_unit import Node, format_location, load_unit
from iodc_spark.codegen.ir_builder import IRBuilder
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_number
from iodc_spark.model.layout import Form, Layout, ResumedSlot, Role, Slot, Specialization

_STORAGE_BY_ROLE = {
    Role.COLUMN: ir.Storage.COLUMN,
    Role.CONSTANT: ir.Storage.UNIFORM,
    Role.OUTPUT: ir.Storage.OUTPUT,
    Role.STATE: ir.Storage.STATE,
}


def lower_kernel(
    files: Sequence[str],
    layout: Layout,
    specialization: Specialization,
    is_gcc: bool,
    output_capacity: int = INITIAL_CAPACITY,
) -> ir.KernelFunction:
    """Returns the IR of the kernel in `files`, which are preprocessed, with the main file first.

    `output_capacity` is the number of elements that a record may write to a growing output.
    """
    unit, name = load_unit(files[0]), layout.entry_function
    function = unit.find_declaration(name)
    if not isinstance(function, c_ast.FuncDef):
        raise VectorizationError(f"{name}: the main file has no plain C definition of it")
    location = format_location(function)
    if unit.has_arithmetic_pragma:
        raise VectorizationError(
            f"{location}: a pragma may change how this file's arithmetic rounds"
        )
    context = LoweringContext(files, location, is_gcc)
    try:
        _lower_entry_function(context, function, layout, specialization, output_capacity)
    except UnsupportedConstructError as error:
        raise VectorizationError(f"{context.builder.location}: {error}") from None
    return context.builder.function


def _lower_entry_function(
    context: LoweringContext,
    function: Node,
    layout: Layout,
    specialization: Specialization,
    output_capacity: int,
) -> None:
    builder, binder = context.builder, _SlotBinder(context.builder, output_capacity)
    for slot in layout.slots:
        if not slot.returned and slot.role is not Role.SCRATCH:
            binder.bind_slot(slot, specialization.get(slot.name))
    if layout.nullable:
        builder.set_null_flag(False)
    args = [binder.arguments[parameter.name] for parameter in layout.signature.parameters]
    value, results = calls.inline_function(context, function, args), builder.function.results
    if layout.signature.returns:
        expr = values.convert_value(builder, value, c_types.ELEMENT_TYPES[layout.signature.returns])
        results[layout.slots[-1].name] = builder.emit_variable(expr, "result")
    for slot, output in binder.scalar_outputs:
        results[slot.name] = builder.emit_variable(values.read_value(output).expr, slot.name)
        if slot.form is Form.GROWING:
            length = build_cast(ir.U64, results[slot.name])
            exceeds_capacity = build_binary(">", length, ir.Const(ir.U64, output_capacity))
            builder.emit_statement(ir.If(exceeds_capacity, [ir.ScalarFallback()]))


class _SlotBinder:
    """Creates the kernel's `arguments`, by parameter name, from the slots of its layout."""

    def __init__(self, builder: IRBuilder, output_capacity: int) -> None:
        self._builder, self._output_capacity = builder, output_capacity
        self.arguments: dict[str, RValue] = {}
        # The locals that hold scalar outputs, and the lengths of growing outputs.
        self.scalar_outputs: list[tuple[Slot, LValue]] = []

    def bind_slot(self, slot: Slot, known_value: int | None) -> None:
        """Binds the parameters of `slot`. `known_value` is its specialized value or length."""
        if slot.form is Form.STRINGS:
            self.arguments[slot.name] = self._bind_strings(slot)
            return
        if slot.form is Form.APPENDED:
            raise UnsupportedConstructError("a nested result is appended one record at a time")
        scalar = c_types.ELEMENT_TYPES[slot.element]
        if not slot.parameter.pointer and known_value is not None and slot.role is Role.CONSTANT:
            value = RValue(build_number(scalar, known_value), scalar)
        elif not slot.parameter.pointer:
            value = RValue(self._create_input(slot, scalar), scalar)
        elif slot.form is Form.SCALAR and slot.role is Role.OUTPUT:
            is_resumed = isinstance(slot, ResumedSlot)
            initial = self._create_input(slot, scalar) if is_resumed else build_number(scalar, 0)
            value = self._create_scalar_output(slot, initial)
        else:
            value = self._bind_array(slot, scalar, known_value)
        self.arguments[slot.name] = value

    def _create_input(self, slot: Slot, scalar: ir.ScalarType) -> ir.Var:
        name = self._builder.create_name(slot.name + "_len" * slot.parameter.pointer)
        return self._builder.function.inputs.setdefault(slot.name, ir.Var(scalar, name))

    def _create_scalar_output(self, slot: Slot, initial: ir.Expr) -> RValue:
        output = values.declare_local(self._builder, slot.name, initial.type)
        self._builder.emit_store(output.expr, initial)
        self.scalar_outputs.append((slot, output))
        return RValue(output.expr, PointerType(initial.type))

    def _create_object(
        self, slot: Slot, storage: ir.Storage, size: int | None, element_size: int
    ) -> ir.MemoryObject:
        name, objects = self._builder.create_name(slot.name), self._builder.function.objects
        return objects.setdefault(
            slot.name, ir.MemoryObject(name, storage, size, element_size, name)
        )

    def _bind_array(self, slot: Slot, scalar: ir.ScalarType, known_length: int | None) -> RValue:
        count = {Form.SCALAR: 1, Form.GROWING: self._output_capacity}.get(slot.form, known_length)
        # The worker decides whether a length includes the terminator, so that size is unknown.
        size = None if count is None or slot.is_nul_terminated else count * scalar.size
        array = self._create_object(slot, _STORAGE_BY_ROLE[slot.role], size, scalar.size)
        if size is None and slot.role in (Role.CONSTANT, Role.OUTPUT):
            array.dynamic_size = ir.OpaqueExpr(ir.I64, f"{array.name}_size")
        if slot.length and slot.form is Form.GROWING:
            capacity_type = c_types.ELEMENT_TYPES[slot.length.element]
            capacity = build_number(capacity_type, self._output_capacity)
            self.arguments[slot.length.name] = self._create_scalar_output(slot, capacity)
        elif slot.length:
            # A row too long for 32 bits is not vectorized, and narrow lengths compare faster.
            length_type = ir.I32 if slot.role is Role.COLUMN else ir.I64
            length = (
                self._create_input(slot, length_type)
                if count is None
                else ir.Const(length_type, count)
            )
            self.arguments[slot.length.name] = RValue(length, length_type)
        return RValue(ir.Address(array), PointerType(scalar))

    def _bind_strings(self, slot: Slot) -> RValue:
        if slot.role is Role.OUTPUT:
            raise UnsupportedConstructError(
                f"the strings of `{slot.name}` are appended one record at a time"
            )
        storage = ir.Storage.EXTERNAL if slot.role is Role.COLUMN else ir.Storage.UNIFORM
        return RValue(ir.Address(self._create_object(slot, storage, None, 8)), VOID_POINTER)
