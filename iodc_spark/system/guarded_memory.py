"""Arrays that end at inaccessible pages, so that an out-of-bounds access faults."""

import ctypes
import mmap
import resource
import weakref
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HUGE_PAGE_THRESHOLD_BYTES = 4 << 20


@cache
def get_guard_size() -> int:
    """Returns the inaccessible bytes on each side of a guarded array.

    They cost address space only, which `spark.executor.pyspark.memory` limits.
    """
    is_limited = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
    return 256 << 10 if is_limited else 1 << 30


def allocate_guarded(count: int, dtype: Any) -> NDArray[Any]:
    """Returns `count` zeros that end at a guard page, as `iodc_map_guarded` does in C."""
    size, guard_size = count * np.dtype(dtype).itemsize, get_guard_size()
    mapped_size = size + -size % mmap.PAGESIZE
    libc, total_size = _load_libc(), mapped_size + 2 * guard_size
    address = libc.mmap(None, total_size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if address == -1:
        raise MemoryError(f"cannot map an array of {size} bytes")
    block = (ctypes.c_char * size).from_address(address + guard_size + mapped_size - size)
    weakref.finalize(block, libc.munmap, address, total_size).atexit = False
    if libc.mprotect(address + guard_size, mapped_size, mmap.PROT_READ | mmap.PROT_WRITE):
        raise MemoryError(f"cannot allocate an array of {size} bytes")
    if size >= _HUGE_PAGE_THRESHOLD_BYTES:
        libc.madvise(address + guard_size, mapped_size, mmap.MADV_HUGEPAGE)
    return np.frombuffer(block, dtype)


def copy_read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Returns a guarded copy of `values` that native code cannot write to."""
    copy = allocate_guarded(len(values), values.dtype)
    copy[:] = values
    copy.flags.writeable = False
    page_offset = copy.ctypes.data % mmap.PAGESIZE
    _load_libc().mprotect(copy.ctypes.data - page_offset, page_offset + copy.nbytes, mmap.PROT_READ)
    return copy


@cache
def _load_libc() -> ctypes.CDLL:
    libc, long_type = ctypes.CDLL(None), ctypes.c_long
    libc.mmap.restype, libc.mmap.argtypes = long_type, [ctypes.c_void_p, *[long_type] * 5]
    libc.munmap.argtypes = [long_type, long_type]
    libc.mprotect.argtypes = libc.madvise.argtypes = [long_type, long_type, long_type]
    return libc
