"""The command line of `scripts/benchmark safety`."""

import os
import sys
import tempfile

import click

from benchmarks.safety import noise, overhead, scale
from iodc_spark.driver.store_writer import close_all

_MEASUREMENTS = {
    "call": overhead.measure_local_call,
    "overhead": overhead.measure_short_jobs,
    "forest": overhead.measure_forest_job,
    "savings": overhead.measure_savings,
    "noise": noise.measure_promotions,
    "reports": scale.measure_reports,
    "store": scale.measure_store_load,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_MEASUREMENTS)))
def main(names):
    """Runs the named measurements, or all of them, each on an empty store."""
    os.environ["PYSPARK_PYTHON"] = sys.executable
    for name in names or _MEASUREMENTS:
        measure = _MEASUREMENTS[name]
        click.echo(f"{name}: {measure.__doc__}")
        with tempfile.TemporaryDirectory() as os.environ["IODC_STORE"]:
            for label, value in measure().items():
                click.echo(f"  {label}: {round(value, 3):,}")
            close_all()


if __name__ == "__main__":
    main()
