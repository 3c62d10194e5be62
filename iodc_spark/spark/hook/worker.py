"""The hook's part of a Python worker: it replaces the batch function of Spark's reader."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, Protocol

from pyspark.util import PythonEvalType

from iodc_spark.errors import WrongResultError
from iodc_spark.model.settings import UdfMode
from iodc_spark.spark.gc_freeze import freeze_after_imports
from iodc_spark.spark.hook.discovery import CommandRecorder, create_udfs, is_own_function
from iodc_spark.spark.hook.log_context import install_log_context
from iodc_spark.spark.hook.task_setup import TaskSetup
from iodc_spark.worker.udf.tracebacks import TracebackTrimmer, is_raised_by_function
from iodc_spark_hook import warn_of_failure
lazy from iodc_spark.spark.hook.arrow_evaluator import ArrowEvaluator
lazy from iodc_spark.spark.hook.pickled_evaluator import PickledEvaluator
lazy from iodc_spark.spark.hook.stock_evaluator import CallTimers, StockEvaluator

type BatchFunction = Callable[[int, Iterator[Any]], Iterator[Any]]


class Evaluator(Protocol):
    """Computes the output of one task, as Spark's batch function would."""

    def evaluate_input(self, data: Iterator[Any]) -> Generator[Any]:
        """Yields the output for Spark's serializer."""

    def resume_input(self, data: Iterator[Any]) -> Iterator[Any] | None:
        """After a fault, returns the input that has no output yet, or None if it is unknown."""

    def finish_task(self, succeeded: bool) -> None:
        """Reports the task's work."""


def create_reader(
    read_stock: Callable[..., Any],
    serializer: Any,
    udf_infos: Any,
    eval_type: int,
    runner_conf: Any,
    eval_conf: Any,
) -> Callable[[], Any] | None:
    """Returns what to call in place of Spark's `read_stock`, or None if the hook is switched off.

    The result raises only what Spark's reader does, such as an error in unpickling a function.
    """
    setup = TaskSetup()
    if not setup.settings.enabled or setup.settings.udfs is UdfMode.OFF:
        return None
    if runner_conf.udf_profiler:  # cProfile would also record the thread that sends reports
        return None
    freeze_after_imports(should_collect=False)  # the worker has just collected the last task
    install_log_context(read_stock.__globals__)
    infos = udf_infos if isinstance(udf_infos, list) else [udf_infos]
    stock_reason = _find_stock_reason(eval_type, runner_conf)
    timers = CallTimers(infos) if stock_reason else None
    recorder = CommandRecorder(serializer, timers.wrap_function if timers else None)

    def create_evaluator(run_stock: Callable[[Iterator[Any]], Iterator[Any]]) -> Evaluator:
        udfs = list(create_udfs(infos, recorder.commands))
        if timers:
            is_pickled = eval_type in (PythonEvalType.SQL_BATCHED_UDF, PythonEvalType.SQL_TABLE_UDF)
            return StockEvaluator(setup, udfs, run_stock, timers, stock_reason, is_pickled)
        if eval_type == PythonEvalType.SQL_BATCHED_UDF:
            return PickledEvaluator(setup, udfs)
        return ArrowEvaluator(setup, udfs, runner_conf, eval_conf.input_type)

    def read_functions() -> Any:
        stock_function, *others = read_stock(recorder, udf_infos, eval_type, runner_conf, eval_conf)
        if all(is_own_function(command.function) for command in recorder.commands):
            return stock_function, *others
        is_sliced = eval_type == PythonEvalType.SQL_BATCHED_UDF
        return partial(
            _run_slices if is_sliced else _run_task, create_evaluator, stock_function
        ), *others

    return read_functions


def _find_stock_reason(eval_type: int, runner_conf: Any) -> str:
    """Returns why Spark's own code must evaluate the task's UDFs, or ""."""
    if eval_type not in (PythonEvalType.SQL_BATCHED_UDF, PythonEvalType.SQL_ARROW_BATCHED_UDF):
        name = next((key for key, value in vars(PythonEvalType).items() if value == eval_type), "")
        kind = "a pandas UDF" if "PANDAS" in name else "an Arrow UDF"
        return f"it is {'a table function' if 'TABLE' in name or 'UDTF' in name else kind}"
    if eval_type == PythonEvalType.SQL_BATCHED_UDF:
        return ""
    if runner_conf.use_legacy_pandas_udf_conversion:
        return "spark.sql.legacy.execution.pythonUDF.pandas.conversion.enabled is set"
    if runner_conf.arrow_concurrency_level > 0:
        return "spark.sql.execution.pythonUDF.arrow.concurrency.level is set"
    return ""


def _run_task(
    create_evaluator: Callable[..., Evaluator],
    stock_function: BatchFunction,
    split_index: int,
    data: Iterator[Any],
) -> Iterator[Any]:
    """Yields the task's output. After a fault of the hook, Spark's own function continues."""
    run_stock, evaluator, succeeded = partial(stock_function, split_index), None, False
    with TracebackTrimmer():
        try:
            evaluator = create_evaluator(run_stock)
            with closing(evaluator.evaluate_input(data)) as outputs:
                yield from outputs
            succeeded = True
        except Exception as error:
            remaining_input = evaluator.resume_input(data) if evaluator else data
            is_jobs_error = isinstance(error, WrongResultError) or is_raised_by_function(error)
            if is_jobs_error or remaining_input is None:
                raise
            fault, data = error, remaining_input
        finally:
            if evaluator:
                _finish_task(evaluator, succeeded)
    if not succeeded:
        # If the cause was in the data, such as a result of the wrong type, this raises it again.
        yield from run_stock(data)
        warn_of_failure(fault)


def _run_slices(
    create_evaluator: Callable[..., Evaluator],
    stock_function: BatchFunction,
    split_index: int,
    data: Iterator[Any],
) -> Iterator[Any]:
    """The same for an evaluator that yields iterables of rows, so no row passes a generator."""

    def run_as_one_slice(index: int, rows: Iterator[Any]) -> Iterator[Any]:
        yield stock_function(index, rows)

    return chain.from_iterable(_run_task(create_evaluator, run_as_one_slice, split_index, data))


def _finish_task(evaluator: Evaluator, succeeded: bool) -> None:
    try:
        evaluator.finish_task(succeeded)
    except WrongResultError:
        raise
    except Exception as error:
        warn_of_failure(error)
