"""The state of one emission pass: the C text so far, and which variables are varying.

At each point a variable is either uniform across the active lanes and held in a scalar, or varying
and held in a vector. An inactive lane may hold any value: its live values were saved when it
diverged, and are restored when it reconverges. So only stores to memory need the execution mask.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import Liveness, VarSet
from iodc_spark.codegen.passes.memory_layout import AliasSet, MemoryLayout
from iodc_spark.codegen.passes.range_analysis import RangeAnalysis
from iodc_spark.codegen.passes.record_jamming import JammedEpilogue
from iodc_spark.codegen.simd.divergence import DivergenceInfo
from iodc_spark.codegen.simd.operators import CValue

# Identifiers in the generated C.
EXECUTION_MASK = "iodc_exec_mask"
FALLBACK_LABEL = "iodc_fallback"
RETRY_LABEL = "iodc_retry"  # runs the group again, without the lanes that failed a check
RETAINED_LANES = "iodc_retained_lanes"  # the mask of the lanes that have failed no check
LANE = "iodc_lane"  # the index in a loop over lanes
VALID_LANES = "iodc_valid_lanes"  # one bit for each lane that holds a record and not padding


@dataclass(eq=False)
class ReconvergencePoint:
    """A label at which inactive lanes resume. Control jumps to it when no lane is active."""

    label: str
    is_referenced: bool = False


@dataclass
class EmitContext:
    """The analyses, output and current position that all emission functions share."""

    memory: MemoryLayout
    ranges: RangeAnalysis
    liveness: Liveness
    divergence: DivergenceInfo  # read, and extended where it is found to be wrong
    is_scalar: bool = False  # emitting the serial epilogue, in which everything is uniform
    can_retry: bool = False  # a failed check removes only its own lanes from the group
    can_regroup: bool = False  # records may be sorted by an input, and deferred to later groups
    jammed_epilogue: JammedEpilogue | None = None
    state_slots: dict[ir.MemoryObject, int] = field(default_factory=dict)  # slot index by state
    arena_scales: dict[AliasSet, int] = field(default_factory=dict)  # see `narrow_integers`

    # The output.
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on scalarized calls
    definitions: list[str] = field(default_factory=list)  # for file scope
    table_setup: dict[str, list[str]] = field(default_factory=dict)  # once per batch, by table
    declared_types: dict[str, str] = field(default_factory=dict)  # by C variable name
    has_deferral_test: bool = False
    deciding_variables: list[VarSet] = field(default_factory=list)  # see `regrouping`

    # The state at the current position. In both stacks the innermost entry is last.
    varying_variables: set[ir.Var] = field(default_factory=set)
    reconvergence_stack: list[ReconvergencePoint] = field(default_factory=list)
    unguarded_ifs: list[ir.If] = field(default_factory=list)  # may run with an empty mask
    # The reconvergence stack at the start of each local object's lifetime.
    declaration_stacks: dict[ir.MemoryObject, list[ReconvergencePoint]] = field(
        default_factory=dict
    )
    load_cache: dict[ir.Op, CValue] = field(default_factory=dict)  # for the current statement
    has_updated_state: bool = False
    loop_depth: int = 0
    innermost_loop: ir.Loop | None = None
    lane_bounds: dict[ir.Var, list[ir.Expr]] = field(default_factory=dict)  # minimum and maximum
    _indent_level: int = 0
    _name_count: int = 0

    def emit_line(self, text: str) -> None:
        """Appends one line of C at the current indentation."""
        self.lines.append("    " * self._indent_level + text)

    @contextmanager
    def emit_block(self, header: str) -> Iterator[None]:
        """Emits `header` and braces around the lines that are emitted inside the `with`."""
        self.emit_line(f"{header} {{".lstrip())
        self._indent_level += 1
        yield
        self._indent_level -= 1
        self.emit_line("}")

    def create_name(self, stem: str) -> str:
        """Returns a new C identifier. Its final `t` keeps it distinct from the IR's names."""
        self._name_count += 1
        return f"{stem}_{self._name_count}t"

    def emit_temporary(self, stem: str, value: CValue) -> CValue:
        """Copies `value` into a new C variable, and returns that."""
        name = self.create_name(stem)
        self.emit_line(f"{value.c_type} {name} = {strip_parentheses(value.text)};")
        return value._replace(text=name)

    def get_variable(self, var: ir.Var) -> CValue:
        """Returns the C variable that holds `var` here. The vector's name ends in `v`."""
        is_varying = var in self.varying_variables
        value = CValue(var.name + "v" * is_varying, var.type, is_varying)
        self.declared_types[value.text] = value.c_type
        return value

    def emit_assignment(self, var: ir.Var, value: CValue) -> None:
        """Assigns `value` to `var`, which becomes uniform or varying as `value` is."""
        (self.varying_variables.add if value.is_varying else self.varying_variables.discard)(var)
        self.emit_line(f"{self.get_variable(var).text} = {strip_parentheses(value.text)};")

    def require_active_lane(self) -> None:
        """Records that the code emitted next is unsafe under an empty execution mask."""
        self.divergence.guarded_ifs.update(self.unguarded_ifs[-1:])

    def is_interleaved(self, alias_set: AliasSet) -> bool:
        """Returns whether `alias_set` has one copy per lane, so that its contents are varying."""
        is_varying = not alias_set.is_local or alias_set in self.divergence.varying_arenas
        return alias_set.is_arena and is_varying and not self.is_scalar

    def get_offset_scale(self, alias_set: AliasSet) -> int:
        """Returns the factor by which the IR's offsets into `alias_set` exceed the actual ones."""
        return self.arena_scales.get(alias_set, 1)

    def format_fallback(self, failed_mask: str = EXECUTION_MASK) -> str:
        """Returns the C statement for a check that the lanes of `failed_mask` have failed.

        The scalar loop would update a state a second time, so after an update a failure traps.
        """
        if self.can_retry:
            return f"{{ {RETAINED_LANES} &= ~({failed_mask}); goto {RETRY_LABEL}; }}"
        must_trap = self.is_scalar or self.has_updated_state
        return "__builtin_trap()" if must_trap else f"goto {FALLBACK_LABEL}"

    def format_body(self) -> list[str]:
        """Returns the declarations of the variables, followed by the emitted lines."""
        declarators: dict[str, list[str]] = {}
        for name, c_type in self.declared_types.items():
            zero = "{0}" if c_type.startswith("iodc_") else "0"
            declarators.setdefault(c_type, []).append(f"{name} = {zero}")
        return [
            f"{c_type} {', '.join(chunk)};"
            for c_type in declarators
            for chunk in batched(declarators[c_type], 4, strict=False)
        ] + self.lines


def sort_variables(variables: Iterable[ir.Var]) -> list[ir.Var]:
    """Returns `variables` ordered by name, so that equal inputs give equal C."""
    return sorted(variables, key=lambda var: var.name)


def strip_parentheses(text: str) -> str:
    """Returns the C expression `text` without a pair of parentheses that encloses all of it."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if not depth:
            return text[1:-1] if index and index == len(text) - 1 else text
    return text
