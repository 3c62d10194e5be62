"""Splits an integer whose bits a loop tests one by one, so that the tests use narrower lanes."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast, offset_address
from iodc_spark.codegen.passes.counted_loops import CountedLoop, match_counted_loop
from iodc_spark.codegen.passes.liveness import find_variables
from iodc_spark.codegen.passes.rewriting import rewrite_arguments, rewrite_operands, walk_bodies


def split_tested_integers(function: ir.KernelFunction, word_type: ir.ScalarType) -> None:
    """Stores each such integer before its loop as an array of `word_type`, which the tests read."""
    for body in walk_bodies(function.body):
        statements, body[:] = list(body), []
        for node in statements:
            if isinstance(node, ir.Loop) and (loop := match_counted_loop(node.body)):
                splitter = _Splitter(function, loop, word_type)
                splitter.rewrite_body(node.body)
                for var, array in splitter.arrays.items():
                    body += _store_words(var, array, word_type, function.location)
            body.append(node)


class _Splitter:
    """Makes the bit tests of one loop read `arrays`."""

    def __init__(
        self, function: ir.KernelFunction, loop: CountedLoop, word_type: ir.ScalarType
    ) -> None:
        self._create_name, self._loop, self._word_type = function.create_name, loop, word_type
        self._positions = {loop.counter}  # the variables that are uniform if the counter is
        self.arrays: dict[ir.Var, ir.MemoryObject] = {}

    def rewrite_body(self, body: ir.Body) -> None:
        """Rewrites the statements that are directly in the loop's `body`."""
        for node in body:
            rewrite_operands(node, self._rewrite_tests)
            if isinstance(node, ir.Assign) and self._is_position(node.value):
                self._positions.add(node.var)

    def _is_position(self, expr: ir.Expr) -> bool:
        variables = find_variables(expr)
        return bool(variables) and variables <= self._positions and not ir.find_loads(expr)

    def _rewrite_tests(self, expr: ir.Expr) -> ir.Expr:
        word_size = self._word_type.size
        match _match_bit_test(expr):
            case (ir.Var() as var, position) if (
                var.type.size > word_size
                and self._loop.is_invariant(var)
                and self._is_position(position)
            ):
                if var not in self.arrays:
                    name, storage = self._create_name("words"), ir.Storage.LOCAL
                    self.arrays[var] = ir.MemoryObject(name, storage, var.type.size, word_size)
                bit = _load_bit(self.arrays[var], self._word_type, position)
                return build_cast(expr.type, bit)
        return rewrite_arguments(expr, self._rewrite_tests)


def _match_bit_test(expr: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
    """Returns `x` and `n` if `expr` is `(x >> n) & 1` or `(x & (1 << n)) != 0`."""
    match expr:
        case ir.Op(op="&", args=(ir.Op(op=">>", args=(value, position)), ir.Const(value=1))):
            return value, position
        case ir.Op(op="!=", args=(ir.Op(op="&", args=(value, mask)), ir.Const(value=0))):
            match mask:
                case ir.Op(op="<<", args=(ir.Const(value=1), position)):
                    return value, position
    return None


def _load_bit(array: ir.MemoryObject, word_type: ir.ScalarType, position: ir.Expr) -> ir.Expr:
    assert array.size
    word_bits = 8 * word_type.size
    position = build_cast(ir.U32, position)
    index = build_binary("/", position, ir.Const(ir.U32, word_bits))
    index = build_binary("%", index, ir.Const(ir.U32, array.size // word_type.size))
    offset = build_binary("*", build_cast(ir.I64, index), ir.Const(ir.I64, word_type.size))
    word = ir.Op(word_type, "load", (offset_address(ir.Address(array), offset),), word_type.size)
    count = build_cast(word_type, build_binary("%", position, ir.Const(ir.U32, word_bits)))
    return build_binary("&", build_binary(">>", word, count), ir.Const(word_type, 1))


def _store_words(
    var: ir.Var, array: ir.MemoryObject, word_type: ir.ScalarType, location: str
) -> ir.Body:
    statements: ir.Body = [ir.Declare(array)]
    for offset in range(0, var.type.size, word_type.size):
        word = build_cast(word_type, build_binary(">>", var, ir.Const(var.type, 8 * offset)))
        address = offset_address(ir.Address(array), offset)
        statements.append(ir.Store(address, word, word_type.size, location))
    return statements
