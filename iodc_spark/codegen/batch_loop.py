"""Emits a kernel's translation unit: the user's source, the batch loop and the state merge."""

from collections.abc import Sequence
from textwrap import indent

from iodc_spark.model.layout import (
    MERGES,
    STRINGS,
    Form,
    Layout,
    ResumedSlot,
    Role,
    Slot,
    Specialization,
)

_UNIT_TEMPLATE = """\
#include <iodc_unit.h>
{prelude}#include "{main_file}"

{scalar_loop}
{simd_loop}
IODC_EXPORT void iodc_batch(iodc_frame *frame, int64_t begin, int64_t end) {{
    iodc_current_frame = frame;
    IODC_CATCH_EXCEPTIONS(IODC_RUN({entry_loop}, frame, begin, end));
}}
{merge}"""

# The capacity, in elements, of a growing output in the first call for each record.
INITIAL_CAPACITY = 256
_MAX_RETRIES = 40

_MERGE_STATEMENTS = {
    "sum": "iodc_into[i] += iodc_from[i];",
    # As in Spark, NaN is greater than every number.
    "min": "if (iodc_from[i] < iodc_into[i] || iodc_into[i] != iodc_into[i])"
    " iodc_into[i] = iodc_from[i];",
    "max": "if (iodc_from[i] > iodc_into[i] || iodc_from[i] != iodc_from[i])"
    " iodc_into[i] = iodc_from[i];",
}


def emit_unit(
    layout: Layout,
    main_file: str,
    specialization: Specialization | None,
    prelude: str = "",
    simd_loop: str = "",
    defines_scalar_loop: bool = False,
    adapter: str = "",
    calls_allocate: bool = False,
    sorts_rows: bool = False,
    has_profile: bool = False,
) -> str:
    """Returns the C text to compile. `specialization` is None for an unspecialized build.

    `simd_loop`, if given, defines `iodc_simd_loop`, which runs in place of `iodc_scalar_loop`.
    With `defines_scalar_loop`, the latter is in `main_file`. `adapter` defines the layout's entry
    function, unless that is the kernel. With `sorts_rows`, the scalar loop runs rows of equal
    length consecutively, so that branches on a length are predicted.
    """
    scalar_loop = adapter
    if not defines_scalar_loop:
        sort_columns = layout.get_sort_columns(specialization or {}) if sorts_rows else []
        scalar_loop += "#include <iodc_row_order.h>\n" if sort_columns else ""
        scalar_loop += _get_loop_attribute(specialization is not None, bool(simd_loop), has_profile)
        scalar_loop += _emit_scalar_loop(layout, specialization, calls_allocate, sort_columns)
    return _UNIT_TEMPLATE.format(
        prelude=prelude,
        main_file=main_file,
        scalar_loop=scalar_loop,
        simd_loop=simd_loop,
        entry_loop="iodc_simd_loop" if simd_loop else "iodc_scalar_loop",
        merge=_emit_merge(layout) if layout.is_reduction else "",
    )


def get_c_type(slot: Slot) -> str:
    """Returns the element type of `slot`, spelled so that it needs no further header."""
    return {"bool": "iodc_bool", STRINGS: "char"}.get(slot.element, slot.element)


def format_integer_literal(value: int) -> str:
    """Returns `value` as a C constant that converts to any integer type that can hold it."""
    return str(value) if abs(value) < 2**31 else f"{value % 2**64:#x}u"


def _get_loop_attribute(is_specialized: bool, is_fallback: bool, has_profile: bool) -> str:
    """Returns the attribute of `iodc_scalar_loop`, with a trailing space, or "".

    Constants reach the inner loops only if the kernel's helpers are inlined too. In a SIMD build
    that copy would take a third of the compile time, for the few rows that fall back. A profile
    inlines the hot calls by itself, and compiles several times faster without the others.
    """
    if is_fallback:
        return "__attribute__((noinline, cold)) "
    return "__attribute__((flatten)) " if is_specialized and not has_profile else ""


