"""Ranks the log's Python UDFs by their time, over all host classes."""

from collections import defaultdict
from dataclasses import dataclass

from iodc_spark.analysis.kernel_summary import KernelSummary
from iodc_spark.analysis.log_view import LogView
from iodc_spark.analysis.totals import Totals
from iodc_spark.analysis.udf_summary import UdfSummary
from iodc_spark.model.log_schema import EventRow
from iodc_spark.store.schema import convert_to_rows


@dataclass(frozen=True)
class RankedUdf:
    """One function: its `totals` over all runs, and how its latest run went."""

    summaries: list[KernelSummary]  # one for each host class, the latest first
    totals: Totals
    latest_run: UdfSummary

    @property
    def name(self) -> str:
        return self.summaries[0].tuning_state.kernel

    @property
    def key(self) -> str:
        return self.summaries[0].tuning_state.kernel_key

    @property
    def location(self) -> str:
        return self.summaries[0].location

    @property
    def stock_cpu_seconds(self) -> float:
        """The CPU time that it would have taken in the interpreter alone."""
        return self.totals.cpu_seconds + self.totals.saved_seconds


def rank_udfs(view: LogView) -> list[RankedUdf]:
    """Returns the Python UDFs of `view`, in descending order of `stock_cpu_seconds`."""
    groups = defaultdict[str, list[KernelSummary]](list)
    for summary in view.summaries:
        if summary.udf:
            groups[summary.tuning_state.kernel_key].append(summary)
    udfs = [_rank_udf(view, summaries) for summaries in groups.values()]
    return sorted(udfs, key=lambda udf: -udf.stock_cpu_seconds)


def _rank_udf(view: LogView, summaries: list[KernelSummary]) -> RankedUdf:
    if len(summaries) == 1 and summaries[0].udf:
        return RankedUdf(summaries, summaries[0].totals, summaries[0].udf)
    states = [summary.tuning_state for summary in summaries]
    runs, events = (view.select_rows(table, states) for table in ("runs", "events"))
    latest_run = UdfSummary.from_rows(runs, convert_to_rows(EventRow, events))
    return RankedUdf(summaries, Totals.from_runs(runs), latest_run)
