"""Builds the typed IR: each operation becomes tests of kinds, conversions and calls of entries."""

import inspect
from collections import Counter
from dataclasses import dataclass
from typing import Any

from iodc_spark.codegen.frontend.python import cfg, conversions
from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import (
    Block,
    Constant,
    Instruction,
    Operation,
    Register,
    Value,
)
from iodc_spark.codegen.frontend.python.constant_types import infer_constant_type
from iodc_spark.codegen.frontend.python.constants import encode_value
from iodc_spark.codegen.frontend.python.entry_calls import format_call, get_representation
from iodc_spark.codegen.frontend.python.inference import TypeInference
from iodc_spark.codegen.frontend.python.library.registry import Entry
from iodc_spark.codegen.frontend.python.overloads import Case, Overload
from iodc_spark.codegen.frontend.python.value_types import Representation, Type
from iodc_spark.model.udf_status import RowStatus

TypedBlock = Block[Instruction]
_BOXED = Representation.BOXED
_SIGN_CHANGES = {(Representation.UINT, Representation.INT)} | {
    (source, Representation.UINT) for source in (Representation.INT, Representation.SCALAR, _BOXED)
}


@dataclass
class TypedFunction:
    """The typed IR. The parameters of its first block are boxed."""

    blocks: list[TypedBlock]  # in reverse postorder
    result_type: Type
    constants: list[Constant]  # the values of `cx->constants`, from index 1


def select_instructions(inference: TypeInference) -> TypedFunction:
    return _Selector(inference).build_function()


