"""Runs cleanup at the end of a task, for the kinds of UDF that Spark gives no signal of it."""

import os
import traceback
import weakref
from collections.abc import Callable

from pyspark.taskcontext import TaskContext


def call_at_task_end(callback: Callable[[], object]) -> None:
    """Calls `callback` after the current task's last result, before its accumulators are sent.

    Spark's worker drops its `TaskContext` at that point, unless the task has failed. The context
    is replaced with a copy, since a reference that was taken earlier would keep it alive.
    """
    context = TaskContext.get()
    assert context
    replacement = object.__new__(type(context))  # the class's own `__new__` returns the singleton
    vars(replacement).update(vars(context))
    TaskContext._setTaskContext(replacement)
    weakref.finalize(replacement, _call_or_exit, callback).atexit = False


def _call_or_exit(callback: Callable[[], object]) -> None:
    try:
        callback()
    except Exception:  # a finalizer cannot raise, and only an exit still fails the task
        traceback.print_exc()
        os._exit(1)
