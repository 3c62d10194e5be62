"""Loads kernel libraries and calls them through the C runtime, which catches their faults."""

import re
import shutil
import signal
import uuid
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cffi import FFI

from iodc_spark.errors import ResourceError
from iodc_spark.model.diagnostics import DiagnosticMode
from iodc_spark.toolchain.host import Host, read_native_source

# The statuses of a call, as in `native/runtime.h`.
DONE, FAILED, CRASHED, TIMED_OUT, OUT_OF_BOUNDS, INPUT_WRITTEN = range(6)

ffi: Any = FFI()
ffi.cdef(
    re.sub(
        r"(?m)^#.*",
        "",
        read_native_source("include/iodc_frame.h") + read_native_source("runtime.h"),
    )
)
ffi.cdef("void *calloc(size_t, size_t); void free(void *);")

_SIGNAL_CAUSES: dict[int, str] = {
    signal.SIGSEGV: "a bad address or a stack overflow",
    signal.SIGFPE: "an integer division by zero or overflow",
    signal.SIGABRT: "an abort or a failed assertion",
    signal.SIGILL: "a trap or an illegal instruction",
    signal.SIGSYS: "a system call that may have a side effect",
}
_STATUS_DESCRIPTIONS = {
    FAILED: "called iodc_fail",
    TIMED_OUT: "did not finish in time",
    OUT_OF_BOUNDS: "accessed memory outside a parameter",
    INPUT_WRITTEN: "wrote to a const parameter",
}


class CallOutcome(NamedTuple):
    """The result of calling a kernel on a range of rows. It mirrors `iodc_outcome`."""

    status: int
    signal: int = 0
    row: int = 0
    address: int = 0
    seconds: float = 0.0
    message: str = ""
    slot_index: int = 0  # of the parameter that a memory error concerns
    byte_range: tuple[int, int] | None = None  # the access's offset, and the parameter's size

    @property
    def is_trap(self) -> bool:
        """Whether a tuned build trapped on an undefined operation, which the baseline may run."""
        return self.status == CRASHED and self.signal in (signal.SIGILL, signal.SIGTRAP)

    @property
    def is_side_effect(self) -> bool:
        """Whether a replay's system-call filter stopped the kernel."""
        return self.status == CRASHED and self.signal == signal.SIGSYS

    def __str__(self) -> str:
        """Describes the fault, without the kernel's message, which may quote a record."""
        if self.status == CRASHED:
            cause = f" ({_SIGNAL_CAUSES[self.signal]})" if self.signal in _SIGNAL_CAUSES else ""
            return f"crashed with {signal.Signals(self.signal).name}{cause}"
        return _STATUS_DESCRIPTIONS[self.status]


@cache
def load_runtime(host: Host) -> Any:
    """Returns the cffi handle of the runtime library, which `native/runtime.h` declares."""
    return ffi.dlopen(str(host.runtime_path))


class KernelLibrary:
    """A loaded build. It is unloaded when this object is garbage collected."""

    def __init__(self, host: Host, path: Path, is_private: bool = False) -> None:
        """Loads the library at `path`. If `is_private`, loads a copy with separate statics."""
        self._runtime = load_runtime(host)
        if is_private:
            # dlopen identifies a library by its path.
            with host.cache.create_work_directory() as directory:
                self._load_library(Path(shutil.copy(path, directory / f"{uuid.uuid4().hex}.so")))
        else:
            self._load_library(path)
        self._entry_points = {
            name: self._runtime.iodc_find_entry(self._handle, f"iodc_{name}".encode())
            for name in ("batch", "merge")
        }
        setter = self._runtime.iodc_find_entry(self._handle, b"iodc_set_diagnostic_mode")
        self._set_diagnostic_mode = ffi.cast("void (*)(int)", setter)

    def _load_library(self, path: Path) -> None:
        outcome = ffi.new("iodc_outcome *")
        handle = self._runtime.iodc_open_library(bytes(path), outcome)
        if not handle:
            raise ResourceError(
                f"A kernel cannot be loaded: {_decode_message(outcome.message)}. If it calls a"
                " library, name that in `libraries` and install it on every executor."
            )
        self._handle = ffi.gc(handle, self._runtime.iodc_close_library)

    def call_entry(
        self,
        frame: Any,
        begin: int,
        end: int,
        *,
        entry: str = "batch",
        rows_per_step: int = 0,
        timeout_seconds: float = 0.0,
        diagnostic_mode: DiagnosticMode = DiagnosticMode.MUTE,
    ) -> CallOutcome:
        """Runs the entry point `entry` on the rows from `begin` up to `end`.

        The rows run `rows_per_step` at a time, or all at once for 0. `timeout_seconds` limits the
        CPU time, unless it is 0.
        """
        result = ffi.new("iodc_outcome *")
        rows_per_step = rows_per_step or max(end - begin, 1)
        if self._set_diagnostic_mode:
            self._set_diagnostic_mode(diagnostic_mode)
        self._runtime.iodc_call(
            self._entry_points[entry], frame, begin, end, rows_per_step, timeout_seconds, result
        )
        if self._set_diagnostic_mode:  # for the library's destructors
            self._set_diagnostic_mode(DiagnosticMode.PRINT)
        if result.status == DONE:
            return CallOutcome(DONE, seconds=result.seconds)
        return CallOutcome(
            result.status,
            result.signal,
            result.row,
            result.address,
            result.seconds,
            _decode_message(result.message),
            result.slot_index,
            (result.byte_offset, result.byte_count) if result.has_offset else None,
        )


def _decode_message(characters: Any) -> str:
    return str(ffi.string(characters), errors="replace")
