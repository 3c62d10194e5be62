"""Estimates the number of tasks and records of a running stage, on the driver."""

from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from iodc_spark.spark.cardinality import estimate_row_count
from iodc_spark.tuning.budget import StageSize

_RECENT_QUERY_COUNT = 8
_UDF_OPERATORS = "ArrowEvalPython", "BatchEvalPython"


def estimate_stage_size(spark: SparkSession, stage_id: int) -> StageSize:
    """Returns the size of a stage, with 0 for unknown counts. It is a hint, so it never raises."""
    task_count = record_count = 0
    with suppress(Exception):
        stage_info = spark.sparkContext.statusTracker().getStageInfo(stage_id)
        task_count = stage_info.numTasks if stage_info else 0
        record_count = _estimate_udf_rows(spark, stage_id)
    return StageSize(task_count, record_count)


def _estimate_udf_rows(spark: SparkSession, stage_id: int) -> int:
    """Estimates a UDF's input rows from the running query, because a Column has no DataFrame."""
    session: Any = spark._jsparkSession
    sql_package: Any = spark._jvm.org.apache.spark.sql  # type: ignore[union-attr]
    status_store = session.sharedState().statusStore()
    start = max(status_store.executionsCount() - _RECENT_QUERY_COUNT, 0)
    for query in _convert_scala_sequence(status_store.executionsList(start, _RECENT_QUERY_COUNT)):
        if query.stages().contains(stage_id):
            execution = sql_package.execution.SQLExecution.getQueryExecution(query.executionId())
            datasets = [
                sql_package.classic.Dataset.ofRows(session, plan)
                for plan in _find_udf_inputs(execution.optimizedPlan())
            ]
            return min(
                (estimate_row_count(DataFrame(dataset, spark)) for dataset in datasets), default=0
            )
    return 0


def _find_udf_inputs(plan: Any) -> list[Any]:
    """Returns the input plan of each UDF in `plan` that has no other UDF below it."""
    children = _convert_scala_sequence(plan.children())
    nested_inputs = [input_plan for child in children for input_plan in _find_udf_inputs(child)]
    return nested_inputs or (children if plan.nodeName() in _UDF_OPERATORS else [])


def _convert_scala_sequence(sequence: Any) -> list[Any]:
    """Returns the elements of a Scala sequence."""
    return [sequence.apply(index) for index in range(sequence.size())]
