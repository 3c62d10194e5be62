"""Users copy jobs, so input of the wrong size must be an error, never a read out of bounds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import iodc_spark as iodc
from tests.support import JOBS

KMEANS_STATES = {"sums": iodc.State(4), "counts": iodc.State(2)}
ANN_CONSTANTS = {"weights": np.ones(6), "inputs": 2, "hidden": 2, "outputs": 1}
ANN_CONSTANTS |= {"gradient": iodc.State(6), "examples": iodc.State()}
PFSP_CONSTANTS = {
    "mates": [2, 1, 0],
    "cuts": [1],
    "times": [1] * 6,
    "machines": 2,
    "child": iodc.Out(3),
}
MINHASH_CONSTANTS = {"a": [1] * 300, "b": [1] * 300, "hashes": 300, "prime": 7, "bands": 1}


@pytest.mark.parametrize(
    ("function", "constants", "records", "message"),
    [
        ("minhash_buckets", MINHASH_CONSTANTS | {"buckets": iodc.Out(1)}, [[[1]]], "more than 256"),
        ("kmeans_step", {"centres": np.ones(4), "k": 2} | KMEANS_STATES, [[[1.0] * 3]], "length"),
        ("kmeans_cluster", {"centres": np.ones(4), "k": 2}, [[[1.0]]], "length"),
        ("knn_label", {"examples": np.ones(4), "labels": [0, 1], "k": 1}, [[[1.0] * 3]], "length"),
        ("ann_step", ANN_CONSTANTS, [[[1.0] * 3, [1.0]], [[1.0] * 2, [1.0] * 2]], "length"),
        (
            "pfsp_child",
            PFSP_CONSTANTS,
            [[0, [0, 1]], [0, [0, 1, 1]], [0, [0, 1, 3]], [0, [0, -1, 2]]],
            "once",
        ),
    ],
)
def test_kernel_rejects_a_record_of_the_wrong_size(function, constants, records, message):
    kernel = iodc.kernel(JOBS / f"{function.split('_')[0]}_job.c", function).bind(**constants)
    for record in records:
        table = pa.table({f"c{index}": [value] for index, value in enumerate(record)})
        with pytest.raises(iodc.RecordError, match=message):
            kernel.run(table, *table.column_names)


@pytest.mark.parametrize(
    ("name", "path", "columns", "message"),
    [
        ("knn", "side", {"features": [[1.0]], "label": [8]}, "from 0 to 7"),
        ("knn", "side", {"features": [[1.0]], "label": [0]}, "--k may be at most 1"),
        ("knn", "side", {"features": [[np.nan]], "label": [0]}, "NaN"),
        ("pfsp", "side", {"times": [[1] * 65]}, "64 machines"),
        ("pfsp", "side", {"times": [[2**30] * 2]}, "in all"),
        ("kmeans", "input", {"features": [[1.0]]}, "Lower --k"),
        ("ann", "input", {"features": [[1.0]], "targets": [[0.0] * 257]}, "at most 256"),
    ],
)
def test_job_rejects_invalid_constants(spark, load_job, tmp_path, name, path, columns, message):
    job, args = load_job(name)
    pq.write_table(pa.table({"id": [0], **columns}), tmp_path / path)
    with pytest.raises(job.common.JobError, match=message):
        job.run_job(spark, args)


def test_generated_input_is_deterministic_and_never_overwritten(load_job, tmp_path):
    job, args = load_job("minhash", "--generate", 10)
    tables = []
    for directory_name, args.seed in [("a", 1), ("b", 1), ("c", 2)]:
        args.input = str(tmp_path / directory_name)
        job.generate_input(args)
        tables.append(pq.read_table(args.input))
    assert tables[0] == tables[1] != tables[2]
    assert tables[0]["id"].to_pylist() == list(range(10))
    with pytest.raises(job.common.JobError, match="already exists"):
        job.generate_input(args)
