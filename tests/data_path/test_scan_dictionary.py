"""A scan keeps Parquet's dictionaries for a kernel of one string column."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.spark.parquet.reader import ColumnRequest, ScanRequest, read_splits
from iodc_spark.spark.parquet.splits import create_splits
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions
from tests.data_path.helpers import describe_file
from tests.support import create_c_kernel


def write_row_groups(path, groups):
    schema, start = pa.schema({"id": pa.int64(), "x": pa.string()}), 0
    with pq.ParquetWriter(path, schema) as writer:
        for values in groups:
            writer.write_table(pa.table([np.arange(len(values)) + start, values], schema=schema))
            start += len(values)
    return [*values for values in groups]


def test_only_a_compact_dictionary_stays_encoded(tmp_path):
    path = tmp_path / "table.parquet"
    request = ScanRequest(
        [ColumnRequest("x", pa.string(), None)], ParquetReadOptions(), dictionary_index=0
    )
    cases = [["a", None, "b"] * 500], [list(map(str, range(500)))], [["a" * 999] * 500]
    for index, groups in enumerate(cases):
        expected = write_row_groups(path, groups)
        splits = create_splits([describe_file(path)], 1)
        ((column,),) = read_splits(splits, request, [pa.record_batch({"id": [0]})])
        assert column.to_pylist() == expected
        assert pa.types.is_dictionary(column.type) == (index == 0)


def test_a_map_gives_the_same_rows_whatever_it_keeps(spark, tmp_path):
    values = write_row_groups(tmp_path / "0.parquet", [["1", None, "22"] * 900, ["3", "1"] * 900])
    values += write_row_groups(tmp_path / "1.parquet", [list(map(str, range(900)))])
    kernel = create_c_kernel("#include <stdlib.h>\nint f(const char *s) { return atoi(s); }")
    scan = iodc.scan_parquet(spark, str(tmp_path), partitions=1)
    expected = sum(int(value) for value in values if value)
    for source, keep, removed in (
        (scan, "id", 0),
        (scan, "X", 0),
        (scan.where("x != '3'"), [], 2703),
    ):
        mapped = kernel.map(source, "x", into="number", keep=keep)
        assert mapped.agg(F.sum("number")).first()[0] == expected - removed
