"""Tunes a kernel with `Kernel.tune`, and runs the winner with `Kernel.run`."""

import os
import uuid
from collections import Counter
from datetime import UTC, datetime
from unittest import mock

import pyarrow as pa

import iodc_spark as iodc
from benchmarks.kernels import gcc_loop
from iodc_spark.model.log_schema import Event, EventRow
from iodc_spark.model.settings import read_settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.compiler_options import create_search_space
from iodc_spark.toolchain.host import get_current_host

EARLY_TRIAL_COUNT = 12


def use_store(store, strategy="guided"):
    """Returns a context manager within which iodc_spark uses `store` and `strategy`."""
    variables = {"IODC_STORE": str(store), "IODC_STRATEGY": strategy, "IODC_LOG_LEVEL": "warning"}
    return mock.patch.dict(os.environ, variables)


def tune_kernel(case, table, trial_count, store, strategy):
    """Tunes into `store`, and returns the winner.

    The result's `early` entry is the production combination after `EARLY_TRIAL_COUNT` trials.
    """
    with use_store(store, strategy):
        summary = case.create_kernel().tune(table, *table.column_names, trials=trial_count)
    trials = iodc.read_log("trials", store).sort_by("id").to_pylist()
    early = final = {"combination": summary.production, "speedup": summary.speedup}
    if len(trials) > EARLY_TRIAL_COUNT:
        # The next trial's incumbent is the combination that was in production by then.
        early = {"combination": {}, "speedup": 1.0}
        for row in trials[:EARLY_TRIAL_COUNT]:
            if (
                row["combination_id"] == trials[EARLY_TRIAL_COUNT]["incumbent_id"]
                and row["speedup"]
            ):
                early = {"combination": dict(row["combination"]), "speedup": row["speedup"]}
    return final | {"early": early, "verdicts": Counter(row["verdict"] for row in trials)}


def write_promotion(kernel: iodc.Kernel, winner, store):
    """Makes a saved `winner` the production combination of an empty `store`."""
    host, spec = get_current_host(read_settings()), kernel.spec
    combination = create_search_space(host, spec.source, spec.layout).normalize_choices(
        winner["combination"]
    )
    row = EventRow(
        id=uuid.uuid4().hex,
        time=datetime.now(UTC),
        kernel=kernel.name,
        kernel_key=spec.key,
        host_class=host.id,
        combination_id=combination.id,
        combination=dict(combination),
        kind=Event.PROMOTION.value,
        value=winner["speedup"],
    )
    ParquetLog(str(store)).append_rows(EventRow, [row])


def create_runner(kernel, table, store):
    """Returns a function that runs `kernel` on `table` and returns the flattened output."""

    def run_records():
        with use_store(store):
            result = kernel.run(table, *table.column_names)
        return gcc_loop.flatten_array(
            result.column(0).chunk(0) if isinstance(result, pa.Table) else result
        )

    return run_records


def get_record_share(combination, store, start_time):
    """Returns the fraction of the records logged since `start_time` that `combination` ran."""
    rows = [row for row in iodc.read_log("runs", store).to_pylist() if row["time"] >= start_time]
    record_count = sum(row["records"] for row in rows if dict(row["combination"]) == combination)
    return record_count / sum(row["records"] for row in rows)
