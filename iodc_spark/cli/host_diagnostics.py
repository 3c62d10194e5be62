"""The checks of `iodc doctor` that run locally, on the driver and on each executor."""

import re
import uuid
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from typing import Literal, NamedTuple

import pyarrow as pa

from iodc_spark.analysis.formatting import format_count
from iodc_spark.api import validation
from iodc_spark.api.c_kernel import CKernel
from iodc_spark.api.udf import udf
from iodc_spark.driver import local
from iodc_spark.errors import IodcError, ResourceError
from iodc_spark.model.combination import COMPILER
from iodc_spark.model.fallbacks import Fallback
from iodc_spark.model.framing import ListenerAddress
from iodc_spark.model.kernel_spec import CSource
from iodc_spark.model.log_schema import TABLES
from iodc_spark.model.messages import Report
from iodc_spark.model.settings import Settings, UdfMode
from iodc_spark.spark import diagnostics
from iodc_spark.spark.conversions import create_conversions
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.snapshot import StoreState
from iodc_spark.toolchain.build_cache import find_scratch_directory
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import KernelLibrary
from iodc_spark.worker.tuning.listener_client import exchange_with_listener, find_master_address
from iodc_spark.worker.udf.compilation import translate_function

_PROBE_SOURCE = "#include <stdint.h>\nint64_t twice(int64_t x) { return 2 * x; }\n"
_MAX_UNCOMPACTED_FILES = 2000
_SIMD_FEATURES = "avx512f", "avx2", "sve", "asimd"  # in order of preference
LISTENER_REMEDY = (
    "Jobs will be tuned only between runs. Set spark.iodc.listener_port to a port that executors"
    " can reach, and check spark.driver.host and spark.driver.bindAddress."
)


class CheckResult(NamedTuple):
    """The result of one check. The field names are keys of `iodc doctor --format json`."""

    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""


def run_check(name: str, check: Callable[[], CheckResult | str], remedy: str = "") -> CheckResult:
    """Calls `check`, which returns its result or the detail of a success, or raises on failure.

    If the error's message ends with an instruction, that is used in place of `remedy`.
    """
    try:
        result = check()
    except Exception as error:
        message = str(error) if isinstance(error, IodcError | OSError) else repr(error)
        detail, *instructions = re.split(r"(?<=\.)\s(?=(?:Set|Install|Use) )", message, maxsplit=1)
        return CheckResult(name, "failed", detail, instructions[0] if instructions else remedy)
    return result if isinstance(result, CheckResult) else CheckResult(name, "ok", result)


def check_host(settings: Settings) -> list[CheckResult]:
    """Checks the scratch directory, compilers and CPU, stopping at the first failure.

    Each check depends on the previous one.
    """
    checks: dict[str, Callable[[], CheckResult | str]] = {
        "scratch": lambda: str(find_scratch_directory(settings.scratch)),
        "compilers": lambda: _check_compilers(settings),
        "CPU": lambda: _check_cpu(settings),
    }
    results: list[CheckResult] = []
    for name, check in checks.items():
        results.append(
            run_check(name, check, "Install GCC or Clang with the C headers, and check CC.")
        )
        if results[-1].status == "failed":
            break
    return results


def check_executor(
    settings: Settings, listener_address: ListenerAddress | None, driver_version: str
) -> list[CheckResult]:
    """Checks an executor's packages and host, and that it can reach any `listener_address`."""
    listener_results = [_check_listener(listener_address)] if listener_address else []
    if settings.master:
        listener_results = [run_check("master", lambda: _check_master(settings))]
    host_results = check_host(settings)
    return [
        run_check("packages", lambda: _check_version(driver_version)),
        *host_results,
        check_udf_hook(settings, should_compile=host_results[-1].status != "failed"),
        *listener_results,
    ]


def check_udf_hook(settings: Settings, should_compile: bool) -> CheckResult:
    """Checks that the hook is loaded, and if `should_compile`, that a UDF runs natively.

    A failure is only a warning while the `udfs` setting is off.
    """

    def check_hook() -> str:
        detail = diagnostics.check_hook()
        if should_compile:
            _check_python_compiler(settings)
            detail += "; a Python UDF compiles"
        return f"{detail}; spark.iodc.udfs is {settings.udfs}"

    result = run_check("UDF hook", check_hook)
    is_optional = result.status == "failed" and settings.udfs is UdfMode.OFF
    return result._replace(status="warning") if is_optional else result


