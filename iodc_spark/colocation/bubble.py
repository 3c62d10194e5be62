"""Starts the bubble and the reporter of `native/bubble.c`, sized to this host's cache."""

import os
import signal
import struct
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from iodc_spark.colocation.service_metrics import FileCounter
from iodc_spark.errors import ColocationError
from iodc_spark.system.syscalls import create_memory_file
from iodc_spark.toolchain.host import Host

MIB = 1 << 20
# The paper's sizes are 1/4 to 2.75 times the cache. Smaller ones distinguish low-pressure jobs.
_CACHE_MULTIPLES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1, 1.5, 2.75)
_MAX_MEMORY_FRACTION = 0.5


def read_cache_bytes(cpu: int) -> int:
    """Returns the size of the last-level cache of `cpu`."""
    paths = Path(f"/sys/devices/system/cpu/cpu{cpu}/cache").glob("index*/size")
    if not (sizes := [int(path.read_text().strip().removesuffix("K")) << 10 for path in paths]):
        raise ColocationError(f"This host reports no cache size for CPU {cpu}. Set --cache.")
    return max(sizes)


class Bubble:
    """A memory-pressure generator with an adjustable working set. It starts paused.

    It has one process on each of `cpus`, and divides the working set evenly between them.
    """

    def __init__(self, host: Host, cpus: Sequence[int], cache_bytes: int) -> None:
        self._host, self._cpus = host, cpus
        self.sizes = [int(multiple * cache_bytes) for multiple in _CACHE_MULTIPLES]  # in bytes
        if self.sizes[-1] + cache_bytes > _MAX_MEMORY_FRACTION * psutil.virtual_memory().available:
            raise ColocationError(
                f"There is too little free memory for a bubble of {self.sizes[-1] // MIB} MiB."
                " Free some memory, or lower --cache."
            )
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Bubble:
        with ExitStack() as stack:
            self._size_descriptor = stack.enter_context(create_memory_file()).fileno()
            self.set_size(0)
            capacity = self.sizes[-1] // len(self._cpus)
            for cpu in self._cpus:
                process = _start_process(self._host, "press", cpu, capacity, self._size_descriptor)
                self._processes.append(stack.enter_context(process))
                self.pause_work(0)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def set_size(self, size_bytes: int) -> None:
        """Sets the total working set, through a file that every bubble process maps."""
        os.pwrite(self._size_descriptor, struct.pack("=Q", size_bytes // len(self._cpus)), 0)

    def pause_work(self, timeout: float) -> None:
        self._send_signal(signal.SIGSTOP)  # needs no timeout: the bubble dies with this process

    def resume_work(self) -> None:
        self._send_signal(signal.SIGCONT)

    def _send_signal(self, signal_number: int) -> None:
        for process in self._processes:
            if process.poll() is not None:
                raise ColocationError("The bubble was killed, possibly for lack of memory.")
            process.send_signal(signal_number)


@contextmanager
def start_reporter(host: Host, cpu: int, cache_bytes: int) -> Iterator[FileCounter]:
    """Runs the reporter, a synthetic cache-sensitive service, and yields its progress counter."""
    with (
        create_memory_file() as file,
        _start_process(host, "report", cpu, cache_bytes, file.fileno()),
    ):
        yield FileCounter(Path(f"/proc/self/fd/{file.fileno()}"))


@contextmanager
def _start_process(
    host: Host, mode: str, cpu: int, size_bytes: int, descriptor: int
) -> Iterator[subprocess.Popen[bytes]]:
    """Yields a `bubble.c` process once it has allocated its memory, and kills it afterwards."""
    executable = host.build_native("bubble", ["bubble.c"])
    with subprocess.Popen(
        [str(argument) for argument in (executable, mode, cpu, size_bytes, descriptor)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[descriptor],
        start_new_session=True,
    ) as process:
        try:
            assert process.stdout
            if (line := process.stdout.readline()) != b"\n":
                raise ColocationError(f"The bubble cannot start. {line.decode().strip()}")
            yield process
        finally:
            process.kill()
