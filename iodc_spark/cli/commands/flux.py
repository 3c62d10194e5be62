"""`iodc flux`: throttles batch work to protect a service."""

from collections.abc import Sequence
from contextlib import closing

from iodc_spark.analysis.formatting import format_duration
from iodc_spark.cli import output
from iodc_spark.cli.service_options import ServiceOptions, get_job_name
from iodc_spark.colocation.batch_workload import BatchWorkload
from iodc_spark.colocation.duty_cycle import DutyCycleRunner
from iodc_spark.colocation.flux import run_control_loop
from iodc_spark.colocation.interval_stats import IntervalStats
from iodc_spark.colocation.log import FluxLogger
from iodc_spark.model.settings import Settings
from iodc_spark.system.logging_setup import warn_once

_SLOW_UPDATE_SECONDS = 0.2


def run_flux(
    settings: Settings,
    service: ServiceOptions,
    command: Sequence[str],
    pids: Sequence[int],
    throttle_spark: bool,
    target_qos: float,
    window_seconds: float,
    max_probe_interval: float,
) -> int:
    """Throttles the batch work until it ends, and returns the exit status of `command`."""
    metric = service.open_metric()
    service_name = service.get_service_name(metric)
    job_name = get_job_name(command, pids) or "Spark's kernels"
    pause_file_path = settings.flux_gate if throttle_spark else None
    with (
        closing(FluxLogger(settings, service_name, job_name, target_qos)) as logger,
        BatchWorkload(command, pids, pause_file_path, service.pid) as workload,
    ):
        runner = DutyCycleRunner(
            metric, service.min_warmup_seconds, service.idle_timeout, workload.is_finished
        )
        cycles = run_control_loop(runner, workload, target_qos, window_seconds, max_probe_interval)
        try:
            with closing(cycles):
                for stats in cycles:
                    workload.refresh_processes()
                    logger.add_interval(stats)
                    _warn_about_metric(runner, service_name, metric.last_error)
        except OSError as error:  # the caller still needs the command's exit status
            if not command:
                raise
            warn_once(f"Flux has stopped ({error}). The batch work now runs unthrottled.")
        exit_status = workload.wait_for_exit()
    output.print_hint(_format_summary(logger.total, service_name, target_qos))
    return exit_status


def _warn_about_metric(runner: DutyCycleRunner, service_name: str, read_error: str) -> None:
    """Warns if the service's counter is idle, unreadable, or updated too rarely."""
    if runner.is_service_idle:
        problem = f"has been unreadable ({read_error})" if read_error else "has not changed"
        warn_once(
            output.escape_controls(
                f"The counter of {service_name} {problem} for {runner.idle_timeout:g} s."
                " Batch work runs unthrottled until it changes."
            )
        )
    elif runner.settling_seconds > max(runner.warmup.seconds, _SLOW_UPDATE_SECONDS):
        warn_once(
            output.escape_controls(
                f"The counter of {service_name} changes only a few times a second, so pauses are"
                " long and flux reacts slowly. Update it every few milliseconds."
            )
        )


def _format_summary(total: IntervalStats, service_name: str, target_qos: float) -> str:
    summary = f"Batch work ran for {total.ratio:.1%} of {format_duration(total.seconds)}."
    if total.qos is None:
        return f"{summary} The speed of {service_name} was not measured in that time."
    return (
        f"{summary} {service_name} kept about {total.qos:.1%} of its solo speed;"
        f" the target was {target_qos:.1%}."
    )
