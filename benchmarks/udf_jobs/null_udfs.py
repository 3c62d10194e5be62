"""UDFs that do nothing, and a script that runs a job with them in place of its own.

Such a UDF repeats the real function's results for a task's first rows, so that the rest of the plan
has as much data to move. An Arrow one is vectorized, so it also skips the conversion of each row.
"""

import runpy
import sys
from itertools import cycle

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import functions as F
from pyspark.sql.conversion import ArrowTableToRowsConversion, LocalDataToArrowConversion
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.util import PythonEvalType

_REAL_ROW_COUNT = 500
_create_udf = F.udf
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def create_null_udf(function=None, returnType="string", **options):
    """Takes the arguments of `pyspark.sql.functions.udf`."""
    if not callable(function):
        return lambda decorated: create_null_udf(decorated, function or returnType, **options)
    real_udf = _create_udf(function, returnType, **options)
    if real_udf.evalType == PythonEvalType.SQL_BATCHED_UDF:
        return _create_udf(_create_row_replay(function), returnType, useArrow=False)
    replay_batch = _create_batch_replay(function, real_udf.returnType)
    return F.arrow_udf(replay_batch, returnType, PythonEvalType.SQL_SCALAR_ARROW_UDF)


def _create_row_replay(function):
    results, repeated = [], None

    def replay_row(*arguments):
        nonlocal repeated
        if repeated:
            return next(repeated)
        results.append(function(*arguments))
        if len(results) == _REAL_ROW_COUNT:
            repeated = cycle(results)
        return results[-1]

    return replay_row


def _create_batch_replay(function, return_type):
    cache = []

    def replay_batch(*columns):
        row_count = len(columns[0])
        if not cache or len(cache[0]) < row_count:
            values = [_read_values(column[:_REAL_ROW_COUNT]) for column in columns]
            convert = LocalDataToArrowConversion._create_converter(return_type)
            results = [convert(function(*row)) for row in zip(*values, strict=True)]
            array = pa.array(results, to_arrow_type(return_type, timezone="UTC"))
            cache[:] = [pa.concat_arrays([array] * -(-row_count // len(array)))]
        return cache[0][:row_count]

    return replay_batch


def _read_values(column):
    convert = ArrowTableToRowsConversion._create_converter(from_arrow_type(column.type))
    return list(map(convert, column.to_pylist()))


if __name__ == "__main__":
    F.udf = create_null_udf
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
