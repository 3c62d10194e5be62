"""Emits the statements of a lanes form, and tracks what its branches and checks have proved."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from iodc_spark.codegen.frontend.python.lanes.values import (
    FALSE,
    NARROW,
    TRUE,
    Atom,
    Interval,
    UnmodeledError,
    Value,
    choose_integer_type,
    create_condition,
    create_constant,
    create_float,
)

# By the text of an atom: the range of an integer, or the mask of a tag's kinds.
Facts = dict[str, Interval | int]
RERUN = "{ iodc_set_rerun(true); return; }"
_MAX_UNROLLED_COUNT = 8
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


@dataclass
class Assumptions:
    """What passes have learned about loops and memory. The last pass changes nothing."""

    is_narrow: bool  # integers that are not `is_wide` are assumed to fit in 32 bits
    narrows_columns: bool  # so are those of the arguments
    objects: dict[Hashable, Any] = field(default_factory=dict)
    is_changed: bool = False

    def get_or_create[T](self, key: Hashable, create: Callable[[int], T]) -> T:
        """Returns the object for `key`. `create` takes a number that no other object has."""
        if key not in self.objects:
            self.objects[key] = create(len(self.objects))
        result: T = self.objects[key]
        return result

    def update_field(self, target: object, name: str, value: object) -> None:
        if getattr(target, name) != value:
            setattr(target, name, value)
            self.is_changed = True


def format_rerun(condition: str, is_in_loop: bool) -> str:
    """Returns a statement that reruns the records for which `condition` holds.

    A check restarts the group without them, but unlike a jump it adds no work to a loop.
    """
    return f"iodc_fall_back_if({condition});" if is_in_loop else f"if ({condition}) {RERUN}"


class FormBuilder:
    """The output and the position of one pass."""

    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        self.declarations: dict[str, str] = {}  # the C type of each variable
        self.lines: list[str] = []
        self.facts: Facts = {}
        self.is_in_loop = False
        self.columns: dict[str, Value] = {}  # by the path of the column, or of its field
        self.tested_tags: set[str] = set()
        # The slot of the integer column that an atom is a linear function of, by the atom's text.
        self.source_slots: dict[str, int] = {}
        # The UTF-8 of each string column, by the start and the size of its code points.
        self.encoded_columns: dict[tuple[str, str], Value] = {}
        # The values that are needed after the current operation, with or without its operands.
        self.list_live_values: Callable[[bool], list[Value]] = lambda _: []
        self._implications: dict[str, tuple[Facts, Facts]] = {}  # if false, and if true
        self._operation: Hashable = None
        self._key_count = 0

    def begin_operation(self, operation: Hashable) -> None:
        self._operation, self._key_count = operation, 0

    def create_key(self) -> Hashable:
        """Returns a key that the same step of the current operation also gets in the next pass."""
        self._key_count += 1
        return self._operation, self._key_count

    def emit_line(self, line: str) -> None:
        self.lines.append(line)

    def declare_variable(self, c_type: str) -> str:
        name = f"v{len(self.declarations)}"
        self.declarations[name] = c_type
        return name

    def emit_variable(self, atom: Atom) -> Atom:
        """Returns a new variable with the value of `atom`, whose text may have loads."""
        name = self.declare_variable(atom.c_type)
        self.lines.append(f"{name} = {atom.text};")
        return atom._replace(text=name)

    def emit_integer(self, text: str, low: int, high: int, is_wide: bool = False) -> Atom:
        if low == high:
            return create_constant(low)
        is_wide &= low < NARROW[0] or high > NARROW[1]
        return self.emit_variable(Atom(text, choose_integer_type(low, high), low, high, is_wide))

    def emit_float(self, text: str) -> Value:
        return create_float(self.emit_variable(Atom(text, "double")).text)

    @contextmanager
    def emit_block(self, header: str) -> Iterator[None]:
        """Emits a compound statement. An unmodeled operation in it reruns only its records."""
        self.lines.append(f"{header} {{")
        facts, self.facts = self.facts, dict(self.facts)
        try:
            yield
        except UnmodeledError:
            self.lines.append(format_rerun("true", self.is_in_loop))
        self.facts = facts
        self.lines.append("}")

    @contextmanager
    def emit_if(self, condition: Atom) -> Iterator[None]:
        with self.emit_block(f"if ({condition.text})"):
            self.assume_condition(condition, True)
            yield

    @contextmanager
    def emit_loop_block(self, header: str) -> Iterator[None]:
        was_in_loop, self.is_in_loop = self.is_in_loop, True
        with self.emit_block(header):
            yield
        self.is_in_loop = was_in_loop

    @contextmanager
    def emit_loop(self, count: Atom) -> Iterator[Atom]:
        """Emits a loop, and yields its index. `count` must fit in 32 bits."""
        index = self.declare_variable("int32_t")
        header = f"for ({index} = 0; {index} < {count.format_as('int32_t')}; {index}++)"
        with self.emit_loop_block(header):
            yield Atom(index, "int32_t", 0, max(count.high - 1, 1))

    def emit_for_each(self, count: Atom, emit_body: Callable[[Atom], None]) -> None:
        """Emits a loop, which is unrolled if `count` is a small constant."""
        if count.constant is not None and count.constant <= _MAX_UNROLLED_COUNT:
            for number in range(count.constant):
                emit_body(create_constant(number))
            return
        with self.emit_loop(count) as index:
            emit_body(index)

    # Conditions.

    def create_test(self, text: str, if_false: Facts, if_true: Facts) -> Atom:
        while text in self._implications:  # the same test may imply less where it was made before
            text = f"({text})"
        self._implications[text] = if_false, if_true
        return create_condition(text)

    def assume_condition(self, condition: Atom, outcome: bool) -> None:
        if condition.text in self._implications:
            self.facts |= self._implications[condition.text][outcome]

    def list_source_slots(self, condition: Atom) -> list[int]:
        """Returns the slots of the integer columns that `condition` compares."""
        texts = self._implications.get(condition.text, ({}, {}))[True]
        return [self.source_slots[text] for text in texts if text in self.source_slots]

    def negate_condition(self, condition: Atom) -> Atom:
        if condition.constant is not None:
            return FALSE if condition.constant else TRUE
        if_false, if_true = self._implications.get(condition.text, ({}, {}))
        return self.create_test(f"(!{condition.text})", if_true, if_false)

    def join_conditions(self, left: Atom, right: Atom) -> Atom:
        """Returns the conjunction."""
        if left.constant is not None or right.constant is not None:
            known, other = (left, right) if left.constant is not None else (right, left)
            return other if known.constant else FALSE
        first, second = (self._implications.get(c.text, ({}, {}))[True] for c in (left, right))
        return self.create_test(f"({left.text} & {right.text})", {}, first | second)

    def test_kind(self, value: Value, mask: int) -> Atom:
        matched, others = value.mask & mask, value.mask & ~mask
        if not matched or not others:
            return TRUE if matched else FALSE
        if (known_tag := value.tag.constant) is not None:
            return TRUE if mask >> known_tag & 1 else FALSE
        self.tested_tags.add(tag := value.tag.text)
        tests = [f"({tag} == {bit})" for bit in range(matched.bit_length()) if matched >> bit & 1]
        return self.create_test(f"({' | '.join(tests)})", {tag: others}, {tag: matched})

    def compare_integers(self, left: Atom, symbol: str, right: Atom) -> Atom:
        if_false = _constrain_operands(left, _NEGATED[symbol], right)
        if_true = _constrain_operands(left, symbol, right)
        if if_false is None or if_true is None:
            return TRUE if if_false is None else FALSE
        if left.c_type == right.c_type == "bool" and symbol in ("==", "!="):
            return create_condition(f"({'!' * (symbol == '==')}({left.text} ^ {right.text}))")
        c_type = choose_integer_type(min(left.low, right.low), max(left.high, right.high))
        text = f"({left.format_as(c_type)} {symbol} {right.format_as(c_type)})"
        return self.create_test(text, if_false, if_true)

    def refine_atom(self, atom: Atom) -> Atom:
        fact = self.facts.get(atom.text)
        if not isinstance(fact, tuple):
            return atom
        low, high = max(atom.low, fact[0]), min(atom.high, fact[1])
        if low > high:  # the code is unreachable
            raise UnmodeledError
        return atom._replace(low=low, high=high)

    def refine_value(self, value: Value) -> Value:
        """Returns `value` with the kinds and ranges that it is known to have here."""
        for name, atom in value.parts.items():
            if (fact := self.facts.get(atom.text)) is None or name not in value.parts:
                continue
            if isinstance(fact, int):
                value = value.narrow_kinds(fact) if name == "tag" else value
            else:
                value = replace(value, parts={**value.parts, name: self.refine_atom(atom)})
        return value

    # Checks.

    def rerun_if(self, condition: Atom | str) -> None:
        condition = create_condition(condition) if isinstance(condition, str) else condition
        if condition.constant:
            raise UnmodeledError
        if condition.constant is None:
            self.lines.append(format_rerun(condition.text, self.is_in_loop))
            self.assume_condition(condition, False)

    def require_kind(self, value: Value, mask: int) -> Value:
        self.rerun_if(self.test_kind(value, ~mask))
        return value.narrow_kinds(mask)

    def require_range(self, atom: Atom, low: int, high: int) -> Atom:
        """Returns `atom`, and reruns the records in which it is not from `low` to `high`."""
        atom = self.refine_atom(atom)
        low, high = max(low, atom.low), min(high, atom.high)
        if low > high:
            raise UnmodeledError
        if low > atom.low and high < atom.high:
            unsigned = f"u{atom.c_type.removeprefix('u')}"
            first, span = (create_constant(n).format_as(unsigned) for n in (low, high - low))
            self.rerun_if(f"{atom.format_as(unsigned)} - {first} > {span}")
            self.facts[atom.text] = low, high
        else:
            self.rerun_if(self.compare_integers(atom, "<", create_constant(low)))
            self.rerun_if(self.compare_integers(atom, ">", create_constant(high)))
        return atom._replace(low=low, high=high)


def _constrain_operands(left: Atom, symbol: str, right: Atom) -> Facts | None:
    """Returns the ranges of both operands where the comparison holds, or None if it cannot."""
    if symbol in (">", ">="):
        return _constrain_operands(right, symbol.replace(">", "<"), left)
    if symbol == "==":
        ranges = [(max(left.low, right.low), min(left.high, right.high))] * 2
    elif symbol == "!=":
        ranges = [
            (each.low + (each.low == other.constant), each.high - (each.high == other.constant))
            for each, other in ((left, right), (right, left))
        ]
    else:
        gap = symbol == "<"
        ranges = [
            (left.low, min(left.high, right.high - gap)),
            (max(right.low, left.low + gap), right.high),
        ]
    if any(low > high for low, high in ranges):
        return None
    pairs = zip((left, right), ranges, strict=True)
    return {atom.text: interval for atom, interval in pairs if atom.constant is None}
