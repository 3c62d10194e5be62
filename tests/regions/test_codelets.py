import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import iodc_spark as iodc
from iodc_spark.cli.main import main
from iodc_spark.driver.codelet import Codelet
from iodc_spark.model.settings import read_settings
from tests.regions.kernels import create_skewed_table, create_two_loop_kernel, create_uniform_table
from tests.support import create_c_kernel, create_kernel_target, read_log_rows, write_promotion

CRASHING_SOURCE = "int f(int x) {\n    return 100 / (x - 700);\n}"


def invoke_replay(*argv):
    return CliRunner().invoke(main, ["replay", *map(str, argv)])


def list_weighted_iterations(sample):
    """Returns the weighted iteration count of each slice of `sample`."""
    iterations = sample.batch.inputs["n"].values
    return [
        weight * iterations[begin:end].sum()
        for (begin, end), weight in zip(*sample[1:], strict=True)
    ]


def test_codelet_samples_every_cost_stratum_and_has_owner_only_permissions(tmp_path):
    create_two_loop_kernel().capture(
        table := create_skewed_table(400_000), "x", "n", path=(path := tmp_path / "a codelet")
    )
    codelet = Codelet.read_file(path)
    assert codelet.record_count == len(table) > 2 * len(codelet.table)
    assert set(codelet.table["n"].to_pylist()) == {40, 4000}
    assert sum(list_weighted_iterations(codelet.sample)) == pytest.approx(
        table["n"].to_numpy().sum(), rel=0.5
    )
    assert path.stat().st_mode & 0o077 == 0


def test_stratified_sample_includes_rare_expensive_rows():
    runner, _ = create_kernel_target(create_two_loop_kernel(), create_skewed_table(), ["x", "n"])
    runner.time_batch()
    assert set(runner.draw_sample().batch.inputs["n"].values) == {40, 4000}


def test_vectorized_trial_gets_enough_ragged_rows_to_sort():
    kernel = create_c_kernel(
        "int32_t f(const int32_t *v, int64_t v_len) { return v_len ? v[0] : 0; }"
    )

    def count_slice_rows(lengths, lane_count):
        table = pa.table({"v": pa.array([[1] * n for n in lengths], pa.list_(pa.int32()))})
        begin, end = (
            create_kernel_target(kernel, table, ["v"], record_seconds=2e-5)[0]
            .draw_sample(lane_count)
            .slices[0]
        )
        return end - begin

    ragged, uniform = [1, 2, 3] * 3000, [2] * 9000
    assert count_slice_rows(ragged, 16) == 1024
    assert count_slice_rows(ragged, 1) == count_slice_rows(uniform, 16) == 192


def test_codelet_includes_constants_strings_and_headers(tmp_path):
    (source_directory := tmp_path / "source").mkdir()
    (source_directory / "k.h").write_text("#define K 3")
    (source_directory / "k.c").write_text(
        '#include <iodc.h>\n#include "k.h"\n'
        "double f(const char *s, const double *w, const iodc_strings *names) {"
        " return w[s[0] % K] + iodc_count(names); }"
    )
    kernel = iodc.kernel(source_directory / "k.c", "f").bind(
        w=np.array([0.5, 1.5, 2.5]), names=["a", "b"]
    )
    kernel.capture(pa.table({"s": ["a", None, "b"]}), "s", path=tmp_path / "c")
    shutil.rmtree(source_directory)
    codelet = Codelet.read_file(tmp_path / "c")
    assert codelet.spec.key == kernel.spec.key
    trial_runner, batch = codelet.create_target(read_settings()), codelet.sample.batch
    (results,) = trial_runner.replayer.replay_builds(
        batch, [trial_runner.build_combination({}).path], 60
    ).results
    assert results.buffers["result"].values.tolist() == [3.5, 4.5]


def test_capture_samples_a_dataframe(spark, tmp_path):
    frame = spark.range(700_000).selectExpr("cast(id as int) x", "cast(id % 2 as int) n")
    create_two_loop_kernel().capture(frame, "x", frame.n + 1, path=tmp_path / "c")
    codelet = Codelet.read_file(tmp_path / "c")
    assert codelet.record_count == 700_000
    assert set(codelet.table.column(1).to_pylist()) == {1, 2}


def test_replay_predicts_the_baseline_and_the_stores_winner(store, tmp_path):
    (kernel := create_two_loop_kernel()).capture(
        create_uniform_table(), "x", "n", path=tmp_path / "c"
    )
    winner = write_promotion(store, kernel, {"level": "O2"})
    output = json.loads(invoke_replay(tmp_path / "c", "--cache", "cold", "--format", "json").stdout)
    assert [row["build"] for row in output] == ["baseline", winner.id]
    assert all(row["predicted_seconds"] > 0 for row in output)


def test_replay_tunes_into_the_store_that_jobs_read(store, tmp_path):
    (kernel := create_two_loop_kernel()).capture(
        create_uniform_table(), "x", "n", path=tmp_path / "c"
    )
    assert "stand for 20,000" in invoke_replay(tmp_path / "c", "--tune", 2).stdout
    assert len(read_log_rows("trials", store, kernel_key=kernel.spec.key)) == 2


@pytest.fixture
def crashing_codelet(tmp_path):
    table = pa.table({"x": np.arange(1000, dtype=np.int32)})
    iodc.kernel(source=CRASHING_SOURCE, function="f").capture(table, "x", path=tmp_path / "c")
    return tmp_path / "c"


def test_a_codelet_keeps_the_records_on_which_the_kernel_crashes(crashing_codelet):
    result = invoke_replay(crashing_codelet)
    assert result.exit_code == 1
    assert "SIGFPE" in result.stderr and "source.c:2" in result.stderr


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_a_debugger_stops_at_the_crash(crashing_codelet):
    debugger = "gdb -batch -ex run -ex delete -ex continue"
    command = [
        sys.executable,
        "-m",
        "iodc_spark",
        "replay",
        crashing_codelet,
        "--debugger",
        debugger,
    ]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "Breakpoint 1, f (x=" in output and "f (x=700)" in output and "100 / (x - 700)" in output


def test_invalid_codelet_is_rejected(crashing_codelet, tmp_path):
    codelet = Codelet.read_file(crashing_codelet)
    source = replace(codelet.spec.source, files={"../../outside.c": b""})
    replace(codelet, spec=replace(codelet.spec, source=source)).write_file(tmp_path / "escapes")
    assert "outside its source directory" in invoke_replay(tmp_path / "escapes").stderr
    crashing_codelet.write_bytes(crashing_codelet.read_bytes()[:-50])
    assert "is not a codelet" in invoke_replay(crashing_codelet).stderr
