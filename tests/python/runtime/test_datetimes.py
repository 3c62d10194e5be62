"""Compares the entries of `datetime`, `time` and `calendar` with CPython."""

import calendar
import datetime as dt
import operator
import random
import time
import warnings
from collections import namedtuple

import pytest

from iodc_spark.codegen.frontend.python.constants import encode_constants
from iodc_spark.codegen.frontend.python.library.datetimes import raises_warning
from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError
from tests.python.runtime.harness import check_entry
from tests.python.runtime.protocols import check_expression, check_protocols

ZONES = [
    dt.UTC,
    dt.timezone(dt.timedelta(hours=5, minutes=30)),
    dt.timezone(dt.timedelta(hours=-8), "PST"),
    dt.timezone(dt.timedelta(seconds=-86399)),
    dt.timezone(dt.timedelta(0), "GMT"),
]
# Local zones, each with POSIX timestamps of its transitions.
TRANSITIONS = {
    "UTC": [0],
    "<+0545>-5:45": [0],
    "America/New_York": [1710054000, 1730613600, -2717650800],
    "Europe/Dublin": [1711846800, 1729990800],
    "Australia/Lord_Howe": [1712415600, 1728142200],
    "Pacific/Apia": [1325239200],
    "AAA3BBB,M3.2.0,M11.1.0": [1710046800, 1730606400],
}
FORMATS = [
    *("%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y%m%d%H%M%S", "%d/%b/%Y:%H:%M:%S %z", "%m/%d/%y %I:%M %p"),
    *("%Y-%m-%dT%H:%M:%S.%fZ", "%A, %B %e %Y", "%a %b %d %H:%M:%S %Z %Y", "%Y%j", "%F %T%:z", "%c"),
    *("%G-W%V-%u", "%Y %U %w", "%Y %W %a", "%Y年%m月%d日", "%x %X", "%H%M", "%y%m%d%k%f", "%D%n%r"),
    *("%Y '%m'  (%d) %%", "%R %z%S", "%d %m", "%Y-%-m", "%Y %", "%G %V", "%I %H %p", "%Y %z %Z"),
]
DURATION_UNITS = ["days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks"]


@pytest.fixture(params=[1, pytest.param(20, marks=pytest.mark.slow)])
def scale(request):
    """The factor on the number of cases, which is also the seed."""
    return request.param


@pytest.fixture
def rng(scale):
    return random.Random(scale)


@pytest.fixture
def set_local_zone():
    def set_zone(name):
        patch.setenv("TZ", name)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield set_zone
    time.tzset()


def create_datetime(rng):
    year = rng.choice([rng.randint(1, 9999), rng.randint(1990, 2040), 1, 999, 1000, 9999, 2000])
    month = rng.choice([1, 2, 12, rng.randint(1, 12)])
    last_day = calendar.monthrange(year, month)[1]
    day = rng.choice([1, last_day, rng.randint(1, last_day)])
    clock = [rng.choice([0, end - 1, rng.randrange(end)]) for end in (24, 60, 60, 10**6)]
    zone = rng.choice([None, rng.choice(ZONES)])
    return dt.datetime(year, month, day, *clock, zone, fold=rng.random() < 0.2)


def create_duration(rng):
    unit = rng.choice([1, 10**6, 86400 * 10**6])
    return dt.timedelta(microseconds=unit * rng.randint(-9, 9) * rng.choice([1, 997, 123456]))


def create_value(rng):
    value = create_datetime(rng)
    others = [value.date(), value.timetz(), create_duration(rng), rng.choice(ZONES)]
    return rng.choice([value, value, *others])


def mutate_text(rng, text):
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        start = rng.randint(0, len(text))
        insertion = rng.choice(["", "", "", *"0001369 \t:-+.,ZTé"])
        text = text[:start] + insertion + text[start + rng.randint(0, 1) :]
    return text


def check_record(name, *args, reference, **options):
    """Checks the items of a struct_time or an IsoCalendarDate, which have no encoding."""
    return check_entry(name, *args, reference=lambda *a: to_namedtuple(reference(*a)), **options)


