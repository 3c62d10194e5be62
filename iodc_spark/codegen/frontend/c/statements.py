"""Lowers statements. Every kind of jump becomes a jump to the end of an enclosing block."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import (
    c_types,
    declarations,
    expressions,
    labels,
    libc_model,
    symbol_index,
    values,
)
from iodc_spark.codegen.frontend.c.c_types import UnsupportedConstructError
from iodc_spark.codegen.frontend.c.context import VOID_VALUE, JumpTarget, LoweringContext, RValue
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    format_location,
    has_node,
    walk_nodes,
)
from iodc_spark.codegen.ir_builder import is_jump_to
from iodc_spark.codegen.ir_folding import (
    build_binary,
    build_cast,
    build_not,
    build_number,
    build_select,
)


class _FinalBranch(list[Node]):
    """A node whose one child runs only if no earlier branch has returned."""

    coord = None


def lower_statement(context: LoweringContext, node: Node) -> None:
    """Lowers `node`, and adds its source location to the error for an unsupported construct."""
    if node.coord and node.coord.file != libc_model.MODEL_FILE_NAME:
        context.builder.location = format_location(node)
    try:
        _dispatch_statement(context, node)
    except UnsupportedConstructError as error:
        raise VectorizationError(f"{context.builder.location}: {error}") from None


def lower_statement_expression(context: LoweringContext, node: Node) -> RValue:
    """Lowers GNU C's `({ ... })`, whose value is that of its last statement."""
    *leading, last = node.block_items or [c_ast.EmptyStatement()]
    with context.symbols.enter_block_scope():
        _lower_sequence(context, leading)
        if isinstance(last, c_ast.If | c_ast.For | c_ast.While | c_ast.EmptyStatement):
            lower_statement(context, last)
            return VOID_VALUE
        value = expressions.lower_rvalue(context, last)
        return RValue(context.builder.capture_value(value.expr), value.type)


def _dispatch_statement(context: LoweringContext, node: Node) -> None:
    match node:
        case c_ast.Compound():
            with context.symbols.enter_block_scope():
                _lower_sequence(context, node.block_items or [])
        case c_ast.Decl() | c_ast.Typedef():
            declarations.lower_declaration(context, node)
        case c_ast.DeclList():
            _lower_sequence(context, node.decls)
        case c_ast.If():
            with context.symbols.enter_block_scope():
                _lower_if(context, node)
        case c_ast.For():
            with context.symbols.enter_block_scope():
                _lower_sequence(context, [node.init])
                _lower_loop(context, node.stmt, pre_test=node.cond, step=node.next)
        case c_ast.While():
            _lower_loop(context, node.stmt, pre_test=node.cond)
        case c_ast.DoWhile():
            _lower_loop(context, node.stmt, post_test=node.cond)
        case c_ast.Switch():
            _lower_switch(context, node)
        case c_ast.Break() | c_ast.Continue():
            _emit_jump(context, type(node).__name__.lower())
        case c_ast.Goto():
            _emit_jump(context, node.name)
        case c_ast.Label():
            _lower_sequence(context, [node])
        case c_ast.Return():
            frame = context.frames[-1]
            value = node.expr and expressions.lower_rvalue(context, node.expr)
            if value and frame.result:
                values.write_value(context.builder, frame.result, value)
            context.builder.emit_statement(ir.Jump(frame.exit_block))
        case _FinalBranch():
            context.builder.body += _lower_branch(context, *node)
        case c_ast.EmptyStatement() | c_ast.Pragma() | c_ast.StaticAssert():
            pass
        case _:
            expressions.lower_rvalue(context, node)


def _emit_jump(context: LoweringContext, label: str) -> None:
    if (target := context.frames[-1].labels.get(label)) is None:
        raise UnsupportedConstructError(f"`goto {label}` goes into a block")
    if target.selector:
        context.builder.emit_statement(ir.Assign(target.selector, ir.Const(ir.I32, target.index)))
    context.builder.emit_statement(ir.Jump(target.block))


@contextmanager
def _enter_labeled_block(
    context: LoweringContext, *names: str, selector: ir.Var | None = None
) -> Iterator[ir.Block]:
    """Emits a block, within which a jump to one of the labels `names` goes to the block's end."""
    frame, block = context.frames[-1], ir.Block(context.builder.create_name(names[0]))
    targets = {name: JumpTarget(block, selector, index) for index, name in enumerate(names)}
    outer_labels, frame.labels = frame.labels, frame.labels | targets
    try:
        with context.builder.insert_into(block.body):
            yield block
    finally:
        frame.labels = outer_labels
    context.builder.emit_block(block)


