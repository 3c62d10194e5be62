"""Click declarations of the co-location commands: `flux`, `bubble` and `colocate`."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from iodc_spark.cli.options import format_examples, format_option, host_option, store_option
lazy from iodc_spark.cli.commands import bubble, colocate, flux
lazy from iodc_spark.cli.commands.config import resolve_settings
lazy from iodc_spark.cli.service_options import ServiceOptions
lazy from iodc_spark.colocation.planner import ColocationPlanner

_MAX_CPU_COUNT = 8192
# Options after the first argument belong to COMMAND.
_WRAPPER_CONTEXT = {"allow_interspersed_args": False}
_PID = click.IntRange(1, 2**31 - 1)


class _StrictFloatRange(click.FloatRange):
    """A `FloatRange` that rejects NaN, which passes click's range check."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def _parse_cpu_list(ctx: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    cpus: set[int] = set()
    for item in text.split(",") if text else []:
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", item.strip())
        if not match or not int(match[1]) <= int(match[2] or match[1]) < _MAX_CPU_COUNT:
            raise click.BadParameter(f"{text!r} is not a list of CPUs, such as 2 or 4-7,12.")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(cpus)


def _make_seconds_option(
    *names: str, bounds: tuple[float, float], **attributes: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        *names, type=_StrictFloatRange(*bounds), metavar="SECONDS", show_default=True, **attributes
    )


_target_option = click.option(
    "--target",
    "target_qos",
    type=_StrictFloatRange(0, 1, min_open=True, max_open=True),
    metavar="FRACTION",
    default=0.95,
    show_default=True,
    help="The target QoS: the fraction of its solo speed that a service must keep.",
)
_batch_option = click.option(
    "--batch",
    "batch_pids",
    type=_PID,
    metavar="PID",
    multiple=True,
    help="A running batch job, with its descendants. It may be repeated.",
)
# Their parameter names are the fields of `ServiceOptions`.
_SERVICE_OPTIONS = (
    click.option(
        "--progress",
        "progress_path",
        type=click.Path(dir_okay=False, path_type=Path),
        help="A text file to which the service writes an increasing counter.",
    ),
    click.option("--url", metavar="URL", help="The service's Prometheus endpoint. Needs --metric."),
    click.option(
        "--metric",
        "selector",
        metavar="SELECTOR",
        help='A Prometheus counter: name, or name{label="value"}.',
    ),
    click.option(
        "--service",
        "pid",
        type=_PID,
        metavar="PID",
        help="A process whose instructions per cycle measure the service's speed.",
    ),
    click.option("--name", help="The service's name in the log. By default, its metric's name."),
    _make_seconds_option(
        "--refill",
        "min_warmup_seconds",
        bounds=(0.01, 2),
        default=0.05,
        help="The minimum time that the service needs to warm its cache in a pause.",
    ),
    _make_seconds_option(
        "--patience",
        "idle_timeout",
        bounds=(0.1, 10),
        default=3,
        help="The service counts as idle when its counter is unchanged for this long.",
    ),
)


def _add_service_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SERVICE_OPTIONS):
        command = option(command)
    return command


