"""Click options and helpers that several commands share."""

from contextlib import suppress

import click

from iodc_spark.errors import IodcError
lazy from iodc_spark.analysis.log_view import LogView
lazy from iodc_spark.cli import output
lazy from iodc_spark.cli.commands.config import resolve_settings
lazy from iodc_spark.programs.backlog import flush_pending_runs
lazy from iodc_spark.store.log import ParquetLog


def format_examples(*lines: str) -> str:
    """Returns a help epilog that lists `lines`. The backspace stops Click from rewrapping them."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])


def open_log(store: str | None) -> ParquetLog:
    """Returns the log at `store`, or at the configured location if `store` is None."""
    return ParquetLog(resolve_settings(store).store_location)


def load_log_view(store: str | None, kernel: str | None, host: str | None) -> LogView:
    """Returns a view of the log, including this host's buffered program runs."""
    log = open_log(store)
    with output.show_progress("Reading the store"):
        with suppress(IodcError):  # a host that cannot build can still read a store
            flush_pending_runs(log, resolve_settings())
        return LogView(log, kernel, host)


def _parse_conf(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


store_option = click.option(
    "--store", metavar="PATH", help="The store's path or URI. `iodc config` shows the default."
)
host_option = click.option(
    "--host", metavar="CLASS", help="Select only host classes with this prefix."
)
conf_option = click.option(
    "--conf",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_conf,
    help="Set a Spark property, as in spark-submit.",
)
format_option = click.option(
    "--format",
    "format_",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    show_default=True,
    help="The output format.",
)
