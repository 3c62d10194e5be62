"""Emits an adapter's prototype, its call of the kernel, and the memory of the kernel's outputs."""

from textwrap import indent

from iodc_spark.codegen.adapter.arguments import ArgumentEmitter
from iodc_spark.codegen.adapter.context import AdapterContext, format_type
from iodc_spark.codegen.adapter.results import ResultEmitter
from iodc_spark.model.layout import Form, Layout, Parameter, Slot
from iodc_spark.model.value_tree import Part, Value

_RESULT = "iodc_result"


class AdapterFunction:
    """The adapter of one layout. All its names start with `iodc_`, so none hides the user's."""

    def __init__(self, layout: Layout, is_cxx: bool, is_for_lanes: bool) -> None:
        self._layout, self._signature = layout, layout.declared.signature
        self._context = context = AdapterContext(layout, is_cxx, is_for_lanes)
        # The adapter's own parameters, by their names in `layout.signature`.
        self._flat_names = {slot.name: context.get_argument(slot.name) for slot in layout.slots}
        for slot in layout.slots:
            if slot.length:
                self._flat_names[slot.length.name] = f"{self._flat_names[slot.name]}_len"
        # By the name of a kernel's parameter: what is passed, and where a result is found.
        self._arguments = dict(self._flat_names)
        self._lvalues: dict[str, str] = {}

    def emit_definition(self) -> str:
        context, layout = self._context, self._layout
        growing_slots = [slot for slot in layout.slots if slot.form is Form.GROWING]
        lengths = [f"{context.get_argument(slot.name)}_len" for slot in growing_slots]
        context.declarations += [f"const int64_t {name}_capacity = *{name};" for name in lengths]
        for slot, root in zip(layout.declared.slots, layout.values.roots, strict=True):
            for value in (root, *root.companions):
                if slot.returned:
                    self._lvalues[value.name] = _RESULT
                elif not value.is_direct:
                    (self._pass_output if value.is_result else self._pass_input)(slot, value)
        self._emit_call()
        return_statement = f"return {_RESULT};" if layout.signature.returns else "return;"
        for name in lengths:  # the batch loop then calls again, with more capacity
            context.emit_line(
                f"if ((uint64_t)*{name} > (uint64_t){name}_capacity) {return_statement}"
            )
        if layout.nullable and any(slot.form is Form.APPENDED for slot in layout.slots):
            # A null result may hold invalid pointers.
            is_null = "iodc_frame_->nulls[iodc_frame_->row]"
            context.emit_line(f"if ({is_null}) {return_statement}")
        for root in layout.values.results:
            ResultEmitter(context).emit_member(root, self._lvalues.__getitem__)
            if root.is_growing and not root.is_direct:
                context.emit_line(
                    f"*{context.get_argument(root.get_slot_name(Part.CAPACITY))}_len = 0;"
                )
        context.emit_line(return_statement)
        parameters = ", ".join(
            f"{format_type(each.c_type)} {self._flat_names[each.name]}"
            for each in layout.signature.parameters
        )
        return_type = format_type(layout.signature.returns or "void")
        body = indent("\n".join(context.declarations + context.statements), "    ")
        return (
            f"\nstatic inline {return_type} {layout.entry_function}({parameters}) {{\n{body}\n}}\n"
        )

    def _declare_local(self, parameter: Parameter, name: str) -> str:
        c_type = format_type(parameter.c_type)
        self._context.declarations.append(
            f"__typeof__({c_type}) {name};" if parameter.extent else f"{c_type} {name};"
        )
        self._arguments[parameter.name] = self._lvalues[parameter.name] = name
        return name

    def _pass_input(self, slot: Slot, value: Value) -> None:
        target, length_target = self._declare_local(value.parameter, f"{value.path}_argument"), ""
        if slot.length and value.name == slot.name:
            length_target = self._declare_local(slot.length, f"{value.path}_length")
        ArgumentEmitter(self._context).emit_value(value, target, length_target)

    def _pass_output(self, slot: Slot, value: Value) -> None:
        context, is_companion = self._context, value.name != slot.name
        count = str(slot.parameter.extent or 1)
        if value.is_growing:
            assert value.length
            length = self._flat_names[value.length.name]
            count, self._lvalues[value.length.name] = f"{length}_capacity", f"*{length}"
        elif slot.length:
            self._arguments[slot.length.name] = count
        if value.parameter.pointer and (value.is_growing or value.parameter.extent):
            address = context.declare_scratch(value, count)
            self._lvalues[value.name], size = address, f"{count} * sizeof *{address}"
        else:
            local = self._declare_local(value.parameter, f"{value.path}_output")
            address, size = f"&{local}", f"sizeof {local}"
        self._arguments[value.name] = address
        if is_companion or not value.is_growing:
            context.emit_line(f"__builtin_memset((void *){address}, 0, {size});")

    def _emit_call(self) -> None:
        context, signature = self._context, self._signature
        arguments = []
        for parameter in signature.parameters:
            argument = self._arguments[parameter.name]
            if parameter.pointer:
                argument = f"IODC_POINTER({argument})" if context.is_cxx else f"(void *){argument}"
            elif context.is_cxx and not parameter.members:
                argument = f"IODC_VALUE({argument})"
            arguments.append(argument)
        call = f"{signature.function}({', '.join(arguments)})"
        if not signature.returns:
            context.emit_line(f"{call};")
            return
        c_type = format_type(signature.returns)
        is_struct = signature.result and signature.result.members and not signature.result.pointer
        context.emit_line(f"{c_type} {_RESULT} = {call if is_struct else f'({c_type}){call}'};")
