"""`iodc explain --command` and `--code`, and `iodc cache`."""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest

from iodc_spark.driver import local
from iodc_spark.model.combination import BASELINE, Combination, create_hybrid
from tests.regions.kernels import create_two_stage_kernel, create_uniform_table
from tests.store.rows import make_event_row, write_rows
from tests.support import create_c_kernel, read_log_rows, write_promotion

SPECIALIZED = {"specialise": "on", "level": "O2"}


@pytest.fixture
def production_hash(store):
    """Runs a specialized build, and returns its hash."""
    source = "int64_t f(int64_t x, int64_t modulus) { return x % modulus; }"
    kernel = create_c_kernel(source).bind(modulus=987_654)
    winner = write_promotion(store, kernel, SPECIALIZED)
    kernel.run(pa.table({"x": range(200_000)}), "x")
    local.close_runs()
    return read_log_rows("runs", combination_id=winner.id)[-1]["binary"]


def test_printed_commands_reproduce_the_production_binary(command, production_hash, tmp_path):
    result = command("explain", "f", "--command")
    assert result.stderr == ""
    script = f'{result.stdout}cat "$BUILD"/kernel.so'
    env = os.environ | {"TMPDIR": str(tmp_path)}
    binary = subprocess.run(["sh", "-ec", script], capture_output=True, check=True, env=env).stdout
    assert hashlib.sha256(binary).hexdigest().startswith(production_hash)
    assert "987654" in command("explain", "f", "--code").stdout


def test_cache_miss_rebuilds_from_the_log_and_prints_caveats(
    command, production_hash, tmp_path, monkeypatch
):
    monkeypatch.setenv("IODC_SCRATCH", str(tmp_path / "elsewhere"))
    result = command("explain", "f", "--command", "--code")
    assert "no value or length is compiled in" in result.stderr
    assert " -O2 " in result.stdout
    assert '#include "source.c"' in result.stdout
    assert "987654" not in result.stdout

    builds = command.json("cache")
    assert len(builds) == 1
    assert "Freed 0.0 KiB" in command("cache", "--clear").stdout  # every entry was used recently
    os.utime(builds[0]["folder"], (0, 0))
    command("cache", "--clear")
    assert not Path(builds[0]["folder"]).exists()


def test_fission_stages_are_explained_with_or_without_the_cache(
    command, store, tmp_path, monkeypatch
):
    kernel, stages = (
        create_two_stage_kernel(),
        {"chain": BASELINE, "least": Combination({"lanes": "8"})},
    )
    write_promotion(store, kernel, create_hybrid({"relay": "on"}, stages))
    kernel.run(create_uniform_table(100), "x", "n")
    local.close_runs()
    assert "8 records at once in least" in command("explain", "f").stdout
    code = command("explain", "f", "--code").stdout
    assert "iodc_run_stage" in code and "#define IODC_LANES 8" in code
    monkeypatch.setenv("IODC_SCRATCH", str(tmp_path / "elsewhere"))
    assert command("explain", "f", "--code").stdout == code


@pytest.mark.parametrize("name", ["../../out.c", "/tmp/out.c"])
def test_logged_paths_cannot_escape_the_source_directory(command, store_log, released_store, name):
    definition = json.loads(read_log_rows("events", kind="kernel", kernel="roll")[0]["detail"])
    definition["source"]["files"][name] = "int x;"
    write_rows(store_log, make_event_row("kernel", detail=json.dumps(definition)))
    assert "not a valid source path" in command("explain", "f", "--code", status=1).stderr


def test_missing_source_is_an_error(command, store_log):
    write_rows(store_log, make_event_row("kernel", detail="{}"))
    assert "does not hold" in command("explain", "f", "--code", status=1).stderr


def test_stored_regions_without_fission_are_reported_as_not_reproducible(command, store):
    kernel, regions = create_two_stage_kernel(), {"least": Combination({"level": "O2"})}
    kernel.run(create_uniform_table(100), "x", "n")
    local.close_runs()
    write_promotion(store, kernel, create_hybrid({}, regions))
    result = command("explain", "f", "--code")
    assert "cannot be reproduced here: region.least=level=O2" in result.stderr
