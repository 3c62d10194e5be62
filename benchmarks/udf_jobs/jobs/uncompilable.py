"""A job with nothing to gain: its UDFs call C extensions, the clock, and keep state."""

import random
import sys
import time
import zoneinfo
from datetime import datetime

from pyspark.sql import SparkSession
from pyspark.sql.functions import udf

spark = SparkSession.builder.appName("uncompilable").getOrCreate()
totals = {"rows": 0}


@udf("string")
def sample_words(text):
    words = (text or "").split()
    return " ".join(random.Random(len(words)).sample(words, min(len(words), 3)))


@udf("int")
def get_local_hour(number):
    return datetime.fromtimestamp(number * 977, zoneinfo.ZoneInfo("Europe/Paris")).hour


@udf("boolean")
def is_current(number):
    totals["rows"] += 1
    return totals["rows"] + number < time.time()


reviews = spark.read.parquet(sys.argv[1])
columns = sample_words("text"), get_local_hour("id"), is_current("id")
reviews.select("id", *columns).toDF("id", "words", "hour", "is_current").write.parquet(sys.argv[2])
