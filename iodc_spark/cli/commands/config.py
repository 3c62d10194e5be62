"""`iodc config`: the settings of a job submitted from this shell, and their origins."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path

from iodc_spark.cli import output
from iodc_spark.model.redaction import redact_uri
from iodc_spark.model.settings import (
    SETTING_METADATA,
    SPARK_PREFIX,
    Settings,
    find_overrides,
    read_settings,
)

_PROPERTY_LINE = re.compile(r"^[ \t]*([^\s#!=:]+)[ \t]*[=:]?[ \t]*(.*)$", re.MULTILINE)


def merge_properties(store: str | None, conf: Mapping[str, str]) -> dict[str, str]:
    """Returns `--store` and `--conf` as Spark properties. `--store` takes precedence."""
    return {**conf, **({f"{SPARK_PREFIX}store": store} if store else {})}


def resolve_settings(store: str | None = None, conf: Mapping[str, str] | None = None) -> Settings:
    """Returns the settings from `--store`, `--conf`, spark-defaults.conf and the environment."""
    return read_settings(read_spark_defaults() | merge_properties(store, conf or {}))


def find_spark_defaults_file() -> Path:
    """Returns the spark-defaults.conf that spark-submit would read, without importing pyspark."""
    package = importlib.util.find_spec("pyspark")
    package_directory = Path(package.origin).parent if package and package.origin else Path()
    spark_home = Path(os.environ.get("SPARK_HOME") or package_directory)
    return Path(os.environ.get("SPARK_CONF_DIR") or spark_home / "conf") / "spark-defaults.conf"


def read_spark_defaults() -> dict[str, str]:
    """Returns the properties in spark-defaults.conf, with line continuations and escapes."""
    path = find_spark_defaults_file()
    text = path.read_text(errors="replace") if path.is_file() else ""
    pairs = _PROPERTY_LINE.findall(re.sub(r"\\\n[ \t]*", "", text))
    return {key: re.sub(r"\\(\W)", r"\1", value.strip()) for key, value in pairs}


def print_settings(store: str | None, conf: Mapping[str, str], format_: str) -> None:
    """Prints each setting with its value and origin."""
    settings = resolve_settings(store, conf)
    explicit_values = find_overrides(read_spark_defaults() | merge_properties(store, conf))
    records = []
    for name, entry in SETTING_METADATA.items():
        key, value = explicit_values.get(name, ("", entry["default"]))
        if not key:
            origin = "default"
        elif name == "store" and store:
            origin = "--store"
        elif key in conf:
            origin = "--conf"
        else:
            origin = str(find_spark_defaults_file()) if key.startswith(SPARK_PREFIX) else f"${key}"
        value = redact_uri(settings.store_location) if name == "store" else value
        records.append({"setting": name, "value": value, "origin": origin})
    if format_ == "table":
        output.print_table(
            [list(record.values()) for record in records], ("Setting", "Value", "Origin")
        )
    else:
        output.print_records(records, ("setting", "value", "origin"), format_)
