"""Builds the IR of one kernel. It is independent of the source language."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_not


class IRBuilder:
    """Appends statements to `body`, the insertion point in `function`.

    `location` is the "file:line" that new statements carry. No generated name ends in one of
    `reserved_suffixes`, such as "_12", so none can collide with a name in the source.
    """

    def __init__(self, location: str, reserved_suffixes: Container[str] = ()) -> None:
        self.location = location
        self.function = ir.KernelFunction(location, [], self._create_unique_name)
        self.body = self.function.body
        self._reserved_suffixes, self._name_count = reserved_suffixes, 0

    @classmethod
    def create_for(cls, function: ir.KernelFunction) -> IRBuilder:
        """Returns a builder with an empty `body`, whose statements a pass adds to `function`."""
        builder = cls(function.location)
        builder.function = function
        return builder

    def create_name(self, stem: str) -> str:
        """Returns `stem` with a unique numeric suffix."""
        return self.function.create_name(stem)

    def _create_unique_name(self, stem: str) -> str:
        while True:
            self._name_count += 1
            if (suffix := f"_{self._name_count}") not in self._reserved_suffixes:
                return stem + suffix

    @contextmanager
    def insert_into(self, body: ir.Body) -> Iterator[ir.Body]:
        """Moves the insertion point to the end of `body` for the duration of the `with` block."""
        outer_body, self.body = self.body, body
        try:
            yield body
        finally:
            self.body = outer_body

    def emit_statement(self, statement: ir.Statement) -> None:
        """Appends `statement` at the insertion point."""
        self.body.append(statement)

    def emit_variable(self, expr: ir.Expr, stem: str = "t") -> ir.Var:
        """Assigns `expr` to a new variable, and returns the variable."""
        variable = ir.Var(expr.type, self.create_name(stem))
        self.emit_statement(ir.Assign(variable, expr))
        return variable

    def capture_value(self, expr: ir.Expr, stem: str = "t") -> ir.Expr:
        """Returns an expression with the current value of `expr`, which later writes do not change.

        Address arithmetic keeps its structure, from which the back end chooses the access pattern.
        """
        if not isinstance(expr, ir.Var | ir.Op):
            return expr
        if isinstance(expr, ir.Op) and expr.type is ir.LONG_DOUBLE:  # no variable can hold it
            return ir.Op(expr.type, expr.op, tuple(self.capture_value(a, stem) for a in expr.args))
        if isinstance(expr, ir.Op) and not expr.type.is_float:
            is_scaling = expr.op == "*" and any(isinstance(arg, ir.Const) for arg in expr.args)
            is_widening = (
                expr.op == "cast" and expr.type is ir.I64 and not expr.args[0].type.is_float
            )
            if is_scaling or is_widening or (expr.op == "+" and expr.type is ir.POINTER):
                args = tuple(self.capture_value(arg, stem) for arg in expr.args)
                return ir.Op(expr.type, expr.op, args)
        return self.emit_variable(expr, stem)

    def emit_store(self, address: ir.Expr, expr: ir.Expr, alignment: int = 8) -> None:
        """Stores `expr` at `address`. A boolean is stored as one byte."""
        expr = build_cast(ir.U8, expr) if expr.type is ir.BOOL else expr
        self.emit_statement(ir.Store(address, expr, min(alignment, expr.type.size), self.location))

    def emit_checks(self, *checks: ir.Check) -> None:
        """Appends `checks`, except those with a condition that is the constant false."""
        self.body += [check for check in checks if ir.Const(ir.BOOL, 0) not in check.conditions]

    def emit_block(self, block: ir.Block) -> None:
        """Appends `block`, or only its statements if nothing jumps to its end."""
        body = block.body
        if body and is_jump_to(body[-1], block):
            body.pop()
        self.body += (
            [block] if any(is_jump_to(inner, block) for inner in ir.walk_statements(body)) else body
        )

    def emit_offset_loop(
        self, size: ir.Expr, step: int, emit_body: Callable[[ir.Expr], None]
    ) -> None:
        """Emits `for (offset = 0; offset < size; offset += step)` around `emit_body(offset)`."""
        size, offset = self.capture_value(size), self.emit_variable(ir.Const(ir.I64, 0), "offset")
        exit_block = ir.Block(self.create_name("done"))
        exit_test = ir.If(build_not(build_binary("<", offset, size)), [ir.Jump(exit_block)])
        with self.insert_into([exit_test]) as body:
            emit_body(offset)
            body.append(ir.Assign(offset, build_binary("+", offset, ir.Const(ir.I64, step))))
        exit_block.body.append(ir.Loop(body))
        self.emit_statement(exit_block)

    def allocate_object(self, stem: str, size: ir.Expr, element_size: int) -> ir.MemoryObject:
        """Returns a local object of `size` bytes, which may differ between records.

        A group in which `size` exceeds the object's capacity falls back to the scalar loop.
        """
        static_size = size.value if isinstance(size, ir.Const) else None
        local = ir.MemoryObject(self.create_name(stem), ir.Storage.LOCAL, static_size, element_size)
        if static_size is None:
            size = self.emit_variable(size, "size")
            local.dynamic_size = build_cast(ir.I64, size)
            self.emit_statement(
                ir.If(build_binary(">", size, ir.Capacity(local)), [ir.ScalarFallback()])
            )
        return local

    def set_null_flag(self, is_null: bool) -> None:
        """Assigns the variable that says whether the record's result is null."""
        self.function.null_flag = self.function.null_flag or ir.Var(
            ir.BOOL, self.create_name("null")
        )
        self.emit_statement(ir.Assign(self.function.null_flag, ir.Const(ir.BOOL, int(is_null))))

    def set_rerun_flag(self, flag: ir.Expr) -> None:
        """Sets the variable that says whether the scalar loop must run the record."""
        function = self.function
        function.rerun_flag = function.rerun_flag or ir.Var(ir.BOOL, self.create_name("rerun"))
        self.emit_statement(ir.Assign(function.rerun_flag, flag))


def build_load(scalar_type: ir.ScalarType, address: ir.Expr, alignment: int = 8) -> ir.Expr:
    """Returns a load from `address`. A boolean is loaded as one byte."""
    stored_type = ir.U8 if scalar_type is ir.BOOL else scalar_type
    load = ir.Op(stored_type, "load", (address,), min(alignment, scalar_type.size))
    return build_cast(scalar_type, load)


def is_jump_to(statement: ir.Statement, block: ir.Block) -> bool:
    """Returns whether `statement` jumps to the end of `block`."""
    return isinstance(statement, ir.Jump) and statement.block is block
