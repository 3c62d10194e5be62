"""Parsing of settings, and the documented size limits."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iodc_spark as iodc
from iodc_spark.model.settings import SETTING_METADATA, read_settings
from tests.faults.drivers import map_range, override_settings
from tests.faults.kernels import create_kernel
from tests.support import ROOT, create_c_kernel, read_log_rows


def parse_setting(name, text):
    return getattr(read_settings({f"spark.iodc.{name}": text}), name)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("enabled", " FALSE ", False),
        ("frozen", "TRUE", True),
        ("compile_timeout", "30s", 30),
        ("compile_timeout", "2MIN", 120),
        ("poll_interval", "500ms", 0.5),
        ("trial_memory", "512m", 512 << 20),
        ("cache_size", "2GB", 2 << 30),
        ("opening_percent", "0.5%", 0.5),
        ("listener_port", "None", None),
        ("listener_port", "7079", 7079),
        ("tags", "team=ads, query=a=b,", {"team": "ads", "query": "a=b"}),
    ],
)
def test_values_are_parsed_with_sparks_syntax(name, text, value):
    assert parse_setting(name, text) == value


@pytest.mark.parametrize(
    ("name", "text", "allowed"),
    [
        ("enabled", "no", "true or false"),
        ("opening_percent", "nan", "a number from 0 to 100"),
        ("compile_timeout", "-1s", "a time, such as 30s"),
        ("trial_memory", "lots", "a size, such as 512m"),
        ("listener_port", "70000", "a port, 0 for any, or none"),
        ("tags", "ads", "name=value pairs"),
    ],
)
def test_an_invalid_value_is_rejected_with_the_allowed_values(name, text, allowed):
    with pytest.raises(iodc.SettingError, match=f"{name} is '{text}', but must be {allowed}"):
        parse_setting(name, text)


@given(st.sampled_from(sorted(SETTING_METADATA)), st.text("0123456789.,=%-+einfasmkg ", max_size=8))
def test_any_text_is_a_value_or_a_setting_error(name, text):
    try:
        assert parse_setting(name, text) == parse_setting(name, f" {text} ")
    except iodc.SettingError as error:
        assert name in str(error)


def test_spark_conf_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("IODC_FROZEN", "true")
    assert read_settings().frozen
    assert not parse_setting("frozen", "false")


def test_disabling_works_despite_another_invalid_setting(caplog):
    assert not read_settings({"spark.iodc.enabled": "false", "spark.iodc.threshold": "x"}).enabled
    assert "spark.iodc.threshold is 'x'" in caplog.text


def test_a_mistyped_setting_is_reported_with_the_nearest_name(spark, caplog, monkeypatch):
    monkeypatch.setenv("IODC_STOER", "x")
    with override_settings(spark, listenerPort=1):
        map_range(spark, create_kernel(), 10)
    assert "Did you mean spark.iodc.listener_port?" in caplog.text
    assert "Did you mean IODC_STORE?" in caplog.text


def test_cluster_deploy_mode_warns_about_the_default_store(spark, caplog, monkeypatch, tmp_path):
    kernel = create_kernel()
    monkeypatch.delenv("IODC_STORE")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    conf = spark.sparkContext.getConf().set("spark.submit.deployMode", "cluster")
    monkeypatch.setattr(spark.sparkContext, "getConf", lambda: conf)
    with override_settings(spark, store=tmp_path / "shared"):
        map_range(spark, kernel, 10)
    assert "will discard" not in caplog.text
    map_range(spark, kernel, 10)
    assert "will discard" in caplog.text


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.conf")), ids=lambda path: path.name)
def test_each_example_conf_has_only_valid_settings(path, caplog):
    lines = [line.lstrip("# ") for line in path.read_text().splitlines()]
    conf = dict(line.split(maxsplit=1) for line in lines if line.startswith("spark.iodc."))
    assert conf
    read_settings(conf)
    assert not caplog.text


def test_input_over_a_size_limit_is_rejected_up_front(tmp_path):
    (tmp_path / "huge.c").write_bytes(b" " * (65 << 20))
    with pytest.raises(iodc.KernelError, match="limit of 64 MiB"):
        iodc.kernel(tmp_path / "huge.c", "f")
    unbound_kernel = create_c_kernel(
        "void f(int x, const uint8_t *table, uint8_t *out) { *out = table[x]; }"
    )
    with pytest.raises(iodc.KernelError, match="over 1024 MiB"):
        unbound_kernel.bind(table=np.broadcast_to(np.uint8(0), (1 << 30) + 1))
    with pytest.raises(iodc.KernelError, match=f"from 1 to {256 << 20}"):
        unbound_kernel.bind(out=iodc.Out((256 << 20) + 1))


@pytest.mark.slow
def test_a_record_of_256_mib_is_run_and_tuned():
    sum_kernel = create_c_kernel(
        "long f(const uint8_t *v, long v_len) {"
        " long sum = 0; for (long i = 0; i < v_len; i++) sum += v[i]; return sum; }"
    )
    table = pa.table({"v": [b"\1" * (256 << 20)]})
    sum_kernel.tune(table, "v", trials=2)
    assert read_log_rows("trials", verdict="timed")
    assert sum_kernel.run(table, "v").to_pylist() == [256 << 20]
