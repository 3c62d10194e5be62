"""Parses a DDL type without a JVM, which PySpark's own parser needs."""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from pyspark.sql import types as T

from iodc_spark.errors import KernelError

_TOKEN_PATTERN = re.compile(r"`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|\w+|\S")
_ATOMIC_TYPES: dict[str, Callable[..., T.DataType]] = {
    name: type_class
    for names, type_class in {
        "boolean": T.BooleanType,
        "byte tinyint": T.ByteType,
        "short smallint": T.ShortType,
        "int integer": T.IntegerType,
        "long bigint": T.LongType,
        "float real": T.FloatType,
        "double": T.DoubleType,
        "decimal dec numeric": T.DecimalType,
        "string": T.StringType,
        "binary": T.BinaryType,
        "date": T.DateType,
        "time": T.TimeType,
        "timestamp timestamp_ltz": T.TimestampType,
        "timestamp_ntz": T.TimestampNTZType,
        "variant": T.VariantType,
        "void": T.NullType,
    }.items()
    for name in names.split()
}
_MAX_ARGUMENT_COUNTS: dict[object, int] = {T.DecimalType: 2, T.TimeType: 1}
_INTERVAL_FIELDS = ("day", "hour", "minute", "second")


def is_type(value: object) -> bool:
    """Returns whether `value` is meant as a type, and not as a function."""
    return isinstance(value, str | T.DataType)


def parse_return_type(return_type: object, argument_name: str = "returnType") -> T.DataType:
    """Returns `return_type`, which is a `DataType`, a DDL type, or a list of fields in DDL.

    Rare syntax, such as a collation, is left to Spark, and so needs an active session.
    """
    if isinstance(return_type, T.DataType):
        return return_type
    if not isinstance(return_type, str):
        raise KernelError(
            f"{argument_name} must be a DataType or a DDL string, not {type(return_type).__name__}."
        )
    for parse in (_Parser.parse_type, _Parser.parse_fields):
        with suppress(ValueError, LookupError):
            parser = _Parser(return_type)
            data_type = parse(parser)
            if not parser.tokens:
                return data_type
    try:
        return T.DataType.fromDDL(return_type)
    except Exception:
        raise KernelError(
            f"{argument_name} {return_type!r} is not a DDL type, such as `array<string>` or"
            " `struct<name: string, age: int>`."
        ) from None


class _Parser:
    """A recursive descent parser. It raises `ValueError` or `LookupError` for invalid text."""

    def __init__(self, text: str) -> None:
        self.tokens = deque[str](_TOKEN_PATTERN.findall(text))

    def parse_type(self) -> T.DataType:
        name = self.tokens.popleft().lower()
        if name == "interval":
            start = end = _INTERVAL_FIELDS.index(self.tokens.popleft().lower())
            if self._accept_token("to"):
                end = _INTERVAL_FIELDS.index(self.tokens.popleft().lower(), start + 1)
            return T.DayTimeIntervalType(start, end)
        if name in _ATOMIC_TYPES:
            return self._parse_atomic_type(_ATOMIC_TYPES[name])
        self._expect_token("<")
        data_type: T.DataType
        match name:
            case "array":
                data_type = T.ArrayType(self.parse_type())
            case "map":
                key_type = self.parse_type()
                self._expect_token(",")
                data_type = T.MapType(key_type, self.parse_type())
            case "struct":
                data_type = T.StructType() if self.tokens[0] == ">" else self.parse_fields()
            case _:
                raise ValueError(name)
        self._expect_token(">")
        return data_type

    def parse_fields(self) -> T.StructType:
        fields = [self._parse_field()]
        while self._accept_token(","):
            fields.append(self._parse_field())
        return T.StructType(fields)

    def _parse_atomic_type(self, type_class: Callable[..., T.DataType]) -> T.DataType:
        arguments: list[int] = []
        while self._accept_token("," if arguments else "("):
            arguments.append(int(self.tokens.popleft()))
        if arguments:
            self._expect_token(")")
        if len(arguments) > _MAX_ARGUMENT_COUNTS.get(type_class, 0):
            raise ValueError(arguments)
        data_type = type_class(*arguments)
        if (
            isinstance(data_type, T.DecimalType)
            and not data_type.scale <= data_type.precision <= 38
        ):
            raise ValueError(arguments)
        return data_type

    def _parse_field(self) -> T.StructField:
        name = self.tokens.popleft()
        if not re.fullmatch(r"`.*`|\w+", name, re.DOTALL):
            raise ValueError(name)
        self._accept_token(":")
        data_type, is_nullable, metadata = self.parse_type(), True, {}
        if self._accept_token("not"):
            self._expect_token("null")
            is_nullable = False
        if self._accept_token("comment"):
            metadata["comment"] = self.tokens.popleft()[1:-1]
        name = name[1:-1].replace("``", "`") if name.startswith("`") else name
        return T.StructField(name, data_type, is_nullable, metadata)

    def _accept_token(self, token: str) -> bool:
        if is_next := bool(self.tokens) and self.tokens[0].lower() == token:
            self.tokens.popleft()
        return is_next

    def _expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            raise ValueError(token)
