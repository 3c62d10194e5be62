"""The `statistics` module. Its medians need no entry, since their own code compiles."""

from iodc_spark.codegen.frontend.python.library.registry import define_function

for _name in ("mean", "variance", "pvariance"):
    define_function(
        f"statistics.{_name}(data: iterable) -> int | bigint | float", f"py_statistics_{_name}"
    )
for _name in ("stdev", "pstdev"):
    define_function(f"statistics.{_name}(data: iterable) -> float", f"py_statistics_{_name}")
define_function("statistics.fmean(data: iterable) -> float", "py_statistics_fmean", raises=True)
