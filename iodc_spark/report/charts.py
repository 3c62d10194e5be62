"""Draws the report's charts as SVG. They are not escaped, so they must hold no logged text."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iodc_spark.analysis.formatting import TimeUnit
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.log_schema import SharingRow
from iodc_spark.tuning.offline.evaluation import SelectionResult

BLUE, GRAY, AMBER, GREEN = "#2563eb", "#94a3b8", "#d97706", "#059669"
BLACK, RED, LIGHT_GRAY = "#0f172a", "#dc2626", "#cbd5e1"
_MAX_POINTS, _MAX_MARKERS = 300, 60
_SECONDS_PER_DAY = 86400
# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICK_FORMATS = ["%Y", "%b", "%d", "%H:%M", "%H:%M", "%H:%M:%S"]
_OFFSET_FORMATS = ["", "%Y", "%Y-%m", *["%Y-%m-%d UTC"] * 3]


@dataclass(frozen=True)
class CumulativeSeries:
    """Cumulative sums of the columns of `runs` that the fields name, downsampled for drawing."""

    days: Array  # Matplotlib date numbers
    task_seconds: Array
    saved_seconds: Array
    tuning_seconds: Array
    allowance_cpu_seconds: Array
    saved_task_seconds: Array
    tuning_cpu_seconds: Array

    @classmethod
    def from_runs(cls, runs: pa.Table, start: datetime | None) -> CumulativeSeries:
        """Returns the series of `runs`, which must be in time order.

        A row is logged after its work ends, so every sum starts from 0 at `start`.
        """
        days = _convert_to_days(runs["time"].to_numpy())
        first_day = min(
            days[0] - 1 / _SECONDS_PER_DAY, _convert_to_days(start) if start else np.inf
        )
        bins = np.ceil((days - first_day) / (days[-1] - first_day) * _MAX_POINTS)
        bin_ends = np.flatnonzero(np.diff(bins, append=np.inf))
        columns = (runs[field.name].fill_null(0).to_numpy() for field in fields(cls)[1:])
        sums = (np.append(0, np.cumsum(column)[bin_ends]) for column in columns)
        return cls(np.append(first_day, days[bin_ends]), *sums)


def draw_speedups(series: CumulativeSeries) -> str:
    """Returns a chart of the cumulative task speedup, with and without tuning overhead."""
    task_seconds = series.task_seconds
    baseline_seconds = task_seconds + series.saved_task_seconds
    gross, net = (
        np.divide(baseline_seconds, seconds, out=np.ones_like(seconds), where=task_seconds > 0)
        for seconds in (task_seconds, task_seconds + series.tuning_seconds)
    )
    axes = _create_axes()
    axes.axhline(1, color=LIGHT_GRAY, linewidth=1)
    axes.plot(series.days, gross, color=GRAY, linestyle="--", label="Without overhead")
    axes.plot(series.days, net, color=BLUE, linewidth=2, label="With overhead")
    axes.fill_between(series.days, 1, net, color=BLUE, alpha=0.07, linewidth=0)
    axes.set_ylim(min(net.min(), 1) - 0.05, max(gross.max() * 1.05, 1.1))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}×"))
    return _render_svg(axes)


def draw_savings(
    series: CumulativeSeries, promotion_times: Sequence[datetime], unit: TimeUnit
) -> str:
    """Returns a chart of net savings, the savings account's balance and the cost of tuning."""
    net = (series.saved_seconds - series.tuning_cpu_seconds) / unit.seconds
    balance = series.allowance_cpu_seconds / unit.seconds
    axes = _create_axes()
    axes.plot(series.days, net, color=BLACK, linewidth=2, label="Net saved")
    for mask, color in ((net > 0, GREEN), (net < 0, RED)):
        if mask.any():
            style: dict[str, Any] = {"color": color, "alpha": 0.12, "linewidth": 0}
            axes.fill_between(series.days, 0, net, mask, interpolate=True, **style)
    axes.plot(series.days, balance, color=GRAY, linestyle="--", label="Balance")
    axes.plot(series.days, series.tuning_cpu_seconds / unit.seconds, color=AMBER, label="Tuning")
    if promotion_times:
        marker_days = _convert_to_days(promotion_times)[:: -(-len(promotion_times) // _MAX_MARKERS)]
        heights = np.interp(marker_days, series.days, net)
        axes.plot(marker_days, heights, "^", color=BLUE, mec="white", ms=8, label="Promotion")
    axes.set_ylabel(f"{unit.name} of CPU time")
    return _render_svg(axes)


def draw_flux(rows: Sequence[SharingRow]) -> str:
    """Returns a chart of QoS and the batch duty cycle, from one controller's rows in time order."""
    bins = np.array_split(np.arange(len(rows)), min(len(rows), _MAX_POINTS))
    end_days = _convert_to_days([rows[int(indices[-1])].time for indices in bins])
    start_day = _convert_to_days(rows[0].time) - min(rows[0].seconds / _SECONDS_PER_DAY, 1)
    edges = np.maximum.accumulate(np.append(start_day, end_days))
    axes = _create_axes()
    ratios, qos_values = (
        [
            _average_finite([getattr(rows[index], name) for index in indices.tolist()])
            for indices in bins
        ]
        for name in ("ratio", "qos")
    )
    axes.stairs(ratios, edges, fill=True, color=GREEN, alpha=0.3, label="Batch duty cycle")
    axes.stairs(qos_values, edges, baseline=None, color=BLUE, linewidth=2, label="QoS")
    axes.axhline(rows[-1].target or 0, color=AMBER, linestyle="--", linewidth=1, label="Target")
    _set_percent_axis(axes)
    return _render_svg(axes)


def draw_sensitivity(
    curve: SharingRow, fit: tuple[Array, Array], scores: Sequence[SharingRow]
) -> str:
    """Returns a chart of QoS against bubble size. `fit` is the fitted curve's sizes and QoS."""
    axes, max_mib = _create_axes(has_dates=False), curve.bubble_mib[-1]
    sizes = np.append(fit[0], max_mib)
    axes.plot(sizes, np.interp(sizes, *fit), color=BLUE, linewidth=2, label="Curve")
    samples = curve.bubble_mib, curve.bubble_qos, curve.bubble_margins
    axes.errorbar(*samples, fmt="o", color=GRAY, ms=4, linewidth=1, label="Measured (95% CI)")
    if score_sizes := [min(row.score_mib or 0, max_mib) for row in scores[-_MAX_MARKERS:]]:
        heights = np.interp(score_sizes, *fit)
        axes.plot(score_sizes, heights, "^", color=AMBER, mec="white", ms=9, label="Jobs' scores")
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g} MiB"))
    _set_percent_axis(axes)
    return _render_svg(axes)


def draw_dataset_charts(selection: SelectionResult) -> list[tuple[str, str, str]]:
    """Returns the title, subtitle and SVG of each chart of an evaluation across data sets."""
    order = np.argsort(selection.matrix[selection.chosen])
    first_share, second_share = selection.coverage.explained
    variance = f"principal components with {first_share:.0%} and {second_share:.0%} of the variance"
    return [
        (
            "Speedups",
            "on each data set, in ascending order",
            _draw_dataset_speedups(selection, order),
        ),
        (
            "Fraction of each data set's best",
            "in the same order",
            _draw_fractions(selection, order),
        ),
        (
            "Data sets needed",
            "to reach a share of the winner's speedup",
            _draw_required_counts(selection),
        ),
        ("Coverage", variance, _draw_coverage(selection)),
    ]


def _draw_dataset_speedups(selection: SelectionResult, order: Array) -> str:
    axes, ranks = _create_axes(has_dates=False), np.arange(1, len(order) + 1)
    axes.axhline(1, color=LIGHT_GRAY, linewidth=1)
    for index, speedups in enumerate(selection.matrix[1:, order]):
        axes.plot(ranks, speedups, ".", color=GRAY, label=None if index else "Other combinations")
    speedups = selection.matrix[selection.chosen, order]
    axes.plot(ranks, speedups, "o-", color=BLUE, ms=4, label="Selected")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}×"))
    return _render_svg(axes)