def to_namedtuple(record):
    name, _, fields = repr(record).partition("(")
    cls = namedtuple("Record", [field.partition("=")[0] for field in fields.split(", ")])
    cls.__name__ = name
    return cls(*record)


def test_constructors_validate_fields(rng, scale):
    for _ in range(100 * scale):
        limits = (9999, 12, 31, 23, 59, 59, 999999)
        fields = [rng.choice([end, end + 1, 0, *[rng.randint(1, end)] * 12]) for end in limits]
        options = {"tzinfo": rng.choice([None, *ZONES]), "fold": rng.choice([0, 0, 1, 1, 2])}
        check_entry("datetime.date", *fields[:3])
        check_entry("datetime.time", *fields[3:], **options)
        check_entry("datetime.datetime", *fields[: rng.randint(3, 7)], **options)
        names = ("year", "month", "day", "hour", "minute", "second", "microsecond")
        changes = dict(rng.sample([*zip(names, fields, strict=True), *options.items()], 2))
        value = create_datetime(rng)
        check_entry(".replace", value, **changes)
        check_entry(".replace", value.date(), day=fields[2])
        check_entry(".replace", value.timetz(), hour=fields[3], **options)
        check_entry("datetime.datetime.combine", value, create_datetime(rng).timetz())
        check_entry("datetime.datetime.combine", value.date(), value.timetz(), options["tzinfo"])
        for cls in ("datetime.date", "datetime.datetime"):
            check_entry(f"{cls}.fromordinal", rng.choice([0, 3652060, value.toordinal()]))
            check_entry(f"{cls}.fromisocalendar", value.year, rng.choice([1, 52, 53]), fields[1])
    assert not check_entry("datetime.datetime", 0, 1, 1, 2**40, may_fall_back=True)
    for hours in (0, -3.5, 24):
        check_entry("datetime.timezone", dt.timedelta(hours=hours))
        check_entry("datetime.timezone", dt.timedelta(hours=hours), "CEST")


def test_timedelta_rounds_fractional_arguments(rng, scale):
    for _ in range(150 * scale):
        counts = [rng.randint(-999, 999), rng.uniform(-999, 999), rng.randint(-9, 9) / 2, 5e-7]
        units = rng.sample(DURATION_UNITS, rng.randint(0, 3))
        check_entry("datetime.timedelta", **{unit: rng.choice(counts) for unit in units})
    for count in (float("nan"), float("inf"), True):
        check_entry("datetime.timedelta", count)
    assert not check_entry("datetime.timedelta", 10**9, may_fall_back=True)


def test_fields_and_conversions(rng, scale):
    names = "@year @month @day @hour @minute @second @microsecond @fold @tzinfo .weekday"
    names += " .isoweekday .toordinal .date .time .timetz .utcoffset .dst .tzname .isoformat"
    names += " @days @seconds @microseconds .total_seconds"
    for _ in range(40 * scale):
        value = create_datetime(rng)
        for each in (value, value.date(), value.timetz(), create_duration(rng)):
            for name in names.split():
                if hasattr(each, name[1:]):
                    check_entry(name, each)
        timespec = rng.choice(["auto", "hours", "minutes", "seconds", "milliseconds"])
        check_entry(".isoformat", value, rng.choice([" ", "é", "", "ab"]), timespec)
        for name in ("isocalendar", "timetuple", "utctimetuple"):
            check_record(f".{name}", value, reference=operator.methodcaller(name))


def test_arithmetic(rng, scale):
    for _ in range(40 * scale):
        a, b, delta = create_datetime(rng), create_datetime(rng), create_duration(rng)
        other = create_duration(rng)
        for operands in ((a, delta), (a.date(), delta), (delta, other)):
            check_entry("operator.add", *operands)
            check_entry("operator.add", *reversed(operands))
            check_entry("operator.sub", *operands)
        check_entry("operator.sub", a, b)
        check_entry("operator.sub", a.date(), b.date())
        for name in ("operator.neg", "operator.pos", "builtins.abs"):
            check_entry(name, delta)
        integer, real = rng.randint(-4, 4), rng.choice([0.0, 0.5, -2.0, rng.uniform(0.1, 9)])
        for name, operands in {
            "mul": (integer, real),
            "truediv": (integer, real, other),
            "floordiv": (integer, other),
            "mod": (other,),
        }.items():
            for operand in operands:
                check_entry(f"operator.{name}", delta, operand)


