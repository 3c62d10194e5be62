"""Evaluates one instruction of the typed IR: a conversion, a test of kinds, or a library entry."""

import re
from collections.abc import Callable
from functools import cache, reduce

from iodc_spark.codegen.frontend.python import conversions
from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Instruction, Register
from iodc_spark.codegen.frontend.python.entry_calls import format_call
from iodc_spark.codegen.frontend.python.lanes import (
    dicts,  # noqa: F401 (it registers models, as `sorting` and `strings` do)
    numbers,
    sequences,
    sorting,  # noqa: F401
    strings,  # noqa: F401
    tables,
)
from iodc_spark.codegen.frontend.python.lanes.builder import FormBuilder
from iodc_spark.codegen.frontend.python.lanes.descriptions import Table
from iodc_spark.codegen.frontend.python.lanes.dispatch import find_model
from iodc_spark.codegen.frontend.python.lanes.values import (
    FALSE,
    INT64,
    INTEGERS,
    NONE,
    TUPLE,
    Atom,
    UnmodeledError,
    Value,
    create_bool,
    create_condition,
    create_int,
)
from iodc_spark.codegen.frontend.python.library.registry import Entry
from iodc_spark.codegen.frontend.python.value_types import Representation

CONSTANTS = "constants"  # the form's copy of `cx->constants`
_CONSTANT = re.compile(r"cx->constants\[(\d+)]")
_KIND_TEST = re.compile(r"\{(\d+)\}(?:\.tag ==|,) (?:PY_(\w+)|(0x\w+?)ull)")
_KIND_TEST_CONNECTIVES = re.compile(r"!?(py_is(_any)?|[()&| ])+")
_TAGS = {kind.upper(): 1 << tag for kind, tag in vt.TAGS.items()}
_PLAIN = {Representation.BOOL, Representation.INT, Representation.UINT, Representation.FLOAT}
_CALLEE = re.compile(r"(\w+)\(")
_VECTORIZABLE_CALL = re.compile(
    r"__builtin_(fabs|sqrt|inf|floor|copysign)|py_get_rounding_error|(?!py_|__|PY_)\w+"
)


def load_constant(builder: FormBuilder, register: Register, constants: list[Table]) -> Value:
    """Returns the value of a register that has a `literal`."""
    if not (match := _CONSTANT.fullmatch(register.literal)):
        return tables.create_literal(register.constant, register.literal)
    source = f"{CONSTANTS}[{match[1]}]"
    if register.type.mask == vt.UINT:
        return tables.load_unsigned(builder, source)
    return tables.load_constant(builder, constants[int(match[1]) - 1], source)


def evaluate_instruction(
    builder: FormBuilder, instruction: Instruction, read_register: Callable[[Register], Value]
) -> Value:
    if instruction.entry:
        return _evaluate_entry(builder, instruction, instruction.entry, read_register)
    value = _evaluate_template(builder, instruction, list(map(read_register, instruction.operands)))
    if instruction.status:
        builder.rerun_if(numbers.test_number(builder, value))
    return value


def _evaluate_template(
    builder: FormBuilder, instruction: Instruction, operands: list[Value]
) -> Value:
    template, result = instruction.template, instruction.result
    if template == "{0}":
        return operands[0]
    if result and len(operands) == 1:
        source = instruction.operands[0].representation
        if conversions.is_conversion(template, source, result.representation):
            return _convert_value(builder, operands[0], result)
    if template in ("true", "false", "cx->exception != 0"):  # a record that raises is rerun
        return tables.create_literal(template == "true", template)
    if template == "!{0}":
        return create_bool(builder.negate_condition(numbers.test_number(builder, operands[0])))
    if template == "(int64_t){0} < 0":  # after a change of signedness
        builder.require_range(operands[0]["integer"], 0, INT64[1])
        return create_bool(FALSE)
    if template.startswith("py_pack_tuple("):
        return Value(TUPLE, fields=tuple(operands))
    if not _KIND_TEST_CONNECTIVES.fullmatch(_KIND_TEST.sub("", template)):
        raise UnmodeledError
    masks: dict[int, int] = {}
    for index, kind, mask in _KIND_TEST.findall(template):
        masks[int(index)] = masks.get(int(index), 0) | (_TAGS[kind] if kind else int(mask, 16))
    tests = (builder.test_kind(operands[index], mask) for index, mask in masks.items())
    condition = reduce(builder.join_conditions, tests)
    return create_bool(builder.negate_condition(condition) if template[0] == "!" else condition)


def _convert_value(builder: FormBuilder, value: Value, result: Register) -> Value:
    value = value.narrow_kinds(vt.box_mask(result.type.mask))
    match result.representation:
        case Representation.BOOL:
            return create_bool(numbers.test_number(builder, value))
        case Representation.INT | Representation.UINT:
            return create_int(value["integer"])
        case Representation.FLOAT:
            return numbers.convert_to_float(builder, value)
    return value


@cache
def _list_checks(entry: Entry) -> dict[str, str]:
    """Returns the outcome of each of the entry's checks, by its template."""
    names = [f"{{{index}}}" for index in range(len(entry.signature.python.parameters))]
    return format_call(entry, names, escapes_braces=True)[0]


def _evaluate_entry(
    builder: FormBuilder,
    instruction: Instruction,
    entry: Entry,
    read_register: Callable[[Register], Value],
) -> Value:
    template, name = instruction.template, entry.signature.name
    operands = list(map(read_register, instruction.operands))
    for index, parameter in enumerate(entry.signature.python.parameters.values()):
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if instruction.operands[index].representation is Representation.BOXED and not is_variadic:
            mask = vt.box_mask(parameter.annotation.mask) | vt.UNBOUND * (parameter.default is ...)
            operands[index] = operands[index].narrow_kinds(
                mask | vt.NONE * (parameter.default is None)
            )
    if template.startswith("py_get_field("):
        return sequences.get_field(operands[0], template.split('"')[1])
    model, outcome = find_model(name, operands), _list_checks(entry).get(template)
    if model and outcome is None:
        return model(builder, *operands)
    # A model makes its entry's checks itself, except those for operands that are not supported.
    if model and (outcome != "PY_FALLBACK_UNSUPPORTED" or "py_" in template):
        return create_bool(FALSE)
    text = _format_template(instruction, operands)
    if outcome:
        builder.rerun_if(text)
        return create_bool(FALSE)
    match instruction.result and instruction.result.representation:
        case Representation.FLOAT:
            return builder.emit_float(text)
        case Representation.BOOL:
            return create_bool(create_condition(text))
        case Representation.INT:
            return create_int(builder.emit_integer(text, *INT64))
        case None if template == "(void)0":
            return NONE
    raise UnmodeledError


def _format_template(instruction: Instruction, operands: list[Value]) -> str:
    """Returns the scalar build's own expression, if it has only unboxed numbers and libm calls."""
    if not all(map(_VECTORIZABLE_CALL.fullmatch, _CALLEE.findall(instruction.template))):
        raise UnmodeledError
    texts = []
    for index, (register, value) in enumerate(zip(instruction.operands, operands, strict=True)):
        if register.representation in _PLAIN:
            atom: Atom = value["integer" if value.is_only(INTEGERS) else "real"]
            texts.append(f"({atom.format_as(register.representation.value)})")
        elif f"{{{index}}}" in instruction.template:
            raise UnmodeledError
        else:
            texts.append("")
    return f"({instruction.template.format(*texts)})"
