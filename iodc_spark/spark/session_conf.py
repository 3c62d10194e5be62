"""Reads the settings of a Spark session, on its driver or its Connect client."""

from functools import lru_cache
from typing import Any

from pyspark.sql import SparkSession, utils

from iodc_spark.model.settings import SPARK_PREFIX

BINARY_AS_BYTES = "spark.sql.execution.pyspark.binaryAsBytes"
SAFE_CAST = "spark.sql.execution.pandas.convertToArrowArraySafely"
INT_TO_DECIMAL = "spark.sql.execution.pythonUDF.pandas.intToDecimalCoercionEnabled"
BATCH_ROW_COUNT = "spark.sql.execution.arrow.maxRecordsPerBatch"
# The settings of Spark on which the conversions depend, with Spark's defaults.
CONVERSION_DEFAULTS = {
    BINARY_AS_BYTES: "true",
    SAFE_CAST: "true",
    INT_TO_DECIMAL: "false",
    BATCH_ROW_COUNT: "10000",
}


def get_session_conf(spark: SparkSession) -> dict[str, str]:
    """Returns this package's settings, and those of a Python UDF's conversions, if they are set."""
    if is_remote(spark):
        pairs = spark.conf.getAll
        return {key: value for key, value in pairs.items() if _is_relevant(key)}
    # `run` reads the settings each time, so a single call through py4j checks for a change.
    return dict(_read_classic_conf(spark, _get_settings_map(spark).toString()))


@lru_cache(maxsize=1)
def _get_settings_map(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().conf().settings()


@lru_cache(maxsize=1)
def _read_classic_conf(spark: SparkSession, _all_settings: str) -> dict[str, str]:
    # One call, where walking the map through py4j would take two for each of Spark's own settings.
    listing = spark._jsparkSession.conf().getAll().keys().mkString("\n")
    return {key: spark.conf.get(key) or "" for key in listing.split("\n") if _is_relevant(key)}


def _is_relevant(key: str) -> bool:
    return key.startswith(SPARK_PREFIX) or key in CONVERSION_DEFAULTS


def get_active_conf() -> dict[str, str]:
    """Returns the active session's settings, or none without a session."""
    if not utils.is_remote():  # `active` would take several calls through py4j, or raise
        spark = SparkSession._activeSession or SparkSession._instantiatedSession
        return get_session_conf(spark) if spark and spark._sc._jsc else {}
    try:
        spark = SparkSession.active()
    except Exception:
        return {}
    return get_session_conf(spark)


def is_remote(spark: SparkSession) -> bool:
    """Returns whether `spark` is a Spark Connect client."""
    return ".connect." in type(spark).__module__
