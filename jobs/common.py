"""Shared by the jobs: the command line, the kernels, and reading and generating the input."""

import argparse
import importlib
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark import cloudpickle
from pyspark.sql import SparkSession

import iodc_spark as iodc

JOBS_DIRECTORY = Path(__file__).parent
MAX_ROWS_PER_FILE = 100_000


class JobError(Exception):
    """An error in the arguments or the input, which is reported without a traceback."""


def parse_positive_int(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def create_parser(description, languages=("c", "python")):
    """Returns a parser with the arguments that every job takes."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("input", help="the Parquet directory to read")
    parser.add_argument("output", help="the Parquet directory to write; it must not exist")
    parser.add_argument(
        "--generate",
        type=parse_positive_int,
        metavar="ROWS",
        help="first write an input of this size",
    )
    parser.add_argument(
        "--seed", type=parse_positive_int, default=1, help="the seed of all random choices"
    )
    parser.add_argument(
        "--dataframe", action="store_true", help="read through the JVM, not with scan_parquet"
    )
    parser.add_argument(
        "--language", choices=languages, default="c", help="which version of the kernel to run"
    )
    return parser


def main(parser, generate_input, run_job):
    """Parses the command line, generates the input if `--generate` is set, and runs the job."""
    args = parser.parse_args()
    try:
        check_path_is_new(args.output)
        if args.generate:
            generate_input(args)
        with SparkSession.builder.getOrCreate() as spark:
            run_job(spark, args)
    except (JobError, iodc.IodcError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


def check_path_is_new(path):
    """Raises `JobError` if the local `path` exists.

    Spark checks this on every file system, but only when it writes, after the last iteration.
    """
    if path and Path(path).exists():
        raise JobError(f"{path} already exists. Remove it, or choose another output.")


def create_kernel(args, job_name, function_name, **c_bindings):
    """Returns a function of `JOB_job.c` or of `JOB_udf.py`, according to `--language`.

    `c_bindings` are the sizes and outputs that only the C function has as parameters.
    """
    if args.language == "c":
        return iodc.kernel(JOBS_DIRECTORY / f"{job_name}_job.c", function_name).bind(**c_bindings)
    module = importlib.import_module(f"{job_name}_udf")
    cloudpickle.register_pickle_by_value(module)  # so that executors need not have the module
    return getattr(module, function_name)


def to_constant(args, array):
    """Returns a NumPy `array` as the kernel takes it: unchanged for C, and as lists for Python."""
    return array if args.language == "c" else array.tolist()


def create_counter(args, size=None):
    """Returns a state of 64-bit integers. In C, the parameter declares that type."""
    return iodc.State(size, dtype=None if args.language == "c" else np.int64)


def read_input(spark, args):
    """Returns the input as a scan, or as a DataFrame if `--dataframe` is set."""
    return (
        spark.read.parquet(args.input) if args.dataframe else iodc.scan_parquet(spark, args.input)
    )


def count_rows(data, args):
    """Returns the row count of `read_input`'s result. A scan's estimate saves a Spark action."""
    return data.count() if args.dataframe else data.rows


def to_matrix(rows, dtype, description):
    """Validates the arrays `rows`, which errors call `description`, and returns a matrix."""
    if not rows or not rows[0]:
        raise JobError(f"There are no {description}.")
    if any(row is None or len(row) != len(rows[0]) or None in row for row in rows):
        raise JobError(f"The {description} must be arrays of one length, with no nulls.")
    values = np.array(rows, np.float64)
    if not np.isfinite(values).all():
        raise JobError(f"The {description} hold a NaN or an infinity. Filter those rows out first.")
    return values.astype(dtype)


def write_driver_result(spark, path, schema, **columns):
    """Writes `columns`, which the driver holds, as one Parquet file."""
    spark.createDataFrame(pa.table(columns), schema).coalesce(1).write.parquet(path)


def to_list_array(values):
    """Returns the rows of the matrix `values` as an Arrow list array."""
    row_count, width = values.shape
    return pa.ListArray.from_arrays(
        np.arange(row_count + 1, dtype=np.int32) * width, values.ravel()
    )


def write_generated_input(path, row_count, seed, generate_columns, first_id=0):
    """Writes `row_count` rows to Parquet files, numbered by an `id` column from `first_id`.

    `generate_columns(rng, row_count)` returns the other columns of one file.
    """
    filesystem, directory = fs.FileSystem.from_uri(path if "://" in path else Path(path).absolute())
    if filesystem.get_file_info(directory).type != fs.FileType.NotFound:
        raise JobError(f"{path} already exists. Leave out --generate to read it.")
    filesystem.create_dir(directory)
    file_count = min(4 * math.ceil(row_count / (4 * MAX_ROWS_PER_FILE)), row_count)

    def write_file(file_index):
        ids = first_id + np.arange(
            row_count * file_index // file_count, row_count * (file_index + 1) // file_count
        )
        rng = np.random.default_rng([seed + first_id, row_count, file_index])
        table = pa.table({"id": ids, **generate_columns(rng, len(ids))})
        file_path = f"{directory}/part-{file_index:05}.parquet"
        pq.write_table(table, file_path, filesystem=filesystem, use_dictionary=False)

    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        list(pool.map(write_file, range(file_count)))
