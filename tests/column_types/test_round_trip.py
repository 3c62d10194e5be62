"""Random nested schemas pass unchanged through identity kernels, by every source and form."""

import random

import pyarrow as pa
import pytest
from pyspark.sql import Row
from pyspark.sql import functions as F

import iodc_spark as iodc
from tests.column_types.generator import create_identity_kernel, generate_schema, generate_table
from tests.support import run_build


def list_seeds(quick_count, total_count):
    slow_seeds = range(quick_count, total_count)
    return [*range(quick_count), *(pytest.param(n, marks=pytest.mark.slow) for n in slow_seeds)]


def create_python_identity(schema):
    return iodc.udf(lambda *values: values, schema)


@pytest.mark.parametrize("seed", list_seeds(4, 200))
def test_run_returns_its_input(seed):
    rng = random.Random(seed)
    schema = generate_schema(rng, 4)
    kernel = create_identity_kernel(rng, schema, "c++" if seed % 4 == 3 else "c")
    for row_count in (0, 1, 60):
        table = generate_table(rng, schema, row_count)
        for each in (kernel, create_python_identity(schema)):
            result = each.run(table, *schema.names)
            result.validate(full=True)
            assert result.to_pylist() == table.to_pylist()
    choices = {"compiler": "clang-zig", "specialise": "on"} if seed % 2 else {"level": "O1"}
    assert run_build(kernel, table, schema.names, choices).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("seed", list_seeds(1, 12))
def test_every_source_and_form_returns_its_input(spark, tmp_path, seed):
    rng = random.Random(seed)
    schema = generate_schema(rng, 8)
    table = generate_table(rng, schema, 200)
    rows = pa.Table.from_pylist(table.to_pylist(), table.schema)
    path = str(tmp_path / "table")
    spark.createDataFrame(rows.append_column("id", [range(200)])).coalesce(2).write.parquet(path)
    frame, names = spark.read.parquet(path), schema.names
    frame.createOrReplaceTempView("records")
    expected = frame.select("id", F.struct(*names).alias("result"))
    scan = iodc.scan_parquet(spark, path)
    with iodc.pack(scan) as pack:
        for kernel in (create_identity_kernel(rng, schema), create_python_identity(schema)):
            kernel.register(spark, "identity")
            results = [
                frame.select("id", kernel(*names).alias("result")),
                spark.sql(f"select id, identity({', '.join(names)}) as result from records"),
                *(
                    kernel.map(each, *names, into="result", keep="id")
                    for each in (frame, scan, pack)
                ),
            ]
            for result in results:
                assert result.schema["result"].dataType == schema
                assert sorted(result.collect(), key=get_id) == sorted(
                    expected.collect(), key=get_id
                )


def get_id(row: Row):
    return row.id
