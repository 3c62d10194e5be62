import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from iodc_spark.store.log import ParquetLog
from tests.cli.conftest import command  # noqa: F401
from tests.support import wait_until


class FakeService(threading.Thread):
    """Writes a counter that increases with time, at half the rate while `corunner` is running."""

    def __init__(self, path):
        super().__init__(daemon=True)
        self.path, self.corunner, self.is_idle, self.should_exit = path, None, False, False
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
        os.write(self._descriptor, b"0")

    def run(self):
        count, previous_time = 0.0, time.monotonic()
        while not self.should_exit:
            time.sleep(0.004)
            now = time.monotonic()
            if not self.is_idle:
                speed = 0.5 if self.corunner and not is_stopped(self.corunner) else 1
                count += (now - previous_time) * speed
                os.pwrite(self._descriptor, f"{count:20.6f}\n".encode(), 0)
            previous_time = now
        os.close(self._descriptor)


@pytest.fixture
def fake_service(tmp_path):
    (service := FakeService(tmp_path / "served")).start()
    yield service
    service.should_exit = True
    service.join()


@pytest.fixture
def store_log(store):
    return ParquetLog(str(store))


class ProcessTracker:
    """Records the processes that a test starts, so that they and their descendants are killed."""

    def __init__(self):
        self.processes = []

    def start_process(self, *argv, **options):
        self.processes.append(process := psutil.Popen(list(map(str, argv)), **options))
        return process

    def start_iodc(self, *arguments, **options):
        options = {"stderr": subprocess.PIPE, "text": True} | options
        return self.start_process(sys.executable, "-m", "iodc_spark", *arguments, **options)

    def wait_for_descendants(self, parent, name, min_count=1):
        def find_descendants():
            with suppress(psutil.NoSuchProcess):
                matches = [child for child in parent.children(True) if name in child.name()]
                return len(matches) >= min_count and matches

        descendants = wait_until(find_descendants)
        assert descendants, f"fewer than {min_count} descendants are named {name}"
        self.processes += descendants
        return descendants


@pytest.fixture
def process_tracker():
    yield (tracker := ProcessTracker())
    for root in tracker.processes:
        with suppress(psutil.NoSuchProcess):
            for process in (*root.children(True), root):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        if isinstance(root, psutil.Popen):
            root.wait()


def is_stopped(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED
    return False


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
