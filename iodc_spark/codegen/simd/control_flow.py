"""Emits statements. A uniform branch stays a branch; a varying one changes the execution mask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import (
    VarSet,
    can_fall_through,
    find_assigned_variables,
    has_escaping_jump,
)
from iodc_spark.codegen.simd.costs import estimate_cost
from iodc_spark.codegen.simd.divergence import DivergenceInfo
from iodc_spark.codegen.simd.emit_context import (
    EXECUTION_MASK,
    FALLBACK_LABEL,
    EmitContext,
    ReconvergencePoint,
    sort_variables,
    strip_parentheses,
)
from iodc_spark.codegen.simd.expressions import emit_check, emit_expression, is_varying
from iodc_spark.codegen.simd.lane_bounds import build_pretest, track_lane_bounds
from iodc_spark.codegen.simd.loops import (
    emit_deferral_test,
    emit_uniform_loop_test,
    has_invariant_load,
    has_unmasked_version,
)
from iodc_spark.codegen.simd.memory_access import emit_store
from iodc_spark.codegen.simd.operators import CValue, format_blend
from iodc_spark.codegen.simd.regrouping import has_unpredictable_exit, record_deciding_value
from iodc_spark.codegen.simd.scalarization import emit_call, emit_epilogue

# It extends StatementEmitter.
lazy from iodc_spark.codegen.simd.jammed_epilogue import emit_jammed_epilogue

_CURRENT_MASK = CValue(EXECUTION_MASK, ir.BOOL, is_varying=True)
_EMPTY_MASK = CValue("IODC_MASK_NONE", ir.BOOL, is_varying=True)
_IF_MASK_IS_EMPTY = f"if (!iodc_any({EXECUTION_MASK})) "
# A branch of up to this cost is cheaper to execute than to guard with a test of the mask.
_MAX_UNGUARDED_COST = 24


@dataclass
class _JoinPoint:
    """The point where the paths through `statement` join: its end, or a loop's header.

    A join is uniform if all active lanes arrive at once, and otherwise divergent.
    """

    context: EmitContext
    statement: ir.Statement
    variables: list[ir.Var]  # those that are live here and may differ between the paths
    stack_depth: int  # of the reconvergence stack, outside `statement`
    is_reachable: bool = False
    # For a divergent join: the values and the mask of the lanes that have arrived. The mask is
    # None if every lane that enters `statement` arrives.
    saved_values: dict[ir.Var, CValue] = field(default_factory=dict)
    join_mask: CValue | None = None

    @classmethod
    def create_for(cls, context: EmitContext, statement: ir.Statement, live: VarSet) -> _JoinPoint:
        """Returns the join point of `statement`, at which the variables `live` are live."""
        variables = sort_variables(find_assigned_variables([statement]) & live)
        return cls(context, statement, variables, len(context.reconvergence_stack))

    def emit_uniform_edge(self) -> None:
        """Ends a path that all active lanes take. Broadcasts what is varying on another path."""
        self.is_reachable = True
        context, varying_at_join = self.context, self.context.divergence.varying_at_join
        for var in self.variables:
            if var in context.varying_variables:
                varying_at_join.add((self.statement, var))
            elif (self.statement, var) in varying_at_join:
                broadcast = context.get_variable(var).vector_text
                context.emit_assignment(var, CValue(broadcast, var.type, is_varying=True))

    def finish_uniform_join(self, varying_on_entry: set[ir.Var]) -> None:
        """Sets the variables that are varying after the join."""
        varying_at_join = self.context.divergence.varying_at_join
        varying = {var for var in self.variables if (self.statement, var) in varying_at_join}
        self.context.varying_variables = varying_on_entry - set(self.variables) | varying

    def begin_divergent_join(self, keep_entry_values: bool) -> CValue:
        """Declares the saved values and the join mask. Returns a copy of the entry mask."""
        context = self.context
        for var in self.variables:
            has_value = keep_entry_values and var in context.liveness.live_in[self.statement]
            initializer = context.get_variable(var).vector_text if has_value else "{0}"
            value = CValue(initializer, var.type, is_varying=True)
            self.saved_values[var] = context.emit_temporary(_get_stem(var), value)
        if has_escaping_jump([self.statement]):
            self.join_mask = context.emit_temporary("join_mask", _EMPTY_MASK)
        return context.emit_temporary("entry_mask", _CURRENT_MASK)

    def emit_divergent_edge(self, mask: str, variables: list[ir.Var]) -> None:
        """Ends a path that the lanes in `mask` take, and saves their values of `variables`."""
        self.is_reachable = True
        for var in variables:
            saved = self.saved_values[var]
            blend = format_blend(mask, self.context.get_variable(var), saved)
            self.context.emit_line(f"{saved.text} = {blend};")
        if self.join_mask:
            self.context.emit_line(f"{self.join_mask.text} |= {EXECUTION_MASK};")

    def finish_divergent_join(self, entry_mask: CValue, varying_on_entry: set[ir.Var]) -> None:
        """Restores the saved values, and reactivates the lanes that have arrived."""
        self.context.varying_variables = varying_on_entry
        for var, saved in self.saved_values.items():
            self.context.emit_assignment(var, saved)
        self.context.emit_line(f"{EXECUTION_MASK} = {(self.join_mask or entry_mask).text};")
        if self.join_mask:
            _emit_reconvergence_jump(self.context, _IF_MASK_IS_EMPTY)


class StatementEmitter:
    """Emits statements into `context`. A bool result says whether control can fall through."""

    def __init__(self, context: EmitContext) -> None:
        self._context = context
        self._block_joins: dict[ir.Block, _JoinPoint] = {}

    def emit_body(self, body: ir.Body) -> bool:
        """Emits the reachable statements of `body`. Returns whether its end is reachable."""
        return all(map(self._emit_statement, body))

    def _emit_statement(self, statement: ir.Statement) -> bool:
        context = self._context
        context.load_cache = {}
        if ir.get_bodies(statement):
            # Each branch copies this set, so dead variables must not accumulate in it.
            live = context.liveness.live_in[statement]
            context.varying_variables = context.varying_variables & live
        if isinstance(statement, ir.Call | ir.SerialEpilogue | ir.Loop | ir.ScalarFallback):
            context.require_active_lane()
        match statement:
            case ir.Assign():
                context.emit_assignment(statement.var, emit_expression(context, statement.value))
            case ir.Store():
                emit_store(context, statement)
            case ir.Check():
                emit_check(context, statement)
            case ir.Declare():
                context.declaration_stacks[statement.object] = list(context.reconvergence_stack)
            case ir.Call():
                emit_call(context, statement)
            case ir.SerialEpilogue():
                if context.jammed_epilogue:
                    emit_jammed_epilogue(context, statement)
                analyses = context.memory, context.ranges, context.liveness, DivergenceInfo()
                body_context = EmitContext(*analyses, is_scalar=True)
                StatementEmitter(body_context).emit_body(statement.body)
                emit_epilogue(context, statement, body_context)
            case ir.If():
                return self._emit_if(statement)
            case ir.Block():
                return self._emit_labeled_block(statement)
            case ir.Loop():
                with track_lane_bounds(context, statement):
                    self._emit_loop(statement)
            case ir.Jump():
                self._emit_jump(statement.block)
            case ir.ScalarFallback():
                context.emit_line(f"goto {FALLBACK_LABEL};")
        return can_fall_through([statement])

    def _emit_labeled_block(self, block: ir.Block) -> bool:
        context, varying_on_entry = self._context, set(self._context.varying_variables)
        join = _JoinPoint.create_for(context, block, context.liveness.live_out[block])
        self._block_joins[block] = join
        if block not in context.divergence.divergent_blocks:
            if self.emit_body(block.body):
                join.emit_uniform_edge()
            context.emit_line(f"{block.name}:;")
            join.finish_uniform_join(varying_on_entry)
            return join.is_reachable
        entry_mask = join.begin_divergent_join(keep_entry_values=False)
        with _reconverge_at(context, block.name):
            if self.emit_body(block.body):
                join.emit_divergent_edge(EXECUTION_MASK, join.variables)
        join.finish_divergent_join(entry_mask, varying_on_entry)
        return True

    def _emit_jump(self, block: ir.Block) -> None:
        context, join = self._context, self._block_joins[block]
        if len(context.reconvergence_stack) == join.stack_depth:
            join.emit_uniform_edge()
            context.emit_line(f"goto {block.name};")
        else:
            context.divergence.divergent_blocks.add(block)
            join.emit_divergent_edge(EXECUTION_MASK, list(join.saved_values))
            _emit_reconvergence_jump(context)

    def _emit_loop(self, loop: ir.Loop) -> None:
        context = self._context
        header = _JoinPoint.create_for(context, loop, context.liveness.live_in[loop])
        header.emit_uniform_edge()
        header.finish_uniform_join(context.varying_variables)
        all_lanes_continue = emit_uniform_loop_test(context, loop)
        test = all_lanes_continue and emit_expression(context, all_lanes_continue).text
        body = loop.body[1:] if test else loop.body
        if has_unmasked_version(context, loop, bool(test)):
            # The blends of this copy fold, because its mask is a constant.
            loop_header = f"if (!iodc_any(~{EXECUTION_MASK})) while ({test or 1})"
            with context.emit_block(loop_header):
                context.emit_line(f"{EXECUTION_MASK} = IODC_MASK_ALL;")
                self._emit_iteration(body, header)
        with context.emit_block("for (;;)"):
            if not test:
                self._emit_iteration(body, header)
                return
            with context.emit_block(f"if (__builtin_expect(!{test}, 0))"):
                self.emit_body(loop.body[:1])  # the varying exit test
            if not has_invariant_load(context, loop):
                self._emit_iteration(body, header)
                return
            # Compilers hoist invariant loads only out of a loop that is sure to execute them.
            with context.emit_block("do"):
                self._emit_iteration(body, header)
            context.emit_line(f"while (__builtin_expect({test}, 1));")

    def _emit_iteration(self, body: ir.Body, header: _JoinPoint) -> None:
        context, varying_on_entry = self._context, set(self._context.varying_variables)
        loop = header.statement
        if context.can_retry or (
            context.can_regroup and not context.loop_depth and has_unpredictable_exit(context, loop)
        ):
            emit_deferral_test(context)
        context.loop_depth += 1
        if self.emit_body(body):
            header.emit_uniform_edge()
        context.loop_depth -= 1
        context.varying_variables = varying_on_entry

    def _emit_if(self, node: ir.If) -> bool:
        context = self._context
        if not is_varying(context, node.condition):
            return self._emit_uniform_if(
                node, node.condition, lambda: self.emit_body(node.then_body)
            )
        # With sorted rows, the lanes' extremes are close enough to rule out most iterations.
        if (
            context.can_regroup
            and _is_worth_sorting(context, node, node.then_body)
            and all(isinstance(each, ir.Assign) for each in node.else_body)
            and (pretest := build_pretest(context, node.condition))
        ):
            return self._emit_uniform_if(node, pretest, lambda: self._emit_masked_if(node))
        return self._emit_masked_if(node)

    def _emit_masked_if(self, node: ir.If) -> bool:
        context = self._context
        condition = emit_expression(context, node.condition)
        assert condition.is_varying
        if _has_c_branches(node):
            condition = condition._replace(text=f"iodc_keep_mask({condition.text})")
        mask = context.emit_temporary("then_mask", condition).text
        branches = [(node.then_body, mask), (node.else_body, f"~{mask}")]
        branches.sort(key=lambda branch: can_fall_through(branch[0]))
        if can_fall_through(branches[0][0]):
            return self._emit_varying_if(node, branches)
        # One branch exits, so there is no join and uniform variables stay uniform.
        (exiting, exit_mask), (continuing, continue_mask) = branches
        entry_mask = context.emit_temporary("entry_mask", _CURRENT_MASK).text
        with (
            _preserve_variables(context, node, exiting),
            _emit_masked_branch(context, node, exiting, f"{entry_mask} & {exit_mask}"),
        ):
            self.emit_body(exiting)
        if has_escaping_jump(exiting):
            context.emit_line(f"{EXECUTION_MASK} = {entry_mask} & {continue_mask};")
            _emit_reconvergence_jump(context, _IF_MASK_IS_EMPTY)
        else:
            context.emit_line(f"{EXECUTION_MASK} = {entry_mask};")
        return self.emit_body(continuing)

    def _emit_uniform_if(
        self, node: ir.If, test: ir.Expr, emit_then_branch: Callable[[], bool]
    ) -> bool:
        context, varying_on_entry = self._context, self._context.varying_variables
        condition = emit_expression(context, test)
        join = _JoinPoint.create_for(context, node, context.liveness.live_out[node])
        if_header = f"if ({strip_parentheses(condition.text)})"
        branches = (if_header, emit_then_branch), ("else", lambda: self.emit_body(node.else_body))
        for header, emit_branch in branches:
            context.varying_variables = set(varying_on_entry)
            with context.emit_block(header):
                if emit_branch():
                    join.emit_uniform_edge()
        if context.lines[-2].strip() == "else {":  # the block is empty
            del context.lines[-2:]
        join.finish_uniform_join(varying_on_entry)
        return join.is_reachable

    def _emit_varying_if(self, node: ir.If, branches: list[tuple[ir.Body, str]]) -> bool:
        """Emits `branches` in sequence, each under its mask, and blends their results."""
        context, varying_on_entry = self._context, set(self._context.varying_variables)
        join = _JoinPoint.create_for(context, node, context.liveness.live_out[node])
        entry_mask = join.begin_divergent_join(keep_entry_values=True)
        for index, (branch, mask) in enumerate(branches):
            if not branch and not join.join_mask:
                continue
            assigned = find_assigned_variables(branch)
            precedes_other_branch = index == 0 and branches[1][0]
            with (
                _preserve_variables(context, node, branch if precedes_other_branch else []),
                _emit_masked_branch(context, node, branch, f"{entry_mask.text} & {mask}"),
            ):
                if self.emit_body(branch):
                    variables = [var for var in join.variables if var in assigned]
                    join.emit_divergent_edge(mask, variables)
        join.finish_divergent_join(entry_mask, varying_on_entry)
        return True


def _emit_reconvergence_jump(context: EmitContext, prefix: str = "") -> None:
    """Emits a jump to the innermost reconvergence label, for when the execution mask is empty."""
    if context.reconvergence_stack:
        context.reconvergence_stack[-1].is_referenced = True
        context.emit_line(f"{prefix}goto {context.reconvergence_stack[-1].label};")
    else:  # `context.divergence` is not final yet, or the other paths all exit the group
        context.emit_line(f"{prefix}__builtin_unreachable();")


@contextmanager
def _reconverge_at(context: EmitContext, label: str) -> Iterator[None]:
    """Makes `label` the innermost reconvergence point, and emits it at the end of the `with`."""
    context.reconvergence_stack.append(point := ReconvergencePoint(label))
    yield
    context.reconvergence_stack.pop()
    if context.lines[-1].strip() == f"goto {label};":
        context.lines.pop()
    if point.is_referenced:
        context.emit_line(f"{label}:;")


@contextmanager
def _preserve_variables(context: EmitContext, node: ir.If, branch: ir.Body) -> Iterator[None]:
    """Saves and restores the variables that `branch` assigns, for the lanes that skip it."""
    varying_on_entry = set(context.varying_variables)
    saved_values = {
        var: context.emit_temporary(_get_stem(var), context.get_variable(var))
        for var in sort_variables(find_assigned_variables(branch) & context.liveness.live_in[node])
    }
    yield
    context.varying_variables = varying_on_entry
    for var, saved in saved_values.items():
        context.emit_assignment(var, saved)


@contextmanager
def _emit_masked_branch(
    context: EmitContext, node: ir.If, branch: ir.Body, mask: str
) -> Iterator[None]:
    """Opens a C block that runs under `mask`. If unsafe or costly, an empty mask skips it."""
    context.emit_line(f"{EXECUTION_MASK} = {mask};")
    is_guarded = _is_guarded(context, node, branch)
    if _is_worth_sorting(context, node, branch):
        record_deciding_value(context, node.condition)
    enclosing_ifs = context.unguarded_ifs
    context.unguarded_ifs = [] if is_guarded else [*enclosing_ifs, node]
    header = f"if (iodc_any({EXECUTION_MASK}))" if is_guarded else ""
    with context.emit_block(header), _reconverge_at(context, context.create_name("end_of_branch")):
        yield
    context.unguarded_ifs = enclosing_ifs


def _is_guarded(context: EmitContext, node: ir.If, branch: ir.Body) -> bool:
    return bool(branch) and (
        node in context.divergence.guarded_ifs
        or node.is_rare
        or estimate_cost(branch) > _MAX_UNGUARDED_COST
    )


def _is_worth_sorting(context: EmitContext, node: ir.If, branch: ir.Body) -> bool:
    """Returns whether skipping `branch` more often can repay a sort of the rows."""
    return context.loop_depth > 1 and _is_guarded(context, node, branch)


def _has_c_branches(node: ir.If) -> bool:
    """Returns whether the code for a varying `node` may have several basic blocks."""
    statements = ir.walk_statements([*node.then_body, *node.else_body])
    return node.is_rare or not all(isinstance(each, ir.Assign | ir.If) for each in statements)


def _get_stem(var: ir.Var) -> str:
    return var.name.rpartition("_")[0]
