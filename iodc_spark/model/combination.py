"""Search spaces, and combinations of their parameters' values. Neither holds a command line."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from msgspec import Struct, field

# Search parameters, by their names in the log.
COMPILER = "compiler"
INSTRUCTION_SET = "target"
SPECIALIZATION = "specialise"
LANES = "lanes"
INTEGER_BITS = "lanes:integers"  # of a Python function's lanes form
NARROWING = "lanes:narrow"  # whether local arrays of integers are assumed to fit in 16 bits
LEVEL = "level"
MATH = "math"
ALLOCATOR = "allocator"
ROW_ORDER = "order"  # of a scalar build
TREES = "trees"
UNITS, PAGES = "units", "pages"  # of a program: the units to recompile, and its heap's page size
TUNABLE_PREFIX = "tunable."
# These follow a compiler's name, as in `gcc:profile`. A kernel's `lto` has no such prefix.
PROFILE, LTO = "profile", "lto"
THREADS, AFFINITY, SCHEDULE = "threads", "affinity", "schedule"  # OpenMP

# The log stores a hybrid's structure under these keys.
FISSION_KEY = "relay"
_REGION_PREFIX = "region."

MAX_REGIONS = 6
BASELINE_ID = "baseline"


def compute_digest(*parts: object) -> str:
    """Returns a short hash of JSON-serializable values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def get_compiler_family(compiler: str) -> str:
    """Returns `gcc` or `clang`, given a name such as `gcc-13` or `clang-zig`."""
    return compiler.partition("-")[0]


def get_max_lane_count(compiler: str) -> int:
    """Returns the largest lane count that `compiler` is used for.

    GCC keeps wider vectors in memory, which is slow to run and can take a minute to compile.
    """
    return 16 if get_compiler_family(compiler) == "gcc" else 64


def get_lane_count(choices: Mapping[str, str]) -> int:
    """Returns 1 for scalar code. Under loop fission, returns the maximum over the stages."""
    stages = Combination(choices).regions.values() if FISSION_KEY in choices else ()
    value = choices.get(LANES, "1")
    return max([int(value) if value.isdecimal() else 1, *map(get_lane_count, stages)])


def is_whole_build_parameter(parameter: str) -> bool:
    """Returns whether `parameter` cannot be set for one translation unit of a hybrid."""
    scope, _, name = parameter.partition(":")
    return scope == LANES or name in (LTO, THREADS, AFFINITY, SCHEDULE)


class Combination(Mapping[str, str]):
    """The parameter values that differ from the baseline's.

    A hybrid also has a combination for each region. As a mapping, a combination is the flat form
    that the log and messages hold, which the constructor parses and `flatten` returns.

    Attributes:
        top_level: The values for all code that is in no region.
        regions: Each region's combination, in order of name.
        is_fission: Whether the regions are stages of loop fission, not translation units.
    """

    def __init__(
        self,
        choices: Mapping[str, str] | None = None,
        *,
        regions: Mapping[str, Combination] | None = None,
        is_fission: bool = False,
    ) -> None:
        self.top_level: dict[str, str] = {}
        self.is_fission = is_fission
        # A row's id is a hash of its text, so text that is not in canonical form must survive.
        self._region_texts: dict[str, str] = {}
        for key, value in sorted((choices or {}).items()):
            if key.startswith(_REGION_PREFIX):
                self._region_texts[key.removeprefix(_REGION_PREFIX)] = value
            elif (key, value) == (FISSION_KEY, "on"):
                self.is_fission = True
            else:
                self.top_level[key] = value
        parsed_regions = {name: _parse_region(text) for name, text in self._region_texts.items()}
        self.regions: dict[str, Combination] = dict(sorted((regions or parsed_regions).items()))

    @cached_property
    def _choices(self) -> dict[str, str]:
        return self.flatten()

    @cached_property
    def id(self) -> str:
        """The log's `combination_id`."""
        return compute_digest(self._choices)[:12] if self._choices else BASELINE_ID

    def flatten(self) -> dict[str, str]:
        """Returns the log's form, such as `{"region.parse": "lanes=8", "relay": "on"}`."""
        choices = self.top_level | ({FISSION_KEY: "on"} if self.is_fission else {})
        for name, region in self.regions.items():
            choices[_REGION_PREFIX + name] = self._region_texts.get(name, str(region))
        return dict(sorted(choices.items()))

    def __getitem__(self, key: str) -> str:
        return self._choices[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._choices)

    def __len__(self) -> int:
        return len(self._choices)

    def __hash__(self) -> int:
        return hash(self.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combination) and self.id == other.id

    def __repr__(self) -> str:
        assignments = [f"{key}={value}" for key, value in self.without_regions.items()]
        regions = [f"{name}({region})" for name, region in self.regions.items()]
        return " ".join(assignments + regions) or BASELINE_ID

    @cached_property
    def is_specialized(self) -> bool:
        return any(SPECIALIZATION in part for part in (self, *self.regions.values()))

    @property
    def is_profiled(self) -> bool:
        parts = self, *self.regions.values()
        return any(name.endswith(f":{PROFILE}") for part in parts for name in part.top_level)

    @property
    def semantic_choices(self) -> dict[str, str]:
        """The values that may change data layouts and results, which all regions must share."""
        return {
            parameter: value
            for parameter, value in self.top_level.items()
            if parameter == MATH or parameter.startswith(TUNABLE_PREFIX)
        }

    @property
    def without_regions(self) -> Combination:
        """A combination with the same `top_level` and `is_fission`."""
        return Combination(self.top_level, is_fission=self.is_fission)

    def remove_choices(self, is_removed: Callable[[str, str], bool]) -> Combination:
        """Returns a copy without the values for which `is_removed(region_name, parameter)` holds.

        `region_name` is empty for the top level.
        """

        def filter_part(region_name: str, part: Combination) -> Combination:
            items = part.top_level.items()
            return Combination({k: v for k, v in items if not is_removed(region_name, k)})

        regions = {name: filter_part(name, region) for name, region in self.regions.items()}
        return create_hybrid(filter_part("", self), regions, self.is_fission)


