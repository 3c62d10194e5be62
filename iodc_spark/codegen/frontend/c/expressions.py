"""Lowers expressions: side effects become statements, and the remaining expression is pure."""

from collections.abc import Callable, Sequence
from functools import partial

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import (
    c_types,
    calls,
    declarations,
    long_double,
    resolution,
    statements,
    values,
)
from iodc_spark.codegen.frontend.c.c_types import (
    VOID,
    VOID_POINTER,
    ArrayType,
    CType,
    FunctionType,
    PointerType,
    RecordType,
    UnsupportedConstructError,
    VoidType,
)
from iodc_spark.codegen.frontend.c.context import (
    VOID_VALUE,
    LoweringContext,
    LValue,
    RValue,
    TypeSymbol,
)
from iodc_spark.codegen.frontend.c.literals import format_string, parse_number, parse_string
from iodc_spark.codegen.frontend.c.sequencing import UnsequencedOperands
from iodc_spark.codegen.frontend.c.translation_unit import Node
from iodc_spark.codegen.ir_builder import IRBuilder
from iodc_spark.codegen.ir_folding import (
    build_binary,
    build_cast,
    build_not,
    build_number,
    build_select,
    offset_address,
)


def lower_rvalue(context: LoweringContext, node: Node) -> RValue:
    """Emits the side effects of the expression `node`, and returns its value."""
    return values.read_value(_lower_expression(context, node))


def lower_condition(context: LoweringContext, node: Node) -> ir.Expr:
    """Emits the side effects of the expression `node`, and returns its value as a BOOL."""
    return values.convert_value(context.builder, lower_rvalue(context, node), ir.BOOL)


def evaluate_constant(context: LoweringContext, node: Node) -> int:
    """Returns the value of an integer constant expression."""
    expr = lower_rvalue(context, node).expr
    if not isinstance(expr, ir.Const):
        raise UnsupportedConstructError("this constant expression could not be evaluated")
    return expr.value


def get_operand_type(context: LoweringContext, node: Node) -> CType:
    """Returns the type of the operand of `sizeof` or `typeof`."""
    if isinstance(node, c_ast.Typename):
        return resolution.resolve_type(context, node)
    c_type, side_effects = infer_type(context, node)
    is_array = isinstance(c_type.pointee if isinstance(c_type, PointerType) else c_type, ArrayType)
    if side_effects and is_array and not isinstance(node, c_ast.CompoundLiteral):
        raise UnsupportedConstructError(
            "an operand that may be a variable-length array has side effects"
        )
    return c_type


def infer_type(context: LoweringContext, node: Node) -> tuple[CType, ir.Body]:
    """Returns the type of an unevaluated expression, and the statements that it would run."""
    conflicts = context.builder.function.unsequenced
    conflict_count = len(conflicts)
    with context.builder.insert_into([]) as side_effects:
        c_type = _lower_expression(context, node).type
    del conflicts[conflict_count:]
    return c_type, side_effects


def intern_string(context: LoweringContext, content: bytes) -> LValue:
    """Returns a string literal. Compilers merge equal ones, so scalar code sees its address too."""
    size, literals = len(content) + 1, context.string_literals
    if content not in literals:
        name = context.builder.create_name("text")
        literals[content] = ir.MemoryObject(
            name, ir.Storage.UNIFORM, size, 1, format_string(content)
        )
    return LValue(ir.Address(literals[content]), ArrayType(ir.I8, size))


def _lower_expression(context: LoweringContext, node: Node) -> RValue | LValue:
    match node:
        case c_ast.ID():
            symbol = resolution.resolve_name(context, node.name)
            if symbol is None or isinstance(symbol, TypeSymbol):
                raise UnsupportedConstructError(f"`{node.name}` is not defined in this file")
            return symbol
        case c_ast.Constant() if node.value.endswith('"'):
            return intern_string(context, parse_string(node.value))
        case c_ast.Constant():
            expr = parse_number(node.value)
            return RValue(expr, expr.type)
        case c_ast.ArrayRef():
            return _lower_subscript(context, node)
        case c_ast.StructRef():
            return _lower_member(context, node)
        case c_ast.UnaryOp():
            return _lower_unary(context, node)
        case c_ast.BinaryOp(op="&&" | "||"):
            return _lower_logical(context, node)
        case c_ast.BinaryOp():
            return _lower_binary(context, node)
        case c_ast.TernaryOp() if node.iftrue is not None:
            arms = [partial(lower_rvalue, context, arm) for arm in (node.iftrue, node.iffalse)]
            return _lower_conditional(context.builder, lower_condition(context, node.cond), arms)
        case c_ast.Assignment():
            return _lower_assignment(context, node)
        case c_ast.Cast():
            return _lower_cast(context, node)
        case c_ast.ExprList():
            return [lower_rvalue(context, operand) for operand in node.exprs][-1]
        case c_ast.FuncCall():
            return calls.lower_call(context, node)
        case c_ast.Compound():
            return statements.lower_statement_expression(context, node)
        case c_ast.CompoundLiteral():
            c_type = resolution.resolve_type(context, node.type)
            return declarations.define_aggregate(context, None, c_type, node.init)
    raise UnsupportedConstructError(f"{type(node).__name__} is not supported")


