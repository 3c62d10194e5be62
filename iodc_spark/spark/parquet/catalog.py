"""Opens a Parquet table of Spark's catalog for a scan."""

import re
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import CharType, StructType

from iodc_spark.errors import ColumnError
from iodc_spark.spark.parquet.file_set import FileSet
from iodc_spark.spark.parquet.listing import find_relation, list_relation_files
from iodc_spark.spark.session_conf import is_remote
from iodc_spark.spark.transport import contains_type

# These override the session's settings, which are the only ones that a task applies.
_REBASE_OPTIONS = {"datetimerebasemode", "int96rebasemode"}
# The key of the field metadata that holds the declared type, where the schema has a string.
_DECLARED_TYPE_KEY = "__CHAR_VARCHAR_TYPE_STRING"
_CHAR_TYPE_PATTERN = re.compile(r"\bchar\(")
_TABLE_NAME_PATTERN = re.compile(r"[\w.` -]+")
_DETAILS_HEADING = "# Detailed Table Information"


def is_table_name(spark: SparkSession, name: str) -> bool:
    """Returns whether `name` is a table or a view of the catalog, and no such path exists."""
    if not _TABLE_NAME_PATTERN.fullmatch(name) or _is_existing_path(spark, name):
        return False
    try:
        return spark.catalog.tableExists(name)
    except AnalysisException:  # not an identifier
        return False


def _is_existing_path(spark: SparkSession, name: str) -> bool:
    if not is_remote(spark):  # a reader would list the files, or log a stack trace
        path = getattr(spark._jvm, "org.apache.hadoop.fs.Path")(name)
        hadoop_conf = spark._jsparkSession.sessionState().newHadoopConf()
        return bool(path.getFileSystem(hadoop_conf).exists(path))
    try:
        _ = spark.read.format("binaryFile").load(name).schema
    except AnalysisException as error:
        return error.getCondition() != "PATH_NOT_FOUND"
    return True


def check_parquet_table(spark: SparkSession, name: str) -> None:
    """Raises `ColumnError` unless `name` is a table of Parquet files."""
    if not isinstance(name, str):
        raise ColumnError(f"scan_parquet: table must be a name, but is {type(name).__name__}.")
    try:
        rows = spark.sql("describe table extended identifier(:name)", {"name": name}).collect()
    except AnalysisException as error:
        raise ColumnError(f"scan_parquet: cannot open table {name}: {error}") from None
    # The properties follow the columns, whose names are arbitrary. A temporary view has none.
    labels = [row[0] for row in rows]
    start = labels.index(_DETAILS_HEADING) if _DETAILS_HEADING in labels else len(rows)
    properties = {row[0]: row[1] for row in rows[start:]}
    provider = properties.get("Provider", "")
    file_format = properties.get("Serde Library", "") if provider.lower() == "hive" else provider
    if "parquet" not in file_format.lower():
        description = f"has the format {file_format}" if file_format else "is a view"
        raise ColumnError(
            f"scan_parquet: {name} {description}, but must be a Parquet table.\n"
            f"Pass spark.table({name!r}) instead."
        )


def open_table_files(frame: DataFrame) -> FileSet | None:
    """Returns the files of the table that `frame` reads, or None if only Spark can read them."""
    if (relation := find_relation(frame)) is None:
        return None
    option_names = relation.options().keys().mkString("\n").lower().split("\n")
    if not _REBASE_OPTIONS.isdisjoint(option_names):
        return None
    spark = frame.sparkSession
    return FileSet(spark, partial(list_relation_files, spark, relation))


def find_padded_columns(schema: StructType) -> list[str]:
    """Returns the columns that contain a `char` type, whose values Spark pads as it reads them."""
    return [
        field.name
        for field in schema
        if contains_type(field.dataType, CharType)
        or _CHAR_TYPE_PATTERN.search(field.metadata.get(_DECLARED_TYPE_KEY, ""))
    ]
