"""Dates and datetimes as constants."""

import time
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pytest

import iodc_spark as iodc
from tests.support import create_c_kernel

NOON_UTC_MICROSECONDS = 1_780_315_200_000_000  # 2026-06-01 12:00, in microseconds
HOUR_MICROSECONDS = 3_600_000_000


@pytest.fixture(autouse=True)
def set_new_york_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


def bind_scalar(value):
    kernel = create_c_kernel("int64_t f(int64_t x, int64_t cutoff) { return x + cutoff; }")
    return kernel.bind(cutoff=value).run(pa.table({"x": [0]}), "x")[0].as_py()


def bind_array(values):
    kernel = create_c_kernel("int64_t f(int64_t i, const int64_t *cutoffs) { return cutoffs[i]; }")
    return kernel.bind(cutoffs=values).run(pa.table({"i": [0, 1]}), "i").to_pylist()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime(2026, 6, 1, 12, 0, 0, 7), NOON_UTC_MICROSECONDS + 4 * HOUR_MICROSECONDS + 7),
        (datetime(2026, 6, 1, 12, tzinfo=UTC), NOON_UTC_MICROSECONDS),
        (
            datetime(2026, 6, 1, 12, tzinfo=timezone(timedelta(hours=2))),
            NOON_UTC_MICROSECONDS - 2 * HOUR_MICROSECONDS,
        ),
        (datetime(1969, 12, 31, 18, 59, 59, 999_999), -1),
        (date(1970, 1, 11), 10),
        (date(1969, 12, 31), -1),
    ],
)
def test_a_naive_datetime_is_local_time_and_a_date_has_no_zone(value, expected):
    assert bind_scalar(value) == expected
    assert bind_array([value, value]) == bind_array([(value,), (value,)]) == [expected] * 2


def test_a_datetime_constant_equals_the_spark_literal(spark):
    from pyspark.sql import functions as F

    values = [datetime(2026, 1, 1, 12), datetime(2026, 3, 8, 2, 30)]  # the second does not exist
    literals = spark.range(1).select(*(F.unix_micros(F.lit(value)) for value in values)).first()
    assert bind_array(values) == list(literals)


def test_a_mix_of_dates_and_datetimes_is_rejected():
    with pytest.raises(iodc.KernelError, match="mixed types"):
        bind_array([date(2026, 6, 1), datetime(2026, 6, 1)])
