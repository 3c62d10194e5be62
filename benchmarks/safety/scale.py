"""Simulates a large cluster and a large store, around the real master, listener and store code."""

import heapq
import multiprocessing
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np

from benchmarks.safety import kernels
from iodc_spark.driver.kernel_info import describe_kernel
from iodc_spark.driver.listener import Listener
from iodc_spark.driver.store_writer import StoreWriter
from iodc_spark.driver.tuning_run import ApplicationInfo, TuningRun
from iodc_spark.model.log_schema import RunRow, TrialRow
from iodc_spark.model.messages import BuildUsage, Report, TrialRequest, TrialResult, Verdict
from iodc_spark.model.settings import read_settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.schema import convert_to_table
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.tuning.policy import KernelPolicy
from iodc_spark.worker.tuning.listener_client import exchange_with_listener

_SLOTS_PER_EXECUTOR, _RECORDS_PER_SECOND, _TRIAL_SECONDS = 8, 10_000, 1.0
_clock = None  # the simulated time, shared with the driver process


def measure_reports(slot_count=8000, report_count=100_000):
    """Measures the driver's CPU time while workers report over loopback, on a simulated clock."""
    spec, settings = kernels.create_flow_shop_kernel().spec, read_settings()
    space = KernelBuilder(get_current_host(settings), spec.source, spec.layout).space
    context = multiprocessing.get_context("spawn")
    clock, rejections = context.RawValue("d", start := time.time()), []
    with mock.patch("iodc_spark.driver.tuning_run.time", time=lambda: clock.value):
        run = TuningRun(
            describe_kernel(spec),
            KernelPolicy(),
            settings,
            store_writer := StoreWriter(settings),
            ApplicationInfo("simulated", ""),
        )
    listener = Listener("127.0.0.1", "127.0.0.1", 0, run.exchange_report, rejections.append)
    with ProcessPoolExecutor(1, context, _set_clock, (clock,)) as pool:
        cpu_start = time.process_time()
        record_count = pool.submit(
            _simulate_workers, listener.address, run.id, space, slot_count, report_count
        ).result()
        store_writer.flush()
        cpu_seconds = time.process_time() - cpu_start
    listener.close()
    (summary,) = run.get_summaries()
    return {
        "reports per second": report_count / (clock.value - start),
        "driver's CPU microseconds per report": 1e6 * cpu_seconds / report_count,
        "share of a driver core": cpu_seconds / (clock.value - start),
        "trials": summary.trials,
        "records miscounted": summary.records - record_count,
        "kinds of message rejected": len(rejections),
    }


def _set_clock(clock):
    global _clock
    _clock = clock


def _simulate_workers(address, run_id, space, slot_count, report_count):
    """Sends `report_count` reports at the intervals that the master sets. Returns their records."""
    rng, start = np.random.default_rng(0), _clock.value
    # A heap of (time of the next report, slot, whether it has a plan, its trial request).
    schedule = [(start + 5 * slot / slot_count, slot, False, None) for slot in range(slot_count)]
    records_by_slot = {}
    for sequence in range(report_count):
        _clock.value, slot, has_plan, request = heapq.heappop(schedule)
        seconds = _clock.value - start
        records_by_slot[slot] = int(seconds * _RECORDS_PER_SECOND)
        report = Report(
            run_id,
            f"{slot:032}",
            sequence,
            "class",
            f"{slot // _SLOTS_PER_EXECUTOR:020}",
            stage_records=10**12,
            current_task_records=records_by_slot[slot],
            accepts_trial=True,
            usage=[BuildUsage({}, "binary", records_by_slot[slot], seconds, 0.9 * seconds)],
            trials=[_simulate_trial(request, rng)] if request else [],
            space=None if has_plan else space,
        )
        plan = exchange_with_listener(address, report)
        delay = _TRIAL_SECONDS if plan.trial_request else plan.poll_seconds
        heapq.heappush(schedule, (_clock.value + delay, slot, True, plan.trial_request))
    return sum(records_by_slot.values())


def _simulate_trial(request: TrialRequest, rng):
    """Returns a plausible result for `request`, without running a trial."""
    timings = rng.normal(0.003, 0.00003, (3, 10))
    timings[2] /= rng.lognormal(-0.05, 0.1)
    identity = uuid.uuid4().hex, request.id, request.choices, request.incumbent
    measurements = 1000, *timings.tolist(), 0.5, _TRIAL_SECONDS
    return TrialResult(*identity, Verdict.TIMED, "", uuid.uuid4().hex, *measurements, True)


def measure_store_load(run_count=100_000, day_count=100, kernel_count=1000, recent_run_count=2000):
    """Times the load of a kernel's tuning state from a store of `run_count` runs."""
    settings, now = read_settings(), datetime.now(UTC)
    log, old_run_count = ParquetLog(settings.store_location), run_count - recent_run_count

    def create_row(row_type, index, timestamp, **columns):
        key = f"kernel-{index % kernel_count}"
        common_columns = {
            "run_id": str(index),
            "kernel": key,
            "kernel_key": key,
            "host_class": "class",
        }
        return row_type(id=uuid.uuid4().hex, time=timestamp, **common_columns, **columns)

    def create_run_row(index, timestamp):
        return create_row(
            RunRow, index, timestamp, records=10**6, task_seconds=60.0, kernel_seconds=50.0
        )

    def create_trial_row(index, timestamp):
        choices = {"target": "native", "specialise": "on", f"gcc:flag-{index}": "on"}
        combination_columns = {"combination": choices, "combination_id": f"{index:012}"}
        return create_row(
            TrialRow, index, timestamp, verdict="timed", speedup=1.1, **combination_columns
        )

    # Older runs are compacted to one file per day, and recent runs have one file each.
    for day, indices in enumerate(np.array_split(np.arange(old_run_count), day_count)):
        timestamp = now - timedelta(day_count + 3 - day)
        for row_type, row_factory in ((RunRow, create_run_row), (TrialRow, create_trial_row)):
            table = convert_to_table(
                row_type, [row_factory(int(index), timestamp) for index in indices]
            )
            log.publish_file(f"{row_type.table}/date={timestamp:%Y-%m-%d}/all.parquet", table)
    for index in range(old_run_count, run_count - 20):
        log.append_rows(RunRow, [create_run_row(index, now)])

    def time_load():
        long_timeout_settings = read_settings({"spark.iodc.store_timeout": "10min"})
        start = time.perf_counter()
        assert StoreWriter(long_timeout_settings).read_states("kernel-0")
        return time.perf_counter() - start

    seconds_without_snapshot = time_load()
    for index in range(run_count - 20, run_count):
        log.append_rows(RunRow, [create_run_row(index, now)])
    seconds_with_snapshot = time_load()
    for index in range(run_count, run_count + 10):
        log.append_rows(RunRow, [create_run_row(index, now)])
    return {
        "seconds, with a snapshot": seconds_with_snapshot,
        "when a new snapshot is due": time_load(),
        "once, if the snapshots are deleted": seconds_without_snapshot,
    }