def _parse_region(text: str) -> Combination:
    return Combination(dict(token.split("=", 1) for token in text.split() if "=" in token))


def create_hybrid(
    top_level: Mapping[str, str], regions: Mapping[str, Combination], is_fission: bool = False
) -> Combination:
    """Returns the combination that has these fields."""
    return Combination(top_level, regions=regions, is_fission=is_fission)


def remove_flags(choices: Mapping[str, str]) -> Combination:
    """Returns `choices` without the parameters that are named `scope:name`."""
    return Combination({key: value for key, value in choices.items() if ":" not in key})


BASELINE = Combination()


class SearchSpace(Struct, frozen=True):
    """The parameters of one target on one host class. Each lists the baseline's value first.

    A parameter named `scope:name` is active only while its scope is: a compiler's flags with that
    compiler, and `lanes:...` with any lane count.
    """

    parameters: dict[str, list[str]] = field(name="axes")
    # The permitted assignments of all the tunables, or None if no constraint relates them.
    tunable_assignments: list[dict[str, str]] | None = field(default=None, name="tunings")
    allows_regions: bool = field(default=False, name="divisible")

    @property
    def id(self) -> str:
        return compute_digest(self.parameters, self.tunable_assignments, self.allows_regions)

    @property
    def is_for_program(self) -> bool:
        """Whether this is a program's space. The log shows that only by what cannot be chosen."""
        return SPECIALIZATION not in self.parameters

    def get_region_space(self, is_fission: bool = False) -> SearchSpace:
        """Returns the parameters that one region can set independently of the others."""
        flags = [p for p in self.parameters if ":" in p and not is_whole_build_parameter(p)]
        names = COMPILER, INSTRUCTION_SET, LEVEL, *([LANES] if is_fission else []), *flags
        parameters = {name: self.parameters[name] for name in names if name in self.parameters}
        if SPECIALIZATION in self.parameters:
            parameters[SPECIALIZATION] = ["off", "on"]
        return SearchSpace(parameters)

    def get_compiler_families(self, combination: Combination) -> set[str]:
        """Returns the families of the compilers that build `combination`."""
        parts = *([] if combination.is_fission else [combination]), *combination.regions.values()
        return {get_compiler_family(self.get_value(part, COMPILER)) for part in parts}

    def get_value(self, combination: Mapping[str, str], parameter: str) -> str:
        """Returns the value of `parameter` in `combination`, which defaults to the baseline's."""
        return combination.get(parameter) or self.parameters[parameter][0]

    def is_active(self, parameter: str, choices: Mapping[str, str]) -> bool:
        """Returns whether `parameter` has any effect, given the other `choices`."""
        scope, colon, name = parameter.partition(":")
        if not colon:
            return parameter != ROW_ORDER or choices.get(LANES, "off") == "off"
        if name in (AFFINITY, SCHEDULE) and f"{scope}:{THREADS}" not in choices:
            return False
        if scope == LANES:
            lane_values = self.parameters.get(LANES, [])
            return bool(lane_values) and self.get_value(choices, LANES) != lane_values[0]
        return scope == self.get_value(choices, COMPILER)

    def normalize_choices(self, choices: Mapping[str, str]) -> Combination:
        """Returns `choices` without the values that are unknown, inactive or the baseline's.

        A hybrid keeps its regions, and each of them is normalized too.
        """
        combination = choices if isinstance(choices, Combination) else Combination(choices)
        valid = {
            parameter: value
            for parameter, value in combination.top_level.items()
            if value in self.parameters.get(parameter, ())[1:]
        }
        return create_hybrid(
            {name: value for name, value in valid.items() if self.is_active(name, valid)},
            {name: self.normalize_choices(region) for name, region in combination.regions.items()},
            combination.is_fission,
        )

    def is_allowed(self, combination: Combination) -> bool:
        """Returns whether `combination` is a point of this space."""
        if combination.regions or combination.is_fission:
            return self._is_allowed_hybrid(combination)
        if self.normalize_choices(combination) != combination:
            return False
        if self.tunable_assignments is None:
            return True
        tunables = (name for name in self.parameters if name.startswith(TUNABLE_PREFIX))
        assignment = {name: self.get_value(combination, name) for name in tunables}
        return assignment in self.tunable_assignments

    def _is_allowed_hybrid(self, combination: Combination) -> bool:
        top_level, is_fission = combination.top_level, combination.is_fission
        return (
            self.allows_regions
            and 0 < len(combination.regions) <= MAX_REGIONS
            # A kernel is divided by loop fission, and a program by translation unit.
            and is_fission != self.is_for_program
            # Stages cover the whole kernel, so no code is left for other top-level values.
            and (not is_fission or top_level == combination.semantic_choices)
            and not any(map(is_whole_build_parameter, top_level))
            and self.is_allowed(Combination(top_level))
            and all(map(self.get_region_space(is_fission).is_allowed, combination.regions.values()))
        )