def _emit_scalar_loop(
    layout: Layout,
    specialization: Specialization | None,
    calls_allocate: bool,
    sort_columns: Sequence[Slot],
) -> str:
    """Returns `iodc_scalar_loop`, which calls the kernel once per row."""
    bindings = [
        _SlotBinding(slot, index, (specialization or {}).get(slot.name))
        for index, slot in enumerate(layout.slots)
    ]
    setup = [*binding.setup for binding in bindings]
    before_call = [*binding.before_call for binding in bindings]
    arguments = {**binding.arguments for binding in bindings}
    call_arguments = [
        f"{'IODC_POINTER' if parameter.pointer else 'IODC_VALUE'}({arguments[parameter.name]})"
        for parameter in layout.signature.parameters
    ]
    call = f"{layout.entry_function}(\n" + indent(",\n".join(call_arguments), "    ") + ");"
    if layout.signature.returns:
        call = f"{arguments[layout.slots[-1].name]} = ({get_c_type(layout.slots[-1])}){call}"
    before_call.append(
        "iodc_frame_->row = iodc_row;"
        if layout.nullable
        else "IODC_BEGIN_ROW(iodc_frame_, iodc_row);"
    )
    if calls_allocate:
        before_call.append("iodc_free_allocations();")
    if layout.is_reduction:
        setup.append("const int64_t *iodc_groups = iodc_frame_->groups;")
        before_call.insert(0, "int64_t iodc_state_index = iodc_groups ? iodc_groups[iodc_row] : 0;")
    body = "\n".join([*before_call, call, *(*binding.after_call for binding in bindings)])
    if growing_outputs := [binding for binding in bindings if binding.slot.form is Form.GROWING]:
        body = _wrap_in_retry_loop(body, growing_outputs)
    loop = "for (int64_t iodc_row = iodc_begin; iodc_row < iodc_end; iodc_row++)"
    if sort_columns:
        column = f"iodc_slots + {layout.slots.index(sort_columns[0])}"
        loop = f"IODC_FOR_ROWS_BY_LENGTH(iodc_row, iodc_begin, iodc_end, {column})"
    return (
        "static void iodc_scalar_loop(iodc_frame *iodc_frame_, int64_t iodc_begin,"
        " int64_t iodc_end) {\n"
        "    iodc_slot *iodc_slots = iodc_frame_->slots;\n"
        + indent("\n".join(setup), "    ")
        + f"\n    {loop} {{\n"
        + indent(body, " " * 8)
        + "\n    }\n}\n"
    )


def _wrap_in_retry_loop(body: str, outputs: list[_SlotBinding]) -> str:
    """Returns C that reruns `body`, with cleared outputs, until each fits its capacity."""
    lengths = [f"int64_t {output.name}_required = {INITIAL_CAPACITY};" for output in outputs]
    fit_tests = [f"{output.name}_required <= {output.name}_capacity" for output in outputs]
    message = (
        f"an output still exceeds its capacity after {_MAX_RETRIES} retries;"
        " set its length parameter to the required length"
    )
    retry = [
        f"if ({' && '.join(fit_tests)}) break;",
        f'if (iodc_attempt == {_MAX_RETRIES}) iodc_fail("{message}");',
        "iodc_frame_->nulls[iodc_row] = 0;",
    ]
    loop_body = indent("\n".join([body, *retry]), "    ")
    return "\n".join([*lengths, "for (int iodc_attempt = 0;; iodc_attempt++) {", loop_body, "}"])


