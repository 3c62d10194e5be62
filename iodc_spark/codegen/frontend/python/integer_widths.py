"""Keeps arithmetic native whose intermediate results exceed 64 bits, as those of hashes do.

If only the low 64 bits of a result can matter, as in `(h * p + c) & MASK`, it wraps. If it is
reduced at once, as in `a * b % m`, it is computed in 128 bits.
"""

from collections import defaultdict

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.capture import create_symbol
from iodc_spark.codegen.frontend.python.cfg import (
    Block,
    Constant,
    Jump,
    Operation,
    Value,
    list_terminator_operands,
)
from iodc_spark.codegen.frontend.python.inference import TypeInference

# None is included because it raises TypeError in any of these forms.
_SMALL_INTEGERS = vt.get_mask("None bool int")
_INTEGERS = _SMALL_INTEGERS | vt.UINT | vt.BIGINT
# The low bits of the result of each depend only on the low bits of the operands.
_WRAPPING_NAMES = {
    **{name: f"wrapping_{name}" for name in ("add", "sub", "mul", "neg", "lshift")},
    **{name: f"operator.{name}" for name in ("and_", "or_", "xor")},
    "invert": "operator.invert",
}
_WIDE_NAMES = ("add", "sub", "mul", "lshift", "xor", "or_")
_REDUCING_NAMES = ("mod", "floordiv", "rshift", "and_")
_IN_PLACE_NAMES = {f"i{name.rstrip('_')}": name for name in (*_WRAPPING_NAMES, *_REDUCING_NAMES)}


def choose_integer_widths(inference: TypeInference) -> bool:
    """Rewrites the graph that `inference` has typed. Returns whether it must be typed again."""
    rewriter = _Rewriter(inference)
    rewriter.replace_powers_of_two()
    rewriter.wrap_masked_arithmetic()
    rewriter.widen_reduced_arithmetic()
    return rewriter.is_changed


