"""Divergence analysis: which variables, branches and memory differ between lanes.

The emitter is the analysis's transfer function, because part of the result depends on instruction
selection. For example, a branch needs a guard if a load in it is emitted in a form that can fault,
and that form depends on whether the address is uniform and on which gather strategy applies.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.memory_layout import AliasSet


@dataclass
class DivergenceInfo:
    """The result of divergence analysis. Whatever is not listed is uniform."""

    # The variables that are varying where the paths through a statement join.
    varying_at_join: set[tuple[ir.Statement, ir.Var]] = field(default_factory=set)
    # The blocks whose end different lanes reach at different times.
    divergent_blocks: set[ir.Block] = field(default_factory=set)
    # The varying `if` statements with a branch that is unsafe under an empty execution mask.
    guarded_ifs: set[ir.If] = field(default_factory=set)
    # The arenas whose contents differ between lanes. A local arena needs one copy otherwise.
    varying_arenas: set[AliasSet] = field(default_factory=set)
    # The arenas that are copied out for the serial epilogue.
    epilogue_arenas: set[AliasSet] = field(default_factory=set)
    # The variables whose minimum and maximum across lanes are computed before a loop.
    bounded_variables: set[tuple[ir.Loop, ir.Var]] = field(default_factory=set)

    def count_entries(self) -> int:
        """Returns the total size of the sets, which only grow."""
        return sum(map(len, vars(self).values()))


def solve_divergence[T](run_emitter: Callable[[DivergenceInfo], T]) -> tuple[DivergenceInfo, T]:
    """Returns the fixed point of `run_emitter`, and the output of its last run.

    The first run assumes that everything is uniform, and each run records the assumptions that it
    finds to be wrong. Only the output of the last run, which records nothing, is correct.
    """
    divergence = DivergenceInfo()
    while True:
        entry_count = divergence.count_entries()
        output = run_emitter(divergence)
        if divergence.count_entries() == entry_count:
            return divergence, output
