"""Counts words, whatever their case. Generated lines are drawn from Python's language reference.

input   text string
output  word, count
"""

from pydoc_data.topics import topics

import common
import pyarrow as pa
from pyspark.sql import functions as F

import iodc_spark as iodc

parser = common.create_parser(__doc__, languages=["c"])


def generate_input(args):
    source_lines = pa.array(
        [line for topic in topics.values() for line in topic.splitlines() if line]
    )

    def generate_lines(rng, row_count):
        return {"text": source_lines.take(rng.integers(len(source_lines), size=row_count))}

    common.write_generated_input(args.input, args.generate, args.seed, generate_lines)


def run_job(spark, args):
    split_kernel = iodc.kernel(common.JOBS_DIRECTORY / "wordcount.c", "split_words")
    lines = split_kernel.map(common.read_input(spark, args), "text", into="words", keep=[])
    words = lines.select(F.explode("words").alias("word"))
    words.groupBy(F.lower("word").alias("word")).count().write.parquet(args.output)


if __name__ == "__main__":
    common.main(parser, generate_input, run_job)
