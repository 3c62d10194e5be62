"""Converts the text of C conditions to comparisons.

No type is resolved. A feature is C text for a double, so the compiler makes the conversions, and
`Conditions.assertions` has what it must verify.
"""

import math
import re
import struct
from collections import defaultdict
from fractions import Fraction
from functools import cache

from iodc_spark.codegen.trees.forest import Comparison, Key, mirror_operator, normalize_comparison

# Of type int, float or double. An int is exact as a float.
NUMBER = (
    r"(?:(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d{1,2})?|\d+[eE][-+]?\d{1,2})[fF]?|[1-9]\d{0,6}|0)"
    r"(?![\w.])"
)
# A variable, with at most one dereference.
OPERAND = re.compile(r"\b([A-Za-z_]\w*)(?:\[(0|[1-9]\d*)\](?:\.\w+)?|(->)\w+|\.\w+)?")
_THRESHOLD = re.compile(rf"((?<![-<>])[<>]=?[\s(]*(?:(?:float|double)\s*\)[\s(]*)?)(-?{NUMBER})")
_TOKEN = re.compile(
    rf"\(\s*(?:float|double)\s*\)|__builtin_\w+|{OPERAND.pattern}"
    r"|@|-?\.?\d(?:[eEpP][-+]|[\w.])*|&&|\|\||[<>=!]=|<<|>>|\S"
)
_PURE_TOKEN = re.compile(
    r"\(\s*\w+\s*\)|__builtin_(?:expect|isnan|inff?|huge_valf?)|-?\.?\d.*|&&|\|\||[<>=!]=|[<>!(),@]"
)
_LITERAL = re.compile(rf"(?:\( )*(\(float\) |\(double\) )?(?:\( )*(@|-?{NUMBER})(?: \))*")
_FEATURE = re.compile(rf"(?:\( )*((?:\(float\) |\(double\) )?{OPERAND.pattern})(?: \))*")
_ORDERINGS = ("<", "<=", ">", ">=")

type _Tokens = list[str]
# A comparison with 0 in place of its literal, then its operator, and the literal's cast and text.
type _Shape = tuple[Comparison, str, str, str]


def get_literal_type(literal: str) -> str:
    """Returns the C type of a `NUMBER`, which may be negated."""
    if literal[-1] in "fF":
        return "float"
    return "int" if literal.lstrip("-").isdigit() else "double"


def parse_literal(literal: str) -> float:
    """Returns the value of a `NUMBER`, which may be negated."""
    if literal[-1] not in "fF":
        return float(int(literal) if literal == "-0" else literal)
    value = float(literal[:-1])
    below, above = (math.nextafter(value, bound) for bound in (-math.inf, math.inf))
    # Rounding twice is wrong if the first result is halfway between two floats.
    if _round_to_float(below) != _round_to_float(above):
        error = Fraction(literal[:-1]) - Fraction(value)
        value = above if error > 0 else below if error < 0 else value
    return _round_to_float(value)


