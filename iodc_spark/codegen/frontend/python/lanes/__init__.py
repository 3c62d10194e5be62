"""The lanes form: a second emission of the typed IR, as C that the vectorizer accepts.

It models numbers, strings, lists and tuples without boxing. A record that does anything else, or
that would raise or fall back, is rerun by the scalar loop, so both builds give it the same status.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from iodc_spark.codegen.frontend.python.cfg import Instruction
from iodc_spark.codegen.frontend.python.columns.kernel import KernelInterface
from iodc_spark.codegen.frontend.python.lanes.descriptions import Table, describe_constants
from iodc_spark.codegen.frontend.python.selection import TypedFunction
from iodc_spark.model.udf_status import FallbackSite
lazy from iodc_spark.codegen.frontend.python.lanes.form import emit_form

_MAX_INSTRUCTION_COUNT = 1000  # vector code takes several times as long to compile
_COSTLY_ENTRIES = ("sort_iterable", "sort_list", "select_first", "math.dist")


@dataclass(frozen=True)
class LanesForm:
    """What the form is generated from. That waits until a build with lanes is requested."""

    function: TypedFunction
    interface: KernelInterface
    sites: Sequence[FallbackSite]
    constants: list[Table]  # describes `function.constants`

    @property
    def key(self) -> str:
        """What the form depends on besides the scalar C."""
        return repr(self.constants)

    def emit_source(self, bit_count: int) -> str:
        """Returns the variant for integers of 32 or 64 bits, or raises `VectorizationError`."""
        return emit_form(self, is_narrow=bit_count == 32)


def is_costly(instruction: Instruction) -> bool:
    """Returns whether `instruction` calls libm, or has a loop that lanes can run."""
    entry = instruction.entry
    return bool(entry and (entry.header == "libm.h" or entry.signature.name in _COSTLY_ENTRIES))


def create_lanes_form(
    function: TypedFunction, interface: KernelInterface, sites: Sequence[FallbackSite]
) -> LanesForm | None:
    """Returns None if it is evident that lanes cannot speed up `function`."""
    body = [instruction for block in function.blocks for instruction in block.body]
    order = {block: index for index, block in enumerate(function.blocks)}
    has_loop = any(order[to] <= order[block] for block in order for to in block.list_successors())
    if not (has_loop or any(map(is_costly, body))):
        return None
    if len(body) > _MAX_INSTRUCTION_COUNT or interface.result is None:
        return None
    constants = [describe_constants([constant.value]) for constant in function.constants]
    return LanesForm(function, interface, sites, constants)
