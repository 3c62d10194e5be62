"""A spark-submit job that repeats until a tuned build has run, and checks every result."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import iodc_spark as iodc

SOURCE = """
#ifdef __AVX2__
#define SPIN_COUNT 3000
#else
#define SPIN_COUNT 100000
#endif
static long compute_result(long x) {
    for (unsigned long i = 0, s = 3; i < SPIN_COUNT; i++) {
        s *= s;
        __asm__ volatile("" : "+r"(s));
    }
    return 2 * x + 1;
}
long f(long x) { return compute_result(x); }
void add(long x, long *sum) { *sum += x; }
"""
ROW_COUNT = 20_000

if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    numbers = spark.range(0, ROW_COUNT, 1, 2)
    kernel = iodc.kernel(source=SOURCE, function="f").expect(10**9)
    for _ in range(20):
        assert kernel.map(numbers, "id", into="y").agg(F.sum("y")).collect()[0][0] == ROW_COUNT**2
        if any(summary.saved_seconds for summary in kernel.results()):
            break
    sum_kernel = iodc.kernel(source=SOURCE, function="add").bind(sum=iodc.State())
    sums_by_parity = sum_kernel.reduce(numbers, "id", by=(F.col("id") % 2).alias("odd")).collect()
    assert sorted(map(tuple, sums_by_parity)) == [
        (odd, sum(range(odd, ROW_COUNT, 2))) for odd in (0, 1)
    ]
    print("Spark", spark.version)
