"""Declares the commands for whole programs: `run`, `tune` and `build`."""

from pathlib import Path

import click

from iodc_spark.cli.options import format_examples, format_option, store_option
lazy from iodc_spark.cli.commands import tune
lazy from iodc_spark.cli.commands.config import resolve_settings
lazy from iodc_spark.cli.commands.run import run_program

_CRITERIA = "compromise", "mean-speedup", "min-speedup", "mean-fraction", "min-fraction"


@click.command(
    epilog=format_examples(
        "iodc run thumbnail.toml --input photo.ppm --output small.ppm",
        "cat photo.ppm | iodc run thumbnail.toml > small.ppm",
    )
)
@click.argument("spec")
@click.option(
    "-i", "--input", "input_", metavar="FILE", default="-", help="The input file. Default: stdin."
)
@click.option(
    "-o", "--output", metavar="FILE", default="-", help="The output file. Default: stdout."
)
@store_option
def run_command(spec: str, input_: str, output: str, store: str | None) -> None:
    """Run a program on its best known build, and tune it between runs.

    The program's output, exit status and signals are passed through. If it cannot be started, the
    exit status is 125. The first run builds it.
    """
    run_program(spec, input_, output, store)


@click.command(
    epilog=format_examples(
        "iodc tune thumbnail.toml photos/*.ppm",
        "iodc tune thumbnail.toml photos --trials 100 --criterion min-speedup",
    )
)
@click.argument("spec")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--trials",
    type=click.IntRange(0),
    default=30,
    show_default=True,
    help="The total number of trials, including those already in the store.",
)
@click.option(
    "--criterion",
    type=click.Choice(_CRITERIA),
    default=_CRITERIA[0],
    show_default=True,
    help="How to rank builds across the inputs.",
)
@click.option(
    "--prune/--no-prune", default=True, help="Remove the winner's choices that give no gain."
)
@store_option
@format_option
def tune_command(
    spec: str,
    inputs: tuple[str, ...],
    trials: int,
    criterion: str,
    prune: bool,
    store: str | None,
    format_: str,
) -> None:
    """Tune a program ahead of time, and select one build for all of its inputs.

    Each INPUT is a file, or a directory of files. A build that slows any input by more than 2% is
    never selected. After an interruption, the same command resumes the search.
    """
    tune.run_tune(spec, inputs, trials, criterion, prune, resolve_settings(store), format_)


@click.command(epilog=format_examples("iodc build thumbnail.toml -o thumbnail"))
@click.argument("spec")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The file to write.",
)
@store_option
def build_command(spec: str, inputs: tuple[str, ...], output: Path, store: str | None) -> None:
    """Write a program's production build to an executable file.

    Inputs are needed only on a host that has not built it yet, to profile and verify it.
    """
    tune.run_build(spec, inputs, output, resolve_settings(store))


COMMANDS: list[click.Command] = [run_command, tune_command, build_command]
