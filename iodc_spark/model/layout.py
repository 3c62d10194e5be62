"""A kernel's parameters: their C types, and the role of each once constants are bound."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

lazy from iodc_spark.model import kernel_values

STRINGS, INT128 = "iodc_strings", "__int128"
ADAPTER_FUNCTION = "iodc_adapter"

# The C types that a parameter or result may have, with their NumPy types.
DTYPES = {
    "bool": "bool",
    "char": "int8",
    "float": "float32",
    "double": "float64",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
INTEGERS = frozenset(name for name in DTYPES if "int" in name)


@dataclass(frozen=True)
class Parameter:
    """A parameter, or a member of a struct. The log stores these fields by name."""

    name: str
    element: str  # a key of DTYPES, STRINGS, INT128, or the C type of a struct or of `item`
    pointer: bool = False
    const: bool = False
    extent: int = 0  # the length of a member that is an array, or the `n` of an `iodc.Out`
    members: tuple[Parameter, ...] = ()  # if the element is a struct
    item: Parameter | None = None  # if the element is itself a pointer or an array

    @property
    def c_type(self) -> str:
        if not self.pointer:
            return f"{self.element}[{self.extent}]" if self.extent else self.element
        if self.item:
            return f"{self.element}{'const ' if self.const else ''}*"
        return f"{'const ' if self.const else ''}{self.element} *"

    @property
    def is_plain(self) -> bool:
        """Whether a slot can hold its elements."""
        return self.element in DTYPES or self.element == STRINGS

    def __str__(self) -> str:
        return f"{self.c_type}{'' if self.pointer else ' '}{self.name}"


@dataclass(frozen=True)
class Signature:
    """A function's prototype. The log stores these fields by name."""

    function: str
    parameters: tuple[Parameter, ...]
    returns: str | None  # None for void
    result: Parameter | None = None  # describes `returns`, unless that is a key of DTYPES

    def __str__(self) -> str:
        return f"{self.returns or 'void'} {self.function}({', '.join(map(str, self.parameters))})"


RESULT = "result"
MERGES = ("sum", "min", "max")

# The values compiled into a build, by slot name: an integer constant's value, or the length that an
# array has in every row. The worker checks them before each batch.
Specialization = Mapping[str, int]


class Role(Enum):
    """Where a parameter's data comes from or goes to."""

    COLUMN = "column"
    CONSTANT = "constant"
    OUTPUT = "output"
    STATE = "state"
    SCRATCH = "scratch"  # guarded memory, in which the adapter builds an argument


class Form(Enum):
    """How a parameter's data is passed."""

    SCALAR = "scalar"  # an output or state of this form is passed as a pointer to one value
    ARRAY = "array"
    GROWING = "growing"  # `T *v, int64_t *v_len`
    STRINGS = "strings"
    APPENDED = "appended"  # an output to which the adapter appends elements


@dataclass(frozen=True)
class Slot:
    """A parameter together with its `_len` parameter. The log stores these fields by name.

    `native/include/iodc_frame.h` defines its representation in a call frame.
    """

    parameter: Parameter
    role: Role
    form: Form
    length: Parameter | None = None
    merge: str | None = None
    returned: bool = False

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def element(self) -> str:
        return self.parameter.element

    @property
    def is_out_parameter(self) -> bool:
        return self.role in (Role.OUTPUT, Role.STATE) and not self.returned

    @property
    def is_nul_terminated(self) -> bool:
        """Whether each string is followed by a NUL, which then counts in its offsets."""
        is_input = self.role in (Role.COLUMN, Role.CONSTANT)
        return is_input and self.form is Form.ARRAY and self.element == "char" and not self.length


class ResumedSlot(Slot):
    """An output of a fission stage that starts with an earlier stage's value instead of zeros."""


@dataclass(frozen=True)
class Declaration:
    """A kernel's own prototype, with the role of each column, constant and result.

    A companion, such as `x_null`, has no entry in `slots`. The log stores these fields by name.
    """

    signature: Signature
    slots: tuple[Slot, ...]
    has_adapter: bool = False  # generated code converts between the slots and the arguments


@dataclass(frozen=True)
class Layout:
    """The slots of a call frame, in order. The return value, if any, comes last."""

    signature: Signature  # with the adapter's parameters, if there is one
    slots: tuple[Slot, ...]
    nullable: bool = False  # the kernel calls iodc_null
    declaration: Declaration | None = None  # unless it equals `signature` and `slots`

    @property
    def declared(self) -> Declaration:
        return self.declaration or Declaration(self.signature, self.slots)

    @property
    def entry_function(self) -> str:
        """The name of the C function that has `signature`."""
        return ADAPTER_FUNCTION if self.declared.has_adapter else self.signature.function

    @cached_property
    def values(self) -> kernel_values.KernelValues:
        return kernel_values.KernelValues(self.declared)

    def get_slots(self, *roles: Role) -> tuple[Slot, ...]:
        """Returns the slots that have one of `roles`."""
        return tuple(slot for slot in self.slots if slot.role in roles)

    @property
    def needs_row_order(self) -> bool:
        return self.is_reduction or any(slot.form is Form.GROWING for slot in self.slots)

    def get_sort_columns(self, specialization: Specialization) -> list[Slot]:
        """Returns the variable-length columns by whose lengths a SIMD build may sort the rows.

        There are none if a state or a growing output depends on the order of the rows.
        """
        if self.needs_row_order:
            return []
        return [
            s for s in self.columns if s.form is not Form.SCALAR and s.name not in specialization
        ]

    def may_sort_rows(self, lane_count: int, specialization: Specialization) -> bool:
        """Returns whether a build with `lane_count` lanes may reorder the rows."""
        return lane_count > 1 and bool(self.get_sort_columns(specialization))

    @cached_property
    def columns(self) -> tuple[Slot, ...]:
        return self.get_slots(Role.COLUMN)

    @cached_property
    def results(self) -> tuple[Slot, ...]:
        return self.get_slots(Role.OUTPUT, Role.STATE)

    @cached_property
    def is_reduction(self) -> bool:
        return bool(self.get_slots(Role.STATE))
