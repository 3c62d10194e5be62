"""Builds the template context of the report's co-location sections, for `sharing.html`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.analysis import colocation_formatting
from iodc_spark.colocation import placement, scheduler
from iodc_spark.colocation.interval_stats import IntervalStats
from iodc_spark.colocation.log import select_rows
from iodc_spark.colocation.measurements import HostMeasurements, list_host_classes
from iodc_spark.colocation.sensitivity import SensitivityCurve
from iodc_spark.model.log_schema import SharingKind, SharingRow
from iodc_spark.report import charts

_MAX_CONTROLLERS, _MAX_HOST_CLASSES, _MAX_CURVES, _MAX_TABLE_ROWS = 8, 4, 8, 40
_TARGET_QOS = 0.95


def build_template_context(tables: Mapping[str, pa.Table]) -> dict[str, Any]:
    """Returns the context for the most recent flux controllers and host classes."""
    flux_table = tables["sharing"].filter(
        (pc.field("kind") == SharingKind.FLUX.value) & (pc.field("seconds") > 0)
    )
    end_times = flux_table.group_by("run_id").aggregate([("time", "max")])
    run_ids = end_times.sort_by([("time_max", "descending")])["run_id"].drop_null().to_pylist()
    controller_rows = (
        select_rows(flux_table.filter(pc.field("run_id") == run_id), SharingKind.FLUX)
        for run_id in run_ids[:_MAX_CONTROLLERS]
    )
    return {
        "controllers": [_build_controller_context(rows) for rows in controller_rows if rows],
        "controller_count": len(run_ids),
        "hosts": [
            _build_host_context(HostMeasurements(tables, host_class))
            for host_class in list_host_classes(tables)[:_MAX_HOST_CLASSES]
        ],
    }


def _build_controller_context(rows: Sequence[SharingRow]) -> dict[str, Any]:
    total = IntervalStats()
    for row in rows:
        measured_seconds = 0.0 if row.qos is None else row.seconds
        total.add_interval(
            IntervalStats(
                seconds=row.seconds,
                run_seconds=row.seconds * (row.ratio or 0),
                measured_seconds=measured_seconds,
                lost_seconds=measured_seconds * (1 - (row.qos or 0)),
            )
        )
    return {"row": rows[-1], "total": total, "chart": charts.draw_flux(rows)}


def _build_host_context(measurements: HostMeasurements) -> dict[str, Any]:
    table, jobs, rows = measurements.dmi_table, measurements.jobs, measurements.bubble_rows
    is_schedulable = table.entries and len(jobs) <= scheduler.MAX_JOB_COUNT
    group_size = max(map(len, table.entries), default=2)
    best_schedule = scheduler.find_best_schedule(table, jobs, group_size) if is_schedulable else ()
    pairings = placement.predict_pairings(rows, _TARGET_QOS)
    score_rows = placement.select_latest(rows, SharingKind.SCORE)
    return {
        "id": measurements.host_class,
        "curves": [
            (
                row,
                charts.draw_sensitivity(
                    row, SensitivityCurve(row.bubble_mib, row.bubble_qos).fit_points(), score_rows
                ),
            )
            for row in placement.select_latest(rows, SharingKind.CURVE)[-_MAX_CURVES:]
        ],
        "scores": [
            (row, colocation_formatting.format_score(row)) for row in score_rows[-_MAX_TABLE_ROWS:]
        ],
        "pairings": [
            (
                pairing,
                colocation_formatting.format_qos(pairing),
                colocation_formatting.format_advice(pairing),
            )
            for pairing in pairings[:_MAX_TABLE_ROWS]
        ],
        "placement": placement.assign_jobs(pairings),
        "entries": sorted(table.entries.items(), key=lambda item: -item[1].dmi)[:_MAX_TABLE_ROWS],
        "entry_count": len(table.entries),
        "best_schedule": best_schedule,
        "best_total": scheduler.compute_total_dmi(table, best_schedule),
    }
