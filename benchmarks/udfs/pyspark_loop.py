"""Runs a UDF in the batch function of PySpark's own worker, with no JVM."""

import os
from unittest import mock

import pyarrow as pa
from pyspark.sql.types import StructField, StructType
from pyspark.util import PythonEvalType

from iodc_spark.spark import conversions, ddl

with mock.patch.dict(os.environ, SPARK_PYTHON_RUNTIME="PYTHON_WORKER"):
    from pyspark import worker


def create_runner(case, table):
    """Returns a function that runs `case` on each chunk of `table`, and returns the results."""
    input_type = StructType(
        [StructField(each.name, conversions.infer_spark_type(each.type)) for each in table.schema]
    )
    eval_conf = mock.Mock(worker.EvalConf, input_type=input_type)
    offsets = list(range(table.num_columns))
    udf = case.function, offsets, {}, ddl.parse_return_type(case.return_type)
    # Only the unpickling of the function is replaced.
    with mock.patch.object(worker, "read_single_udf", return_value=udf):
        map_batches, *_ = worker.read_udfs(
            None, [None], PythonEvalType.SQL_ARROW_BATCHED_UDF, worker.RunnerConf(), eval_conf
        )
    batches = table.to_batches()
    return lambda: pa.chunked_array([batch.column(0) for batch in map_batches(0, iter(batches))])