def lower_function_body(context: LoweringContext, body: Node) -> None:
    """Lowers `body`. A last `return` that follows fast paths is treated as their `else`."""
    *leading, last = body.block_items or [None]
    if isinstance(last, c_ast.Return) and any(map(_is_fast_path, leading)):
        body = c_ast.Compound([*leading, _FinalBranch([last])], body.coord)
    lower_statement(context, body)


def _is_fast_path(node: Node) -> bool:
    """Returns whether `node` is an `if` that returns a call's result, unlike an argument check."""
    nodes = walk_nodes(node) if isinstance(node, c_ast.If) else ()
    return has_node((each for each in nodes if isinstance(each, c_ast.Return)), c_ast.FuncCall)


def _lower_sequence(context: LoweringContext, nodes: Sequence[Node | None]) -> None:
    """Lowers `nodes`, skipping None."""
    _lower_items(context, labels.structure_labels(filter(None, nodes)))


def _lower_items(context: LoweringContext, items: list[Node]) -> None:
    """Lowers the result of `structure_labels`. The statements before a label form a block."""
    indexes = [index for index, item in enumerate(items) if isinstance(item, labels.Destination)]
    if indexes:
        destination, builder = items[indexes[-1]], context.builder
        names, selector = destination.names, None
        if len(names) > 1:
            selector = builder.emit_variable(ir.Const(ir.I32, 0), "label")
        start = len(builder.body)
        with _enter_labeled_block(context, *names, selector=selector) as block:
            _lower_items(context, items[: indexes[-1]])
            hoisted = _extract_declarations(block)
        builder.body[start:start] = hoisted
        if destination.loop_items:
            _lower_goto_loop(context, destination, selector)
    for node in items[indexes[-1] + 1 :] if indexes else items:
        lower_statement(context, node)


def _extract_declarations(block: ir.Block) -> ir.Body:
    """Removes and returns the declarations in `block`, whose objects outlive it."""
    extracted: ir.Body = [inner for inner in block.body if isinstance(inner, ir.Declare)]
    block.body[:] = [inner for inner in block.body if not isinstance(inner, ir.Declare)]
    return extracted


def _lower_goto_loop(
    context: LoweringContext, loop: labels.Destination, selector: ir.Var | None
) -> None:
    """Emits a loop whose iterations each start at the label with the index `selector`."""
    builder, exit_block = context.builder, ir.Block(context.builder.create_name("done"))
    dispatch = []
    if selector:
        context.symbols.visible[identifier := f"({selector.name})"] = RValue(selector, ir.I32)
        for index, name in enumerate(loop.names[1:], start=1):
            test = c_ast.BinaryOp("==", c_ast.ID(identifier), c_ast.Constant("int", str(index)))
            dispatch.append(c_ast.If(test, c_ast.Goto(name), None))
    with (
        _enter_loop_body(context) as iteration,
        _enter_labeled_block(context, *loop.names, selector=selector) as block,
    ):
        _lower_items(context, [*dispatch, *loop.loop_items])
        builder.emit_statement(ir.Jump(exit_block))
        hoisted = _extract_declarations(block)
    exit_block.body.append(ir.Loop(iteration))
    builder.body += [*hoisted, exit_block]


@contextmanager
def _enter_loop_body(context: LoweringContext) -> Iterator[ir.Body]:
    context.loop_depth += 1
    try:
        with context.builder.insert_into([]) as iteration:
            yield iteration
    finally:
        context.loop_depth -= 1


def _lower_if(context: LoweringContext, node: Node) -> None:
    condition = expressions.lower_condition(context, node.cond)
    if isinstance(condition, ir.Const):
        _lower_sequence(context, [node.iftrue if condition.value else node.iffalse])
    else:
        bodies = _lower_branch(context, node.iftrue), _lower_branch(context, node.iffalse)
        branch = ir.If(condition, *bodies, is_source_branch=True, is_rare=_is_unlikely(node.cond))
        context.builder.emit_statement(branch)


def _is_unlikely(condition: Node) -> bool:
    """Returns whether `condition` has the form `__builtin_expect(..., 0)`."""
    name = getattr(condition.name, "name", "") if isinstance(condition, c_ast.FuncCall) else ""
    return name == "__builtin_expect" and getattr(condition.args.exprs[-1], "value", "") == "0"