def _round_to_float(value: float) -> float:
    try:
        return float(struct.unpack("=f", struct.pack("=f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def list_operands(feature: str) -> list[re.Match[str]]:
    """Returns the matches of `OPERAND` in the text of a feature."""
    tokens = (token for token in _split_tokens(feature) if not token.startswith("__builtin_"))
    return list(filter(None, map(OPERAND.fullmatch, tokens)))


class Conditions:
    """Parses the conditions of one unit. Those that differ only in a threshold are parsed once."""

    def __init__(self) -> None:
        self.assertions = defaultdict[str, set[str]](set)  # constant expressions, by feature
        self._find_shape = cache(self._parse_shape)

    def parse_condition(self, text: str) -> Comparison | None:
        """Returns None unless `text` only compares operands and literals."""
        if match := _THRESHOLD.search(text):
            literal, pattern = match[2], f"{text[: match.end(1)]}@{text[match.end() :]}"
            shape = self._find_shape(pattern, get_literal_type(literal), literal[0] == "-")
        elif shape := self._find_shape(text, "", False):
            literal = shape[3]
        if shape:
            (key, _, is_true_high), operator, cast, _ = shape
            value = parse_literal(literal)
            value = _round_to_float(value) if cast == "float" else value
            if math.isfinite(value):
                threshold = normalize_comparison("", operator, value).threshold
                return Comparison(key, threshold, is_true_high)
        tokens = _split_tokens(text)
        if not _is_pure(tokens):
            return None
        return Comparison(Key(f"!! ( {' '.join(tokens)} )", False), 0.0, True)

    def _parse_shape(self, text: str, literal_type: str, is_negative: bool) -> _Shape | None:
        tokens = _split_tokens(text)
        return self._parse_tokens(tokens, literal_type, is_negative) if _is_pure(tokens) else None

    def _parse_tokens(self, tokens: _Tokens, literal_type: str, is_negative: bool) -> _Shape | None:
        while tokens[:1] == ["("] and _is_parenthesized(tokens):
            tokens = tokens[1:-1]
        if not tokens or _split_at(tokens, ","):
            return None
        if parts := _split_at(tokens, "||") or _split_at(tokens, "&&"):
            left, operator, right = parts
            guard, test = (right, left) if "@" in left else (left, right)
            shape = self._parse_tokens(test, literal_type, is_negative)
            return shape and _add_guard(shape, " ".join(guard), operator)
        if _split_at(tokens, "==", "!="):
            return None
        if parts := _split_at(tokens, *_ORDERINGS):
            return self._parse_ordering(*parts, literal_type, is_negative)
        if tokens[0] == "__builtin_expect" and _is_parenthesized(tokens[1:]):
            arguments = _split_at(tokens[2:-1], ",")
            return (
                self._parse_tokens(arguments[0], literal_type, is_negative) if arguments else None
            )
        if tokens[0] == "!" and (
            shape := self._parse_tokens(tokens[1:], literal_type, is_negative)
        ):
            return shape[0]._replace(is_true_high=not shape[0].is_true_high), *shape[1:]
        return None

    def _parse_ordering(
        self, left: _Tokens, operator: str, right: _Tokens, literal_type: str, is_negative: bool
    ) -> _Shape | None:
        if _LITERAL.fullmatch(" ".join(left)):
            left, operator, right = right, mirror_operator(operator), left
        operand, literal = _FEATURE.fullmatch(" ".join(left)), _LITERAL.fullmatch(" ".join(right))
        if not operand or not literal or (literal_type and literal[2] != "@"):
            return None
        if not literal_type:
            literal_type, is_negative = get_literal_type(literal[2]), literal[2][0] == "-"
        cast = (literal[1] or "").strip("() ")
        # An integer that is compared with a float is first rounded to a float.
        feature = operand[1] + " + 0.0f" * ((cast or literal_type) == "float")
        self.assertions[feature].add(f"sizeof({feature} + 0) <= sizeof(double)")
        if is_negative and (cast or literal_type) == "int":
            self.assertions[feature].add(f"(__typeof__({feature} + 0))-1 < 0")
        return normalize_comparison(feature, operator, 0.0), operator, cast, literal[2]


def _add_guard(shape: _Shape, guard: str, operator: str) -> _Shape | None:
    """Returns the shape of `guard operator shape`, if `guard` tests the same element."""
    key, threshold, is_true_high = shape[0]
    elements = {operand.group(1, 2) for operand in list_operands(f"{guard} {key.feature}")}
    if key.guard or len(elements) > 1 or "@" in guard:
        return None
    is_disjunction = operator == "||"
    key = key._replace(
        guard=f"{'!' if is_disjunction else '!!'} ( {guard} )",
        is_missing_high=is_true_high == is_disjunction,
    )
    return Comparison(key, threshold, is_true_high), *shape[1:]


def _split_tokens(text: str) -> _Tokens:
    return [match[0].replace(" ", "") for match in _TOKEN.finditer(text)]


def _is_pure(tokens: _Tokens) -> bool:
    """Returns whether evaluating `tokens` only reads operands."""
    for token, next_token in zip(tokens, [*tokens[1:], ""], strict=True):
        is_operand = OPERAND.fullmatch(token) and not token.startswith("__builtin_")
        is_callee = next_token[:1] == "(" and (is_operand or token == ")")
        if is_callee or not (is_operand or _PURE_TOKEN.fullmatch(token)):
            return False
    return True


def _is_parenthesized(tokens: _Tokens) -> bool:
    """Returns whether the first token is a parenthesis that the last one closes."""
    return tokens[-1:] == [")"] and _list_top_level(tokens) == [len(tokens) - 1]


def _split_at(tokens: _Tokens, *operators: str) -> tuple[_Tokens, str, _Tokens] | None:
    """Splits `tokens` at the last of `operators` that is outside all parentheses."""
    for index in reversed(_list_top_level(tokens)):
        if tokens[index] in operators:
            return tokens[:index], tokens[index], tokens[index + 1 :]
    return None


def _list_top_level(tokens: _Tokens) -> list[int]:
    """Returns the indexes of the tokens after which no parenthesis is open."""
    depth, indexes = 0, []
    for index, token in enumerate(tokens):
        depth += (token == "(") - (token == ")")
        if not depth:
            indexes.append(index)
    return indexes