class _SlotBinding:
    """The C that passes one slot's data for the current row to the kernel.

    `specialized_value` is the constant's value or the array's length, if it is compiled in.
    """

    def __init__(self, slot: Slot, index: int, specialized_value: int | None) -> None:
        self.slot, self.index, self.specialized_value = slot, index, specialized_value
        self.name, self.c_slot = f"iodc_{index}_{slot.name}", f"iodc_slots[{index}]"
        self.c_type = get_c_type(slot)
        self.setup: list[str] = []  # runs once per batch
        self.before_call: list[str] = []
        self.after_call: list[str] = []
        value = length = ""  # for the slots that the adapter reaches through the frame
        if slot.form is Form.GROWING:
            value, length = self._bind_growing_output()
        elif slot.form is Form.STRINGS:
            value = self._bind_strings()
        elif slot.form is Form.APPENDED:
            self._track_appended_length()
        elif slot.role is Role.SCRATCH:
            self.setup.append(
                f"{self.c_slot}.length = 0;"
            )  # the adapter must build a constant again
        else:
            value, length = self._bind_scalar_or_array()
        self.arguments = {slot.name: value}  # C expressions, by parameter name
        if slot.length:
            self.arguments[slot.length.name] = length

    def _bind_scalar_or_array(self) -> tuple[str, str]:
        """Returns C for the argument, and for its length if it has one."""
        slot, name, c_slot, constant = self.slot, self.name, self.c_slot, self.specialized_value
        values = f"({self.c_type} *){c_slot}.values"
        if slot.role is Role.CONSTANT and slot.form is Form.SCALAR:
            value = f"*{values}" if constant is None else format_integer_literal(constant)
            self.setup.append(f"const {self.c_type} {name} = {value};")
            return name, ""
        self.setup.append(f"{self.c_type} *__restrict {name} = {values};")
        if slot.role is Role.COLUMN and slot.form is Form.ARRAY:
            self.setup.append(f"const int64_t *{name}_offsets = {c_slot}.offsets;")
            row_length = f"{name}_offsets[iodc_row + 1] - {name}_offsets[iodc_row]"
            length = row_length if constant is None else f"(int64_t){constant}"
            return f"{name} + {name}_offsets[iodc_row]", length
        if slot.role is Role.COLUMN or slot.returned:
            return f"{name}[iodc_row]", ""
        length, fixed_length = f"{name}_len", 1 if slot.form is Form.SCALAR else constant
        initializer = f"{c_slot}.length" if fixed_length is None else fixed_length
        self.setup.append(f"const int64_t {length} = {initializer};")
        if slot.role is Role.CONSTANT:
            return name, length
        if slot.role is Role.STATE:
            state = f"{name} + iodc_state_index * {length}"
            before, after = _format_overrun_check(self.index, name, state, length, "iodc_groups")
            self.before_call.append(before)
            self.after_call.append(after)
            return state, length
        if slot.name.startswith("iodc_"):  # of loop fission or the adapter, not of user code
            return f"{name} + iodc_row * {length}", length
        return self._bind_fixed_output(), length

    def _bind_fixed_output(self) -> str:
        """Returns a fixed output's scratch buffer, which is copied to the row after the call."""
        name, scratch = self.name, f"{self.name}_scratch"
        element = f"{name}[iodc_row * {name}_len + iodc_index]"
        initial = element if isinstance(self.slot, ResumedSlot) else "0"
        self.setup.append(
            f"{self.c_type} *{scratch} = ({self.c_type} *){self.c_slot}.scratch_end - {name}_len;"
        )
        self.before_call.append(f"IODC_FOR_EACH({name}_len, {scratch}[iodc_index] = {initial});")
        self.after_call.append(f"IODC_FOR_EACH({name}_len, {element} = {scratch}[iodc_index]);")
        return scratch

    def _bind_growing_output(self) -> tuple[str, str]:
        """Returns C for the output's scratch buffer, and for the pointer to its length."""
        assert self.slot.length
        name, c_slot, size = self.name, self.c_slot, f"(int64_t)sizeof({self.c_type})"
        required = f"{name}_required"
        self.before_call += [
            f"int64_t {name}_start = {c_slot}.offsets[iodc_row];",
            f"{self.c_type} *{name} = ({self.c_type} *)"
            f"iodc_get_scratch(iodc_frame_, &{c_slot}, {required} * {size});",
            # The capacity depends on the record alone, so results cannot depend on the batch.
            f"int64_t {name}_capacity = {required};",
            f"{self.slot.length.element} {name}_len = {name}_capacity;",
        ]
        self.after_call += [
            f"{required} = {name}_len;",
            f"if (iodc_frame_->nulls[iodc_row]) {required} = 0;",
            f"if ((uint64_t){required} > INT32_MAX)",
            f'    iodc_fail("{self.slot.length.name} was set below 0 or above 2147483647");',
            f"{c_slot}.offsets[iodc_row + 1] = {name}_start + {required};",
            f"if ({required} <= {name}_capacity)",
            f"    iodc_store_bytes(&{c_slot}, {name}_start * {size}, {name}, {required} * {size});",
        ]
        return name, f"&{name}_len"

    def _track_appended_length(self) -> None:
        """Makes the slot's `length` the index of the next element that the row appends."""
        c_slot = self.c_slot
        self.before_call.append(f"{c_slot}.length = {c_slot}.offsets[iodc_row];")
        self.after_call.append(f"{c_slot}.offsets[iodc_row + 1] = {c_slot}.length;")

    def _bind_strings(self) -> str:
        """Returns C for a pointer to the row's `iodc_strings`."""
        name, c_slot, offsets = self.name, self.c_slot, f"{self.c_slot}.offsets"
        if self.slot.role is Role.OUTPUT:
            self._track_appended_length()
            self.before_call.append(f"iodc_strings {name} = {{0, 0, 0, &{c_slot}}};")
        else:
            row = "iodc_row" if self.slot.role is Role.COLUMN else "0"
            self.before_call.append(
                f"iodc_strings {name} = {{{offsets}[{row} + 1] - {offsets}[{row}],"
                f" (const char *){c_slot}.values, {c_slot}.bounds + {offsets}[{row}], 0}};"
            )
        return f"&{name}"


