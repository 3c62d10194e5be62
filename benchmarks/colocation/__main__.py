"""The command line of the co-location benchmarks."""

import os
import tempfile
from collections import defaultdict

import click

from benchmarks.colocation import prediction, recovery, throttling
from benchmarks.colocation.testbed import BATCH_CPU, SERVICES, Testbed
from benchmarks.tables import format_markdown_table

# Each yields table rows. The first line of its docstring is printed as the caption.
_BENCHMARKS = {
    "interference": throttling.check_interference,
    "utilization": throttling.measure_utilization,
    "precision": throttling.measure_precision,
    "recovery": recovery.measure_recovery,
    "bubble": prediction.measure_prediction_error,
    "schedule": prediction.measure_cache_bound_schedule,
    "cores": prediction.measure_cpu_bound_schedule,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS)))
@click.option("--service", "services", type=click.Choice(SERVICES), multiple=True)
@click.option(
    "--scale",
    type=click.FloatRange(0.1, 100),
    default=1,
    help="A multiplier of the measurement time. Intervals narrow with its square root.",
)
@click.option("--store", type=click.Path(file_okay=False), help="Keep the log, for `iodc report`.")
def main(names, services, scale, store):
    """Runs the named benchmarks, or all of them, which takes about 15 minutes on an idle host."""
    os.sched_setaffinity(0, {BATCH_CPU})  # keeps this process off the service's core
    with tempfile.TemporaryDirectory() as directory:
        os.environ["IODC_STORE"] = store or f"{directory}/store"
        testbed = Testbed(directory)
        for name in names or _BENCHMARKS:
            benchmark = _BENCHMARKS[name]
            click.echo(f"## {name}\n\n{benchmark.__doc__.splitlines()[0]}\n")
            tables = defaultdict(list)
            try:
                for row in benchmark(testbed, services or SERVICES, scale):
                    tables[tuple(row)].append(row.values())
            finally:
                for headings, rows in tables.items():
                    click.echo(format_markdown_table(headings, rows) + "\n")


if __name__ == "__main__":
    main()
