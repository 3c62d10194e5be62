import hashlib
import json

import pytest
from click.testing import CliRunner

from benchmarks.kernels import gcc_loop, iodc_runner, report
from benchmarks.kernels.__main__ import main
from benchmarks.kernels.cases import CASES

ROW_COUNT = 40


@pytest.mark.parametrize("name", CASES)
def test_kernel_output_is_bit_identical_to_a_gcc_loop(name, store, tmp_path):
    case = CASES[name]
    kernel, table = case.create_kernel(), case.generate_table(1, ROW_COUNT)
    loop = gcc_loop.RecordLoop(case, table)
    expected = gcc_loop.create_runner(loop, gcc_loop.build_library(loop, ["-O3"], tmp_path))()
    assert len(set(expected)) > 1
    assert iodc_runner.create_runner(kernel, table, store)().tobytes() == expected.tobytes()


def test_records_are_determined_by_the_seed():
    case = CASES["simhash"]
    assert (
        case.generate_table(1, ROW_COUNT)
        == case.generate_table(1, ROW_COUNT)
        != case.generate_table(2, ROW_COUNT)
    )


def test_sha256_kernel_matches_hashlib(store):
    case = CASES["sha256"]
    kernel, table = case.create_kernel(), case.generate_table(1, ROW_COUNT)
    expected = [hashlib.sha256(message).digest() for message in table["message"].to_pylist()]
    assert kernel.run(table, *table.column_names).to_pylist() == expected


def create_timings(**speedups):
    defaults = {"exact": True, "seconds": [1.0], "trials": None, "combination": {}}
    defaults |= {"share": 1, "reorders": False}
    timed = {name: defaults | {"speedup": value} for name, value in ({"gcc": 1} | speedups).items()}
    return {"rows": 10**6, "rivals": timed}


def test_report_summarizes_only_variants_timed_on_every_kernel():
    saved = {
        "kmeans": create_timings(opentuner=1, numba=3, early=8, tuned=16),
        "zone": create_timings(opentuner=4, early=2, tuned=4),
    }
    saved["kmeans"]["rivals"]["numba"]["exact"] = False
    saved["kmeans"]["rivals"]["opentuner"]["reorders"] = True
    saved["zone"]["rivals"]["tuned"]["share"] = 0.5
    text = report.format_report(saved)
    assert "| kmeans | 1 µs | 1.00 † | 3.00 ≠ | 8.00 | 16.00 |" in text
    assert "| **Geometric mean, all (2)** |  | 2.00 |  | 4.00 | 8.00 |" in text
    assert "| **Minimum** |  | 1.00 |  | 2.00 | 4.00 |" in text
    assert "| **Geometric mean, all (2)** | 50% | 2.00 |" in text
    assert "on zone, the winner of `tuned` ran only 50%" in text


@pytest.mark.slow
def test_a_quick_run_searches_times_and_reports(store, tmp_path):
    arguments = ["--quick", "--kernels=kmeans", "--rivals=native,tuned", f"--results={tmp_path}"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    assert "| **Bit-identical** |" in result.output
    tuned = json.loads((tmp_path / "kmeans" / "timings.json").read_text())["rivals"]["tuned"]
    assert tuned["exact"]
    assert tuned["combination"]
