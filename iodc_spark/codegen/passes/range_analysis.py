"""Value range analysis of integer expressions, which proves run-time checks redundant."""

import operator
from collections import Counter, defaultdict

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import find_variables

Interval = tuple[int, int]  # both bounds are inclusive

_ARITHMETIC_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_MAX_RANGE_UPDATES = 8


class RangeAnalysis:
    """Flow-insensitive ranges: a variable's range contains each value that is assigned to it."""

    def __init__(self, body: ir.Body) -> None:
        statements = list(ir.walk_statements(body))
        call_results = {node.result for node in statements if isinstance(node, ir.Call)}
        self._values: dict[ir.Var, list[ir.Expr]] = {}
        for node in statements:
            if isinstance(node, ir.Assign) and not (
                node.var.type.is_float or node.var in call_results
            ):
                self._values.setdefault(node.var, []).append(node.value)
        self._variable_ranges: dict[ir.Var, Interval] = {}
        self._solve_ranges()
        for var, values in self._values.items():  # regains some of what widening has lost
            self._variable_ranges[var] = _join_ranges(*map(self.get_range, values))

    def _solve_ranges(self) -> None:
        """Grows the ranges to a fixed point. A range that keeps growing becomes its type's."""
        assignments = [(var, value) for var, values in self._values.items() for value in values]
        users = defaultdict(list)
        for index, (_, value) in enumerate(assignments):
            for operand in find_variables(value):
                users[operand].append(index)
        pending = set(range(len(assignments)))
        update_counts: Counter[ir.Var] = Counter()
        while pending:
            changed = set()
            for var, value in (assignments[index] for index in sorted(pending)):
                assigned, known = self.get_range(value), self._variable_ranges.get(var)
                if (joined := _join_ranges(assigned, known or assigned)) != known:
                    is_widened = update_counts[var] >= _MAX_RANGE_UPDATES
                    self._variable_ranges[var] = var.type.limits if is_widened else joined
                    changed.add(var)
            update_counts.update(changed)
            pending = {*users[var] for var in changed}

    def is_redundant(self, check: ir.Check) -> bool:
        """Returns whether one of the conditions of `check` is always false."""
        return any(self.get_range(condition) == (0, 0) for condition in check.conditions)

    def get_range(self, expr: ir.Expr) -> Interval:
        """Returns an interval that contains every value of the integer `expr`."""
        if isinstance(expr, ir.Const):
            return expr.value, expr.value
        limits = expr.type.limits
        if isinstance(expr, ir.Var):
            # The emitter initializes each variable to 0.
            return self._variable_ranges.get(expr, (0, 0) if expr in self._values else limits)
        if not isinstance(expr, ir.Op) or expr.op == "load" or expr.args[0].type.is_float:
            return limits
        low, high = _apply_operator(expr.op, [self.get_range(arg) for arg in expr.args]) or limits
        return limits if low < limits[0] or high > limits[1] else (low, high)


def remove_redundant_checks(body: ir.Body, ranges: RangeAnalysis) -> None:
    """Removes the checks that `ranges` proves can never fail."""
    body[:] = [
        node for node in body if not (isinstance(node, ir.Check) and ranges.is_redundant(node))
    ]
    for nested_body in (*ir.get_bodies(statement) for statement in body):
        remove_redundant_checks(nested_body, ranges)


def is_within(inner: Interval, outer: Interval) -> bool:
    """Returns whether `outer` contains all of `inner`."""
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _join_ranges(*ranges: Interval) -> Interval:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _apply_operator(op: str, args: list[Interval]) -> Interval | None:
    """Returns the range of the result before it wraps, or None if that is unknown."""
    if op == "cast":
        return args[0]
    if op == "select":
        return _join_ranges(*args[1:])
    if op == "neg":
        return -args[0][1], -args[0][0]
    if op in ("popcount", "clz", "ctz"):
        return 0, 64
    if len(args) != 2:
        return None
    (left_min, left_max), (right_min, right_max) = args
    if op in _ARITHMETIC_OPERATORS:
        corners = [_ARITHMETIC_OPERATORS[op](left, right) for left in args[0] for right in args[1]]
        return min(corners), max(corners)
    if op == "==":
        return 0, int(left_min <= right_max and right_min <= left_max)
    if op == ">=":
        return 0, int(left_max >= right_min)
    if op == "&" and (masks := [upper for lower, upper in args if lower >= 0]):
        return 0, min(masks)
    if left_min < 0 or right_min < 0:
        return None
    if op in ("|", "^"):
        minimum = max(left_min, right_min) if op == "|" else 0
        return minimum, (1 << max(left_max, right_max).bit_length()) - 1
    if op == "%" and right_max:
        return 0, min(left_max, right_max - 1)
    if op == "/":
        return 0, left_max // max(right_min, 1)
    if op == ">>" and right_max < 64:
        return left_min >> right_max, left_max >> right_min
    if op == "<<" and right_max < 64:
        return left_min << right_min, left_max << right_max
    return None
