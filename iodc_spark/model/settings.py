"""The settings: `spark.iodc.<name>` in Spark, `IODC_<NAME>` outside it."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
lazy import difflib

from iodc_spark.errors import SettingError
from iodc_spark.system.logging_setup import warn_once

SPARK_PREFIX = "spark.iodc."
ENV_PREFIX = "IODC_"
_TIME_UNITS = {"": 1, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SIZE_UNITS = {"": 1, "b": 1} | {
    unit + suffix: 1024**power for power, unit in enumerate("kmgt", 1) for suffix in ("", "b")
}


class UdfMode(StrEnum):
    """What happens to the Python UDFs of a job that does not use this package."""

    OFF = "false"
    COMPILE = "true"
    LOG = "log"
    EAGER = "eager"


@dataclass(frozen=True)
class SettingType:
    """A parser that raises `ValueError` or `LookupError`, and a description of valid input."""

    description: str
    parse: Callable[[str], Any]


def _create_enum_type(choices: Mapping[str, Any]) -> SettingType:
    return SettingType(" or ".join(choices), lambda text: choices[text.lower()])


def _check_range(value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise ValueError(value)
    return value


def _create_number_type(low: float, high: float) -> SettingType:
    return SettingType(
        f"a number from {low} to {high}",
        lambda text: _check_range(float(text.rstrip("%")), low, high),
    )


def _parse_quantity(text: str, units: Mapping[str, float]) -> float:
    number, unit = re.findall(r"^([\d.]+) *([a-z]*)$", text.lower())[0]
    return _check_range(float(number) * units[unit], 1e-6, 2**60)


def _parse_tags(text: str) -> dict[str, str]:
    pairs = (pair.split("=", 1) for pair in text.split(",") if pair.strip())
    return {name.strip(): value.strip() for name, value in pairs}


def _parse_endpoint(text: str) -> tuple[str, int] | None:
    if not text:
        return None
    host, port = re.findall(r"^\[?([\w.:-]+?)]?:(\d+)$", text)[0]
    return host, int(_check_range(int(port), 1, 65535))


BOOLEAN = _create_enum_type({"true": True, "false": False})
PATH = SettingType("a path", str)
ABSOLUTE_PATH = SettingType("an absolute path", lambda text: str(re.findall(r"^/[^\0]+$", text)[0]))
DURATION = SettingType(
    "a time, such as 30s or 500ms", lambda text: _parse_quantity(text, _TIME_UNITS)
)
SIZE = SettingType(
    "a size, such as 512m or 2g", lambda text: int(_parse_quantity(text, _SIZE_UNITS))
)
PORT = SettingType(
    "a port, 0 for any, or none",
    lambda text: None if text.lower() == "none" else int(_check_range(int(text), 0, 65535)),
)
ENDPOINT = SettingType("host:port", _parse_endpoint)


def _define_setting(setting_type: SettingType, default: str, description: str) -> Any:
    metadata = {"type": setting_type, "default": default, "description": description}
    return field(default_factory=lambda: setting_type.parse(default), metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """Parsed settings. docs/settings.md is generated from these fields."""

    enabled: bool = _define_setting(
        BOOLEAN,
        "true",
        "`false` runs the baseline, or a Python UDF in the interpreter, with no tuning and no"
        " access to the store.",
    )
    frozen: bool = _define_setting(
        BOOLEAN, "false", "Use and audit stored winners, but run no trials."
    )
    udfs: UdfMode = _define_setting(
        _create_enum_type({mode.value: mode for mode in UdfMode}),
        "false",
        "`true` compiles the Python UDFs of any job, where that pays. `log` only logs their time"
        " and whether they would compile. `eager` compiles each at once, for tests.",
    )
    store: str = _define_setting(
        SettingType("a path or URI", str),
        "",
        "The location of the log. By default `iodc` in the user's state directory.",
    )
    scratch: str = _define_setting(
        PATH,
        "",
        "Each executor's build cache directory. By default the first usable one of the user's"
        " cache directory, the temporary directory and the working directory.",
    )
    tags: dict[str, str] = _define_setting(
        SettingType("name=value pairs, separated by commas", _parse_tags),
        "",
        "Labels for each row of the log.",
    )
    opening_percent: float = _define_setting(
        _create_number_type(0, 100),
        "1",
        "The savings account's opening balance, as a percentage of task time.",
    )
    reinvest_percent: float = _define_setting(
        _create_number_type(0, 100),
        "20",
        "The percentage of the time saved that may be spent on more tuning.",
    )
    threshold: float = _define_setting(
        _create_number_type(1, 10),
        "1.02",
        "The speedup over production that a candidate needs to be promoted.",
    )
    strategy: str = _define_setting(
        _create_enum_type({"guided": "guided", "random": "random"}),
        "guided",
        "The search strategy. `random` is the IODC paper's search over compiler flags.",
    )
    listener_port: int | None = _define_setting(
        PORT,
        "0",
        "The driver's port for reports from running tasks. With `none`, a winner is first used by"
        " the next run.",
    )
    master: tuple[str, int] | None = _define_setting(
        ENDPOINT,
        "",
        "The address of an `iodc master`, to which tasks then report instead of to their driver.",
    )
    master_secret_file: str = _define_setting(
        PATH, "", "The file with that master's secret, on its host and on each executor."
    )
    poll_interval: float = _define_setting(
        DURATION, "250ms", "How often workers report. The driver increases it on a large cluster."
    )
    flush_interval: float = _define_setting(
        DURATION, "60s", "How often a long run is written to the log."
    )
    store_timeout: float = _define_setting(
        DURATION, "10s", "How long a job waits for the store, at its start and at its end."
    )
    compile_timeout: float = _define_setting(
        DURATION, "20s", "The time limit for translating and compiling one candidate."
    )
    trial_memory: int = _define_setting(
        SIZE,
        "2g",
        "The memory limit for each translator, compiler and replay of a trial, beyond its sample.",
    )
    replay_cache: str = _define_setting(
        _create_enum_type({"warm": "warm", "cold": "cold"}),
        "warm",
        "`cold` flushes the CPU's caches before each timing of a trial.",
    )
    state_memory: int = _define_setting(
        SIZE, "128m", "The size of keyed state at which a task flushes it."
    )
    memoize: bool = _define_setting(
        BOOLEAN, "true", "Compute a pure function once for each distinct row, where that pays."
    )
    memoize_memory: int = _define_setting(
        SIZE, "16m", "The size at which a worker empties the keys or the results of one function."
    )
    cache_size: int = _define_setting(
        SIZE, "512m", "The size limit of the build cache in `scratch`."
    )
    flux: bool = _define_setting(
        BOOLEAN, "false", "Let `iodc flux --spark` pause kernels between sub-batches."
    )
    flux_gate: str = _define_setting(
        ABSOLUTE_PATH,
        "/dev/shm/iodc-flux",
        "The file through which `iodc flux --spark` pauses kernels, on each host.",
    )
    dmi: bool = _define_setting(
        BOOLEAN, "false", "Log each kernel's speed by its co-runners, for `iodc colocate`."
    )
    log_level: str = _define_setting(
        _create_enum_type({"info": "INFO", "warning": "WARNING", "error": "ERROR"}),
        "info",
        "What the driver prints. `info` adds promotions and the closing summary.",
    )

    @cached_property
    def id(self) -> str:
        """A hashable key that is equal for equal settings."""
        return repr(self)

    @property
    def store_location(self) -> str:
        root = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
        return self.store or str(Path(root) / "iodc")


SETTING_METADATA = {entry.name: entry.metadata for entry in fields(Settings)}
_JOB_SETTINGS = {
    *("frozen", "tags", "opening_percent", "reinvest_percent", "threshold", "strategy"),
    *("poll_interval", "compile_timeout", "trial_memory"),
}


def find_overrides(spark_conf: Mapping[str, str] | None = None) -> dict[str, tuple[str, str]]:
    """Returns the key and the text of each setting that is set. `spark_conf` takes precedence."""
    overrides = {}
    for prefix, pairs in ((ENV_PREFIX, os.environ), (SPARK_PREFIX, spark_conf or {})):
        for key in [key for key in pairs if key.startswith(prefix)]:
            name = key.removeprefix(prefix).lower()
            if name in SETTING_METADATA:
                overrides[name] = (key, pairs[key].strip())
                continue
            nearest = difflib.get_close_matches(name, SETTING_METADATA, 1, 0)[0]
            suggestion = prefix + (nearest.upper() if prefix == ENV_PREFIX else nearest)
            warn_once(f"{key} is not a setting, and is ignored. Did you mean {suggestion}?")
    return overrides


def select_job_conf(spark_conf: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that a job passes to its master, which has the others itself."""
    overrides = find_overrides(spark_conf).items()
    return {SPARK_PREFIX + name: text for name, (_, text) in overrides if name in _JOB_SETTINGS}


def read_settings(spark_conf: Mapping[str, str] | None = None) -> Settings:
    """Parses the environment and `spark_conf`. Raises `SettingError` for an invalid value."""
    return _parse_overrides(tuple(find_overrides(spark_conf).items()))


@lru_cache(maxsize=64)  # `run` reads the settings at each call
def _parse_overrides(overrides: tuple[tuple[str, tuple[str, str]], ...]) -> Settings:
    values, errors = {}, []
    for name, (key, text) in overrides:
        setting_type = SETTING_METADATA[name]["type"]
        try:
            values[name] = setting_type.parse(text)
        except ValueError, LookupError:
            errors.append(f"{key} is {text!r}, but must be {setting_type.description}.")
    if errors and values.get("enabled", True):  # `enabled=false` works despite other errors
        raise SettingError("\n".join(errors))
    for error in errors:
        warn_once(error)
    return Settings(**values)
