"""Starts services on one core, and batch jobs and the `iodc` command on another."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from iodc_spark.colocation.bubble import read_cache_bytes

SERVICE_CPU, BATCH_CPU = sorted(os.sched_getaffinity(0))[-2:]
BOTH_CPUS = f"{SERVICE_CPU},{BATCH_CPU}"
CACHE_KIB = read_cache_bytes(BATCH_CPU) >> 10
SERVICES = "worker", "redis"
_SYNTHETIC_SERVICES = {"worker": ("search", CACHE_KIB // 4), "compute": ("compute", 1)}
_REDIS_KEY_COUNT = CACHE_KIB * 4  # at about 130 bytes each, they fill half of the cache
_IODC_ARGV = sys.executable, "-m", "iodc_spark"

# Two real programs, as argv, and four synthetic workloads in order of memory pressure.
JOBS = {
    "gzip": ["sh", "-c", "exec gzip < /dev/urandom > /dev/null"],
    "xz": ["sh", "-c", "exec xz -6 -T1 < /dev/urandom > /dev/null"],
    "scatter-quarter": ("scatter", CACHE_KIB // 4),
    "stream-quarter": ("stream", CACHE_KIB // 4),
    "stream-whole": ("stream", CACHE_KIB),
    "stream-eightfold": ("stream", 8 * CACHE_KIB),
}


@dataclass
class BatchJob:
    """Processes that are signaled together. The first one shows whether the job is stopped."""

    processes: list[subprocess.Popen]

    @property
    def pid(self):
        return self.processes[0].pid

    def send_signal(self, signal_number):
        for process in self.processes:
            process.send_signal(signal_number)

    def read_cpu_seconds(self):
        """Returns the CPU time that each process has obtained."""
        times = [psutil.Process(process.pid).cpu_times() for process in self.processes]
        return np.array([cpu_time.user + cpu_time.system for cpu_time in times])


@dataclass
class CountedWorkload:
    """A running `workloads.c` process, and the file that contains its step count."""

    counter_path: Path
    process: subprocess.Popen  # SIGUSR1 selects a light load, and SIGUSR2 a heavy one

    def read_count(self):
        return int(self.counter_path.read_text())


class Testbed:
    """Compiles `workloads.c` into `directory`. Its `start_` methods are context managers."""

    def __init__(self, directory):
        self.directory, self._executable = Path(directory), Path(directory, "workloads")
        source = Path(__file__).with_name("workloads.c")
        subprocess.run(["cc", "-O2", source, "-o", self._executable], check=True)

    def build_workload_argv(self, kind, size, step_count=0, counter_path=os.devnull):
        return list(map(str, (self._executable, kind, size, step_count, counter_path)))

    def build_job_argv(self, name):
        job = JOBS[name]
        return self.build_workload_argv(*job) if isinstance(job, tuple) else job

    @contextmanager
    def start_job(self, name, service_core_nice=None):
        """Yields a `BatchJob` on the batch core.

        With `service_core_nice`, it has a second process on the service's core, at that nice level.
        """
        argv = self.build_job_argv(name)
        with ExitStack() as stack:
            processes = [stack.enter_context(_start_pinned(BATCH_CPU, argv))]
            if service_core_nice is not None:
                nice_argv = ["nice", "-n", service_core_nice, *argv]
                processes.append(stack.enter_context(_start_pinned(SERVICE_CPU, nice_argv)))
            time.sleep(0.5)  # lets it initialize its memory
            yield BatchJob(processes)

    @contextmanager
    def start_service(self, name):
        """Yields the service. For Redis it is the client, which shares the server's core."""
        if name != "redis":
            with self.start_counted_workload(SERVICE_CPU, *_SYNTHETIC_SERVICES[name]) as service:
                yield service
        else:
            with (
                self._start_redis() as port,
                self.start_counted_workload(SERVICE_CPU, name, _REDIS_KEY_COUNT, port) as client,
            ):
                yield client

    @contextmanager
    def start_counted_workload(self, cpus, kind, size, *extra_arguments):
        """Yields a `CountedWorkload` that has completed its first step."""
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
            counter_path = Path(file.name)
            argv = [*self.build_workload_argv(kind, size, 0, counter_path), *extra_arguments]
            with _start_pinned(cpus, argv) as process:
                while not counter_path.read_text():
                    assert process.poll() is None, f"{kind} did not start"
                    time.sleep(0.01)
                yield CountedWorkload(counter_path, process)

    @contextmanager
    def start_flux(self, service, job, target):
        options = "--target", target, "--progress", service.counter_path
        argv = [*_IODC_ARGV, "flux", *options, *(f"--batch={p.pid}" for p in job.processes)]
        with _start_pinned(BATCH_CPU, argv, stderr=subprocess.DEVNULL) as controller:
            yield controller
            controller.terminate()  # unlike SIGKILL, this lets it write its log
            controller.wait()

    @contextmanager
    def _start_redis(self):
        """Yields the port of a populated Redis server."""
        if not shutil.which("redis-server"):
            sys.exit("redis-server is needed. Install it with your package manager.")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        options = "--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", self.directory
        with _start_pinned(SERVICE_CPU, ["redis-server", *options]):
            time.sleep(0.5)
            with socket.create_connection(("127.0.0.1", port)) as connection:
                replies = connection.makefile("rb")
                for start in range(0, _REDIS_KEY_COUNT, 512):
                    pairs = (f"{key:08d} {key:064d}" for key in range(start, start + 512))
                    connection.sendall(f"MSET {' '.join(pairs)}\r\n".encode())
                    assert replies.readline() == b"+OK\r\n"
            yield port


@contextmanager
def _start_pinned(cpus, argv, **options):
    """Yields a process that runs `argv` on `cpus`, and kills it afterwards."""
    pinned_argv = ["taskset", "-c", *map(str, (cpus, *argv))]
    with subprocess.Popen(pinned_argv, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def run_iodc(*arguments, **options):
    """Runs `iodc` on both cores, and returns its JSON output, or None if it printed nothing."""
    argv = ["taskset", "-c", BOTH_CPUS, *_IODC_ARGV, *map(str, arguments)]
    result = subprocess.run(argv, stdout=subprocess.PIPE, check=True, **options)
    return json.loads(result.stdout or "null")
