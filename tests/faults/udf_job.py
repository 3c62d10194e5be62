"""A job that never imports the package. It has a pickled UDF, and an Arrow UDF in a stream."""

import tempfile

from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def count_steps(number):
    step_count = 0
    while number > 1:
        number = 3 * number + 1 if number % 2 else number // 2
        step_count += 1
    return step_count


def sum_digits(number):
    return sum(sum(map(int, str(number * factor))) for factor in range(1, 20))


spark = SparkSession.builder.getOrCreate()
count_steps_udf = F.udf(count_steps, "long", useArrow=False)
print("steps", spark.range(0, 1_000_000, 1, 4).select(F.sum(count_steps_udf("id"))).first()[0])
with tempfile.TemporaryDirectory() as directory:
    spark.range(0, 500_000, 1, 2).write.parquet(f"{directory}/input")
    stream = spark.readStream.schema("id long").parquet(f"{directory}/input")
    totals = stream.select(F.sum(F.udf(sum_digits, "long")("id")))
    writer = totals.writeStream.format("memory").queryName("totals").outputMode("complete")
    writer.trigger(availableNow=True).start().awaitTermination()
print("digits", spark.table("totals").first()[0])
