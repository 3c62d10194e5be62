"""Turns a long sum whose terms differ only in literals into a loop over a table of those.

An exported kernel machine has one term for each support vector. As straight-line vector code, a
few hundred take a minute to compile and overflow the instruction cache. The order of the additions
is kept. A long sum of other terms, such as a tree ensemble's, is split into several statements.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import batched, groupby

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_builder import IRBuilder, build_load
from iodc_spark.codegen.ir_folding import build_cast, offset_address

MIN_TERM_COUNT, _MAX_TERMS_PER_STATEMENT = 16, 64
_LITERAL = re.compile(r"(\((double|float)\))?[\d.][\w.+-]*")

_Definition = ir.Assign | ir.Call
_Replacer = Callable[[ir.Expr], ir.Expr | None]


@dataclass
class _Term:
    """One operation of a sum, with the statements whose results nothing else uses."""

    op: str
    expr: ir.Expr
    definitions: list[_Definition] = field(default_factory=list)
    literals: list[str] = field(default_factory=list)


def reroll_sums(function: ir.KernelFunction) -> None:
    """Replaces each run of at least `MIN_TERM_COUNT` similar terms by a loop."""
    statements = list(ir.walk_statements(function.body))
    bodies = [function.body, *(body for each in statements for body in ir.get_bodies(each))]
    sums = [
        (body, statement, expr)
        for body in bodies
        for statement in body
        if isinstance(statement, _Definition)
        for expr in _find_long_sums(statement)
    ]
    if sums:
        rewriter = _SumRewriter(function, statements)
        for body, statement, expr in sums:
            rewriter.rewrite_sum(body, statement, expr)


def _split_sum(expr: ir.Expr) -> tuple[ir.Expr, list[_Term]]:
    """Returns the first operand of a left-associative floating-point sum, and its other terms."""
    terms = []
    while isinstance(expr, ir.Op) and expr.type.is_float and expr.op in ("+", "-"):
        terms.append(_Term(expr.op, expr.args[1]))
        expr = expr.args[0]
    return expr, terms[::-1]


def _find_long_sums(statement: ir.Statement) -> list[ir.Expr]:
    """Returns the outermost sums in `statement` that have enough terms."""
    sums: list[ir.Expr] = []
    pending = list(ir.get_operands(statement))
    while pending:
        if len(_split_sum(expr := pending.pop())[1]) >= MIN_TERM_COUNT:
            sums.append(expr)
        elif isinstance(expr, ir.Op):
            pending += expr.args
    return sums


def _get_target(statement: ir.Statement) -> ir.Var | None:
    if isinstance(statement, ir.Assign):
        return statement.var
    return statement.result if isinstance(statement, ir.Call) else None


def _list_variables(*exprs: ir.Expr) -> list[ir.Var]:
    return [expr for expr in ir.walk_expressions(*exprs) if isinstance(expr, ir.Var)]


def _get_literal(expr: ir.Expr) -> str | None:
    """Returns the C text of a floating-point literal, which may be negated."""
    sign = ""
    if isinstance(expr, ir.Op) and expr.op == "neg":
        sign, expr = "-", expr.args[0]
    if isinstance(expr, ir.OpaqueExpr) and expr.type.is_float and _LITERAL.fullmatch(expr.text):
        return sign + expr.text
    return None


def _compute_shape(term: _Term) -> Hashable:
    """Returns what similar terms have in common, and collects `term.literals`."""
    indexes = {_get_target(each): index for index, each in enumerate(term.definitions)}

    def describe_expression(expr: ir.Expr) -> Hashable:
        if literal := _get_literal(expr):
            term.literals.append(literal)
            return expr.type
        if isinstance(expr, ir.Op):
            return expr.type, expr.op, expr.alignment, *map(describe_expression, expr.args)
        return (expr.type, indexes[expr]) if isinstance(expr, ir.Var) and expr in indexes else expr

    definitions = tuple(
        (
            isinstance(each, ir.Call) and each.function,
            *map(describe_expression, ir.get_operands(each)),
        )
        for each in term.definitions
    )
    return term.op, definitions, describe_expression(term.expr)


def _replace_expressions(expr: ir.Expr, find_new: _Replacer) -> ir.Expr:
    """Returns `expr` with each outermost subexpression for which `find_new` has a replacement."""
    if (new := find_new(expr)) or not isinstance(expr, ir.Op):
        return new or expr
    args = tuple(_replace_expressions(arg, find_new) for arg in expr.args)
    is_unchanged = all(a is b for a, b in zip(args, expr.args, strict=True))
    return expr if is_unchanged else replace(expr, args=args)


def _replace_operands(statement: _Definition, find_new: _Replacer) -> None:
    if isinstance(statement, ir.Assign):
        statement.value = _replace_expressions(statement.value, find_new)
    else:
        statement.args = tuple(_replace_expressions(arg, find_new) for arg in statement.args)


class _SumRewriter:
    def __init__(self, function: ir.KernelFunction, statements: ir.Body) -> None:
        self._function, self._builder = function, IRBuilder(function.location)
        self._builder.create_name = function.create_name  # type: ignore[method-assign,assignment]
        self._positions = {statement: index for index, statement in enumerate(statements)}
        write_counts = Counter([*map(_get_target, statements), *function.inputs.values()])
        operands = (expr for each in statements for expr in ir.get_operands(each))
        self._read_counts = Counter([*_list_variables(*operands), *function.results.values()])
        # The statements that only data flow keeps in order.
        self._pure_definitions = {
            target: each
            for each in statements
            if isinstance(each, ir.Assign)
            or (isinstance(each, ir.Call) and each.has_vector_fast_path)
            if (target := _get_target(each)) and write_counts[target] == 1
        }

    def rewrite_sum(self, body: ir.Body, statement: _Definition, expr: ir.Expr) -> None:
        """Computes `expr`, which is in `statement`, in loops before it, if it has similar terms."""
        total, terms = _split_sum(expr)
        for term in terms:
            term.definitions = self._find_private_definitions(term.expr)
        runs = [list(run) for _, run in groupby(terms, _compute_shape)]
        if all(len(run) < MIN_TERM_COUNT for run in runs):
            self._split_deep_sum(body, statement, expr)
            return
        moved, end = {each for term in terms for each in term.definitions}, body.index(statement)
        start = min((index for index in range(end) if body[index] in moved), default=end)
        if not moved.issubset(body[start:end]) or not self._can_reorder(body[start:end]):
            self._split_deep_sum(body, statement, expr)
            return
        with self._builder.insert_into([s for s in body[start:end] if s not in moved]) as new_body:
            accumulator = self._builder.emit_variable(total, "sum")
            for run in runs:
                if len(run) >= MIN_TERM_COUNT:
                    self._emit_loop(accumulator, run)
                else:
                    for term in run:
                        self._emit_term(accumulator, term)
        body[start:end] = new_body
        _replace_operands(statement, lambda each: accumulator if each is expr else None)

    def _split_deep_sum(self, body: ir.Body, statement: _Definition, expr: ir.Expr) -> None:
        """Computes `expr` in several statements, if the later passes would recurse too deeply."""
        total, terms = _split_sum(expr)
        if len(terms) <= _MAX_TERMS_PER_STATEMENT:
            return
        with self._builder.insert_into([]) as statements:
            for batch in batched(terms, _MAX_TERMS_PER_STATEMENT, strict=False):
                for term in batch:
                    total = ir.Op(expr.type, term.op, (total, term.expr))
                total = self._builder.emit_variable(total, "sum")
        index = body.index(statement)
        body[index:index] = statements
        _replace_operands(statement, lambda each: total if each is expr else None)

    def _find_private_definitions(self, expr: ir.Expr) -> list[_Definition]:
        """Returns the pure statements whose results only `expr` uses, directly or not."""
        definitions, read_counts, pending = [], Counter[ir.Var](), _list_variables(expr)
        while pending:
            read_counts[var := pending.pop()] += 1
            is_private = read_counts[var] == self._read_counts[var] and var.type.is_float
            if is_private and (definition := self._pure_definitions.get(var)):
                definitions.append(definition)
                pending += _list_variables(*ir.get_operands(definition))
        return sorted(definitions, key=self._positions.__getitem__)

    def _can_reorder(self, statements: ir.Body) -> bool:
        """Returns whether all are pure, and none reads a result of the previous iteration."""
        later_targets = set()
        for statement in reversed(statements):
            later_targets.add(target := _get_target(statement))
            is_stale = later_targets.intersection(_list_variables(*ir.get_operands(statement)))
            if is_stale or target not in self._pure_definitions:
                return False
        return True

    def _emit_term(self, accumulator: ir.Var, term: _Term) -> None:
        total = ir.Op(accumulator.type, term.op, (accumulator, term.expr))
        self._builder.body += [*term.definitions, ir.Assign(accumulator, total)]

    def _emit_loop(self, accumulator: ir.Var, terms: list[_Term]) -> None:
        """Emits the first of `terms` in a loop, with loads for the literals that vary."""
        columns = list(zip(*(term.literals for term in terms), strict=True))
        varying_indexes = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        column_offsets = {index: 8 * rank for rank, index in enumerate(varying_indexes)}
        row_size, name = 8 * len(varying_indexes) or 8, self._function.create_name("literals")
        table = ir.MemoryObject(name, ir.Storage.UNIFORM, row_size * len(terms), 8, f"&{name}")
        if varying_indexes:
            items = ", ".join(term.literals[index] for term in terms for index in varying_indexes)
            self._function.table_definitions.append(f"static const double {name}[] = {{{items}}};")

        def emit_body(row_offset: ir.Expr) -> None:
            term, literal_indexes = terms[0], iter(range(len(columns)))

            def load_literal(expr: ir.Expr) -> ir.Expr | None:
                if not _get_literal(expr):
                    return None
                if (offset := column_offsets.get(next(literal_indexes))) is None:
                    return expr
                row = offset_address(ir.Address(table), row_offset)
                return build_cast(expr.type, build_load(ir.F64, offset_address(row, offset)))

            for statement in term.definitions:
                _replace_operands(statement, load_literal)
            term.expr = _replace_expressions(term.expr, load_literal)
            self._emit_term(accumulator, term)

        self._builder.emit_offset_loop(ir.Const(ir.I64, row_size * len(terms)), row_size, emit_body)
