"""Prints the IR as text, for debugging and tests. Nothing parses this text."""

from collections.abc import Iterator

from iodc_spark.codegen import ir


def format_function(function: ir.KernelFunction) -> str:
    """Returns the inputs, parameter objects, body and results of `function`, one per line."""
    lines = [f"input {_format_declaration(var)}" for var in function.inputs.values()]
    lines += map(_format_object, function.objects.values())
    lines += _format_lines(function.body)
    lines += [f"result {slot} = {var.name}" for slot, var in function.results.items()]
    lines += [f"null if {function.null_flag.name}"] if function.null_flag else []
    return "\n    ".join([f"function at {function.location}:", *lines])


def format_body(body: ir.Body) -> str:
    """Returns the statements of `body`, one per line, with nested statements indented."""
    return "\n".join(_format_lines(body))


def format_expression(expr: ir.Expr) -> str:
    """Returns `expr` in infix form. An operation that is not a C operator shows its type."""
    match expr:
        case ir.Const(value=text) | ir.OpaqueExpr(text=text) | ir.Var(name=text):
            return str(text)
        case ir.Address():
            return f"&{expr.object.name}"
        case ir.Capacity():
            return f"capacity({expr.object.name})"
        case ir.Op(op="!"):
            return f"!{format_expression(expr.args[0])}"
        case ir.Op() if expr.op.isalpha():
            return f"{expr.op}.{_format_type(expr.type)}({_format_list(expr.args)})"
    return f"({_format_list(expr.args, f' {expr.op} ')})"


def _format_lines(body: ir.Body) -> Iterator[str]:
    for statement in body:
        yield _format_statement(statement)
        for index, nested_body in enumerate(ir.get_bodies(statement)):
            if index and nested_body:
                yield "else:"
            yield from (f"    {line}" for line in _format_lines(nested_body))


def _format_statement(statement: ir.Statement) -> str:
    """Returns the first line of `statement`, without its nested statements."""
    operands = _format_list(ir.get_operands(statement))
    match statement:
        case ir.Assign():
            return f"{_format_declaration(statement.var)} = {operands}"
        case ir.Store():
            return f"store.{_format_type(statement.value.type)} {operands}"
        case ir.Call(result=result):
            call = f"call{'' if statement.returns else ' noreturn'} {statement.function}"
            return f"{f'{_format_declaration(result)} = ' if result else ''}{call}({operands})"
        case ir.If():
            return f"if {operands}:"
        case ir.Loop():
            return "loop:"
        case ir.Block():
            return f"block {statement.name}:"
        case ir.Jump():
            return f"exit {statement.block.name}"
        case ir.Declare():
            return _format_object(statement.object)
        case ir.ScalarFallback():
            return f"fallback  # {statement.reason}" if statement.reason else "fallback"
        case ir.Check():
            return f"fallback if {_format_list(statement.conditions, ' and ')}"
        case ir.SerialEpilogue():
            return "serial:"


def _format_list(exprs: tuple[ir.Expr, ...], separator: str = ", ") -> str:
    return separator.join(map(format_expression, exprs))


def _format_type(scalar_type: ir.ScalarType) -> str:
    special_names = {ir.BOOL: "bool", ir.POINTER: "ptr"}
    return special_names.get(scalar_type, scalar_type.vector_name.removeprefix("iodc_"))


def _format_declaration(var: ir.Var) -> str:
    return f"{var.name}: {_format_type(var.type)}"


def _format_object(obj: ir.MemoryObject) -> str:
    return f"{obj.storage.value} {obj.name}[{'?' if obj.size is None else obj.size} bytes]"
