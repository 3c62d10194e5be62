"""Helpers for the tests of the hook."""

import json
from collections import Counter

from pyspark.errors import PythonException

from iodc_spark.spark.application import get_driver
from tests.faults.drivers import override_settings
from tests.support import read_log_rows


def collect_rows(spark, create_query, mode, **settings):
    """Returns the text of the query's rows, or of its Python error, with `udfs` set to `mode`."""
    with override_settings(spark, udfs=mode, **settings):
        try:
            return list(map(repr, create_query().collect()))
        except PythonException as error:
            return str(error)
        finally:
            get_driver(spark)._directory.wait_until_open()


def assert_same_as_stock(spark, create_query, mode="eager", **settings):
    """Asserts that the hook changes neither the rows nor the error, and returns them."""
    expected = collect_rows(spark, create_query, "false")
    assert collect_rows(spark, create_query, mode, **settings) == expected
    return expected


def count_records():
    """Returns the logged number of native records and of all records, by UDF name."""
    native_counts, counts = Counter(), Counter()
    for row in read_log_rows("runs"):
        native_counts[row["kernel"]] += row["records"] - row["interpreted_records"]
        counts[row["kernel"]] += row["records"]
    return {name: (native_counts[name], count) for name, count in counts.items()}


def list_reasons(name):
    """Returns the text of the logged reasons for which rows of the UDF were interpreted."""
    events = read_log_rows("events", kind="fallbacks", kernel=name)
    fallbacks = (count["fallback"] for event in events for count in json.loads(event["detail"]))
    return " ".join(f"{each['reason']}: {each.get('detail', '')}" for each in fallbacks)
