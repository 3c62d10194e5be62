"""The `iodc` command. Subcommands are imported lazily, so that `--help` starts quickly."""

from pathlib import Path
from typing import Any

import click

from iodc_spark.cli.commands import colocation_group, program_group
from iodc_spark.cli.options import (
    conf_option,
    format_examples,
    format_option,
    host_option,
    load_log_view,
    open_log,
    store_option,
)
from iodc_spark.errors import IodcError, LaunchError
from iodc_spark.model.redaction import redact_text
lazy from iodc_spark.analysis.log_view import describe_empty_store
lazy from iodc_spark.cli import output
lazy from iodc_spark.cli.commands import (
    config,
    doctor,
    explain,
    kernel_demo,
    maintenance,
    pin,
    replay,
    status,
    udf_demo,
)
lazy from iodc_spark.cli.commands.master import run_master
lazy from iodc_spark.report.html import render_report


class _ErrorHandlingGroup(click.Group):
    """Prints errors without a traceback, and redacts credentials from their messages.

    Any message may quote a store URI that was passed as the wrong argument.
    """

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits silently
        except LaunchError as error:  # exits as a shell would
            output.print_hint(f"Error: {error}")
            raise SystemExit(error.exit_status) from None
        except (IodcError, OSError) as error:
            raise click.ClickException(redact_text(output.escape_controls(error))) from None
        except click.ClickException as error:
            if (message := redact_text(error.format_message())) == error.format_message():
                raise
            error_type = (
                click.UsageError if isinstance(error, click.UsageError) else click.ClickException
            )
            raise error_type(message) from None


@click.group(
    cls=_ErrorHandlingGroup,
    commands=[*program_group.COMMANDS, *colocation_group.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=format_examples(
        "iodc demo", "iodc status", "iodc explain match_city", "iodc report -o report.html"
    ),
)
@click.version_option(package_name="iodc_spark", prog_name="iodc")
def main() -> None:
    """Inspect and control how your Python UDFs, kernels and programs are sped up."""


@main.command(
    epilog=format_examples("iodc demo", "iodc demo --language c --seconds 60 --store /tmp/demo")
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=25,
    show_default=True,
    help="The approximate duration of the job in stock Spark, or with tuning off.",
)
@click.option(
    "--language",
    type=click.Choice(["python", "c"]),
    default="python",
    show_default=True,
    help="An unmodified job with Python UDFs, or a job with a C kernel.",
)
@store_option
def demo_command(seconds: float, language: str, store: str | None) -> None:
    """Run a job on local Spark with iodc_spark off and on, in about a minute."""
    (udf_demo if language == "python" else kernel_demo).run_demo(seconds, store)


@main.command(
    epilog=format_examples("iodc status", "iodc status --store s3://bucket/iodc --format csv")
)
@click.argument("kernel", metavar="[NAME]", required=False)
@host_option
@store_option
@format_option
def status_command(kernel: str | None, host: str | None, store: str | None, format_: str) -> None:
    """Rank Python UDFs by time, and list each kernel's or program's build and savings.

    A UDF's stock CPU time is what the interpreter alone would have taken. The speedup is of the
    kernel or program alone, over the baseline, with its 95% confidence interval. Time saved is CPU
    time, net of tuning. Ahead-of-time tuning is shown separately.
    """
    status.print_status(load_log_view(store, kernel, host), format_)


@main.command(
    epilog=format_examples(
        "iodc explain nearest",
        "iodc explain nearest --command",
        "iodc explain 3fa2 --code > unit.c",
    )
)
@click.argument("kernel", metavar="NAME")
@click.option("--command", is_flag=True, help="Print only the production build's compile commands.")
@click.option("--code", is_flag=True, help="Print only the generated C.")
@host_option
@store_option
@format_option
def explain_command(
    kernel: str, command: bool, code: bool, host: str | None, store: str | None, format_: str
) -> None:
    """Show a kernel's or program's build, its candidates and the next step.

    NAME is its name, or a prefix of its key. --format csv lists only the candidates.
    """
    if (command or code) and format_ != "table":
        raise click.UsageError("--command and --code print plain text, and take no --format.")
    summary = explain.select_latest_summary(load_log_view(store, kernel, host))
    if command or code:
        explain.print_build(summary, config.resolve_settings(store), command, code)
    else:
        explain.print_explanation(summary, format_)


@main.command(
    epilog=format_examples("iodc report -o report.html", "iodc report nearest -o nearest.html")
)
@click.argument("kernel", metavar="[NAME]", required=False)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    show_default=True,
    help="The file to write.",
)
@host_option
@store_option
def report_command(
    kernel: str | None, output_path: Path, host: str | None, store: str | None
) -> None:
    """Write a report, as one HTML file that works offline.

    The report contains source code and build commands, so treat it as you treat the source.
    """
    view = load_log_view(store, kernel, host)
    if not view.summaries and not len(view.tables["sharing"]):
        output.print_hint(describe_empty_store(view.log))
    with output.show_progress("Rendering the report"):
        output_path.write_text(render_report(view), "utf-8")
    output.print_line(f"Wrote {output_path}.")


