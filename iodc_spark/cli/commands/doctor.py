"""`iodc doctor`: checks that the driver and every executor are ready."""

import platform
from collections import Counter, defaultdict
from importlib import metadata

from rich.text import Text

from iodc_spark.analysis.formatting import format_count
from iodc_spark.cli import host_diagnostics, output
from iodc_spark.cli.commands.config import merge_properties, resolve_settings
from iodc_spark.cli.host_diagnostics import LISTENER_REMEDY, CheckResult, run_check
from iodc_spark.errors import ResourceError
from iodc_spark.model.settings import Settings
from iodc_spark.spark import diagnostics

_DRIVER = "driver"
_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}
_MAX_LISTED_EXECUTORS = 3
_INSTALL_REMEDY = (
    "Install iodc_spark in the executors' Python, or set PYSPARK_PYTHON to a Python that has it."
)
_SPARK_REMEDY = (
    "Check --master, that the cluster has free cores, and that PYSPARK_PYTHON names the same"
    " Python version on every host."
)

# Each result with the location of its check: `_DRIVER`, or an executor's name.
type _LocatedResults = list[tuple[str, CheckResult]]


def run_checks(
    store: str | None, conf: dict[str, str], master: str | None, timeout: float, format_: str
) -> bool:
    """Runs every check and prints the results. Returns whether none failed."""
    settings = resolve_settings(store, conf)
    with output.show_progress("Checking the driver"):
        java_result = run_check("Java", diagnostics.get_java_version)
        driver_results = [
            java_result,
            run_check("packages", _format_driver_versions),
            *host_diagnostics.check_host(settings),
            host_diagnostics.check_udf_hook(settings, should_compile=False),
            host_diagnostics.check_store(settings),
        ]
    results = [(_DRIVER, result) for result in driver_results]
    if java_result.status == "ok":
        with output.show_progress("Checking the executors"):
            try:
                results += _check_cluster(merge_properties(store, conf), settings, master, timeout)
            except ResourceError as error:
                results.append((_DRIVER, CheckResult("Spark", "failed", str(error), _SPARK_REMEDY)))
    if format_ == "table":
        _print_results(results)
    else:
        records = [{"where": location, **result._asdict()} for location, result in results]
        output.print_records(records, ("where", *CheckResult._fields), format_)
    return all(result.status != "failed" for _, result in results)


def _format_driver_versions() -> str:
    return f"Python {platform.python_version()}, {host_diagnostics.format_package_versions()}"


def _check_cluster(
    properties: dict[str, str], settings: Settings, master: str | None, timeout_seconds: float
) -> _LocatedResults:
    """Starts a Spark application, and runs `check_executor` on each of its executors."""
    results: _LocatedResults = []
    with (
        diagnostics.open_session("iodc doctor", master, properties) as spark,
        diagnostics.open_test_listener(spark, settings) as address,
    ):
        if address is None and settings.listener_port is not None:
            detail = f"port {settings.listener_port} cannot be bound"
            results.append((_DRIVER, CheckResult("listener", "warning", detail, LISTENER_REMEDY)))
        arguments = settings, address, metadata.version("iodc_spark")
        responses, executor_count = diagnostics.run_on_executors(
            spark, host_diagnostics.check_executor, arguments, timeout_seconds
        )
        executors = format_count(executor_count, "executor")
        detail = f"{spark.version} on {spark.sparkContext.master}, {executors}"
    if len(responses) < executor_count:
        detail += f", of which {len(responses)} ran a task"
        results.append(
            (_DRIVER, CheckResult("Spark", "warning", detail, "Retry on an idle cluster."))
        )
    else:
        results.append((_DRIVER, CheckResult("Spark", "ok", detail)))
    for response in responses:
        results.append((response.executor, CheckResult("Java", "ok", response.java_version)))
        if response.error:
            failure = CheckResult("packages", "failed", response.error, _INSTALL_REMEDY)
            results.append((response.executor, failure))
        results += [(response.executor, result) for result in response.result or ()]
    return results


def _print_results(results: _LocatedResults) -> None:
    """Prints a table in which executors with the same result share a row."""
    groups: dict[tuple[bool, CheckResult], list[str]] = defaultdict(list)
    for location, result in results:
        groups[location == _DRIVER, result].append(location)
    executors = {location for location, _ in results} - {_DRIVER}
    rows = [
        (
            "every executor" if set(locations) == executors else _format_locations(locations),
            result.check,
            Text(result.status, _STATUS_STYLES[result.status]),
            f"{result.detail}\n{result.remedy}".strip(),
        )
        for (_, result), locations in groups.items()
    ]
    output.print_table(rows, ("Location", "Check", "Status", "Detail"))
    counts = Counter(result.status for _, result in groups)
    verdict = (
        f"Not ready: {format_count(counts['failed'], 'check')} failed"
        if counts["failed"]
        else "Ready"
    )
    warnings = f", with {format_count(counts['warning'], 'warning')}" if counts["warning"] else ""
    output.print_line(f"\n{verdict}{warnings}.", "bold")


def _format_locations(locations: list[str]) -> str:
    omitted_count = len(locations) - _MAX_LISTED_EXECUTORS
    listed = ", ".join(locations[:_MAX_LISTED_EXECUTORS])
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
