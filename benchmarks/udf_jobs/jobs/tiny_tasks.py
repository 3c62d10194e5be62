"""A job of 2,000 tasks of ten rows each."""

import sys

from pyspark.sql import SparkSession
from pyspark.sql.functions import udf

spark = SparkSession.builder.appName("tiny tasks").getOrCreate()
task_count = int(sys.argv[1])
rows = spark.range(0, 10 * task_count, numPartitions=task_count)
labels = rows.select("id", udf(lambda number: f"item-{number % 7}")("id").alias("label"))
spark.createDataFrame(labels.toArrow()).write.parquet(sys.argv[2])