def check_store(settings: Settings) -> CheckResult:
    """Writes, reads and deletes a file in the store, and warns of unreadable or too many files."""

    def probe_store() -> CheckResult | str:
        log, probe_name = ParquetLog(settings.store_location), f"_probe-{uuid.uuid4().hex}"
        log.publish_file(probe_name, pa.table({"probe": [1]}))
        try:
            log.read_file(probe_name)
        finally:
            log.delete_file(probe_name)
        kernel_count = len({state.kernel_key for state in StoreState(log).get_tuning_states()})
        file_count = sum(len(log.list_files(table)) for table in TABLES)
        kernels = format_count(kernel_count, "kernel")
        detail = f"{log.name}: {kernels} in {format_count(file_count, 'file')}"
        if log.skipped_files:
            remedy = "Delete or restore the file; if it is from a newer release, upgrade."
            return CheckResult("store", "warning", next(iter(log.skipped_files.values())), remedy)
        day_count = len(log.list_date_directories("runs"))
        if file_count > _MAX_UNCOMPACTED_FILES + len(TABLES) * day_count:
            return CheckResult("store", "warning", detail, "Run iodc compact now, and then daily.")
        return detail

    remedy = "Set spark.iodc.store to a directory or URI that the driver can write to."
    return run_check("store", probe_store, remedy)


def format_package_versions() -> str:
    """Returns the installed versions of this package and of its main dependencies."""
    names = "iodc_spark", "pyarrow", "numpy", "cffi"
    return ", ".join(f"{name} {metadata.version(name)}" for name in names)


def _check_version(driver_version: str) -> str:
    if (version := metadata.version("iodc_spark")) != driver_version:
        raise ResourceError(
            f"iodc_spark is {version} here, and {driver_version} on the driver."
            " Install the same version on both."
        )
    return format_package_versions()


def _check_compilers(settings: Settings) -> CheckResult | str:
    """Builds a kernel with each compiler, and runs the baseline build."""
    host = get_current_host(settings)
    spec = CKernel(
        *validation.define_kernel(settings, None, "twice", _PROBE_SOURCE, "c", CSource({}, ()))
    ).spec
    result = local.run_kernel(spec, replace(settings, enabled=False), pa.table({"x": [21]}), ["x"])
    if result.to_pylist() != [42]:
        raise ResourceError(
            f"{host.baseline_compiler.name} built a kernel that gives wrong results"
        )
    host.build_replay_runner()
    builder, labels = KernelBuilder(host, spec.source, spec.layout), []
    for name, compiler in host.compilers.items():
        try:
            builder.build_library(builder.space.normalize_choices({COMPILER: name}))
        except IodcError as error:
            remedy = "Repair it or remove it from PATH. Until then, trials that use it are wasted."
            return CheckResult(
                "compilers", "warning", f"{name} cannot build a kernel: {error}", remedy
            )
        labels.append(" ".join([name, *re.findall(r"\d+\.\d+[.\d]*", compiler.version)[-1:]]))
    return ", ".join([f"{labels[0]} (the baseline)", *labels[1:]])


def _check_python_compiler(settings: Settings) -> None:
    spec = udf(lambda text: text.upper()).spec
    conversions = create_conversions(spec, [pa.string()], {})
    if isinstance(native := translate_function(spec, conversions), Fallback):
        raise ResourceError(f"A Python UDF was not translated: {native}.")
    host, batch = get_current_host(settings), native.create_batch([pa.array(["a"])])
    build = KernelBuilder(host, native.spec.source, native.spec.layout).build_library()
    frame = CallFrame(native.spec, batch.inputs, batch.row_count)
    KernelLibrary(host, build.path, native.spec.source.has_statics).call_entry(frame.c_frame, 0, 1)
    if (results := native.read_results(batch, frame)[0]) is None or results.to_pylist() != ["A"]:
        raise ResourceError("A compiled Python UDF gave a wrong result.")


def _check_master(settings: Settings) -> CheckResult:
    remedy = "Start `iodc master`, and check that this host has the same secret file."
    return _check_listener(find_master_address(settings), "master", remedy)


def _check_cpu(settings: Settings) -> CheckResult | str:
    host = get_current_host(settings)
    simd_feature = next((name for name in _SIMD_FEATURES if name in host.cpu_features), None)
    detail = f"{host.cpu_model}, {simd_feature or 'no wide SIMD'}, host class {host.id[:8]}"
    remedy = "Speedups will be small. In a virtual machine, pass the host's CPU features through."
    return detail if simd_feature else CheckResult("CPU", "warning", detail, remedy)


def _check_listener(
    address: ListenerAddress, name: str = "listener", remedy: str = LISTENER_REMEDY
) -> CheckResult:
    endpoint = f"{address.host}:{address.port}"
    try:
        exchange_with_listener(address, Report("", uuid.uuid4().hex, 0, "", ""))
    except (OSError, ValueError) as error:
        return CheckResult(name, "warning", f"{endpoint} is unreachable: {error}", remedy)
    return CheckResult(name, "ok", f"{endpoint} is reachable")