def test_comparison_hash_and_text(rng, scale):
    for _ in range(100 * scale):
        a = create_value(rng)
        check_protocols(a, rng.choice([a, create_value(rng), None, 1]), rng.choice(["", "%d.%m"]))
        check_entry("operator.truth", a)
        b = create_datetime(rng)
        for operands in ((b, create_datetime(rng)), (b, b), (b.date(), dt.date(2000, 1, 1))):
            check_entry(f"operator.{rng.choice(['lt', 'le', 'eq', 'ne', 'gt', 'ge'])}", *operands)
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    check_protocols(noon, noon.astimezone(ZONES[1]), "")


def test_strftime(rng, scale):
    flagged = [flag + c for flag in "-_0^#" for c in "aAbBCdeGgHIjklmMpPSuUVwWyY"]
    directives = [*"aAbBcCdDefFGghHIjklmMnpPrRStTuUVwWxXyYzZ%", ":z", *flagged]
    for _ in range(150 * scale):
        value = create_datetime(rng)
        text = "".join(f"%{each}{rng.choice(' é-')}" for each in rng.sample(directives, 6))
        text += rng.choice(["", "%", "\0%d"])
        for each in (value, value.date(), value.timetz()):
            check_entry(".strftime", each, text, may_fall_back=value.year <= 1000)
        check_entry("time.strftime", text, tuple(value.timetuple()), may_fall_back=True)
    check_entry("time.strftime", "%F %T", tuple(time.gmtime(10**9)))
    for text in ("%10Y", "%Ey", "%-f", "%é", "%-", "%:"):
        check_entry(".strftime", dt.date(2024, 1, 2), text, may_fall_back=True)


def test_strptime(rng, scale, set_local_zone):
    set_local_zone("UTC")
    native_count = 0
    for _ in range(case_count := 500 * scale):
        pattern = rng.choice(FORMATS)
        text = mutate_text(rng, create_datetime(rng).strftime(pattern))
        text = rng.choice([text, text, text.upper(), text.lower(), text.replace("0", "")])
        options = {"may_fall_back": "z" in pattern}
        native_count += check_entry("datetime.datetime.strptime", text, pattern, **options)
        check_entry("datetime.date.strptime", text, pattern, **options)
        check_record("time.strptime", text, pattern, reference=time.strptime, may_fall_back=True)
    assert native_count > 0.97 * case_count
    check_record("time.strptime", "2024-02-29 61", "%F %S", reference=time.strptime)
    for text, pattern in [("٢٠٢٤", "%Y"), ("1 1", "%m %m"), ("\u017fep", "%b"), ("1É", "%mé")]:
        assert not check_entry("datetime.datetime.strptime", text, pattern, may_fall_back=True)


def test_fromisoformat(rng, scale):
    for _ in range(200 * scale):
        value = create_datetime(rng)
        timespec = rng.choice(["auto", "hours", "minutes", "milliseconds"])
        for cls, text in {
            "datetime": value.isoformat(rng.choice("T é"), timespec).replace("+00:00", "Z"),
            "date": value.date().isoformat(),
            "time": value.timetz().isoformat(timespec),
        }.items():
            name = f"datetime.{cls}.fromisoformat"
            check_entry(name, text)
            text = rng.choice([text, text.replace(":", ""), text.replace("-", "", 2)])
            check_entry(name, mutate_text(rng, text), may_fall_back=True)


