"""The five benchmarked jobs, their sizes, and their data sets."""

import importlib
import io
import math
import shutil
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark.sql import functions as F

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "jobs"))  # as spark-submit does

TINY_ROW_COUNT = 4096


@dataclass(frozen=True)
class JobWorkload:
    """A job in `jobs/`, its input size, and its number of passes over the input."""

    name: str
    row_count: int
    pass_count: int = 1
    passes_option: str = ""  # the option that sets `pass_count`
    side_input_option: str = ""  # the option that names a second input
    options: tuple[str, ...] = ()

    @property
    def record_count(self):
        return self.row_count * self.pass_count

    @property
    def job_module(self):
        return importlib.import_module(self.name)

    def scale_rows(self, scale):
        return replace(self, row_count=max(round(self.row_count * scale), 4 * TINY_ROW_COUNT))

    def take_sample(self, fraction):
        """Returns a workload with `fraction` of the records, in as few passes as possible."""
        pass_count = math.ceil(self.pass_count * fraction)
        row_count = max(round(self.record_count * fraction / pass_count), 2 * TINY_ROW_COUNT)
        return replace(self, row_count=row_count, pass_count=pass_count)

    @contextmanager
    def generate_data_set(self, seed):
        """Yields a data set in a temporary directory."""
        with tempfile.TemporaryDirectory(prefix="iodc-data-") as directory:
            data_set = JobDataSet(self, Path(directory), seed)
            self.job_module.generate_input(data_set.parse_arguments("--generate", self.row_count))
            yield data_set


@dataclass(frozen=True)
class JobDataSet:
    """A workload's generated input, and the directory that also receives its output."""

    workload: JobWorkload
    directory: Path
    seed: int

    def parse_arguments(self, *extra_arguments):
        """Returns the job's parsed command line for this data set."""
        workload = self.workload
        argv = [self.directory / "input", self.directory / "output", "--seed", self.seed]
        argv += workload.options
        if workload.side_input_option:
            argv += [workload.side_input_option, self.directory / "side"]
        if workload.passes_option:
            argv += [workload.passes_option, workload.pass_count]
        return workload.job_module.parser.parse_args(map(str, [*argv, *extra_arguments]))

    def with_passes(self, pass_count):
        return replace(self, workload=replace(self.workload, pass_count=pass_count))

    def run_job(self, spark, *options):
        with redirect_stdout(io.StringIO()):
            self.workload.job_module.run_job(spark, self.parse_arguments(*options))

    def consume_output(self, spark):
        """Deletes the job's output, and returns an order-independent digest of its rows."""
        output = spark.read.parquet(str(self.directory / "output"))
        row_count, checksum = output.select(F.count("*"), F.bit_xor(F.xxhash64("*"))).first()
        shutil.rmtree(self.directory / "output")
        return f"{row_count}:{checksum}"


# Each takes just over a minute untuned on two cores of an AMD Zen 5.
WORKLOADS = {
    workload.name: workload
    for workload in [
        JobWorkload("minhash", 6_300_000),
        # With a tolerance of 0 every iteration runs, so all data sets take the same work.
        JobWorkload("kmeans", 3_600_000, 10, "--iterations", options=("--tolerance", "0")),
        JobWorkload("knn", 10_500_000, side_input_option="--examples"),
        JobWorkload("ann", 3_600_000, 10, "--epochs"),
        JobWorkload("pfsp", 900_000, 4, "--generations", "--times"),
    ]
}