@main.command(
    epilog=format_examples(
        "iodc pin nearest", "iodc pin nearest baseline", "iodc pin nearest 9c41e0"
    )
)
@click.argument("kernel", metavar="NAME")
@click.argument("combination", required=False)
@host_option
@store_option
def pin_command(kernel: str, combination: str | None, host: str | None, store: str | None) -> None:
    """Pin a kernel or program to one build, and stop its trials.

    COMBINATION is `baseline`, or an id from `iodc explain`. By default it is the production build.
    Audits continue, and a build that fails one is still dropped.
    """
    pin.pin_kernel(open_log(store), kernel, host, combination)


@main.command(epilog=format_examples("iodc unpin nearest"))
@click.argument("kernel", metavar="NAME")
@host_option
@store_option
def unpin_command(kernel: str, host: str | None, store: str | None) -> None:
    """Resume the tuning of a pinned kernel or program."""
    pin.unpin_kernel(open_log(store), kernel, host)


@main.command(epilog=format_examples("iodc forget nearest", "iodc forget 3fa2 --host 81c0 --yes"))
@click.argument("kernel", metavar="NAME")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@host_option
@store_option
def forget_command(kernel: str, yes: bool, host: str | None, store: str | None) -> None:
    """Reset a kernel or program to the baseline.

    Its winner, trials, pin and quarantines are discarded. The log keeps their rows.
    """
    pin.forget_kernel(open_log(store), kernel, host, yes)


@main.command(
    epilog=format_examples(
        "iodc replay nearest.codelet",
        "iodc replay nearest.codelet --tune 20 --cache cold",
        "iodc replay nearest.codelet --debugger gdb",
    )
)
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--tune", "trial_count", type=click.IntRange(1), help="Run this many trials first.")
@click.option(
    "--cache",
    type=click.Choice(["warm", "cold"]),
    help="The state of the CPU's caches at each timing. By default, the replay_cache setting.",
)
@click.option("--debugger", metavar="COMMAND", help="Run the kernel under gdb or lldb instead.")
@store_option
@format_option
def replay_command(
    path: Path,
    trial_count: int | None,
    cache: str | None,
    debugger: str | None,
    store: str | None,
    format_: str,
) -> None:
    """Time, tune or debug a codelet from `Kernel.capture`, without Spark.

    It predicts the kernel's time on all of the captured data. A codelet contains C code, which
    this command compiles and runs, so replay only codelets from a trusted source.
    """
    settings = config.resolve_settings(store, {"spark.iodc.replay_cache": cache} if cache else {})
    if debugger:
        raise SystemExit(replay.run_debugger(path, settings, debugger))
    replay.print_predictions(path, settings, trial_count or 0, format_)


@main.command(epilog=format_examples("iodc config", "iodc config --conf spark.iodc.threshold=1.05"))
@conf_option
@store_option
@format_option
def config_command(conf: dict[str, str], store: str | None, format_: str) -> None:
    """List the settings, and where each value comes from.

    A job submitted from this shell would start with these values.
    """
    config.print_settings(store, conf, format_)


@main.command(epilog=format_examples("iodc cache", "iodc cache --clear"))
@click.option("--clear", is_flag=True, help="Remove entries not used in the last minute.")
@store_option
@format_option
def cache_command(clear: bool, store: str | None, format_: str) -> None:
    """List or clear this host's build cache.

    Clearing is safe: jobs recompile the builds that they need.
    """
    if clear:
        maintenance.clear_cache(config.resolve_settings(store))
    else:
        maintenance.print_cache(config.resolve_settings(store), format_)


@main.command(epilog=format_examples("iodc compact", "iodc compact --store s3://bucket/iodc"))
@store_option
@format_option
def compact_command(store: str | None, format_: str) -> None:
    """Merge the log's small files. It is safe while jobs run."""
    maintenance.compact_log(open_log(store), format_)


@main.command(
    epilog=format_examples(
        "iodc master",
        "iodc master --bind 0.0.0.0 --conf spark.iodc.master=iodc.example.com:7079 \\",
        "    --conf spark.iodc.master_secret_file=/etc/iodc/secret",
    )
)
@click.option(
    "--bind", "bind_host", metavar="HOST", help="The address to listen at. Default: the setting's."
)
@conf_option
@store_option
def master_command(bind_host: str | None, conf: dict[str, str], store: str | None) -> None:
    """Tune and log jobs that have no Python driver, as under Spark Connect.

    It listens at spark.iodc.master until it is stopped, and accepts only reports that are signed
    with the secret in spark.iodc.master_secret_file. It creates that file if it is missing.
    """
    run_master(store, conf, bind_host)


@main.command(
    epilog=format_examples(
        "iodc doctor",
        "iodc doctor --master spark://master:7077",
        "iodc doctor --master yarn --conf spark.executor.instances=8",
    )
)
@click.option(
    "--master", metavar="URL", help="The Spark master. Default: from spark-defaults.conf, or local."
)
@click.option(
    "--timeout",
    type=click.FloatRange(1),
    default=120,
    show_default=True,
    help="Seconds to wait for the executors.",
)
@conf_option
@store_option
@format_option
def doctor_command(
    master: str | None, timeout: float, conf: dict[str, str], store: str | None, format_: str
) -> None:
    """Check that the driver and every executor are ready.

    It checks Java, Python packages, compilers, the CPU, the scratch directory, the UDF hook, the
    store and the listener or master, and exits with 1 if any check fails.
    """
    if not doctor.run_checks(store, conf, master, timeout, format_):
        raise SystemExit(1)
