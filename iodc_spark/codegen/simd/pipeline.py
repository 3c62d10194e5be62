"""The vectorizer's pipeline: lowering to the IR, a table of named passes, and emission."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from iodc_spark.codegen import ir
from iodc_spark.codegen.batch_loop import INITIAL_CAPACITY
from iodc_spark.codegen.errors import VectorizationError, escape_surrogates
from iodc_spark.codegen.frontend.c.lowering import lower_kernel
from iodc_spark.codegen.passes import load_elimination, memory_layout, unspecified_behavior
from iodc_spark.codegen.passes.bit_tests import split_tested_integers
from iodc_spark.codegen.passes.bounds_checks import insert_store_checks
from iodc_spark.codegen.passes.check_hoisting import hoist_checks
from iodc_spark.codegen.passes.dividend_inlining import inline_dividends
from iodc_spark.codegen.passes.epilogue_fission import split_epilogue_loops
from iodc_spark.codegen.passes.integer_narrowing import narrow_integers
from iodc_spark.codegen.passes.liveness import Liveness, remove_dead_assignments
from iodc_spark.codegen.passes.range_analysis import RangeAnalysis, remove_redundant_checks
from iodc_spark.codegen.passes.record_jamming import JammedEpilogue, plan_jamming
from iodc_spark.codegen.passes.reduction_split import split_reduction
from iodc_spark.codegen.passes.sroa import replace_aggregates
from iodc_spark.codegen.passes.sum_rerolling import reroll_sums
from iodc_spark.codegen.passes.tree_aliasing import resolve_disjointness_checks
from iodc_spark.codegen.simd.batch_loop import BatchLoopEmitter
from iodc_spark.codegen.simd.divergence import DivergenceInfo, solve_divergence
from iodc_spark.codegen.simd.emit_context import EmitContext
from iodc_spark.model.layout import Layout, Specialization
lazy from iodc_spark.codegen.ir_printer import format_function


@dataclass
class PassContext:
    """A function that the passes transform in place, with its analyses.

    An analysis is computed on first use and then cached. Each pass in `PASSES` preserves or
    discards the analyses that the passes before it use, so any subsequence of `PASSES` can be run.
    """

    function: ir.KernelFunction
    lane_count: int
    is_reduction: bool = False
    assumes_small_integers: bool = False
    # The factor by which "integer-narrowing" has shrunk each arena's elements.
    arena_scales: dict[memory_layout.AliasSet, int] = field(default_factory=dict)

    @cached_property
    def memory(self) -> memory_layout.MemoryLayout:
        return memory_layout.MemoryLayout(self.function)

    @cached_property
    def ranges(self) -> RangeAnalysis:
        return RangeAnalysis(self.function.body)

    @cached_property
    def liveness(self) -> Liveness:
        function = self.function
        results = [*function.results.values(), function.null_flag, function.rerun_flag]
        return Liveness(function.body, frozenset(filter(None, results)))

    @cached_property
    def jammed_epilogue(self) -> JammedEpilogue | None:
        return plan_jamming(self.function, self.memory) if self.is_reduction else None

    def create_emit_context(self, divergence: DivergenceInfo) -> EmitContext:
        """Returns an empty context for one emission pass."""
        can_retry = self.function.rerun_flag is not None
        analyses = self.memory, self.ranges, self.liveness, divergence
        return EmitContext(
            *analyses,
            can_retry=can_retry,
            arena_scales=self.arena_scales,
            jammed_epilogue=self.jammed_epilogue,
        )


def _split_epilogue_loops(context: PassContext) -> None:
    if split_epilogue_loops(context.function, context.memory):
        del context.memory
        memory_layout.allocate_arenas(context.function, context.memory, context.lane_count)


def _narrow_integers(context: PassContext) -> None:
    if context.assumes_small_integers and not context.is_reduction:
        context.arena_scales = narrow_integers(context.function, context.memory)


# In execution order. A pass either transforms the function or raises VectorizationError.
PASSES: dict[str, Callable[[PassContext], None]] = {
    "reject-unsequenced": lambda c: unspecified_behavior.reject_unsequenced_accesses(c.function),
    "sum-rerolling": lambda c: reroll_sums(c.function),
    "sroa": lambda c: replace_aggregates(c.function),
    "reject-unspecified": lambda c: unspecified_behavior.reject_unspecified_values(c.function),
    # These ranges are not cached, because "bounds-checks" adds variables.
    "early-check-elimination": lambda c: remove_redundant_checks(
        c.function.body, RangeAnalysis(c.function.body)
    ),
    "bit-test-splitting": lambda c: split_tested_integers(
        c.function, ir.UNSIGNED[2 if c.assumes_small_integers else 4]
    ),
    "localize-tables": lambda c: memory_layout.localize_tables(c.function),
    "tree-aliasing": lambda c: resolve_disjointness_checks(c.function.body, c.memory),
    "illegal-writes": lambda c: memory_layout.replace_illegal_writes(c.function.body, c.memory),
    "arena-allocation": lambda c: memory_layout.allocate_arenas(c.function, c.memory, c.lane_count),
    "reject-copied-static": lambda c: memory_layout.reject_fallback_with_copied_static(c.function),
    "reduction-split": lambda c: split_reduction(c.function, c.memory) if c.is_reduction else None,
    "epilogue-fission": _split_epilogue_loops,
    "bounds-checks": lambda c: insert_store_checks(c.function, c.memory),
    "check-elimination": lambda c: remove_redundant_checks(c.function.body, c.ranges),
    "load-reuse": lambda c: load_elimination.reuse_condition_loads(c.function),
    "integer-narrowing": _narrow_integers,
    "dividend-inlining": lambda c: inline_dividends(c.function),
    "check-hoisting": lambda c: hoist_checks(c.function.body),
    "store-forwarding": lambda c: load_elimination.forward_stores(c.function, c.memory),
    "dead-assignments": lambda c: remove_dead_assignments(c.function.body, c.liveness),
}


def trace_passes(context: PassContext, names: Iterable[str] = PASSES) -> Iterator[tuple[str, str]]:
    """Runs the passes in `names`, and yields each one's name with the printed IR after it."""
    for name in names:
        PASSES[name](context)
        yield name, format_function(context.function)


