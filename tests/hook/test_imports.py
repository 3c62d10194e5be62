"""What the hook imports: nothing while it is off, and no compiler until compiling pays."""

import os
import subprocess
import sys

from pyspark.sql import functions as F

from tests.hook.support import collect_rows


def list_imported_modules(script, **env):
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, env=os.environ | env, text=True).split())


def test_startup_imports_only_the_hook():
    modules = list_imported_modules("")
    assert "iodc_spark_hook" in modules
    assert not modules & {"iodc_spark", "pkgutil", "re", "threading", "functools"}


def test_pyspark_is_patched_without_importing_the_package():
    script = "import pyspark.worker, iodc_spark_hook; assert iodc_spark_hook.is_installed()"
    assert "iodc_spark" not in list_imported_modules(script)


def test_a_short_pickled_task_imports_no_native_library(spark):
    def list_modules(_):
        return sorted(__import__("sys").modules)

    def create_query():
        return spark.range(0, 1, 1, 1).select(
            F.udf(list_modules, "array<string>", useArrow=False)("id")
        )

    # Another value gives the task a new worker.
    spark.conf.set("spark.sql.execution.python.udf.buffer.size", "65537")
    (stock_row,), (row,) = (collect_rows(spark, create_query, mode) for mode in ("false", "true"))
    assert "'iodc_spark_hook'" in stock_row
    assert "'iodc_spark'" not in stock_row
    assert "'iodc_spark.spark.hook.pickled_evaluator'" in row
    for name in ("numpy", "pyarrow", "cffi", "iodc_spark.toolchain.host"):
        assert repr(name) not in row