def _draw_fractions(selection: SelectionResult, order: Array) -> str:
    axes, fractions = _create_axes(has_dates=False), np.array(selection.fractions)[order]
    axes.plot(np.arange(1, len(order) + 1), fractions, "o", color=BLUE, ms=4, label="Selected")
    axes.axhline(selection.mean_fraction, color=AMBER, linestyle="--", linewidth=1, label="Mean")
    axes.set_ylim(min(fractions.min() - 0.02, 0.9), 1.01)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    return _render_svg(axes)


def _draw_required_counts(selection: SelectionResult) -> str:
    axes, labels = _create_axes(has_dates=False), [f"{percent}%" for percent in selection.needed]
    axes.bar(labels, list(selection.needed.values()), 0.5, color=BLUE, label="Needed")
    axes.axhline(len(selection.coverage.points), color=GRAY, linestyle="--", label="Available")
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    return _render_svg(axes)


def _draw_coverage(selection: SelectionResult) -> str:
    axes = _create_axes(has_dates=False)
    axes.plot(*np.array(selection.coverage.points).T, "o", color=BLUE, alpha=0.7, label="Data set")
    axes.set_aspect("equal", adjustable="datalim")
    return _render_svg(axes)


def _create_axes(has_dates: bool = True) -> Axes:
    """Returns the axes of a new figure in the report's style, with a time axis if `has_dates`."""
    axes = Figure(figsize=(6.4, 2.7)).add_axes((0.1, 0.16, 0.88, 0.71))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(LIGHT_GRAY)
    axes.grid(axis="y", color="#eef2f6")
    axes.set_axisbelow(True)
    axes.tick_params(length=0, pad=5, colors="#64748b")
    axes.yaxis.label.set_color("#64748b")
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5))
    if has_dates:
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(
                locator, formats=_TICK_FORMATS, offset_formats=_OFFSET_FORMATS
            )
        )
    return axes


def _render_svg(axes: Axes) -> str:
    """Adds the legend to `axes`, and returns its figure as an `<svg>` element."""
    axes.legend(
        loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=4, frameon=False, labelcolor="#475569"
    )
    buffer, figure = io.StringIO(), axes.get_figure()
    assert isinstance(figure, Figure)
    empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # emit text, which uses the page's font
        figure.savefig(buffer, format="svg", transparent=True, metadata=empty_metadata)
    return buffer.getvalue()[buffer.getvalue().index("<svg") :]


def _average_finite(values: Sequence[float | None]) -> float:
    finite_values = [value for value in values if value is not None and np.isfinite(value)]
    return float(np.mean(finite_values)) if finite_values else np.nan


def _set_percent_axis(axes: Axes) -> None:
    axes.set_ylim(0, 1.1)
    axes.set_yticks(np.linspace(0, 1, 5))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))


def _convert_to_days(times: object) -> Array:
    return np.asarray(dates.date2num(times))
