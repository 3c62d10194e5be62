"""Keys and files from the first release, which later versions must still find and open."""

from pathlib import Path

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from iodc_spark.driver.codelet import Codelet
from iodc_spark.model.combination import BASELINE, Combination, create_hybrid
from iodc_spark.model.settings import read_settings
from iodc_spark.programs.manifest import read_program
from tests.support import create_c_kernel, read_log_rows, write_promotion

CODELET_PATH = Path(__file__).with_name("format1.codelet")
KERNEL_KEY, PROGRAM_KEY = "e5a01d3e62053021d6e7", "dfe0fe04ffe6caf2e60e"


def test_a_released_codelet_opens_and_replays():
    codelet = Codelet.read_file(CODELET_PATH)
    assert (codelet.spec.key, codelet.record_count) == (KERNEL_KEY, 300)
    assert codelet.spec.bound["weights"].values.tolist() == list(range(7))
    target = codelet.create_target(read_settings())
    assert target.predict_seconds(codelet.sample, BASELINE) > 0
    target.check_outputs(Combination({"lanes": "8", "specialise": "on"}))


def test_a_kernel_has_its_released_key():
    source = Codelet.read_file(CODELET_PATH).spec.source.files["source.c"].decode()
    kernel = iodc.kernel(source=source, function="count_steps")
    assert kernel.bind(weights=np.arange(7, dtype=np.int32), limit=500).spec.key == KERNEL_KEY


def test_a_program_has_its_released_key(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }\n")
    (tmp_path / "empty.toml").write_text(
        'name = "empty"\nsources = ["main.c"]\nbuild = "$CC $CFLAGS main.c -o $OUT"\n'
        'run = ["{program}"]\ntargets = ["avx2"]\n'
    )
    assert read_program(tmp_path / "empty.toml").key == PROGRAM_KEY


def test_a_stored_hybrid_without_loop_fission_is_replaced(store):
    kernel = create_c_kernel("""
        __attribute__((noinline)) static long mix(long x) { return x * 31 % 1009; }
        long f(long x) { for (int i = 0; i < 200; i++) x = mix(x + i); return x; }
    """)
    hybrid = create_hybrid({}, {"mix": Combination({"level": "O2"})})
    write_promotion(store, kernel, hybrid.flatten())
    table = pa.table({"x": range(5000)})
    result = kernel.tune(table, "x", trials=2)
    assert not Combination(result.production).regions
    (event,) = read_log_rows("events", kind="quarantine")
    assert event["combination_id"] == hybrid.id
    assert "timed" in [row["verdict"] for row in read_log_rows("trials")]
