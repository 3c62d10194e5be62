import pyarrow as pa
import pytest

from iodc_spark.cli.host_diagnostics import check_store
from iodc_spark.model.settings import SETTING_METADATA, read_settings
from tests.support import create_c_kernel


def test_config_lists_the_origin_of_each_value(command, tmp_path, monkeypatch):
    defaults = tmp_path / "spark-defaults.conf"
    defaults.write_text(
        "# spark.iodc.frozen true\nspark.master local\n"
        "spark.iodc.tags  a=b,\\\n   c=d\nspark.iodc.threshold = 1.5\nspark.iodc.strategy=random\n"
    )
    monkeypatch.setenv("IODC_THRESHOLD", "1.1")
    monkeypatch.setenv("IODC_CACHE_SIZE", "1g")
    records = command.json("config", "--conf", "spark.iodc.strategy=guided", "--store", "here")
    settings = {record["setting"]: (record["value"], record["origin"]) for record in records}
    assert list(settings) == list(SETTING_METADATA)
    assert settings["frozen"] == ("false", "default")
    assert settings["cache_size"] == ("1g", "$IODC_CACHE_SIZE")
    assert settings["threshold"] == ("1.5", str(defaults))
    assert settings["tags"] == ("a=b,c=d", str(defaults))
    assert settings["strategy"] == ("guided", "--conf")
    assert settings["store"] == ("here", "--store")


def test_commands_read_the_store_from_spark_defaults(
    command, released_store, tmp_path, monkeypatch
):
    monkeypatch.delenv("IODC_STORE")
    (tmp_path / "spark-defaults.conf").write_text(f"spark.iodc.store {released_store}")
    assert len(command.json("status")) == 3


@pytest.mark.parametrize(
    ("argv", "status"),
    [
        (["config", "--store", "{}"], 0),
        (["config", "--conf", "spark.iodc.store={}", "--format", "json"], 0),
        (["config", "--conf", "{}"], 2),
        (["config", "{}"], 2),
        (["status", "--store", "{}"], 1),
        (["report", "--store", "{}"], 1),
        (["compact", "--store", "{}"], 1),
        (["colocate", "--store", "{}"], 1),
    ],
)
def test_no_command_prints_a_password(command, argv, status):
    location = "s3a://KEY:hun/ter2@bucket/iodc"
    output = command(*(argument.format(location) for argument in argv), status=status).output
    assert "s3a://bucket/iodc" in output
    assert "ter2" not in output


@pytest.mark.parametrize("argv", [["explain"], ["status", "--host"], ["pin", "nearest"]])
def test_lookup_errors_redact_passwords(command, released_store, argv):
    output = command(*argv, "s3a://KEY:hun/ter2@bucket/iodc", status=1).output
    assert "s3a://bucket/iodc" in output
    assert "ter2" not in output


def test_store_check_and_run_warning_redact_passwords(monkeypatch, caplog):
    monkeypatch.setenv("IODC_STORE", "s3a://KEY:hun/ter2@bucket/iodc")
    detail = check_store(read_settings()).detail
    kernel = create_c_kernel("int64_t f(int64_t x) { return x + 1; }")
    assert kernel.run(pa.table({"x": [1]}), "x").to_pylist() == [2]
    for text in (detail, caplog.text):
        assert "s3a://bucket/iodc cannot be opened" in text
        assert "ter2" not in text


def test_config_redacts_the_store_password(command):
    text = command("config", "--store", "s3://key:hunter2@bucket/iodc").stdout
    assert "s3://bucket/iodc" in text
    assert "hunter2" not in text
