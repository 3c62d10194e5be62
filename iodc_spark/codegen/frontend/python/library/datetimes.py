"""The entries of `datetime`, and those of `time` and `calendar` that do not read the clock.

`native/include/iodc_python/datetimes.h` describes the layout of the values.
"""

import datetime
import warnings
from functools import partial

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    UnsupportedConstantError,
    define_encoder,
    define_function,
    define_method,
    define_property,
)

_define_inline_function = partial(define_function, header="datetimes.h")
_define_inline_method = partial(define_method, header="datetimes.h")
_define_inline_property = partial(define_property, header="datetimes.h")

_FOLD_FLAG, _AWARE_FLAG, _ZONE_NAME_SHIFT, _ZONE_OFFSET_SHIFT = 1 << 8, 1 << 9, 10, 46
_MAX_ZONE_NAME_LENGTH = 6
_MICROSECOND = datetime.timedelta(microseconds=1)
_STRUCT_TIME = f"namedtuple[{', '.join(['int'] * 9)}]"
_DATE_PARAMETERS = "year: index, month: index, day: index"
_CLOCK_FIELDS = ("hour", "minute", "second", "microsecond")
_DURATION_UNITS = ("days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks")
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}


def raises_warning(function_name: str) -> bool:
    """Returns whether a filter may turn this function's `DeprecationWarning` into an error.

    Otherwise the warning is shown once, and the rows that an audit interprets still cause it.
    """
    return function_name == "datetime.datetime.utcfromtimestamp" and any(
        action == "error" and issubclass(DeprecationWarning, category)
        for action, _, category, _, _ in warnings.filters
    )


def _encode_zone(zone: datetime.tzinfo | None) -> int:
    """Returns the bits of `py_value.meta` that represent `zone`."""
    if zone is None:
        return 0
    if type(zone) is not datetime.timezone:
        raise UnsupportedConstantError(f"`{type(zone).__name__}` time zones are not supported")
    offset, *names = zone.__getinitargs__()  # type: ignore[attr-defined]
    if offset.microseconds:
        raise UnsupportedConstantError("a UTC offset has a fraction of a second")
    bits: int = _AWARE_FLAG | (int(offset.total_seconds()) << _ZONE_OFFSET_SHIFT) % 2**64
    for name in names:
        if not 0 < len(name) <= _MAX_ZONE_NAME_LENGTH or not all("!" <= c <= "_" for c in name):
            raise UnsupportedConstantError(
                f"a time zone's name is not 1 to {_MAX_ZONE_NAME_LENGTH} upper-case characters"
            )
        bits |= sum((ord(c) - 32) << _ZONE_NAME_SHIFT + 6 * i for i, c in enumerate(name))
    return bits


@define_encoder("timezone")
def _encode_timezone(value: datetime.timezone) -> Encoding:
    return Encoding(0, _encode_zone(value))


@define_encoder("date")
def _encode_date(value: datetime.date) -> Encoding:
    return Encoding(value.toordinal() - 1)


@define_encoder("datetime")
def _encode_datetime(value: datetime.datetime) -> Encoding:
    micros = (value.replace(tzinfo=None) - datetime.datetime.min) // _MICROSECOND
    return Encoding(micros, _encode_zone(value.tzinfo) | value.fold * _FOLD_FLAG)


@define_encoder("time")
def _encode_time(value: datetime.time) -> Encoding:
    return _encode_datetime(datetime.datetime.combine(datetime.date.min, value))


