"""Lists the files of a scan with their partition values, using Spark.

The binaryFile source gives one row for each file, without opening it.
"""

import re
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from iodc_spark.spark.data_source import rename_by_position
from iodc_spark.spark.parquet.catalyst import (
    JvmObject,
    get_empty_option,
    get_sql_class,
    to_list,
    to_sequence,
)
from iodc_spark.spark.parquet.splits import ListedFile
from iodc_spark.spark.session_conf import is_remote
from iodc_spark.spark.transport import encode_column

# The columns of the binaryFile source. A partition column of the same name replaces one.
_BINARY_FILE_COLUMNS = ("path", "modificationTime", "length", "content")
_CONFLICTING_DIRECTORY_PATTERN = re.compile(f"/({'|'.join(_BINARY_FILE_COLUMNS)})=", re.IGNORECASE)
_PARQUET_FORMAT_CLASS = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"


class Listing(NamedTuple):
    """The names of the partition columns, and the files in order of URI."""

    partition_names: list[str]
    files: list[ListedFile]


def find_relation(frame: DataFrame) -> JvmObject | None:
    """Returns the `HadoopFsRelation` of a frame that reads Parquet files, if it is accessible."""
    if is_remote(frame.sparkSession):
        return None
    leaf = frame._jdf.queryExecution().analyzed().collectLeaves().head()
    if leaf.nodeName() != "LogicalRelation":
        return None
    relation = leaf.relation()
    is_parquet = (
        relation.getClass().getSimpleName() == "HadoopFsRelation"
        and relation.fileFormat().getClass().getName() == _PARQUET_FORMAT_CLASS
    )
    return relation if is_parquet else None


def list_relation_files(
    spark: SparkSession, relation: JvmObject, partition_filters: Sequence[JvmObject] = ()
) -> Listing:
    """Lists the files of a `HadoopFsRelation` that satisfy `partition_filters`."""
    binary_format = get_sql_class(spark, "execution.datasources.binaryfile.BinaryFileFormat")
    no_value = get_empty_option(spark)
    binary_relation = relation.copy(
        relation.location(),
        relation.partitionSchema(),
        binary_format.schema(),
        no_value,
        binary_format(),
        relation.options(),
        relation.sparkSession(),
    )
    # The relation must output the very attributes that the filters refer to.
    referenced = {
        attribute.name(): attribute
        for condition in partition_filters
        for attribute in to_list(condition.references().toSeq())
    }
    types = get_sql_class(spark, "catalyst.types.DataTypeUtils")
    attributes = to_list(types.toAttributes(binary_relation.schema()))
    names = [attribute.name() for attribute in attributes]
    output = to_sequence(spark, *map(referenced.get, names, attributes, strict=True))
    plan = get_sql_class(spark, "execution.datasources.LogicalRelation")(
        binary_relation, output, no_value, False, no_value
    )
    for condition in partition_filters:
        plan = get_sql_class(spark, "catalyst.plans.logical.Filter")(condition, plan)
    dataset = get_sql_class(spark, "classic.Dataset").ofRows(spark._jsparkSession, plan)
    partition_indexes = [names.index(name) for name in relation.partitionSchema().names()]
    return _collect_files(DataFrame(dataset, spark), partition_indexes)


def list_path_files(spark: SparkSession, paths: list[str], options: dict[str, str]) -> Listing:
    """Lists the files of `paths` through the public API, which Spark Connect also has."""
    file_rows = spark.read.format("binaryFile").options(**options).load(paths)
    names = file_rows.columns
    listing = _collect_files(file_rows, range(len(_BINARY_FILE_COLUMNS), len(names)))
    if not any(_CONFLICTING_DIRECTORY_PATTERN.search(file.uri) for file in listing.files):
        return listing
    # The directory may be above the table. Spark appends real partition columns to a schema.
    reader = spark.read.schema(f"unused_{uuid.uuid4().hex} int").options(**options)
    partition_names = reader.parquet(*paths).columns[1:]
    return _collect_files(file_rows, [names.index(name) for name in partition_names])


def _collect_files(file_rows: DataFrame, partition_indexes: Sequence[int]) -> Listing:
    """Collects a binaryFile frame whose partition columns are at `partition_indexes`."""
    fields = file_rows.schema.fields
    metadata = file_rows.metadataColumn("_metadata")  # even if a partition column has that name
    # The whole struct is selected: as Spark prunes its fields, it gives a partition column such as
    # `length` the type of binaryFile's own column.
    selected = rename_by_position(file_rows.select("*", metadata), len(fields) + 1).select(
        f"c{len(fields)}",
        *(encode_column(F.col(f"c{index}"), fields[index].dataType) for index in partition_indexes),
    )
    table = selected.coalesce(get_core_count(file_rows.sparkSession)).toArrow()
    columns = [pc.struct_field(table[0], name) for name in ("file_path", "file_size")]
    rows = zip(*map(_to_python_values, [*columns, *table.columns[1:]]), strict=True)
    files = [ListedFile(row[0], row[1], row[2:]) for row in rows if row[1]]
    return Listing(
        [fields[index].name for index in partition_indexes],
        sorted(files, key=lambda file: file.uri),
    )


def _to_python_values(column: pa.ChunkedArray) -> list[Any]:
    """Returns Python values. Dates and times stay integers: `datetime` ends at year 9999."""
    if pa.types.is_temporal(column.type):
        return [scalar.value for scalar in column]
    values: list[Any] = column.to_pylist()
    return values


def get_core_count(spark: SparkSession) -> int:
    """Returns the session's default parallelism."""
    if not is_remote(spark):
        return spark.sparkContext.defaultParallelism
    # Spark Connect does not expose the default parallelism, but a range has that many partitions.
    indexes = spark.range(1 << 16).select(F.spark_partition_id().alias("partition"))
    return int(indexes.agg(F.max("partition")).collect()[0][0]) + 1
