"""Tells a Python UDF's own exceptions from this package's, and hides the frames between."""

from collections.abc import Callable
from types import CodeType, TracebackType
from typing import Any

_call_loops: set[CodeType] = set()


def mark_call_loop[F: Callable[..., Any]](function: F) -> F:
    """Declares that whatever `function` raises comes from a UDF that it calls."""
    _call_loops.add(function.__code__)
    return function


def is_raised_by_function(error: BaseException) -> bool:
    """Returns whether `error` is a UDF's exception, or Spark's replacement for a StopIteration."""
    cause = error.__context__
    is_replacement = isinstance(cause, StopIteration) and is_raised_by_function(cause)
    return is_replacement or _find_call_loop(error.__traceback__) is not None


class TracebackTrimmer:
    """A context manager that removes this package's frames from an exception of the function."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, entry: TracebackType | None) -> None:
        if error and is_raised_by_function(error):
            error.__traceback__ = _skip_own_frames(_find_call_loop(entry))
            entry = error.__traceback__
            while entry:  # Spark's frames may lie between two loops
                if entry.tb_next and entry.tb_next.tb_frame.f_code in _call_loops:
                    entry.tb_next = _skip_own_frames(entry.tb_next)
                entry = entry.tb_next


def _skip_own_frames(entry: TracebackType | None) -> TracebackType | None:
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith("iodc_spark."):
        entry = entry.tb_next
    return entry


def _find_call_loop(entry: TracebackType | None) -> TracebackType | None:
    while entry and entry.tb_frame.f_code not in _call_loops:
        entry = entry.tb_next
    return entry
