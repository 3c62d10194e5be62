"""What the workers of one host tell each other of a Python UDF, so that few translate it."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from iodc_spark.model.combination import BASELINE
from iodc_spark.model.fallbacks import Fallback
from iodc_spark.model.settings import Settings, UdfMode
from iodc_spark.toolchain.build_cache import BuildCache, find_scratch_directory
from iodc_spark.worker.tuning.host_markers import HostMarkers
lazy from iodc_spark.toolchain.host import hash_package_files

_find_scratch_directory = cache(find_scratch_directory)


class _ReasonMarker(msgspec.Struct):
    pickle_id: str
    compiler_hash: str
    reason: Fallback


class FunctionMarkers(HostMarkers):
    """The markers of one function and its input types. Using them runs no compiler."""

    def __init__(self, settings: Settings, key: str, input_types: str) -> None:
        """Raises `ResourceError` if no scratch directory is usable."""
        self.cache = BuildCache(_find_scratch_directory(settings.scratch), settings.cache_size)
        super().__init__(self.cache.scratch_directory, key, input_types)
        self._reason_suffix = "logged" if settings.udfs is UdfMode.LOG else "unsupported"

    def mark_built(self, record_seconds: float) -> None:
        """Records that the cache has a build. `record_seconds` is the interpreter's, or 0."""
        with suppress(OSError):
            if record_seconds or self.find_built_record_seconds() is None:
                self._get_path(BASELINE, "built").write_text(repr(record_seconds))

    def find_built_record_seconds(self) -> float | None:
        """Returns what `mark_built` recorded, or None if the function has not been built."""
        with suppress(OSError, ValueError):
            return float(self._get_path(BASELINE, "built").read_text() or 0)
        return None

    def mark_interpreted(self, pickle_id: str, reason: Fallback) -> None:
        """Records that translating this function, with these captured values, is of no use."""
        marker = _ReasonMarker(pickle_id, hash_package_files("codegen"), reason)
        with suppress(OSError):
            self._get_reason_path(pickle_id).write_bytes(msgspec.json.encode(marker))

    def find_interpreter_reason(self, pickle_id: str) -> Fallback | None:
        """Returns what `mark_interpreted` recorded, if this version of the compiler did."""
        with suppress(OSError, msgspec.DecodeError):
            data = self._get_reason_path(pickle_id).read_bytes()
            marker = msgspec.json.decode(data, type=_ReasonMarker)
            is_same_function = pickle_id and marker.pickle_id == pickle_id
            if is_same_function and marker.compiler_hash == hash_package_files("codegen"):
                return marker.reason
        return None

    def _get_reason_path(self, pickle_id: str) -> Path:
        # One digit bounds the number of files of a function whose values change with each run.
        return self._get_path(BASELINE, f"{pickle_id[:1]}.{self._reason_suffix}")