@pytest.mark.parametrize("zone_name", TRANSITIONS)
def test_local_time_follows_tzset(rng, scale, set_local_zone, zone_name):
    set_local_zone(zone_name)
    for _ in range(25 * scale):
        timestamp = rng.choice([*TRANSITIONS[zone_name] * 3, rng.randint(-(10**10), 10**10)])
        timestamp += rng.choice([0, -1, 0.0000005, rng.uniform(-4e3, 4e3), rng.uniform(-1e5, 1e5)])
        check_entry("datetime.datetime.fromtimestamp", timestamp, rng.choice([None, None, *ZONES]))
        check_entry("datetime.date.fromtimestamp", timestamp)
        check_record("time.localtime", timestamp, reference=time.localtime)
        check_record("time.gmtime", timestamp, reference=time.gmtime)
        value = dt.datetime.fromtimestamp(timestamp) + dt.timedelta(minutes=rng.randint(-70, 70))
        value = value.replace(fold=rng.randint(0, 1))
        check_entry(".timestamp", value)
        check_entry(".astimezone", value, rng.choice([None, *ZONES]))
        check_entry(".astimezone", value.replace(tzinfo=rng.choice(ZONES)))
        # In a fold or a gap, the C library's mktime depends on its previous call.
        if value.replace(fold=0).timestamp() == value.replace(fold=1).timestamp():
            check_entry("time.mktime", (*value.timetuple()[:8], rng.choice([-1, -1, 0, 1])))
            check_entry(".strftime", value, "%s")
        micros = int(timestamp * 10**6)
        epoch, microsecond = dt.datetime.fromtimestamp(0, dt.UTC), dt.timedelta(microseconds=1)
        expected = (epoch + micros * microsecond).astimezone().replace(tzinfo=None)
        check_expression("py_load_timestamp(cx, a.integer)", expected, micros)
        expected = (value.astimezone(dt.UTC) - epoch) // microsecond
        check_expression("py_make_int(py_store_timestamp(cx, a))", expected, value)
    for value in (dt.datetime.min, dt.datetime.max, dt.datetime(9999, 12, 30, 12)):
        check_entry(".timestamp", value, may_fall_back=True)
        check_entry(".astimezone", value, dt.UTC, may_fall_back=True)


def test_timestamps_out_of_range():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for timestamp in (1.7e12, -1e11, float("nan"), 1700000000, -0.9999995):
            check_entry("datetime.datetime.utcfromtimestamp", timestamp)
            check_entry("datetime.datetime.fromtimestamp", timestamp)
            check_entry("datetime.date.fromtimestamp", timestamp)
    assert not check_entry("datetime.datetime.fromtimestamp", 1e18, may_fall_back=True)


def test_deprecated_function_is_refused_only_if_its_warning_is_an_error(monkeypatch):
    monkeypatch.setattr(warnings, "filters", [("default", None, DeprecationWarning, "__main__", 0)])
    assert not raises_warning("datetime.datetime.utcfromtimestamp")
    warnings.filterwarnings("error", module="job.")
    assert raises_warning("datetime.datetime.utcfromtimestamp")
    assert not raises_warning("datetime.datetime.fromtimestamp")


def test_dict_lookup_matches_equal_instants():
    noon = dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC)
    table = {noon: 1, noon.replace(tzinfo=None): 2, noon.date(): 3}
    for key in (*table, noon.astimezone(ZONES[2]), noon.replace(fold=1), noon.time()):
        check_entry(".get", table, key)


def test_calendar(rng, scale):
    for _ in range(40 * scale):
        year, month = rng.choice([1900, 2000, rng.randint(-500, 11000)]), rng.randint(1, 12)
        check_entry("calendar.isleap", year)
        check_entry("calendar.timegm", tuple(create_datetime(rng).timetuple()))
        day = rng.randint(26, 31)
        check_entry(
            "calendar.weekday", year, month, day, reference=lambda *a: int(calendar.weekday(*a))
        )
        expected = tuple(map(int, calendar.monthrange(year, month)))
        check_entry("calendar.monthrange", year, month, reference=lambda *_, e=expected: e)


def test_unrepresentable_constants_are_rejected():
    class CustomZone(dt.tzinfo):
        pass

    for value in (
        dt.timedelta.max,
        dt.datetime(2024, 1, 1, tzinfo=CustomZone()),
        dt.timezone(dt.timedelta(microseconds=1)),
        dt.timezone(dt.timedelta(0), "Greenwich"),
    ):
        with pytest.raises(UnsupportedConstantError):
            encode_constants([value])