def _lower_lvalue(context: LoweringContext, node: Node) -> LValue:
    result = _lower_expression(context, node)
    if not isinstance(result, LValue):
        raise UnsupportedConstructError("this expression has no address in lanes")
    return result


def _lower_binary(context: LoweringContext, node: Node) -> RValue:
    """Iterates over a left-associative chain, which in generated code is too long for recursion."""
    chain = []
    while isinstance(node, c_ast.BinaryOp) and node.op not in ("&&", "||"):
        chain.append(node)
        node = node.left
    operands = UnsequencedOperands(context)
    result = operands.lower_operand(lower_rvalue, node)
    for operation in reversed(chain):
        right = operands.lower_operand(lower_rvalue, operation.right)
        result = values.apply_operator(context.builder, operation.op, result, right)
    return result


def _lower_subscript(context: LoweringContext, node: Node) -> RValue | LValue:
    if isinstance(node.name, c_ast.Constant) and getattr(node.subscript, "value", "") == "0":
        # Folded, since macros inspect a stringified argument as `#x[0]`.
        return RValue(build_number(ir.I8, (parse_string(node.name.value) + b"\0")[0]), ir.I8)
    operands = UnsequencedOperands(context)
    base = operands.lower_operand(_lower_subscript_base, node.name)
    index = operands.lower_operand(lower_rvalue, node.subscript)
    element = values.apply_operator(context.builder, "+", values.read_value(base), index)
    # The bound separates an element of a struct's array from the struct's other members.
    if (
        isinstance(base.type, ArrayType)
        and element.expr is not base.expr
        and base.type.count
        and isinstance(values.build_size(base.type), ir.Const)
    ):
        max_offset = base.type.size - base.type.element.size
        context.max_offsets[id(element.expr)] = element.expr, max_offset
    return values.dereference_pointer(element)


def _lower_subscript_base(context: LoweringContext, node: Node) -> RValue | LValue:
    """Returns the value of `node`, unless it is an array, which keeps its length."""
    base = _lower_expression(context, node)
    return base if isinstance(base.type, ArrayType) else values.read_value(base)


def _lower_member(context: LoweringContext, node: Node) -> LValue:
    base = lower_rvalue(context, node.name)
    record = values.dereference_pointer(base).type if node.type == "->" else base.type
    member = (
        isinstance(record, RecordType)
        and record.is_complete
        and record.find_member(node.field.name)
    )
    if not member:
        raise UnsupportedConstructError("the layout of this struct is not known")
    return LValue(offset_address(base.expr, member[0]), member[1])


def _lower_unary(context: LoweringContext, node: Node) -> RValue | LValue:
    op = node.op
    if op == "sizeof":
        return RValue(values.build_size(get_operand_type(context, node.expr)), ir.U64)
    if op == "&":
        target = _lower_lvalue(context, node.expr)
        return RValue(target.expr, PointerType(target.type))
    if op[-2:] in ("++", "--"):  # pycparser spells the postfix forms "p++" and "p--"
        target, step = _lower_lvalue(context, node.expr), RValue(ir.Const(ir.I32, 1), ir.I32)
        return _emit_update(context.builder, target, op[-1], step, is_postfix=op[0] == "p")
    if op == "!":
        return values.build_int(build_not(lower_condition(context, node.expr)))
    if op not in ("*", "+", "-", "~"):
        raise UnsupportedConstructError(f"`{op}` is not supported")
    operand = lower_rvalue(context, node.expr)
    if op == "*":
        is_function = isinstance(operand.type, FunctionType)
        return operand if is_function else values.dereference_pointer(operand)
    if operand.type is ir.LONG_DOUBLE:
        negated = long_double.build_operation("neg", [operand.expr])
        return RValue(negated, operand.type) if op == "-" else operand
    scalar = c_types.promote_integer(c_types.get_scalar_type(operand.type))
    expr = build_cast(scalar, operand.expr)
    if op == "~":
        expr = build_binary("^", expr, build_number(scalar, -1))
    elif op == "-" and isinstance(expr, ir.Const):
        expr = build_number(scalar, -expr.value)
    elif op == "-":
        expr = ir.Op(scalar, "neg", (expr,))
    return RValue(expr, scalar)


