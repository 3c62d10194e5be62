"""System calls that `os` lacks, at least in portable builds of Python such as uv's and conda's."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import BinaryIO
lazy import ctypes

# The numbers of the older system calls differ between architectures.
_SYSCALL_NUMBERS = {
    "x86_64": {"prctl": 157, "perf_event_open": 298, "memfd_create": 319, "pidfd_open": 434},
    "aarch64": {"prctl": 167, "perf_event_open": 241, "memfd_create": 279, "pidfd_open": 434},
}
_MFD_CLOEXEC, _PR_SET_CHILD_SUBREAPER = 1, 36


@cache
def _bind_syscall(name: str) -> Callable[..., int]:
    number = ctypes.c_long(_SYSCALL_NUMBERS[os.uname().machine][name])
    return partial(ctypes.CDLL(None, use_errno=True).syscall, number)


def invoke_syscall(name: str, *arguments: int | bytes) -> int:
    """Makes the system call `name`, and raises `OSError` on failure. `bytes` go by pointer."""
    c_arguments = [
        ctypes.c_long(value) if isinstance(value, int) else ctypes.create_string_buffer(value)
        for value in arguments
    ]
    if (result := _bind_syscall(name)(*c_arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def set_child_subreaper(is_enabled: bool) -> None:
    """Sets whether orphaned descendants are reparented to this process instead of to init."""
    invoke_syscall("prctl", _PR_SET_CHILD_SUBREAPER, is_enabled, 0, 0, 0)


def create_memory_descriptor(data: bytes | bytearray | memoryview = b"") -> int:
    """Opens an anonymous in-memory file that contains `data`, positioned at its start."""
    descriptor = invoke_syscall("memfd_create", b"iodc", _MFD_CLOEXEC)
    try:
        view, offset = memoryview(data), 0
        while offset < view.nbytes:
            offset += os.pwrite(descriptor, view.cast("B")[offset:] if offset else view, offset)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def create_memory_file(data: bytes | bytearray | memoryview = b"") -> BinaryIO:
    """Returns `create_memory_descriptor(data)` as a file object."""
    return os.fdopen(create_memory_descriptor(data), "w+b")