@click.command(
    context_settings=_WRAPPER_CONTEXT,
    epilog=format_examples(
        "iodc flux --target 0.95 --progress /run/search/served -- make -j4",
        "iodc flux --url http://localhost:9121/metrics --metric served_total --batch 4242",
        "iodc flux --service 1234 --spark",
    ),
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@_batch_option
@click.option("--spark", is_flag=True, help="Throttle this host's kernels under spark.iodc.flux.")
@_target_option
@_add_service_options
@_make_seconds_option(
    "--window",
    "window_seconds",
    bounds=(0.05, 2),
    default=0.25,
    help="The nominal duration of one run/pause cycle.",
)
@_make_seconds_option(
    "--max-probe-interval",
    bounds=(0.5, 600),
    default=30,
    help="The longest time that work runs without a pause, while the target is met.",
)
@store_option
def flux_command(
    command: tuple[str, ...],
    batch_pids: tuple[int, ...],
    spark: bool,
    target_qos: float,
    window_seconds: float,
    max_probe_interval: float,
    store: str | None,
    **service_options: Any,
) -> None:
    """Throttle batch work, so that a service keeps a target QoS.

    The batch work is COMMAND, whose exit status is returned, plus any that --batch and --spark
    select. It resumes if this command exits for any reason, or if the service becomes idle.
    """
    if not (command or batch_pids or spark):
        raise click.UsageError("Give some batch work: a command after --, --batch or --spark.")
    settings, service = (resolve_settings(store), ServiceOptions(**service_options))
    raise SystemExit(
        flux.run_flux(
            settings,
            service,
            command,
            batch_pids,
            spark,
            target_qos,
            window_seconds,
            max_probe_interval,
        )
    )


@click.command(
    context_settings=_WRAPPER_CONTEXT,
    epilog=format_examples(
        "iodc bubble --progress /run/search/served --name search",
        "iodc bubble --job compress --stop -- xz -k big.tar",
    ),
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@_batch_option
@click.option(
    "--job",
    "job_name",
    metavar="NAME",
    help="The job's name in the log. By default, its program's name.",
)
@click.option("--stop", is_flag=True, help="Terminate COMMAND with SIGTERM once it has a score.")
@_target_option
@_add_service_options
@click.option(
    "--cpus",
    metavar="LIST",
    callback=_parse_cpu_list,
    help="The CPUs for the bubble: those that batch work would use. By default, the last one.",
)
@click.option(
    "--cache",
    "cache_mib",
    type=_StrictFloatRange(0.25, 4096),
    metavar="MIB",
    help="The size of their last-level cache. By default, the size that the host reports.",
)
@click.option(
    "--rounds",
    "round_count",
    type=click.IntRange(3, 1000),
    default=8,
    show_default=True,
    help="The number of bursts at each bubble size.",
)
@store_option
@format_option
def bubble_command(
    command: tuple[str, ...],
    batch_pids: tuple[int, ...],
    job_name: str | None,
    stop: bool,
    target_qos: float,
    cpus: list[int],
    cache_mib: float | None,
    round_count: int,
    store: str | None,
    format_: str,
    **service_options: Any,
) -> None:
    """Measure a service's sensitivity curve, or a batch job's bubble score.

    Give a service metric for a curve, or COMMAND or --batch for a score. The result is logged, and
    printed with the predicted QoS of each pairing with a job or service in the store.
    """
    service = ServiceOptions(**service_options)
    if service.has_metric == bool(command or batch_pids):
        raise click.UsageError(
            "Give either a service metric or a batch job. Scoring a job applies unthrottled memory"
            " pressure, so run it on a host without the service."
        )
    handler = bubble.BubbleCommand(
        resolve_settings(store), service, cpus, cache_mib, round_count, target_qos, format_
    )
    if service.has_metric:
        handler.profile_service()
    else:
        raise SystemExit(handler.score_job(command, batch_pids, job_name, stop))


@click.command(
    epilog=format_examples(
        "iodc colocate",
        "iodc colocate nightly.toml --run",
        "iodc colocate --job sort --job index --job compress --group 3",
    )
)
@click.argument(
    "queue", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--job",
    "job_names",
    metavar="NAME",
    multiple=True,
    help="Schedule only this job. It may be repeated.",
)
@click.option(
    "--group",
    "group_size",
    type=click.IntRange(2, 16),
    default=2,
    show_default=True,
    help="The maximum number of jobs that share a host.",
)
@click.option("--run", is_flag=True, help="Run each job of QUEUE once, one group at a time.")
@click.option(
    "--explore/--no-explore",
    default=True,
    show_default=True,
    help="Whether the next run may swap two jobs to measure other groups.",
)
@_target_option
@host_option
@store_option
@format_option
def colocate_command(
    queue: Path | None,
    job_names: tuple[str, ...],
    group_size: int,
    run: bool,
    explore: bool,
    target_qos: float,
    host: str | None,
    store: str | None,
    format_: str,
) -> None:
    """Show which jobs should share a host, and beside which service.

    QUEUE is a TOML file: [jobs], then lines of NAME = "COMMAND". Without it, the jobs are the
    programs and kernels whose co-runs are in the store.
    """
    if run and (queue is None or host or format_ != "table"):
        raise click.UsageError("--run needs a QUEUE, and takes no --host or --format.")
    planner = ColocationPlanner(
        resolve_settings(store), queue, job_names, group_size, explore, host
    )
    if run:
        raise SystemExit(planner.run_queue(colocate.print_group_start, colocate.print_job_result))
    colocate.print_plan(planner, target_qos, format_)


COMMANDS: list[click.Command] = [flux_command, bubble_command, colocate_command]