def _lower_cast(context: LoweringContext, node: Node) -> RValue:
    c_type = resolution.resolve_type(context, node.to_type)
    value = lower_rvalue(context, node.expr)
    if c_type == VOID:
        return VOID_VALUE
    return RValue(values.convert_value(context.builder, value, c_type), c_type)


def _lower_assignment(context: LoweringContext, node: Node) -> RValue:
    operands = UnsequencedOperands(context)
    value = operands.lower_operand(lower_rvalue, node.rvalue)
    target = operands.lower_operand(_lower_lvalue, node.lvalue)
    if node.op != "=":
        return _emit_update(context.builder, target, node.op[:-1], value, is_postfix=False)
    return _emit_assignment(context.builder, target, value)


def _emit_assignment(builder: IRBuilder, target: LValue, value: RValue) -> RValue:
    """Assigns `value` to `target`, and returns the value of the assignment expression."""
    if target.is_in_memory and not isinstance(target.type, RecordType):
        converted = values.convert_value(builder, value, target.type)
        value = RValue(builder.emit_variable(converted), target.type)
    values.write_value(builder, target, value)
    return value if target.is_in_memory else values.read_value(target)


def _emit_update(
    builder: IRBuilder, target: LValue, op: str, operand: RValue, is_postfix: bool
) -> RValue:
    """Emits `target op= operand`. Returns the old value if `is_postfix`, or else the new one."""
    old = values.read_value(target)
    if is_postfix:
        old = RValue(builder.capture_value(old.expr), old.type)
    new = _emit_assignment(builder, target, values.apply_operator(builder, op, old, operand))
    return old if is_postfix else new


def _lower_logical(context: LoweringContext, node: Node) -> RValue:
    def lower_right() -> RValue:
        return RValue(lower_condition(context, node.right), ir.BOOL)

    short_circuit = partial(RValue, build_number(ir.BOOL, node.op == "||"), ir.BOOL)
    arms = (lower_right, short_circuit) if node.op == "&&" else (short_circuit, lower_right)
    condition = lower_condition(context, node.left)
    return values.build_int(_lower_conditional(context.builder, condition, arms, ir.BOOL).expr)


def _lower_conditional(
    builder: IRBuilder,
    condition: ir.Expr,
    arms: Sequence[Callable[[], RValue]],
    c_type: CType | None = None,
) -> RValue:
    """Lowers `condition ? arms[0]() : arms[1]()`, as a select if both arms are safe to evaluate."""
    branch = ir.If(condition, [], [])
    with builder.insert_into(branch.then_body):
        true_value = arms[0]()
    with builder.insert_into(branch.else_body):
        false_value = arms[1]()
    c_type = c_type or _get_conditional_type(true_value, false_value)
    if isinstance(condition, ir.Const):
        builder.body += branch.then_body if condition.value else branch.else_body
        value = true_value if condition.value else false_value
        if isinstance(c_type, ir.ScalarType | PointerType):
            return RValue(values.convert_value(builder, value, c_type), c_type)
        return value if isinstance(c_type, FunctionType) else RValue(value.expr, c_type)
    if isinstance(c_type, VoidType):
        builder.emit_statement(branch)
        return VOID_VALUE
    if not isinstance(c_type, RecordType):
        exprs = [values.convert_value(builder, arm, c_type) for arm in (true_value, false_value)]
        # An operation that may fault is safe if the condition has already evaluated it.
        evaluated = set(ir.walk_expressions(condition))
        faulting = (
            op for op in ir.walk_expressions(*exprs) if isinstance(op, ir.Op) and ir.may_fault(op)
        )
        if not branch.then_body and not branch.else_body and evaluated.issuperset(faulting):
            return RValue(build_select(condition, *exprs), c_type)
    result = values.declare_variable(builder, "chosen", c_type)
    for body, value in ((branch.then_body, true_value), (branch.else_body, false_value)):
        with builder.insert_into(body):
            values.write_value(builder, result, value)
    builder.emit_statement(branch)
    return values.read_value(result)


def _get_conditional_type(true_value: RValue, false_value: RValue) -> CType:
    true_type, false_type = true_value.type, false_value.type
    if isinstance(true_type, ir.ScalarType) and isinstance(false_type, ir.ScalarType):
        return c_types.get_common_type(true_type, false_type)
    if VOID in (true_type, false_type):
        return VOID
    for arm, other_type in ((true_value, false_type), (false_value, true_type)):
        is_null_pointer = arm.type == VOID_POINTER and isinstance(arm.expr, ir.Const)
        if isinstance(arm.type, ir.ScalarType) or is_null_pointer:
            return other_type if isinstance(other_type, PointerType) else true_type
    return false_type if false_type == VOID_POINTER else true_type
