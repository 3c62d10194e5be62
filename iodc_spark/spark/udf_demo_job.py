"""The job of `iodc demo`: ordinary PySpark, which matches misspelled cities and parses dates.

Usage: spark-submit udf_demo_job.py ROW_COUNT. It prints its query's time and a checksum, as JSON.
"""

import json
import sys
import time
from datetime import datetime

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

CITIES = ["amsterdam", "barcelona", "copenhagen", "edinburgh", "lisbon", "stockholm"]


def compute_edit_distance(left: str, right: str) -> int:
    previous = list(range(len(right) + 1))
    for row, left_letter in enumerate(left, 1):
        current = [row]
        for column, right_letter in enumerate(right, 1):
            substitution = previous[column - 1] + (left_letter != right_letter)
            current.append(min(previous[column] + 1, current[-1] + 1, substitution))
        previous = current
    return previous[-1]


def match_city(text: str) -> str:
    name = text.strip().lower()
    return min(CITIES, key=lambda city: compute_edit_distance(name, city))


def get_weekday(text: str) -> str:
    return datetime.strptime(text, "%d/%m/%Y").strftime("%A")


def main(row_count: int) -> None:
    spark = SparkSession.builder.appName("iodc demo").getOrCreate()
    city = F.initcap(F.lit(CITIES)[F.col("id") % len(CITIES)])
    orders = spark.range(row_count).select(
        "id",
        F.overlay(city, F.expr("char(97 + id % 23)"), F.col("id") % 7 + 1).alias("city"),
        F.expr("date_format(date '2025-01-01' + int(id % 700), 'dd/MM/yyyy')").alias("day"),
    )
    orders.agg(F.max("city"), F.max("day")).collect()  # so that neither timing has a cold JVM
    start = time.perf_counter()
    results = F.udf(match_city)("city"), F.udf(get_weekday)("day")
    (checksum,) = orders.agg(F.bit_xor(F.xxhash64("id", *results))).collect()[0]
    print(json.dumps({"seconds": time.perf_counter() - start, "checksum": checksum % 2**64}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
