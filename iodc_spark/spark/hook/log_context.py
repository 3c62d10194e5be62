"""Names the UDF in the records of Spark's worker logging, as if the hook's frames were Spark's."""

import sys
from functools import partial
from itertools import dropwhile
from traceback import walk_stack
from types import FrameType
from typing import Any

from pyspark.logger.worker_io import capture_outputs


def install_log_context(worker_globals: dict[str, Any]) -> None:
    """Spark would name the outermost function that is not its own, which is the hook's."""
    worker_globals["capture_outputs"] = partial(capture_outputs, _find_log_context)


def _find_log_context() -> dict[str, str]:
    frames = reversed([frame for frame, _ in walk_stack(sys._getframe())])
    worker_frames = dropwhile(lambda frame: not _is_worker_frame(frame), frames)
    if (frame := next(dropwhile(_is_worker_frame, worker_frames), None)) is None:
        return {}
    context, variables = {"func_name": frame.f_code.co_name}, frame.f_locals
    if "self" in variables:
        context["class_name"] = type(variables["self"]).__name__
    elif "cls" in variables:
        context["class_name"] = variables["cls"].__name__
    return context


def _is_worker_frame(frame: FrameType) -> bool:
    # A module that runs as `__main__` has its real name in its spec.
    name = getattr(frame.f_globals.get("__spec__"), "name", None) or ""
    return name.startswith(("pyspark.", "iodc_spark.")) and ".tests." not in name