class _Rewriter:
    def __init__(self, inference: TypeInference) -> None:
        self.is_changed = False
        self._inference = inference
        self._blocks: dict[Operation, Block[Operation]] = {}
        # An operation or a parameter for each use; None for any other. Dead code counts too.
        self._users: defaultdict[Value, list[Operation | Value | None]] = defaultdict(list)
        self._operators: dict[Operation, str] = {}  # those whose operands are all integers
        for block in inference.blocks:
            for operation in block.body:
                self._blocks[operation] = block
                for argument in operation.arguments:
                    self._users[argument].append(operation)
                prefix, _, name = operation.name.partition(".")
                if prefix == "operator" and self._has_operands(operation, _INTEGERS):
                    self._operators[operation] = _IN_PLACE_NAMES.get(name, name)
            terminator = block.terminator
            for index, value in enumerate(list_terminator_operands(terminator)):
                is_jump = isinstance(terminator, Jump)
                self._users[value].append(terminator.target.parameters[index] if is_jump else None)  # type: ignore[union-attr]

    def _has_operands(self, operation: Operation, mask: int) -> bool:
        typed = self._inference.operations.get(operation)
        if typed is None or not typed.dispatch.calls:
            return False
        return not any(each.mask & ~mask for each in typed.argument_types)

    def _insert_conversion(self, name: str, operation: Operation, index: int) -> None:
        """Converts one argument just before `operation`, which gives None's TypeError its place."""
        arguments, body = operation.arguments, self._blocks[operation].body
        conversion = Operation(name, [arguments[index]], operation.site, handler=operation.handler)
        body.insert(body.index(operation), conversion)
        arguments[index], self.is_changed = conversion.result, True

    def replace_powers_of_two(self) -> None:
        """Turns `% 2**n` into a mask, and `// 2**n` into a shift."""
        for operation, name in self._operators.items():
            divisor = operation.arguments[-1]
            if name not in ("mod", "floordiv") or not _is_natural(divisor):
                continue
            assert isinstance(divisor, Constant)
            # A bound divisor changes the code only where it is the size of a machine word.
            is_eligible = not divisor.is_bound or divisor.value in (2**31, 2**32, 2**63, 2**64)
            if is_eligible and divisor.value.bit_count() == 1 and 1 < divisor.value <= 2**64:
                is_mask = name == "mod"
                value = divisor.value - 1 if is_mask else divisor.value.bit_length() - 1
                operation.arguments[1] = create_symbol(value, divisor.is_bound)  # type: ignore[assignment]
                self._operators[operation] = "and_" if is_mask else "rshift"
                operation.name, self.is_changed = f"operator.{self._operators[operation]}", True

    def wrap_masked_arithmetic(self) -> None:
        masks = {
            operation: 1 - index
            for operation, name in self._operators.items()
            for index, mask in enumerate(operation.arguments)
            if name == "and_" and _is_natural(mask) and mask.value < 2**64  # type: ignore[attr-defined]
        }
        if not masks:
            return
        operations = [
            operation
            for operation, name in self._operators.items()
            if name in _WRAPPING_NAMES and operation not in masks
        ]
        parameters = [each for block in self._inference.blocks[1:] for each in block.parameters]
        wrapped = {operation.result for operation in operations}
        wrapped |= {each for each in parameters if not each.type.mask & ~_INTEGERS}

        def ignores_high_bits(user: Operation | Value | None, value: Value) -> bool:
            if not isinstance(user, Operation):
                return user in wrapped
            is_count = self._operators.get(user) == "lshift" and user.arguments[1] is value
            return user in masks or (user.result in wrapped and not is_count)

        while exact := {
            value
            for value in wrapped
            if not all(ignores_high_bits(user, value) for user in self._users[value])
        }:
            wrapped -= exact
        for operation in operations:
            if operation.result in wrapped:
                name = self._operators.pop(operation)
                operation.name = _WRAPPING_NAMES[name]
                for index in range(1 if name == "lshift" else len(operation.arguments)):
                    self._insert_conversion("get_low_word", operation, index)
        for operation, index in masks.items():
            del self._operators[operation]
            operation.name = "operator.and_"
            self._insert_conversion("get_low_word", operation, index)

    def widen_reduced_arithmetic(self) -> None:
        for operation, name in list(self._operators.items()):
            if name not in _REDUCING_NAMES or not self._has_operands(operation, _SMALL_INTEGERS):
                continue
            tree = self._list_tree(operation.arguments[0])
            if not any(self._operators[each] in ("mul", "lshift") for each in tree):
                continue
            for each in tree:
                each_name = self._operators.pop(each)
                each.name = f"wide_{each_name}"
                for index in range(1 if each_name == "lshift" else 2):
                    if each.arguments[index].definition not in tree:
                        self._insert_conversion("widen", each, index)
            del self._operators[operation]
            operation.name = f"wide_{name}"
            if name != "mod":
                self._narrow_result(operation)

    def _list_tree(self, value: Value) -> list[Operation]:
        """Returns the arithmetic that computes `value` and nothing else."""
        operation = value.definition
        name = self._operators.get(operation) if operation else None
        if not operation or name not in _WIDE_NAMES or len(self._users[value]) > 1:
            return []
        if not self._has_operands(operation, _SMALL_INTEGERS):
            return []
        operands = operation.arguments[: 1 if name == "lshift" else 2]
        return [operation, *(each for operand in operands for each in self._list_tree(operand))]

    def _narrow_result(self, operation: Operation) -> None:
        """Moves the work of `operation` to a new one, and makes it narrow that one's result."""
        body = self._blocks[operation].body
        wide = Operation(
            operation.name, operation.arguments, operation.site, handler=operation.handler
        )
        body.insert(body.index(operation), wide)
        operation.name, operation.arguments = "narrow", [wide.result]


def _is_natural(value: Value) -> bool:
    return isinstance(value, Constant) and type(value.value) is int and value.value >= 0