def _lower_branch(context: LoweringContext, *nodes: Node | None) -> ir.Body:
    """Returns the body of a branch. An unsupported one may be rare, so it is a scalar fallback."""
    try:
        with context.builder.insert_into([]) as body:
            _lower_sequence(context, nodes)
    except VectorizationError as error:
        # A case's declaration is in scope in the next case, so it cannot be dropped.
        has_declaration = any(isinstance(node, c_ast.Decl | c_ast.Typedef) for node in nodes)
        if has_declaration or not context.frames[-1].allows_fallback:
            raise
        return [ir.ScalarFallback(str(error))]
    return body


def _lower_loop(
    context: LoweringContext,
    body: Node,
    pre_test: Node | None = None,
    step: Node | None = None,
    post_test: Node | None = None,
) -> None:
    clauses = filter(None, (pre_test, step, post_test))
    if has_node(clauses, c_ast.Break, c_ast.Continue):
        raise UnsupportedConstructError(
            "compilers disagree on `break` or `continue` in a loop's condition"
        )
    with context.symbols.enter_block_scope(), _enter_labeled_block(context, "break") as exit_block:
        with _enter_loop_body(context) as iteration:
            _emit_exit_test(context, pre_test, exit_block)
            with _enter_labeled_block(context, "continue"):
                lower_statement(context, body)
            _lower_sequence(context, [step])
            _emit_exit_test(context, post_test, exit_block)
        runs_once = iteration and is_jump_to(iteration[-1], exit_block)
        context.builder.body += iteration if runs_once else [ir.Loop(iteration)]


def _emit_exit_test(context: LoweringContext, condition: Node | None, exit_block: ir.Block) -> None:
    """Emits a jump to the end of `exit_block`, taken if `condition` is false."""
    if isinstance(condition, c_ast.BinaryOp) and condition.op == "&&":
        _emit_exit_test(context, condition.left, exit_block)
        _emit_exit_test(context, condition.right, exit_block)
    elif condition is not None:
        is_false = build_not(expressions.lower_condition(context, condition))
        if not isinstance(is_false, ir.Const):
            context.builder.emit_statement(ir.If(is_false, [ir.Jump(exit_block)]))
        elif is_false.value:
            context.builder.emit_statement(ir.Jump(exit_block))


def _lower_switch(context: LoweringContext, node: Node) -> None:
    builder, value = context.builder, expressions.lower_rvalue(context, node.cond)
    scalar = c_types.promote_integer(c_types.get_scalar_type(value.type))
    subject = builder.capture_value(build_cast(scalar, value.expr), "subject")
    cases = node.stmt.block_items or [] if isinstance(node.stmt, c_ast.Compound) else [node.stmt]
    if not all(isinstance(case, c_ast.Case | c_ast.Default) for case in cases):
        raise UnsupportedConstructError("this switch has statements outside its cases")
    if any(_has_case_label(statement) for case in cases for statement in case.stmts or ()):
        raise UnsupportedConstructError("this switch has a case label inside another statement")
    conditions = {
        case: build_binary(
            "==",
            subject,
            build_number(scalar, expressions.evaluate_constant(context, case.expr)),
        )
        for case in cases
        if isinstance(case, c_ast.Case)
    }
    default_condition = build_not(_build_disjunction(list(conditions.values())))
    with context.symbols.enter_block_scope(), _enter_labeled_block(context, "break"):
        entry_conditions = []  # those of this case, and of the cases that fall through to it
        for case in cases:
            entry_conditions.append(conditions.get(case, default_condition))
            if not case.stmts:
                continue
            body = _lower_branch(context, *case.stmts)
            builder.emit_statement(
                ir.If(_build_disjunction(entry_conditions), body, is_source_branch=True)
            )
            if body and isinstance(body[-1], ir.Jump):
                entry_conditions = []


def _has_case_label(statement: Node) -> bool:
    """Returns whether `statement` contains a label of the enclosing switch."""
    nodes = symbol_index.find_reachable(
        [statement], lambda node: () if isinstance(node, c_ast.Switch) else node
    )
    return any(isinstance(node, c_ast.Case | c_ast.Default) for node in nodes)


def _build_disjunction(conditions: list[ir.Expr]) -> ir.Expr:
    result: ir.Expr = conditions[0] if conditions else ir.Const(ir.BOOL, 0)
    for condition in conditions[1:]:
        result = build_select(result, ir.Const(ir.BOOL, 1), condition)
    return result
