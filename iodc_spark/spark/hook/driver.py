"""The hook's part of a Python driver: it starts the master, and receives the workers' messages."""

from collections.abc import Iterable
from typing import Any, Self

import msgspec
from pyspark import SparkContext, accumulators
from pyspark.sql import SparkSession

from iodc_spark.model.settings import SPARK_PREFIX, find_overrides, read_settings
from iodc_spark.spark.hook.driver_info import DriverInfo
from iodc_spark.spark.session_conf import get_session_conf
from iodc_spark.system.logging_setup import logger, warn_once
from iodc_spark_hook import ACCUMULATOR_ID, print_warning
lazy from iodc_spark.spark.application import SparkDriver, end_application, get_driver


class _MessageReceiver:
    """Stands in for an accumulator. An exception here would stop the SparkContext."""

    def __init__(self, driver: SparkDriver | None) -> None:
        self._driver = driver

    def __iadd__(self, messages: Iterable[str | bytes]) -> Self:
        for message in messages:
            if isinstance(message, str):
                print_warning(message)
            elif self._driver:
                self._driver.extend([message])
        return self


def start_master(context: SparkContext) -> str:
    """Starts the master, unless a setting names one. Returns an encoded `DriverInfo`."""
    spark = SparkSession._activeSession or SparkSession._instantiatedSession
    assert spark
    settings = read_settings(get_session_conf(spark))
    logger.setLevel(settings.log_level)
    driver = address = None
    if not settings.master:
        driver = get_driver(spark)
        address = driver.start_listener(settings) if settings.enabled else None
        _end_application_at_stop(context, spark)
    registry: dict[int, Any] = accumulators._accumulatorRegistry
    registry[ACCUMULATOR_ID] = _MessageReceiver(driver)
    environment_conf = {SPARK_PREFIX + name: text for name, (_, text) in find_overrides().items()}
    startup_conf = dict(_list_startup_settings(context))
    for conf in (environment_conf, startup_conf):
        conf.pop(f"{SPARK_PREFIX}store", None)  # it may have a password
    info = DriverInfo(
        context.applicationId, context.appName or "", address, environment_conf, startup_conf
    )
    return msgspec.json.encode(info, order="sorted").decode()


def _list_startup_settings(context: SparkContext) -> Iterable[tuple[str, str]]:
    for pair in context._jsc.sc().conf().getAllWithPrefix(SPARK_PREFIX):
        yield SPARK_PREFIX + pair._1(), pair._2()


def _end_application_at_stop(context: SparkContext, spark: SparkSession) -> None:
    """Has the log written when the context stops, since a notebook's process lives on."""

    def end_and_stop() -> None:
        try:
            if context._jsc:
                end_application(spark)
        except Exception as error:
            warn_once(f"The application's last rows may not have been logged: {error}")
        finally:
            type(context).stop(context)

    vars(context).setdefault("stop", end_and_stop)
