"""When compiling a Python function pays, and what its savings may fund."""

import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.messages import BuildUsage, Plan, WorkForecast
from iodc_spark.model.settings import read_settings
from iodc_spark.spark.conversions import create_conversions
from iodc_spark.tuning.budget import SavingsAccount
from iodc_spark.tuning.state import TuningState
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.udf import compilation
from iodc_spark.worker.udf.session import UdfSession
from iodc_spark.worker.udf.task import TieredTask


def create_account(native_seconds):
    """Returns the account of a million rows that would have taken the interpreter 100 s."""
    account, saved_seconds = SavingsAccount(read_settings(), TuningState()), 100 - native_seconds
    account.add_usage(
        BuildUsage(
            {},
            records=1_000_000,
            task_seconds=2 * native_seconds,
            kernel_seconds=native_seconds,
            kernel_cpu_seconds=native_seconds,
            saved_seconds=saved_seconds,
            native_saved_seconds=saved_seconds,
        )
    )
    return account


def test_savings_from_the_interpreter_fund_only_trials_that_native_time_justifies():
    assert create_account(1.0).record_seconds == pytest.approx(1e-6)
    assert create_account(1.0).get_amortization_seconds(0) == pytest.approx(1.0)
    assert create_account(1.0).get_budget(0).start_seconds < 0.2
    assert create_account(1.0).get_budget(100e6).start_seconds > 5
    assert create_account(20.0).get_budget(0).start_seconds > 1


@pytest.mark.parametrize(
    ("interpreted_seconds", "stage_records", "forecast", "is_expected"),
    [
        (0.01, 10**9, None, False),  # the action may stop after one batch
        (0.2, 10**9, None, True),
        (0.2, 0, None, False),
        (0.2, 0, WorkForecast(1, 10**7, True), True),
        (0.2, 0, WorkForecast(0, 10**7, True), False),  # of another stage
        (1.5, 0, None, True),
        (1.5, 0, WorkForecast(1, 10**5, True), False),
        (100.0, 0, WorkForecast(1, 0, True), True),  # the opening balance covers it
    ],
)
def test_a_task_compiles_when_the_forecast_or_the_balance_covers_it(
    monkeypatch, request, interpreted_seconds, stage_records, forecast, is_expected
):
    calls = []
    monkeypatch.setattr(
        compilation.FunctionCompiler, "_compile_function", lambda *a: calls.append(a)
    )
    spec, columns = iodc.udf(abs, "long").spec, [pa.array([1])]
    session = UdfSession("run", spec, request.node.name, read_settings(), ListenerClient(None))
    session.apply_plan(Plan(forecast=forecast))
    (state := session.get_function_state(spec)).record_timing(10**6, 1.0)
    info = TaskInfo(stage=1, partition=0, stage_records=stage_records)
    compiler = compilation.FunctionCompiler(session, state, None, info)
    compiler.record_deferred_seconds(interpreted_seconds)
    compiler.create_runner(compilation.PendingRows.from_columns(columns), None)
    assert bool(calls) == is_expected


def test_a_task_becomes_native_in_the_middle_of_a_batch(monkeypatch):
    monkeypatch.setattr(compilation, "CHECK_INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(
        compilation.FunctionCompiler,
        "_is_worth_compiling",
        lambda compiler, rows: rows.row_count < 100,
    )
    spec, values = iodc.udf(lambda x: x and 77 % x, "long").spec, [None, *range(99)]
    conversions = create_conversions(spec, [pa.int64()], {})
    session = UdfSession("run", spec, "bigint", read_settings(), ListenerClient(None))
    with TieredTask(session, spec, conversions, TaskInfo(partition=0)) as task:
        (results,) = task.map_columns([pa.array(values)])
    assert results.to_pylist() == [x and 77 % x for x in values]
    assert session.native_record_count == 100 - session.interpreter.usage.records == 84
