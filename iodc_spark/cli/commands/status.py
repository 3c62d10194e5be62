"""`iodc status`: one line for each Python UDF, and for each kernel or program and host class."""

from collections.abc import Sequence
from itertools import compress
from pathlib import PurePath

from rich.text import Text

from iodc_spark.analysis.formatting import TimeUnit, format_combination, format_count
from iodc_spark.analysis.kernel_summary import RECORD_COLUMNS, KernelSummary, list_target_kinds
from iodc_spark.analysis.log_view import LogView, describe_empty_store
from iodc_spark.analysis.totals import Totals
from iodc_spark.analysis.udf_ranking import RankedUdf, rank_udfs
from iodc_spark.cli import output

_HEADINGS = "Key", "Host", "Production", "Speedup (95% CI)", "Runs>", "Net saved>"
_UDF_HEADINGS = (
    *("Python UDF", "Key", "Location", "Runs>", "Stock CPU>", "CPU>", "Net saved>", "Native>"),
    "Interpreted because",
)


def print_status(view: LogView, format_: str) -> None:
    """Prints the Python UDFs by time, then the other summaries; as a table, also the savings."""
    if not view.summaries:
        output.print_hint(describe_empty_store(view.log))
    udfs = rank_udfs(view)
    if format_ != "table":
        summaries = [summary for udf in udfs for summary in udf.summaries]
        summaries += (summary for summary in view.summaries if not summary.udf)
        output.print_records([each.to_record() for each in summaries], RECORD_COLUMNS, format_)
    elif view.summaries:
        totals = Totals.from_runs(view.select_rows("runs"))
        if udfs:
            output.print_table([_format_udf(udf, totals.time_unit) for udf in udfs], _UDF_HEADINGS)
            output.print_line()
        if kernels := [summary for summary in view.summaries if not summary.is_discovered]:
            _print_kernels(kernels, totals.time_unit)
            output.print_line()
        output.print_line(format_savings(totals))


def _print_kernels(summaries: Sequence[KernelSummary], unit: TimeUnit) -> None:
    states = [summary.tuning_state for summary in summaries]
    # Key and Host are shown only if they are needed to distinguish rows.
    needs_key = len({(state.kernel, state.host_class) for state in states}) < len(states)
    needs_host = len({state.host_class for state in states}) > 1
    column_mask = [True, needs_key, needs_host, True, True, True, True]
    headings = " or ".join(list_target_kinds(summaries)).capitalize(), *_HEADINGS
    rows = (_format_row(summary, unit) for summary in summaries)
    output.print_table(
        [list(compress(row, column_mask)) for row in rows], list(compress(headings, column_mask))
    )


def _format_udf(udf: RankedUdf, unit: TimeUnit) -> list[object]:
    seconds = udf.stock_cpu_seconds, udf.totals.cpu_seconds, udf.totals.net_seconds
    return [
        udf.name,
        udf.key[:8],
        PurePath(udf.location).name,
        f"{udf.totals.runs:,}",
        *map(unit.format_seconds, seconds),
        f"{udf.latest_run.native_share:.0%}",
        udf.latest_run.describe_obstacle(),
    ]


def format_savings(totals: Totals) -> str:
    """Returns a sentence on the net savings, and one on any ahead-of-time tuning."""
    format_time = totals.time_unit.format_seconds
    text = (
        f"{format_time(totals.net_seconds)} ± {format_time(totals.margin_seconds)} of CPU time"
        f" saved in {format_count(totals.runs, 'run')}, net of"
        f" {format_time(totals.tuning_cpu_seconds)} spent on tuning."
    )
    if totals.ahead_of_time_seconds:
        cost = format_time(totals.ahead_of_time_seconds)
        text += f"\nAhead-of-time tuning took {cost}, which is not counted above."
    return text


def _format_speedup(summary: KernelSummary) -> Text:
    if summary.udf and (speedup := summary.udf.speedup):
        return Text(f"{speedup:.1f}× over the interpreter", "green" if speedup > 1 else "")
    return Text(str(summary.speedup), "green" if summary.speedup.is_gain else "")


def _format_row(summary: KernelSummary, unit: TimeUnit) -> list[object]:
    state = summary.tuning_state
    status_suffix = "" if summary.status == "tuned" else f" ({summary.status})"
    return [
        state.kernel,
        state.kernel_key[:8],
        state.host_class[:8],
        f"{format_combination(state.production, brief=True)}{status_suffix}",
        _format_speedup(summary),
        f"{summary.run_count:,}",
        unit.format_seconds(summary.totals.net_seconds),
    ]