class _Selector:
    def __init__(self, inference: TypeInference) -> None:
        self._inference = inference
        self._blocks = {block: TypedBlock() for block in inference.blocks}
        self._registers: dict[Value, Register] = {}
        self._constants: list[Constant] = []
        self._entry = self._block = TypedBlock()
        self._site = 0
        self._result_type = Type()

    def build_function(self) -> TypedFunction:
        first = self._inference.blocks[0]
        self._entry.parameters = [Register(_BOXED, each.type) for each in first.parameters]
        arguments = [self._convert_to_type(each, each.type) for each in self._entry.parameters]
        self._entry.terminator = cfg.Jump(self._blocks[first], arguments)
        for block, typed in self._blocks.items():
            typed.parameters = [Register(p.type.representation, p.type) for p in block.parameters]
            self._registers.update(zip(block.parameters, typed.parameters, strict=True))
        for block, self._block in self._blocks.items():  # noqa: B020
            if all(map(self._select_operation, block.body)):
                self._select_terminator(block)
        return TypedFunction(_merge_blocks(self._entry), self._result_type, self._constants)

    def _emit_expression(
        self,
        representation: Representation,
        value_type: Type,
        template: str,
        *operands: Register,
        entry: Entry | None = None,
    ) -> Register:
        result = Register(representation, value_type)
        self._block.body.append(Instruction(result, template, operands, self._site, entry=entry))
        return result

    def _emit_check(self, condition: str, status: RowStatus, *operands: Register) -> None:
        self._block.body.append(Instruction(None, condition, operands, self._site, status))

    def _fork_if(self, condition: Register) -> TypedBlock:
        """Continues where `condition` is true, and returns the block where it is false."""
        branch = cfg.Branch(condition, TypedBlock(), TypedBlock())
        self._block.terminator, self._block = branch, branch.if_true
        return branch.if_false

    def _emit_condition(
        self, template: str, *operands: Register, entry: Entry | None = None
    ) -> Register:
        return self._emit_expression(
            Representation.BOOL, Type(vt.BOOL), template, *operands, entry=entry
        )

    def _get_register(self, value: Value) -> Register:
        if value not in self._registers:
            assert isinstance(value, Constant)
            self._registers[value] = self._load_constant(value)
        return self._registers[value]

    def _load_constant(self, constant: Constant) -> Register:
        value_type = constant.type if constant.type.mask else infer_constant_type(constant)
        representation = value_type.representation
        is_literal = not constant.is_bound or constant.value is None
        if is_literal and (text := conversions.format_literal(constant.value, representation)):
            return Register(representation, value_type, text, constant.value)
        if representation is Representation.UINT:  # as an int with the same bits
            constant = Constant(value=constant.value - 2**64)
        constant.encoded = constant.encoded or encode_value(constant.value)
        self._constants.append(constant)
        boxed = Register(
            _BOXED, value_type, f"cx->constants[{len(self._constants)}]", constant.value
        )
        if representation is _BOXED:
            return boxed
        # Loaded once, since a C compiler cannot tell that no store changes it.
        template = conversions.format_conversion(_BOXED, value_type.mask, representation)
        result = Register(representation, value_type)
        self._entry.body.append(Instruction(result, template, (boxed,), 0))
        return result

    def _convert_register(
        self, register: Register, value_type: Type, target: Representation
    ) -> Register:
        """Returns `register`, which is known to have `value_type`, in another representation."""
        source = register.representation
        if source is target:
            return register
        if source is Representation.CHAR and register.literal:
            text = conversions.format_string_literal(chr(int(register.literal)))
            return Register(target, Type(vt.STR), text, register.constant)
        template = conversions.format_conversion(source, value_type.mask, target)
        result = self._emit_expression(target, value_type, template, register)
        if (source, target) in _SIGN_CHANGES:
            self._emit_check("(int64_t){0} < 0", RowStatus.OVERFLOW, result)
        return result

    def _convert_to_type(self, register: Register, value_type: Type) -> Register:
        return self._convert_register(register, value_type, value_type.representation)

    def _format_test(self, index: int, register: Register, mask: int) -> str:
        return conversions.format_kind_test(f"{{{index}}}", register.representation, mask)

    def _select_operation(self, operation: Operation) -> bool:
        """Emits `operation`. Returns whether the block continues after it."""
        self._site = operation.site
        types, dispatch, case_types = self._inference.operations[operation]
        registers = list(map(self._get_register, operation.arguments))
        if operation.name == "has_kind":
            matched = types[0].mask & operation.detail
            is_known = matched in (0, types[0].mask)
            test = (
                str(bool(matched)).lower()
                if is_known
                else self._format_test(0, registers[0], matched)
            )
            self._registers[operation.result] = self._emit_condition(test, registers[0])
            return True
        if operation.name in ("save", "restore"):
            self._select_stack_access(operation, registers, types)
            return bool(operation.result.type.mask)
        result_type, exits = operation.result.type, list[tuple[TypedBlock, Register]]()
        for case, case_type in zip(
            dispatch.cases, [*case_types, *[Type()] * len(dispatch.cases)], strict=False
        ):
            tests = [
                self._format_test(i, registers[i], mask)
                for i, mask in enumerate(case.tests)
                if mask
            ]
            otherwise = (
                self._fork_if(self._emit_condition(" & ".join(tests), *registers))
                if tests
                else None
            )
            if result := self._select_case(operation, case, case_type, registers, types):
                result = self._convert_register(result, case_type, result_type.representation)
                exits.append((self._block, result))
            if otherwise is None:
                break
            self._block = otherwise
        else:
            self._block.terminator = cfg.Fallback(RowStatus.UNSUPPORTED, self._site)
        if len(exits) == 1:
            self._block, self._registers[operation.result] = exits[0]
        elif exits:
            self._block = TypedBlock([Register(result_type.representation, result_type)])
            self._registers[operation.result] = self._block.parameters[0]
            for block, result in exits:
                block.terminator = cfg.Jump(self._block, [result])
        return bool(exits)

    def _select_stack_access(
        self, operation: Operation, registers: list[Register], types: list[Type]
    ) -> None:
        value_type = operation.result.type
        representation = value_type.representation
        if registers:
            operands = (self._convert_register(registers[0], types[0], representation),)
            template = f"PY_SAVE(cx, {representation.value}, {{0}})"
            self._block.body.append(Instruction(None, template, operands, self._site))
        elif value_type.mask:
            template = f"PY_RESTORE({representation.value})"
            self._registers[operation.result] = self._emit_expression(
                representation, value_type, template
            )
        else:  # no row reaches the call
            self._block.terminator = cfg.Fallback(RowStatus.UNSUPPORTED, self._site)

    def _raise_exception(self, operation: Operation, exception: str = "") -> None:
        """Ends the block with a jump to the handler. Without `exception`, it is already set."""
        if operation.handler is None:
            self._block.terminator = cfg.Fallback(RowStatus.EXCEPTION, self._site)
            return
        if exception:
            self._block.body.append(Instruction(None, f"py_raise(cx, {exception})", (), self._site))
        self._block.terminator = cfg.Jump(self._blocks[operation.handler], [])

    def _raise_if(self, condition: Register, operation: Operation, exception: str = "") -> None:
        otherwise = self._fork_if(condition)
        self._raise_exception(operation, exception)
        self._block = otherwise

    def _select_case(
        self,
        operation: Operation,
        case: Case,
        result_type: Type,
        registers: list[Register],
        types: list[Type],
    ) -> Register | None:
        """Emits one case. Returns its result, or None if it has ended the block."""
        if case.overload is None:
            self._raise_exception(operation, case.exception)
            return None
        entry, signature = case.overload.entry, case.overload.entry.signature
        arguments = list(
            zip(registers, map(Type.narrow_kinds, types, case.masks, strict=True), strict=True)
        )
        operands = (
            self._pass_arguments(case.overload, arguments)
            if case.overload.slots or not arguments
            else ()
        )
        names = [f"{{{index}}}" for index in range(len(signature.python.parameters))]
        checks, template = format_call(entry, names, escapes_braces=True)
        for condition, outcome in checks.items():
            if status := RowStatus.__members__.get(outcome.removeprefix("PY_FALLBACK_")):
                self._block.body.append(
                    Instruction(None, condition, operands, self._site, status, entry)
                )
            else:
                self._raise_if(
                    self._emit_condition(condition, *operands, entry=entry), operation, outcome
                )
        if signature.returns_void:
            result = self._load_constant(Constant(value=None))
            if template != "(void)0":
                self._block.body.append(
                    Instruction(None, template, operands, self._site, entry=entry)
                )
        else:
            representation = signature.result.representation
            result = self._emit_expression(
                representation, result_type, template, *operands, entry=entry
            )
        if entry.raises:
            self._raise_if(self._emit_condition("cx->exception != 0"), operation)
        if not result_type.mask:
            self._block.terminator = cfg.Fallback(RowStatus.UNSUPPORTED, self._site)
            return None
        if result.representation is _BOXED and signature.result.mask & ~result_type.mask:
            # The type of a container's contents is only a prediction.
            test = self._format_test(0, result, result_type.mask)
            self._emit_check(f"!{test}", RowStatus.UNSUPPORTED, result)
        return result

    def _pass_arguments(
        self, overload: Overload, arguments: list[tuple[Register, Type]]
    ) -> tuple[Register, ...]:
        """Returns a value for each parameter of the entry."""
        operands = []
        for name, parameter in overload.entry.signature.python.parameters.items():
            slot: Any = overload.slots.get(name)
            if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
                operand = self._pack_tuple([arguments[index] for index in slot or ()])
            elif parameter.kind is inspect.Parameter.VAR_KEYWORD:
                parts: list[tuple[Register, Type]] = []
                for key, index in (slot or {}).items():
                    parts += self._create_literal(key), arguments[index]
                template = "py_build_dict(cx, {0})"
                operand = self._emit_expression(
                    _BOXED, Type(vt.get_mask("dict")), template, self._pack_tuple(parts)
                )
            else:
                register, value_type = (
                    self._create_literal(parameter.default) if slot is None else arguments[slot]
                )
                operand = self._convert_register(
                    register, value_type, get_representation(parameter)
                )
            operands.append(operand)
        return tuple(operands)

    def _create_literal(self, value: object) -> tuple[Register, Type]:
        register = self._load_constant(Constant(value=value))
        return register, register.type

    def _pack_tuple(self, items: list[tuple[Register, Type]]) -> Register:
        operands = [self._convert_register(*item, _BOXED) for item in items]
        names = ", ".join(f"{{{index}}}" for index in range(len(items)))
        array = f"(py_value[]){{{{{names}}}}}" if items else "NULL"
        template = f"py_pack_tuple(cx, {len(items)}, {array})"
        return self._emit_expression(_BOXED, Type(vt.get_mask("tuple")), template, *operands)

    def _select_terminator(self, block: Block[Operation]) -> None:
        types, terminator = self._inference.terminator_types[block], block.terminator
        registers = list(map(self._get_register, cfg.list_terminator_operands(terminator)))
        match terminator:
            case cfg.Jump(target):
                targets = [each.representation for each in self._blocks[target].parameters]
                arguments = list(
                    map(self._convert_register, registers, types, targets, strict=True)
                )
                terminator = cfg.Jump(self._blocks[target], arguments)
            case cfg.Branch(_, if_true, if_false):
                outcomes = self._inference.branch_outcomes[block]
                targets = [self._blocks[if_true if each else if_false] for each in sorted(outcomes)]
                if len(targets) == 2:
                    condition = self._convert_register(registers[0], types[0], Representation.BOOL)
                    terminator = cfg.Branch(condition, targets[1], targets[0])
                else:
                    fallback = cfg.Fallback(RowStatus.UNSUPPORTED, self._site)
                    terminator = cfg.Jump(targets[0], []) if targets else fallback
            case cfg.Return():
                result_type = Type(vt.box_mask(types[0].mask), types[0].cells)
                result = self._convert_register(registers[0], types[0], _BOXED)
                if invalid_mask := result_type.mask & ~vt.OBJECTS:
                    self._emit_check(
                        self._format_test(0, result, invalid_mask), RowStatus.RESULT, result
                    )
                self._result_type = self._result_type.join_type(
                    result_type.narrow_kinds(vt.OBJECTS)
                )
                terminator = cfg.Return(result)
        self._block.terminator = terminator


def _merge_blocks(entry: TypedBlock) -> list[TypedBlock]:
    """Turns a branch to a fallback into a check, and joins blocks that always run in sequence."""
    blocks = cfg.list_blocks(entry)
    counts = Counter(successor for block in blocks for successor in block.list_successors())
    for block in reversed(blocks):
        if isinstance(branch := block.terminator, cfg.Branch):
            sides = (
                ("{0}", branch.if_true, branch.if_false),
                ("!{0}", branch.if_false, branch.if_true),
            )
            for template, side, other in sides:
                if not side.body and isinstance(fallback := side.terminator, cfg.Fallback):
                    operands = (branch.condition,)
                    block.body.append(
                        Instruction(None, template, operands, fallback.site, fallback.status)
                    )
                    block.terminator = cfg.Jump(other, [])
                    break
        if isinstance(jump := block.terminator, cfg.Jump) and counts[jump.target] == 1:
            for parameter, argument in zip(jump.target.parameters, jump.arguments, strict=True):
                block.body.append(Instruction(parameter, "{0}", (argument,), 0))
            block.body += jump.target.body
            block.terminator = jump.target.terminator
    return cfg.list_blocks(entry)
