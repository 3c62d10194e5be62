"""The command line of `scripts/benchmark interfaces`."""

import os
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.interfaces import calls, memory, sources
from benchmarks.interfaces.harness import start_session

_PARTS = ("small", "large", "sources", "memory")
_LARGE_ROW_COUNTS = {
    "scalar": 20_000_000,
    "array": 10_000_000,
    "string": 10_000_000,
    "decimal": 10_000_000,
    "structs": 5_000_000,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--shape", "shapes", multiple=True, type=click.Choice(list(_LARGE_ROW_COUNTS)))
@click.option("--rounds", type=click.IntRange(1), help="Timings to take the minimum of.")
@click.option("--quick", is_flag=True, help="Smoke test with 2% of the rows and one round.")
def main(parts, shapes, rounds, quick):
    """Times the interfaces and sources on local[2], and prints Markdown.

    `small` is 1,000 rows and `large` is 5 to 20 million. Name parts to run only those.
    """
    parts, shapes, row_divisor = parts or _PARTS, shapes or _LARGE_ROW_COUNTS, 50 if quick else 1
    rounds = rounds or (1 if quick else 0)
    with tempfile.TemporaryDirectory(prefix="iodc-benchmark-") as directory_name:
        directory = Path(directory_name)
        # With an empty, frozen store, tasks still send reports but always run the baseline, whose
        # time is known. Workers need PYTHONPATH to import the counterparts from this package.
        paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        os.environ.update(
            IODC_STORE=str(directory / "store"),
            IODC_FROZEN="true",
            IODC_LOG_LEVEL="warning",
            PYSPARK_PYTHON=sys.executable,
            PYTHONPATH=os.pathsep.join(filter(None, paths)),
            SPARK_LOCAL_IP="127.0.0.1",
        )
        with start_session() as spark:
            if "sources" in parts:
                sources.measure_sources(spark, directory, 4_000_000 // row_divisor, rounds or 5)
            if "large" in parts:
                row_counts = {shape: _LARGE_ROW_COUNTS[shape] // row_divisor for shape in shapes}
                calls.measure_calls(spark, row_counts, rounds or 2)
            if "small" in parts:
                calls.measure_calls(spark, dict.fromkeys(shapes, 1000), rounds or 3)
        if "memory" in parts:
            memory.measure_memory(directory, 2_000_000 // row_divisor, 5_000_000 // row_divisor)


if __name__ == "__main__":
    main()