def translate_kernel(
    files: Sequence[str],
    layout: Layout,
    specialization: Specialization,
    lane_count: int,
    is_gcc: bool,
    assumes_small_integers: bool = False,
    output_capacity: int = INITIAL_CAPACITY,
    header: str = "iodc_lanes.h",
) -> tuple[str, list[str]]:
    """Returns the C text of the SIMD batch loop, and a note on each part that stays scalar."""
    try:
        function = lower_kernel(files, layout, specialization, is_gcc, output_capacity)
        context = PassContext(function, lane_count, layout.is_reduction, assumes_small_integers)
        for run_pass in PASSES.values():
            run_pass(context)
        _, (text, call_notes) = solve_divergence(
            lambda divergence: BatchLoopEmitter(
                context.create_emit_context(divergence), function, layout
            ).emit_loop(lane_count, specialization, header)
        )
    except RecursionError:
        name = layout.signature.function
        raise VectorizationError(f"{name}: the code is nested too deeply to vectorize") from None
    notes = [*call_notes, *_describe_serial_parts(function.body)]
    return text, list(dict.fromkeys(map(escape_surrogates, notes)))


def _describe_serial_parts(body: ir.Body) -> Iterator[str]:
    for statement in ir.walk_statements(body):
        if isinstance(statement, ir.ScalarFallback) and statement.reason:
            yield f"{statement.reason}; a group that gets here runs record by record"
        elif isinstance(statement, ir.SerialEpilogue):
            yield f"{statement.location}: the state is updated record by record from here on"
