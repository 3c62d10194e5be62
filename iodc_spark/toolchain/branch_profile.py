"""Profile-guided optimization for Clang, without its profile runtime or `llvm-profdata`.

The ziglang wheel has neither. So unoptimized LLVM assembly is instrumented with calls into
`native/branch_counters.c`, and the counts are then attached to the same assembly as metadata.
"""

import bisect
import itertools
import re
import struct
from collections.abc import Iterator, Sequence

type _Counts = tuple[int, int]  # how often a condition was false, and how often true

_COUNTS_FORMAT = struct.Struct("=2Q")
_SITE = re.compile(
    r"^(?:(?P<function>define .*) \{"
    r"|  (?P<branch>br i1 (?P<condition>%[^,\s]+), .*)"
    r"|  (?P<switch>switch (?P<type>i\d+) (?P<operand>%[^,\s]+), .*\[\n(?:    .*\n)*  \].*))$",
    re.MULTILINE,
)
_CASE_VALUE = re.compile(r"^    i\d+ ([^,]+),", re.MULTILINE)
_EXISTING_WEIGHTS = re.compile(r", !prof !\d+")
_COUNTER_DECLARATION = "declare hidden void @iodc_count_branch(i32, i1 zeroext) nounwind"
_MAX_WEIGHT = 2**31 - 2
# LLVM takes its thresholds for hot and cold code from these quantiles, in millionths.
_SUMMARY_CUTOFFS = (500_000, 900_000, 950_000, 990_000, 999_000, 999_999)
_SUMMARY_NODE = "!999999999"


class BranchProfile:
    """The counters of a library's modules: first instrument each, then load the counts."""

    def __init__(self) -> None:
        self.counter_count = 0
        self._first_indices: dict[str, int] = {}  # by module name
        self._counts: list[_Counts] = []

    @property
    def has_counts(self) -> bool:
        return bool(self._counts)

    def instrument_module(self, name: str, module: str) -> str:
        """Returns `module` with a counter for each function, conditional branch and switch case."""
        self._first_indices[name] = self.counter_count
        return f"{_SITE.sub(self._instrument_site, module)}\n{_COUNTER_DECLARATION}\n"

    def load_counts(self, data: bytes) -> None:
        """`data` is the file that the instrumented library wrote."""
        self._counts = list(_COUNTS_FORMAT.iter_unpack(data))

    def annotate_module(self, name: str, module: str) -> str:
        """Returns the `module` that was instrumented as `name`, with its counts as metadata."""
        counts = itertools.islice(self._counts, self._first_indices[name], None)
        annotated = _SITE.sub(lambda site: _annotate_site(site, counts), module)
        return annotated + _format_summary([*itertools.chain.from_iterable(self._counts)])

    def _instrument_site(self, site: re.Match[str]) -> str:
        if site["function"]:
            return f"{site[0]}\n{self._format_counter('true')}"
        if site["branch"]:
            return f"{self._format_counter(site['condition'])}\n{site[0]}"
        lines = [self._format_counter("true")]
        for value in _CASE_VALUE.findall(site["switch"]):
            condition = f"%iodc.case.{self.counter_count}"
            lines.append(f"  {condition} = icmp eq {site['type']} {site['operand']}, {value}")
            lines.append(self._format_counter(condition))
        return "\n".join([*lines, site[0]])

    def _format_counter(self, condition: str) -> str:
        index, self.counter_count = self.counter_count, self.counter_count + 1
        return f"  call void @iodc_count_branch(i32 {index}, i1 zeroext {condition})"


def _annotate_site(site: re.Match[str], counts: Iterator[_Counts]) -> str:
    """Consumes the site's `counts`, and returns its text with their metadata."""
    false_count, true_count = next(counts)
    if site["function"]:
        return f'{site[0][:-1]}!prof !{{!"function_entry_count", i64 {true_count}}} {{'
    weights = [true_count, false_count]
    if site["switch"]:
        case_counts = [next(counts)[1] for _ in _CASE_VALUE.findall(site["switch"])]
        weights = [true_count - sum(case_counts), *case_counts]
    if not any(weights):
        return site[0]
    # Adding 1 keeps a path that the sample missed possible.
    divisor = max(weights) // _MAX_WEIGHT + 1
    operands = ", ".join(f"i32 {weight // divisor + 1}" for weight in weights)
    return f'{_EXISTING_WEIGHTS.sub("", site[0])}, !prof !{{!"branch_weights", {operands}}}'


def _format_summary(counts: Sequence[int]) -> str:
    """Returns the `ProfileSummary` module flag, without which the inliner ignores a profile."""
    counts = sorted(counts, reverse=True)
    totals = list(itertools.accumulate(counts))
    quantiles = []
    for cutoff in _SUMMARY_CUTOFFS:
        index = bisect.bisect_left(totals, totals[-1] * cutoff // 1_000_000)
        quantiles.append(f"!{{i32 {cutoff}, i64 {counts[index]}, i32 {index + 1}}}")
    statistics = {
        "TotalCount": totals[-1],
        **dict.fromkeys(("MaxCount", "MaxInternalCount", "MaxFunctionCount"), counts[0]),
        **dict.fromkeys(("NumCounts", "NumFunctions"), len(counts)),
    }
    fields = [
        '!{!"ProfileFormat", !"InstrProf"}',
        *(f'!{{!"{name}", i64 {value}}}' for name, value in statistics.items()),
        f'!{{!"DetailedSummary", !{{{", ".join(quantiles)}}}}}',
    ]
    return (
        f"\n!llvm.module.flags = !{{{_SUMMARY_NODE}}}\n"
        f'{_SUMMARY_NODE} = !{{i32 1, !"ProfileSummary", !{{{", ".join(fields)}}}}}\n'
    )
