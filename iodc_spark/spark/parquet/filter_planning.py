"""Divides a scan's filter into a selection of files and a row filter, from Spark's plan for it."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from pyspark.sql import DataFrame

from iodc_spark.spark.parquet.catalyst import JvmObject, get_sql_class, to_list
from iodc_spark.spark.parquet.file_set import FileSet
from iodc_spark.spark.parquet.filter_translation import FilterTranslator, UnsupportedExpressionError
from iodc_spark.spark.parquet.listing import Listing, list_relation_files
from iodc_spark.spark.parquet.predicate import And, Predicate
from iodc_spark.spark.session_conf import is_remote


class RowFilter(NamedTuple):
    """The part of a filter that tasks evaluate, and the columns that it uses."""

    predicate: Predicate
    column_names: list[str]


def plan_filter(
    frame: DataFrame, files: FileSet, spark_columns: Collection[str]
) -> tuple[FileSet, RowFilter | None] | None:
    """Returns the files and the row filter that give the rows of `frame`, or None to use Spark.

    `frame` is a filtered Parquet relation, and `files` has all its rows. Only Spark can read
    `spark_columns`.
    """
    spark = frame.sparkSession
    if is_remote(spark):
        return None
    execution = frame._jdf.queryExecution()
    patterns = get_sql_class(spark, "catalyst.trees.TreePattern")
    # Spark evaluates subqueries and functions such as `current_date` again for each action.
    for pattern in (patterns.CURRENT_LIKE(), patterns.PLAN_EXPRESSION()):
        if execution.analyzed().containsPattern(pattern):
            return None
    conditions, leaf = _split_plan(execution.sparkPlan())
    leaf_class = leaf.getClass().getSimpleName()
    if leaf_class == "LocalTableScanExec" and leaf.rows().isEmpty():  # the filter is never true
        return FileSet(spark, partial(Listing, [], [])), None
    if leaf_class != "FileSourceScanExec":
        return None
    translator = FilterTranslator(spark, frame.columns)
    try:
        predicate = And(tuple(map(translator.translate_condition, conditions)))
    except UnsupportedExpressionError, RecursionError:
        return None
    if not translator.used_names.isdisjoint(spark_columns):
        return None
    if partition_filters := to_list(leaf.partitionFilters()):
        files = FileSet(
            spark, partial(list_relation_files, spark, leaf.relation(), partition_filters)
        )
    return files, RowFilter(predicate, sorted(translator.used_names)) if conditions else None


def _split_plan(plan: JvmObject) -> tuple[list[JvmObject], JvmObject]:
    """Returns the conditions of the filters at the top of a physical plan, and their input."""
    if plan.nodeName() == "Project":  # orders the columns, and pads those of type `char`
        plan = plan.child()
    conditions = []
    while plan.nodeName() == "Filter":
        conditions.append(plan.condition())
        plan = plan.child()
    return conditions, plan
