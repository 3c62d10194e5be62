"""`iodc bubble`: measures a service's sensitivity curve or a job's bubble score."""

import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing

from iodc_spark.analysis import colocation_formatting
from iodc_spark.analysis.formatting import format_duration
from iodc_spark.cli import output
from iodc_spark.cli.service_options import ServiceOptions, get_job_name, sanitize_name
from iodc_spark.colocation.batch_workload import BatchWorkload
from iodc_spark.colocation.log import SharingLogWriter, select_rows
from iodc_spark.colocation.placement import predict_pairings
from iodc_spark.colocation.profiling import BubbleProfiler
from iodc_spark.errors import ColocationError, StoreError
from iodc_spark.model.log_schema import SharingKind, SharingRow
from iodc_spark.model.settings import Settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.system.logging_setup import warn_once
from iodc_spark.toolchain.host import get_current_host

_BAR_WIDTH = 30


class BubbleCommand:
    """Makes one measurement, logs it, and prints it with the pairings that it predicts."""

    def __init__(
        self,
        settings: Settings,
        service: ServiceOptions,
        cpus: Sequence[int],
        cache_mib: float | None,
        round_count: int,
        target_qos: float,
        output_format: str,
    ) -> None:
        self._target_qos, self._output_format = target_qos, output_format
        self._settings, self._service = settings, service
        self._profiler = BubbleProfiler(
            get_current_host(settings),
            cpus,
            cache_mib,
            round_count,
            service.min_warmup_seconds,
            service.idle_timeout,
        )

    def profile_service(self) -> None:
        """Measures the service's sensitivity curve."""
        metric = self._service.open_metric()
        with output.show_progress("Measuring sensitivity") as report_progress:
            columns = self._profiler.measure_curve(metric, self._target_qos, report_progress)
        self._publish_result(
            SharingKind.CURVE, service=self._service.get_service_name(metric), **columns
        )

    def score_job(
        self,
        command: Sequence[str],
        pids: Sequence[int],
        job_name: str | None,
        stop_when_scored: bool,
    ) -> int:
        """Measures the job's bubble score, and returns the exit status of `command`."""
        workload = BatchWorkload(command, pids)
        job_name = sanitize_name(job_name or get_job_name(command, pids))
        with ExitStack() as stack:
            try:
                with output.show_progress("Scoring") as report_progress:
                    columns = self._profiler.measure_score(
                        lambda: stack.enter_context(workload), report_progress
                    )
            except ColocationError as error:
                if not workload.is_started:
                    raise
                output.print_hint(f"Error: {error}")
                return workload.wait_for_exit() or 1
            self._publish_result(SharingKind.SCORE, job=job_name, **columns)
            if stop_when_scored and not workload.is_finished():
                workload.send_signal(signal.SIGTERM)
                workload.wait_for_exit()
                return 0
            if command and not workload.is_finished():
                output.print_hint(
                    f"{job_name} now runs to completion. Use --stop to terminate it here."
                )
            return workload.wait_for_exit()

    def _publish_result(self, kind: SharingKind, **columns: object) -> None:
        """Logs a row with `columns`, and prints it with its predicted pairings."""
        with closing(SharingLogWriter(self._settings, "bubble", self._profiler.host.id)) as writer:
            row = writer.add_row(kind, **columns)
        target_qos, output_format = self._target_qos, self._output_format
        pairings = [
            pairing
            for pairing in predict_pairings([*self._read_rows(row.host_class), row], target_qos)
            if (pairing.service == row.service if row.service else pairing.job == row.job)
        ]
        points = [
            {"mib": mib, "qos": qos, "margin": margin}
            for mib, qos, margin in zip(
                row.bubble_mib, row.bubble_qos, row.bubble_margins, strict=True
            )
        ]
        if output_format == "json":
            keys = "service", "job", "host_class", "seconds", "qos", "score_mib"
            output.print_json(
                {key: getattr(row, key) for key in keys}
                | {"curve": points, "pairings": [pairing._asdict() for pairing in pairings]}
            )
        elif output_format == "csv":
            records = points if row.service else [{"job": row.job, "score_mib": row.score_mib}]
            output.print_records(records, list(records[0]), output_format)
        else:
            _print_curve(row) if row.service else _print_score(row)
            if pairings:
                output.print_line()
                output.print_table(*colocation_formatting.build_table(pairings, target_qos))

    def _read_rows(self, host_class: str) -> list[SharingRow]:
        """Returns the stored curves and scores of `host_class`."""
        try:
            table = ParquetLog(self._settings.store_location).read_table("sharing")
        except StoreError as error:  # the new measurement can still be printed
            warn_once(str(error))
            return []
        rows = select_rows(table, SharingKind.CURVE, SharingKind.SCORE)
        return [row for row in rows if row.host_class == host_class]


def _print_curve(row: SharingRow) -> None:
    output.print_line(f"Sensitivity of {row.service}", "bold")
    output.print_table(
        [
            (
                f"{mib:.3g} MiB",
                f"{qos:.1%}",
                f"± {margin:.1%}",
                "#" * round(_BAR_WIDTH * min(qos, 1)),
            )
            for mib, qos, margin in zip(
                row.bubble_mib, row.bubble_qos, row.bubble_margins, strict=True
            )
        ],
        ("Bubble>", "QoS>", "95%>", ""),
    )
    output.print_line(
        f"Its mean QoS was about {row.qos:.1%} over {format_duration(row.seconds)} of measurement."
    )


def _print_score(row: SharingRow) -> None:
    output.print_line(
        f"{row.job} has a bubble score of {colocation_formatting.format_score(row)}.", "bold"
    )
    output.print_line(
        f"The reporter's QoS was {row.qos:.1%} beside the job, and as low as"
        f" {min(row.bubble_qos):.1%} beside the bubble."
    )
