"""The service and batch work options that `iodc flux` and `iodc bubble` share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click
import psutil

from iodc_spark.colocation.perf_counters import InstructionsPerCycle
from iodc_spark.colocation.service_metrics import FileCounter, PrometheusCounter, ServiceMetric


@dataclass(frozen=True)
class ServiceOptions:
    """The values of the options that describe a service."""

    progress_path: Path | None
    url: str | None
    selector: str | None
    pid: int | None
    name: str | None
    min_warmup_seconds: float
    idle_timeout: float

    @property
    def has_metric(self) -> bool:
        return any((self.progress_path, self.url, self.selector, self.pid))

    def open_metric(self) -> ServiceMetric:
        """Returns the service's metric, after one successful read."""
        metric: ServiceMetric
        match self.progress_path, self.url, self.selector, self.pid:
            case Path() as path, None, None, None:
                metric = FileCounter(path.absolute())
            case None, str(url), str(selector), None:
                metric = PrometheusCounter(url, selector)
            case None, None, None, int(pid):
                metric = InstructionsPerCycle(pid)
            case _:
                raise click.UsageError(
                    "Give exactly one service metric: --progress, --url with --metric, or"
                    " --service."
                )
        metric.wait_until_readable()
        return metric

    def get_service_name(self, metric: ServiceMetric) -> str:
        """Returns the service's name for the log."""
        return sanitize_name(self.name or metric.name)


def get_job_name(command: Sequence[str], pids: Sequence[int]) -> str:
    """Returns the programs' names, joined by `+`. Arguments are omitted: they may hold secrets."""
    names = [Path(command[0]).name] if command else []
    for pid in pids:
        with suppress(psutil.Error):
            names.append(psutil.Process(pid).name())
    return sanitize_name("+".join(dict.fromkeys(names)))


def sanitize_name(name: str) -> str:
    """Returns `name` as valid UTF-8, which Parquet requires and file names do not guarantee."""
    return name.encode(errors="replace").decode()
