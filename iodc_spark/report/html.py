"""Renders the report's page. The templates escape every value except the SVG charts."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

import jinja2
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.analysis import advice, attribution, formatting
from iodc_spark.analysis.kernel_summary import KernelSummary, Speedup, list_target_kinds
from iodc_spark.analysis.log_view import LogView, describe_empty_store
from iodc_spark.analysis.totals import Totals, select_production
from iodc_spark.analysis.udf_ranking import rank_udfs
from iodc_spark.model.log_schema import Event
from iodc_spark.report import charts, colocation

# A store may have thousands of kernels, so only those with the most task time are shown in full.
_MAX_CHARTED_KERNELS, _MAX_KERNEL_SECTIONS, _MAX_LISTED_KERNELS = 12, 100, 1000
_MAX_TAGS, _MAX_CANDIDATES = 20, 12
_DECISION_EVENTS = (
    *(Event.PROMOTION, Event.DEMOTION, Event.QUARANTINE, Event.DRIFT, Event.BASELINE_ONLY),
    *(Event.INTERPRETER_ONLY, Event.WRONG_RESULT, Event.PIN, Event.UNPIN, Event.FORGET),
)


@dataclass(frozen=True)
class _LogScale:
    """A logarithmic axis for speedups, on which equal ratios have equal lengths."""

    minimum: float
    maximum: float

    def compute_percent(self, speedup: float) -> float:
        """Returns the position of `speedup` along the axis, clamped to between 0 and 100."""
        ratio = min(max(speedup, self.minimum), self.maximum) / self.minimum
        return round(100 * math.log(ratio) / math.log(self.maximum / self.minimum), 2)


def render_report(view: LogView) -> str:
    """Returns the report as HTML, with kernels in descending order of baseline task time."""
    summaries = sorted(
        view.summaries,
        key=lambda summary: -(summary.totals.task_seconds + summary.totals.saved_task_seconds),
    )
    udfs, kernels = rank_udfs(view), [each for each in summaries if not each.is_discovered]
    runs = view.select_rows("runs")
    totals = Totals.from_runs(runs)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("iodc_spark.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": formatting.format_duration,
        "moment": formatting.format_timestamp,
        "percent": _format_percent,
        "in_time_unit": totals.time_unit.format_seconds,
    }
    return environment.get_template("page.html").render(
        store_name=view.log.name,
        creation_time=datetime.now(UTC),
        time_range=pc.min_max(runs["time"]).as_py() if len(runs) else None,
        empty_store_message=describe_empty_store(view.log),
        read_errors=list(view.log.skipped_files.values()),
        totals=totals,
        total_charts=_draw_time_series(runs, view.select_rows("events"), totals.time_unit),
        tag_totals=_sum_by_tag(select_production(runs)),
        udfs=udfs[:_MAX_LISTED_KERNELS],
        udf_count=len(udfs),
        summaries=kernels[:_MAX_LISTED_KERNELS],
        kernel_count=len(kernels),
        target_kinds=list_target_kinds(kernels),
        linked_summaries=summaries[:_MAX_KERNEL_SECTIONS],
        sections=[
            _build_section_context(summary, totals.time_unit, rank < _MAX_CHARTED_KERNELS)
            for rank, summary in enumerate(summaries[:_MAX_KERNEL_SECTIONS])
        ],
        sharing=colocation.build_template_context(view.tables),
        advice=advice,
        attribution=attribution,
        format_combination=formatting.format_combination,
        format_count=formatting.format_count,
    )


def _format_percent(fraction: float | None) -> str:
    return "unknown" if fraction is None else f"{fraction:.1%}"


def _build_section_context(
    summary: KernelSummary, unit: formatting.TimeUnit, has_charts: bool
) -> dict[str, object]:
    """Returns the `section` variable of kernel.html."""
    candidates = [
        (trial, Speedup.from_trial(trial))
        for rank, trial in enumerate(summary.timed_candidates)
        if rank < _MAX_CANDIDATES or trial.combination_id == summary.production.id
    ]
    speedups = [1.0, *(speedup.value for _, speedup in candidates)]
    events, selection = summary.select_rows("events"), summary.selection
    return {
        "summary": summary,
        "time_series": _draw_time_series(summary.runs, events, unit) if has_charts else None,
        "dataset_charts": charts.draw_dataset_charts(selection) if has_charts and selection else [],
        "candidates": candidates,
        "scale": _LogScale(min(speedups) / 1.15, max(speedups) * 1.15),
        "decisions": [
            event for event in reversed(summary.events) if event.kind in _DECISION_EVENTS
        ],
    }


def _draw_time_series(
    runs: pa.Table, events: pa.Table, unit: formatting.TimeUnit
) -> tuple[str, str] | None:
    """Returns the speedup and savings charts, or None if `runs` has no production rows."""
    if not len(runs := select_production(runs)):
        return None
    series = charts.CumulativeSeries.from_runs(runs, pc.min(events["time"]).as_py())
    promotion_times = events.filter(pc.field("kind") == Event.PROMOTION.value)["time"].to_pylist()
    return charts.draw_speedups(series), charts.draw_savings(series, promotion_times, unit)


def _sum_by_tag(runs: pa.Table) -> list[tuple[str, Totals]]:
    """Returns the totals of the tags with the largest savings. A run counts under each tag."""
    tag_lists = runs["tags"].cast(pa.list_(runs["tags"].type.field(0)))
    entries = pc.list_flatten(tag_lists)
    labels = pc.binary_join_element_wise(
        pc.struct_field(entries, 0), pc.struct_field(entries, 1), "="
    )
    summed_columns = [name for name in Totals.__annotations__ if name in runs.column_names]
    selected = runs.select(["run_id", "is_tune", *summed_columns])
    tagged = selected.take(pc.list_parent_indices(tag_lists)).append_column("tag", labels)
    savings = tagged.group_by("tag").aggregate([("saved_seconds", "sum")])
    ranked_tags = savings.sort_by([("saved_seconds_sum", "descending")])["tag"].drop_null()
    return [
        (tag, Totals.from_runs(tagged.filter(pc.field("tag") == tag)))
        for tag in ranked_tags[:_MAX_TAGS].to_pylist()
    ]
