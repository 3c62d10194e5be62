"""Times MLlib's KMeans and MinHashLSH on the jobs' data sets."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import MinHashLSH
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import StructField, StructType

from benchmarks.jobs.applications import time_call

_EXTRA_ITERATIONS = 8
_ITEM_BITS = 24


def time_kmeans_iteration(spark, data_set):
    """Returns the seconds of one iteration.

    It is the difference between a long and a short fit, which excludes start-up, reading and
    caching.
    """
    args = data_set.parse_arguments()
    points = spark.read.parquet(args.input).select(array_to_vector("features").alias("features"))
    iteration_counts = []

    def fit_model(max_iterations):
        estimator = KMeans(
            k=args.k, maxIter=max_iterations, tol=0, initMode="random", solver="block", seed=1
        )
        iteration_counts.append(estimator.fit(points).summary.numIter)

    _, short_seconds, long_seconds = [
        time_call(lambda n=n: fit_model(n)) for n in (2, 1, 1 + _EXTRA_ITERATIONS)
    ]
    return (long_seconds - short_seconds) / (iteration_counts[-1] - iteration_counts[-2])


def write_sparse_vectors(data_set):
    """Converts the input to the sparse vectors that MinHashLSH takes. This step is not timed."""
    (data_set.directory / "vectors").mkdir()
    for file in (data_set.directory / "input").iterdir():
        table = pq.read_table(file)
        items, row_count = table["items"].combine_chunks(), len(table)
        row_indices = items.value_parent_indices().to_numpy()
        keys = np.sort(row_indices << _ITEM_BITS | items.flatten().to_numpy())
        keys = keys[np.diff(keys, prepend=-1) > 0]
        offsets = np.searchsorted(keys, np.arange(row_count + 1) << _ITEM_BITS)
        fields = {
            "type": np.zeros(row_count, np.int8),
            "size": np.full(row_count, 1 << _ITEM_BITS, np.int32),
            "indices": pa.ListArray.from_arrays(offsets, (keys % (1 << _ITEM_BITS)).astype("i4")),
            "values": pa.ListArray.from_arrays(offsets, np.ones(len(keys))),
        }
        vectors = pa.StructArray.from_arrays(list(fields.values()), list(fields))
        output_path = data_set.directory / "vectors" / file.name
        pq.write_table(
            pa.table({"set": vectors}), output_path, use_dictionary=["set.values.list.element"]
        )


def time_minhash(spark, data_set):
    """Returns the seconds that MinHashLSH takes to compute the signatures.

    They are discarded, whereas `jobs/minhash.py` also computes buckets and writes them.
    """

    def hash_sets():
        schema = StructType([StructField("set", VectorUDT())])
        sets = spark.read.schema(schema).parquet(str(data_set.directory / "vectors"))
        lsh = MinHashLSH(
            inputCol="set", outputCol="hashes", numHashTables=data_set.parse_arguments().hashes
        )
        lsh.fit(sets).transform(sets).select("hashes").write.save(format="noop", mode="overwrite")

    return time_call(hash_sets)