def _format_overrun_check(
    slot_index: int, name: str, state: str, length: str, condition: str
) -> tuple[str, str]:
    """Returns C for before and after a call, which fails if the call wrote next to `state`."""
    size = f"sizeof *({state})"
    fingerprint = f"{condition} ? iodc_hash_neighbors({state}, {length} * {size}, {size}) : 0"
    return (
        f"uint64_t {name}_neighbors = {fingerprint};",
        f"if ({name}_neighbors != ({fingerprint}))\n"
        f"    iodc_report_overrun(iodc_current_frame, {slot_index});",
    )


def _emit_merge(layout: Layout) -> str:
    """Returns `iodc_merge`, which folds each state `row` into state `groups[row]`."""
    blocks = []
    for index, slot in enumerate(layout.slots):
        if slot.role is not Role.STATE:
            continue
        element_type, length = get_c_type(slot), f"frame->slots[{index}].length"
        if slot.merge in MERGES:
            merge = f"for (int64_t i = 0; i < {length}; i++)\n    {_MERGE_STATEMENTS[slot.merge]}"
        else:
            call = f"{slot.merge}(IODC_POINTER(iodc_into), IODC_POINTER(iodc_from), {length});"
            before, after = _format_overrun_check(index, "iodc_into", "iodc_into", length, "1")
            merge = f"{before}\n{call}\n{after}"
        states = f"({element_type} *)frame->slots[{index}].values"
        block = (
            f"{element_type} *iodc_into = {states} + frame->groups[row] * {length};\n"
            f"{element_type} *iodc_from = {states} + row * {length};\n{merge}"
        )
        blocks.append(f"{{\n{indent(block, '    ')}\n}}")
    return (
        "\nIODC_EXPORT void iodc_merge(iodc_frame *frame, int64_t begin, int64_t end) {\n"
        "    iodc_current_frame = frame;\n"
        "    for (int64_t row = begin; row < end; row++) {\n"
        "        if (frame->groups[row] == row) continue;\n"
        + indent("\n".join(blocks), " " * 8)
        + "\n    }\n}\n"
    )
