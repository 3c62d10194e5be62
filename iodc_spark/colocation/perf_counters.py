"""Reads a service's instructions per cycle (IPC) from hardware performance counters."""

import errno
import os
import struct
import time
import weakref
from contextlib import suppress
from typing import NamedTuple

import psutil

from iodc_spark.colocation.service_metrics import ServiceMetric
from iodc_spark.errors import ColocationError
from iodc_spark.system.syscalls import invoke_syscall

# Version 0 of `perf_event_attr`: type, size, config, three unused 64-bit fields, then the flags.
_PERF_EVENT_ATTR = struct.Struct("=IIQ24xQ16x")
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6
_PERF_FLAG_FD_CLOEXEC = 8


class PerfEvent(NamedTuple):
    """The fields of `perf_event_attr` that identify an event."""

    type: int
    config: int


CYCLES, INSTRUCTIONS = PerfEvent(0, 0), PerfEvent(0, 1)


class InstructionsPerCycle(ServiceMetric):
    """The integral of IPC over time. Its rate is the IPC, so it serves as a progress counter."""

    def __init__(
        self, pid: int, numerator: PerfEvent = INSTRUCTIONS, denominator: PerfEvent = CYCLES
    ) -> None:
        self._descriptor_pairs: list[tuple[int, int]] = []  # (numerator, denominator) by thread
        try:
            service = psutil.Process(pid)
            self.name = service.name()
            for thread_id in _list_thread_ids(service):
                with suppress(ProcessLookupError):
                    # Events of one group count over the same intervals when they are multiplexed.
                    leader = self._open_event(denominator, thread_id, -1)
                    member = self._open_event(numerator, thread_id, leader)
                    self._descriptor_pairs.append((member, leader))
        except psutil.NoSuchProcess:
            raise ColocationError(f"There is no process {pid}.") from None
        except OSError as error:
            raise ColocationError(
                f"{_describe_open_error(pid, error)}"
                " Give the service's progress with --progress or --url instead."
            ) from None
        self._numerator = self._denominator = 0
        self._integral, self._read_at = 0.0, time.monotonic()

    def _open_event(self, event: PerfEvent, thread_id: int, group_leader: int) -> int:
        """Returns a descriptor that counts `event`. It is closed when this object is collected."""
        flags = _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        attributes = _PERF_EVENT_ATTR.pack(event.type, _PERF_EVENT_ATTR.size, event.config, flags)
        descriptor = invoke_syscall(
            "perf_event_open", attributes, thread_id, -1, group_leader, _PERF_FLAG_FD_CLOEXEC
        )
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _read_counter(self) -> float:
        numerator, denominator = (
            sum(_read_event_count(pair[index]) for pair in self._descriptor_pairs)
            for index in (0, 1)
        )
        if denominator > self._denominator:
            now = time.monotonic()
            ipc = (numerator - self._numerator) / (denominator - self._denominator)
            self._integral += ipc * (now - self._read_at)
            self._numerator, self._denominator, self._read_at = numerator, denominator, now
        return self._integral


def _list_thread_ids(service: psutil.Process) -> list[int]:
    """Returns the threads of `service` and its descendants. Later threads inherit the counters."""
    thread_ids = []
    for process in (service, *service.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            thread_ids += [thread.id for thread in process.threads()]
    return thread_ids


def _read_event_count(descriptor: int) -> int:
    return int(struct.unpack("=Q", os.read(descriptor, 8))[0])


def _describe_open_error(pid: int, error: OSError) -> str:
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.ENOSYS):
        return "This host has no hardware counters, which is common in virtual machines."
    if isinstance(error, PermissionError):
        return (
            f"Permission to read the counters of process {pid} was denied. It requires the same"
            " user with kernel.perf_event_paranoid at 2 or less, or CAP_PERFMON."
        )
    return f"The counters of process {pid} cannot be opened: {error.strerror}."
