"""`iodc colocate`: prints co-schedules and placements, and the progress of a queue."""

from collections.abc import Sequence

from iodc_spark.analysis import colocation_formatting
from iodc_spark.analysis.formatting import format_duration
from iodc_spark.cli import output
from iodc_spark.colocation.dmi import DmiTable, JobGroup
from iodc_spark.colocation.job_queue import JobResult
from iodc_spark.colocation.placement import Pairing
from iodc_spark.colocation.planner import ColocationPlanner
from iodc_spark.colocation.scheduler import Schedule, compute_total_dmi

_COLUMNS = "schedule", "jobs", "service", "dmi", "runs", "qos", "ratio"


def print_plan(planner: ColocationPlanner, target_qos: float, output_format: str) -> None:
    """Prints the co-schedules, and the placement of jobs beside services."""
    table = planner.measurements.dmi_table
    schedules, placement = planner.plan_schedules(), planner.plan_placement(target_qos)
    if output_format != "table":
        output.print_records(_build_records(table, schedules, placement), _COLUMNS, output_format)
        return
    if schedules:
        _print_schedules(table, schedules)
    if placement:
        output.print_line("\nBeside services" if schedules else "Beside services", "bold")
        output.print_table(*colocation_formatting.build_table(placement, target_qos))
    if not (schedules or placement):
        output.print_hint(
            f"The store {planner.log.name} has nothing to schedule yet. Run a queue with --run,"
            " set spark.iodc.dmi, or measure both a service and a job with `iodc bubble`."
        )


def print_group_start(group: JobGroup) -> None:
    """Prints the names of the jobs that are about to start, to stderr."""
    output.print_hint(f"Running {_format_group(group)}")


def print_job_result(result: JobResult) -> None:
    """Prints a job's duration and any failure, to stderr."""
    status = result.exit_status
    outcome = f"failed with exit status {status} after" if status else "took"
    output.print_hint(f"  {result.job.name} {outcome} {format_duration(result.seconds)}")


def _format_group(group: JobGroup) -> str:
    return " + ".join(group)


def _build_records(
    table: DmiTable, schedules: dict[str, Schedule], placement: Sequence[Pairing]
) -> list[output.OutputRecord]:
    """Returns one JSON or CSV record for each scheduled group and each placed job."""
    empty_record = dict.fromkeys(_COLUMNS)
    group_records: list[output.OutputRecord] = [
        empty_record
        | {"schedule": name, "jobs": _format_group(group), "dmi": table.get_dmi(group)}
        | {"runs": table.entries[group].run_count if group in table.entries else 0}
        for name, schedule in schedules.items()
        for group in schedule
    ]
    return group_records + [
        empty_record
        | {"schedule": "placement", "jobs": job, "service": service, "qos": qos, "ratio": ratio}
        for service, job, qos, ratio, _ in placement
    ]


def _print_schedules(table: DmiTable, schedules: dict[str, Schedule]) -> None:
    best, rows = schedules["best"], []
    for group in best:
        if entry := table.entries.get(group):
            speeds = ", ".join(f"{speed:.0%}" for speed in entry.speeds.values())
            rows.append((_format_group(group), f"{entry.dmi:.2f}", str(entry.run_count), speeds))
        else:
            note = "alone" if len(group) == 1 else "an estimate: they have not run together"
            rows.append((_format_group(group), f"{table.get_dmi(group):.2f}", "", note))
    output.print_line("Co-schedule", "bold")
    output.print_table(rows, ("Jobs", "DMI>", "Runs>", "Speeds, relative to solo runs"))
    best_total = compute_total_dmi(table, best)
    summary = f"The total is {best_total:.2f}, of {len(best)}."
    if (worst := schedules.get("worst", best)) != best:
        worst_total = compute_total_dmi(table, worst)
        summary += (
            f" That is {best_total / worst_total - 1:.0%} more than the worst measured,"
            f" {worst_total:.2f}."
        )
    output.print_line(summary)
    if new_groups := [group for group in schedules["next"] if group not in best]:
        labels = (_format_group(g) if len(g) > 1 else f"{g[0]} alone" for g in new_groups)
        output.print_line(f"The next run will measure: {'; '.join(labels)}.")