@define_encoder("timedelta")
def _encode_timedelta(value: datetime.timedelta) -> Encoding:
    if not -(2**63) <= (micros := value // _MICROSECOND) < 2**63:
        raise UnsupportedConstantError("a timedelta exceeds 2**63 microseconds")
    return Encoding(micros)


def _define_constructors() -> None:
    clock = ", ".join(f"{name}: index = 0" for name in _CLOCK_FIELDS)
    clock += ", tzinfo: timezone | None = None, *, fold: index = 0"
    exact_units = ", ".join(f"{name}: int = 0" for name in _DURATION_UNITS)
    for text, implementation in {
        f"date({_DATE_PARAMETERS}) -> date": "py_new_date",
        f"datetime({_DATE_PARAMETERS}, {clock}) -> datetime": "py_new_datetime",
        f"time({clock}) -> time": "py_new_time",
    }.items():
        _define_inline_function(f"datetime.{text}", implementation, raises=True, rejects_none=False)
    # An invalid argument before a None raises another exception, so only these are sure to fail.
    for text in (
        *(f"{kind}(year: None, month, day) -> {kind}" for kind in ("date", "datetime")),
        "timedelta(days: None) -> timedelta",
        *(f"timedelta(*, {name}: None) -> timedelta" for name in _DURATION_UNITS[1:]),
    ):
        define_function(f"datetime.{text}", "py_raise(cx, PY_TYPE_ERROR)", raises=True)
    _define_inline_function(f"datetime.timedelta({exact_units}) -> timedelta", "py_new_timedelta")
    _define_inline_function(
        "datetime.datetime.combine(date: date | datetime, time: time,"
        " tzinfo: timezone | None = ...) -> datetime",
        "py_combine_datetime({date}, {time}, {tzinfo})",
    )
    units = ", ".join(f"{name}: int | bool | float | np_float64 = 0" for name in _DURATION_UNITS)
    iso_fields = "year: index, week: index, day: index"
    for text, implementation in {
        f"timedelta({units}) -> timedelta": "py_new_fractional_timedelta",
        "timezone(offset: timedelta, name: str = ...) -> timezone": "py_new_timezone",
        "date.fromordinal(ordinal: index, /) -> date": "py_date_from_ordinal",
        "datetime.fromordinal(ordinal: index, /) -> datetime": "py_datetime_from_ordinal",
        f"date.fromisocalendar({iso_fields}) -> date": "py_date_from_iso_calendar",
        f"datetime.fromisocalendar({iso_fields}) -> datetime": "py_datetime_from_iso_calendar",
        "date.fromisoformat(string: str, /) -> date": "py_parse_iso_date",
        "time.fromisoformat(string: str, /) -> time": "py_parse_iso_time",
        "datetime.fromisoformat(string: str, /) -> datetime": "py_parse_iso_datetime",
        "date.strptime(string: str, format: str, /) -> date": "py_parse_date",
        "datetime.strptime(string: str, format: str, /) -> datetime": "py_parse_datetime",
    }.items():
        rejects_none = units not in text and iso_fields not in text
        define_function(f"datetime.{text}", implementation, raises=True, rejects_none=rejects_none)
    for text, implementation in {
        "date.fromtimestamp(timestamp: real, /) -> date": "py_date_from_timestamp",
        "datetime.fromtimestamp(timestamp: real, tz: timezone | None = None) -> datetime": (
            "py_datetime_from_timestamp"
        ),
        "datetime.utcfromtimestamp(timestamp: real, /) -> datetime": (
            "py_datetime_from_utc_timestamp"
        ),
    }.items():
        define_function(f"datetime.{text}", implementation, raises=True)


def _define_properties() -> None:
    for kind in ("date", "datetime"):
        days = "{self}.integer" if kind == "date" else "(uint64_t){self}.integer / PY_DAY_MICROS"
        for name in ("year", "month", "day"):
            _define_inline_property(f"{kind}.{name}(self) -> int", f"py_split_days({days}).{name}")
        for name, operation in {
            "weekday": "% 7",
            "isoweekday": "% 7 + 1",
            "toordinal": "+ 1",
        }.items():
            _define_inline_method(
                f"{kind}.{name}(self) -> int", f"(int64_t)((uint32_t)({days}) {operation})"
            )
    units_and_counts = ((3600 * 10**6, 24), (60 * 10**6, 60), (10**6, 60), (1, 10**6))
    for name, (unit, count) in zip(_CLOCK_FIELDS, units_and_counts, strict=True):
        _define_inline_property(
            f"datetime.{name}(self: datetime | time) -> int",
            f"py_get_clock_field({{self}}, {unit}, {count})",
        )
    for text, implementation in {
        "datetime.fold(self: datetime | time) -> int": "!!({self}.meta & PY_FOLD)",
        "datetime.tzinfo(self: datetime | time) -> timezone | None": "py_get_tzinfo({self})",
        "timedelta.days(self) -> int": "py_floor_to_unit({self}.integer, PY_DAY_MICROS)",
        "timedelta.seconds(self) -> int": (
            "py_get_unit_remainder({self}.integer, PY_DAY_MICROS) / PY_SECOND_MICROS"
        ),
        "timedelta.microseconds(self) -> int": (
            "py_get_unit_remainder({self}.integer, PY_SECOND_MICROS)"
        ),
    }.items():
        _define_inline_property(text, implementation)


def _define_methods() -> None:
    for text, implementation in {
        "datetime.date(self) -> date": "py_make_inline(PY_DATE, py_get_days({self}))",
        "datetime.time(self) -> time": (
            "py_make_inline(PY_TIME | ({self}.meta & PY_FOLD), py_get_day_micros({self}))"
        ),
        "datetime.timetz(self) -> time": (
            "py_make_inline({self}.meta - PY_DATETIME + PY_TIME, py_get_day_micros({self}))"
        ),
        "datetime.utcoffset(self: datetime | time) -> timedelta | None": (
            "({self}.meta & PY_AWARE"
            " ? py_make_timedelta(py_get_utc_offset({self}) * PY_SECOND_MICROS) : py_make_none())"
        ),
        "datetime.dst(self: datetime | time) -> None": "(void)0",
        "timedelta.total_seconds(self) -> float": "py_get_total_seconds(cx, {self}.integer)",
    }.items():
        _define_inline_method(text, implementation)
    for text, implementation in {
        "date.isocalendar(self: date | datetime) -> namedtuple[int, int, int]": (
            "py_get_iso_calendar"
        ),
        f"date.timetuple(self: date | datetime) -> {_STRUCT_TIME}": "py_get_time_tuple",
        "date.strftime(self: date | datetime | time, format: str) -> str": "py_format_datetime",
        "date.isoformat(self) -> str": "py_format_iso_date",
        "time.isoformat(self, timespec: str = ...) -> str": "py_format_iso_time",
        "datetime.tzname(self: datetime | time) -> str | None": "py_get_zone_name",
        "datetime.timestamp(self) -> float": "py_get_timestamp",
    }.items():
        define_method(text, implementation)
    date = ", ".join(f"{name}: index = ..." for name in ("year", "month", "day"))
    clock = ", ".join(f"{name}: index = ..." for name in _CLOCK_FIELDS)
    clock += ", tzinfo: timezone | None = ..., *, fold: index = ..."
    for text, implementation in {
        f"date.replace(self, {date}) -> date": "py_replace_date",
        f"time.replace(self, {clock}) -> time": "py_replace_time",
        f"datetime.replace(self, {date}, {clock}) -> datetime": "py_replace_datetime",
        "datetime.isoformat(self, sep: str = ..., timespec: str = ...) -> str": (
            "py_format_iso_datetime"
        ),
        "datetime.astimezone(self, tz: timezone | None = None) -> datetime": "py_convert_timezone",
        f"datetime.utctimetuple(self) -> {_STRUCT_TIME}": "py_get_utc_time_tuple",
    }.items():
        define_method(text, implementation, raises=True, rejects_none=".replace" not in text)


def _define_comparisons() -> None:
    for name, symbol in _COMPARISONS.items():
        for kind in ("date", "timedelta"):
            define_function(
                f"operator.{name}(a: {kind}, b: {kind}, /) -> bool",
                f"{{a}}.integer {symbol} {{b}}.integer",
            )
        for kind in ("datetime", "time"):
            _define_inline_function(
                f"operator.{name}(a: {kind}, b: {kind}, /) -> bool",
                f"(PY_LIKELY({{a}}.meta == {{b}}.meta) ? {{a}}.integer {symbol} {{b}}.integer"
                f" : py_compare_datetime(cx, {{a}}, {{b}}, PY_{name.upper()}))",
                raises=name not in ("eq", "ne"),
            )
    define_function("operator.truth(a: timedelta, /) -> bool", "{a}.integer != 0")
    define_function("operator.truth(a: date | datetime | time | timezone, /) -> bool", "(true)")


def _define_arithmetic() -> None:
    for kind in ("date", "datetime"):
        for text, implementation in {
            f"add(a: {kind}, b: timedelta, /)": "py_shift_date(cx, {a}, {b}, 1)",
            f"add(a: timedelta, b: {kind}, /)": "py_shift_date(cx, {b}, {a}, 1)",
            f"sub(a: {kind}, b: timedelta, /)": "py_shift_date(cx, {a}, {b}, -1)",
        }.items():
            _define_inline_function(f"operator.{text} -> {kind}", implementation, raises=True)
    _define_inline_function(
        "operator.sub(a: datetime, b: datetime, /) -> timedelta",
        "py_make_timedelta(py_subtract_instants(cx, {a}, {b}))",
        raises=True,
    )
    for text, micros in {
        "operator.sub(a: date, b: date, /)": "({a}.integer - {b}.integer) * PY_DAY_MICROS",
        "operator.add(a: timedelta, b: timedelta, /)": "(__int128){a}.integer + {b}.integer",
        "operator.sub(a: timedelta, b: timedelta, /)": "(__int128){a}.integer - {b}.integer",
        "operator.mul(a: timedelta, b: int, /)": "(__int128){a}.integer * {b}",
        "operator.mul(a: int, b: timedelta, /)": "(__int128){b}.integer * {a}",
        "operator.neg(a: timedelta, /)": "-(__int128){a}.integer",
        "operator.pos(a: timedelta, /)": "{a}.integer",
        "builtins.abs(a: timedelta, /)": "{a}.integer < 0 ? -(__int128){a}.integer : {a}.integer",
    }.items():
        _define_inline_function(
            f"{text} -> timedelta", f"py_make_timedelta(py_narrow_micros(cx, {micros}))"
        )
    for text, implementation in {
        "mul(a: timedelta, b: float, /) -> timedelta": "py_scale_timedelta(cx, {a}, {b}, false)",
        "mul(a: float, b: timedelta, /) -> timedelta": "py_scale_timedelta(cx, {b}, {a}, false)",
        "truediv(a: timedelta, b: float, /) -> timedelta": "py_scale_timedelta(cx, {a}, {b}, true)",
        "truediv(a: timedelta, b: int, /) -> timedelta": "py_divide_timedelta",
        "truediv(a: timedelta, b: timedelta, /) -> float": (
            "py_divide_ints(cx, {a}.integer, {b}.integer)"
        ),
        "floordiv(a: timedelta, b: timedelta, /) -> int": (
            "py_floor_divide_micros(cx, {a}.integer, {b}.integer)"
        ),
        "floordiv(a: timedelta, b: int, /) -> timedelta": (
            "py_make_timedelta(py_floor_divide_micros(cx, {a}.integer, {b}))"
        ),
        "mod(a: timedelta, b: timedelta, /) -> timedelta": "py_get_timedelta_remainder",
    }.items():
        _define_inline_function(f"operator.{text}", implementation, raises=True)


def _define_time_and_calendar() -> None:
    for name in ("gmtime", "localtime"):  # with None, these read the clock
        define_function(
            f"time.{name}(seconds: real, /) -> {_STRUCT_TIME}",
            f"py_time_{name}",
            raises=True,
            rejects_none=False,
        )
    define_function(
        f"time.strptime(string: str, format: str, /) -> {_STRUCT_TIME}",
        "py_time_strptime",
        raises=True,
    )
    define_function("time.strftime(format: str, fields: anytuple, /) -> str", "py_time_strftime")
    define_function("time.mktime(fields: anytuple, /) -> float", "py_time_mktime")
    define_function("calendar.timegm(tuple: anytuple) -> int", "py_calendar_timegm")
    _define_inline_function("calendar.isleap(year: int) -> bool", "py_is_leap_year({year})")
    # These two give a plain int for a `calendar.Day`, whose own attributes therefore fall back.
    define_function(
        "calendar.weekday(year: int, month: int, day: int) -> int",
        "py_calendar_weekday",
        raises=True,
        rejects_none=False,
    )
    define_function(
        "calendar.monthrange(year: int, month: int) -> tuple[int, int]",
        "py_calendar_monthrange",
        rejects_none=False,
    )
    for name in ("name", "value"):
        define_property(
            f"int.{name}(self) -> int", "(0)", checks={"true": "PY_FALLBACK_UNSUPPORTED"}
        )


_define_constructors()
_define_properties()
_define_methods()
_define_comparisons()
_define_arithmetic()
_define_time_and_calendar()
