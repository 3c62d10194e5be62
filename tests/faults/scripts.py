"""Runs Python scripts in child processes, for faults that affect a whole process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.build_cache import BuildCache

# Prints the sum of its results, 1000000.
JOB_SCRIPT = """
import iodc_spark as iodc, pyarrow as pa
kernel = iodc.kernel(source="long f(long x) { return 2 * x + 1; }", function="f")
table = pa.table({"x": range(1000)})
print(sum(kernel.run(table, "x").to_pylist()))
"""


def start_script(*prefix, script=JOB_SCRIPT, **env):
    """Starts `script` under the command `prefix`. A variable set to None in `env` is unset."""
    env = {name: str(value) for name, value in (os.environ | env).items() if value is not None}
    command = [*prefix, sys.executable, "-c", script]
    return subprocess.Popen(
        command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def wait_for_success(process, timeout_seconds=120):
    """Asserts that `process` exits with JOB_SCRIPT's expected output, and returns its stderr."""
    try:
        output, warnings = process.communicate(timeout=timeout_seconds)
    finally:
        process.kill()
    assert (process.returncode, output) == (0, "1000000\n"), warnings
    return warnings


def hang_in_build(cache_directory):
    """Writes part of a cache entry, then blocks on child processes while holding its lock."""

    def write_partial_entry(entry):
        (entry / "kernel.so").write_text("half")
        subprocess_runner.run_command(["sh", "-c", "sleep 987 & sleep 987"], timeout=999)

    BuildCache(Path(cache_directory), 1 << 20).get_or_create("key", write_partial_entry)


def make_tmpfs_prefix(directory, options):
    """Returns a command prefix that mounts a private tmpfs on `directory` with `options`."""
    directory.mkdir(exist_ok=True)
    mount = 'mount -t tmpfs -o "$0" none "$1" && shift && exec "$@"'
    return _require_namespaces(
        "unshare", "--map-root-user", "--mount", "sh", "-c", mount, options, str(directory)
    )


def make_unnamed_user_prefix():
    """Returns a command prefix that maps this user to an unprivileged UID with no name."""
    return _require_namespaces("unshare", "--map-user=54321", "--map-group=54321")


def _require_namespaces(*prefix):
    """Returns `prefix`, or skips the test if this host cannot run it."""
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"needs user namespaces: {getattr(error, 'stderr', error)}")
    return prefix
