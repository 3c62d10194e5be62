"""Turns the functions that Spark sends to a task into specs, and describes them to the log."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache
from pyspark.sql.types import DataType

from iodc_spark.codegen.errors import escape_surrogates
from iodc_spark.codegen.frontend.python.function_key import (
    compute_function_key,
    format_location,
    strip_partials,
)
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.target import TargetInfo, TargetKind
from iodc_spark.worker.udf.spec import UdfSpec

_keys = LRUCache[str, str](1024)  # by `pickle_id`
_broadcast_digests = LRUCache[bytes, str](1024)


class Command(NamedTuple):
    """One function as Spark has unpickled it, with a hash of the bytes."""

    function: Callable[..., Any]
    return_type: DataType | None  # None for a table function
    digest: str


class CommandRecorder:
    """A serializer for Spark's own reader, which keeps each function that it loads."""

    def __init__(self, serializer: Any, wrap_function: Callable[..., Any] | None = None) -> None:
        """Spark gets each function as `wrap_function` returns it."""
        self._serializer, self._wrap_function = serializer, wrap_function
        self.commands: list[Command] = []
        self._broadcast_name = b""

    def loads(self, data: bytes) -> Any:
        value = self._serializer.loads(data)
        if type(value).__name__ == "Broadcast":  # of a large function, which Spark loads next
            self._broadcast_name = bytes(data)
        elif isinstance(value, type):
            self.commands.append(Command(value, None, self._hash_command(data)))
        elif isinstance(value, tuple):
            function, return_type = value
            self.commands.append(Command(function, return_type, self._hash_command(data)))
            return (self._wrap_function(function), return_type) if self._wrap_function else value
        return value

    def _hash_command(self, data: bytes) -> str:
        name, self._broadcast_name = self._broadcast_name, b""
        digest = _broadcast_digests.get(name) or hashlib.sha256(data).hexdigest()
        if name:
            _broadcast_digests[name] = digest
        return digest


class DiscoveredUdf(NamedTuple):
    """A function or a chain of functions, and the indexes of its arguments in a row."""

    spec: UdfSpec
    offsets: tuple[int, ...]


def create_udfs(udf_infos: Sequence[Any], commands: Sequence[Command]) -> Iterator[DiscoveredUdf]:
    """Yields a UDF for each of Spark's `udf_infos`, whose functions are in `commands` in order."""
    remaining, copy_counts = iter(commands), Counter[str]()
    for info in udf_infos:
        chain = [next(remaining) for _ in getattr(info, "udfs", [None])]
        name = reduce(lambda inner, outer: f"{outer}({inner})", map(_get_name, chain))
        pickle_id = compute_digest([command.digest for command in chain], list(info.kwargs))
        return_type = chain[-1].return_type
        if (key := _keys.get(pickle_id)) is None:
            function_keys = [compute_function_key(command.function) for command in chain]
            result_type = return_type.json() if return_type else ""
            key = _keys[pickle_id] = compute_digest("hook", name, function_keys, result_type)
        spec = UdfSpec(
            name,
            reduce(_chain_functions, (command.function for command in chain)),
            key,
            return_type,
            keywords=tuple(info.kwargs),
            pickle_id=pickle_id,
            copy_index=copy_counts[key],
            location=format_location(chain[-1].function),
        )
        copy_counts[key] += 1
        yield DiscoveredUdf(spec, (*info.args, *info.kwargs.values()))


def is_own_function(function: Callable[..., Any]) -> bool:
    """Returns whether `function` runs a kernel or a scan of this package, which logs itself."""
    return str(getattr(strip_partials(function), "__module__", "")).startswith("iodc_spark.")


def describe_discovered_udf(spec: UdfSpec) -> TargetInfo:
    """Returns the name, location and result type. The function's owner never agreed to more."""
    result = f" -> {spec.return_type.simpleString()}" if spec.return_type else ""
    detail = {
        "signature": f"{spec.name}(...){result}",
        "source": {"files": {}},
        "is_python": True,
        "is_discovered": True,
        "location": spec.location,
    }
    source_json = msgspec.json.encode(detail).decode()
    return TargetInfo(TargetKind.KERNEL, spec.name, spec.key, source_json, is_discovered=True)


def _chain_functions(inner: Callable[..., Any], outer: Callable[..., Any]) -> Callable[..., Any]:
    # Like Spark's, it takes no keywords, and does not convert the inner result.
    return lambda *arguments: outer(inner(*arguments))


def _get_name(command: Command) -> str:
    function = strip_partials(command.function)
    return escape_surrogates(str(getattr(function, "__name__", type(function).__name__)))
