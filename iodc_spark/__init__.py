"""Compute-heavy PySpark jobs that get faster while they run, with the same answers."""

from iodc_spark.errors import (
    ColumnError,
    CompileError,
    IodcError,
    KernelError,
    ProgramError,
    RecordError,
    ResourceError,
    SettingError,
    StoreError,
    WrongResultError,
)
lazy from iodc_spark.api.binding import Out, State
lazy from iodc_spark.api.c_kernel import kernel
lazy from iodc_spark.api.kernel import Kernel
lazy from iodc_spark.api.log import read_log
lazy from iodc_spark.api.program import Program
lazy from iodc_spark.api.udf import udf
lazy from iodc_spark.spark.arrow_cache import pack
lazy from iodc_spark.spark.parquet.scan import scan_parquet

__all__ = [
    "ColumnError",
    "CompileError",
    "IodcError",
    "Kernel",
    "KernelError",
    "Out",
    "Program",
    "ProgramError",
    "RecordError",
    "ResourceError",
    "SettingError",
    "State",
    "StoreError",
    "WrongResultError",
    "kernel",
    "pack",
    "read_log",
    "scan_parquet",
    "udf",
]
