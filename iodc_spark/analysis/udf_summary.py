"""How a Python UDF ran in its latest run: the share of native rows, and why the others were not."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.analysis.totals import select_production
from iodc_spark.model.fallbacks import Fallback, FallbackCount, FallbackReason
from iodc_spark.model.log_schema import Event, EventRow, Origin


@dataclass(frozen=True)
class UdfSummary:
    """Covers one run, since the data, the captured values and the compiler change between runs.

    Attributes:
        speedup: of the native rows over the interpreter, with tuning, or None without such rows.
        fallbacks: the most common first.
    """

    input_types: str
    records: int
    interpreted_records: int
    speedup: float | None
    fallbacks: list[FallbackCount]

    @classmethod
    def from_rows(cls, runs: pa.Table, events: Sequence[EventRow]) -> UdfSummary:
        """Returns the summary of the latest run in `runs`. Both arguments are in time order."""
        if len(production := select_production(runs)):  # `tune` interprets no row
            runs, events = production, [e for e in events if not _is_tuning_fallback(e)]
        run_id = runs["run_id"][-1].as_py() if len(runs) else ""
        runs = runs.filter(pc.field("run_id") == run_id)
        records, interpreted_records, saved_seconds, cpu_seconds = (
            pc.sum(runs[name]).as_py() or 0
            for name in ("records", "interpreted_records", "saved_seconds", "kernel_cpu_seconds")
        )
        saved_seconds -= pc.sum(runs["memoized_saved_seconds"]).as_py() or 0  # in either tier
        has_native_rows = records > interpreted_records and cpu_seconds > 0
        types = [event.detail for event in events if event.kind == Event.INPUT_TYPES]
        return cls(
            types[-1] if types else "unknown",
            records,
            interpreted_records,
            1 + saved_seconds / cpu_seconds if has_native_rows else None,
            _sum_fallbacks([event for event in events if event.run_id == run_id]),
        )

    @property
    def native_share(self) -> float:
        return 1 - self.interpreted_records / self.records if self.records else 0.0

    @property
    def overview(self) -> str:
        """A sentence on the native rows."""
        share = f"{self.native_share:.1%}"
        if self.interpreted_records and share == "100.0%":
            share = "Over 99.9%"
        speedup = f", about {self.speedup:.1f}× as fast as interpreted" if self.speedup else ""
        return f"{share} of {self.records:,} rows ran natively in the latest run{speedup}."

    def find_obstacle(self) -> Fallback | None:
        """Returns the main reason for interpreted rows, unless almost all rows were native."""
        if not self.fallbacks or self.native_share >= 0.95:
            return None
        # Suspended rows are a consequence of the others. Deferred rows precede any verdict.
        ignored = {FallbackReason.SUSPENDED} | (
            set() if self.speedup else {FallbackReason.DEFERRED}
        )
        return min(self.fallbacks, key=lambda count: count.fallback.reason in ignored).fallback

    def describe_obstacle(self) -> str:
        return str(self.find_obstacle() or "")

    def suggest_next_step(self, is_discovered: bool) -> str | None:
        """Returns what would make more rows native, unless almost all are."""
        if (fallback := self.find_obstacle()) is None:
            return None
        if fallback.reason == FallbackReason.DEFERRED:
            remedy = "" if is_discovered else " To compile sooner, call the kernel's `expect`."
            return (
                "Most interpreted rows ran before compiling the function could pay. A host that"
                f" has compiled it starts native.{remedy}"
            )
        if fallback.reason == FallbackReason.LOG_ONLY:
            return "Set spark.iodc.udfs to `true`: the function can be compiled."
        if fallback.reason == FallbackReason.FAULT:
            return f"Report this as a bug: {fallback}. To try native code again, use `iodc forget`."
        return f"Change the function to avoid its most common fallback: {fallback}."

    def to_record(self) -> dict[str, Any]:
        """Returns the `python` object of `iodc explain --format json`."""
        fallbacks = [
            msgspec.structs.asdict(each.fallback) | {"records": each.records, "source": each.source}
            for each in self.fallbacks
        ]
        return vars(self) | {"native_share": self.native_share, "fallbacks": fallbacks}


def _is_tuning_fallback(event: EventRow) -> bool:
    return event.kind == Event.FALLBACKS and event.origin == Origin.TUNE


def _sum_fallbacks(events: Sequence[EventRow]) -> list[FallbackCount]:
    totals, sources = Counter[Fallback](), dict[Fallback, str]()
    for event in events:
        if event.kind == Event.FALLBACKS:
            with suppress(msgspec.DecodeError):
                for count in msgspec.json.decode(event.detail, type=list[FallbackCount]):
                    totals[count.fallback] += count.records
                    sources[count.fallback] = count.source
    return [FallbackCount(each, count, sources[each]) for each, count in totals.most_common()]
