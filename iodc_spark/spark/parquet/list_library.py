"""Builds and loads `native/parquet_lists.c`, on a host that has a compiler."""

import re
import subprocess
from functools import cache
from typing import Any

from cffi import FFI
from pyspark.taskcontext import TaskContext

from iodc_spark.errors import IodcError
from iodc_spark.model.settings import SPARK_PREFIX, read_settings
from iodc_spark.toolchain.host import get_current_host, read_native_source

_HOST_SETTINGS = (f"{SPARK_PREFIX}scratch", f"{SPARK_PREFIX}cache_size")

ffi: Any = FFI()
ffi.cdef(re.sub(r"(?m)^#.*", "", read_native_source("parquet_lists.h")))


@cache
def load_list_library() -> Any | None:
    """Returns the cffi handle of the library, or None if this host cannot build or load it."""
    context = TaskContext.get()
    conf = {key: context.getLocalProperty(key) for key in _HOST_SETTINGS} if context else {}
    try:
        host = get_current_host(read_settings({key: text for key, text in conf.items() if text}))
        path = host.build_native("parquet_lists.so", ["parquet_lists.c"], "-shared", "-O2")
        return ffi.dlopen(str(path))
    except IodcError, OSError, subprocess.TimeoutExpired:
        return None
