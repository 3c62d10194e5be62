"""The build hook: compiles the runtime library of Python UDFs, so that no task waits for it."""

import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The oldest that pyarrow's wheels support, so that the library loads wherever they do.
_GLIBC_VERSION = "2.28"


class RuntimeLibraryHook(BuildHookInterface):
    """Adds the library to a wheel, or to the checkout of an editable install."""

    def initialize(self, version, build_data):
        if platform.system() != "Linux":
            return
        sys.path.insert(0, self.root)
        from iodc_spark.toolchain import python_runtime

        if not (link_options := python_runtime.get_zig_runtime_options()):
            return  # each host then compiles the library
        native = Path(self.root) / "native"
        paths = (path for path in native.rglob("*") if path.is_file())
        files = {str(path.relative_to(native)): path.read_bytes() for path in paths}
        name = python_runtime.get_library_name(files)
        relative_path = Path("iodc_spark", python_runtime.PREBUILT_DIRECTORY, name)
        library = Path(self.root) / relative_path
        if not library.exists():
            with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor() as pool:
                path = python_runtime.build_runtime(
                    native, Path(directory), partial(_run_zig, link_options), map_units=pool.map
                )
                shutil.rmtree(library.parent, ignore_errors=True)
                library.parent.mkdir()
                shutil.move(path, library)
        if version != "editable":
            build_data["force_include"][str(library)] = str(relative_path)
            build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")


def _run_zig(link_options, arguments):
    libc = f"gnu.{_GLIBC_VERSION}" if platform.libc_ver()[0] == "glibc" else "musl"
    command = [sys.executable, "-m", "ziglang", "cc", f"--target={platform.machine()}-linux-{libc}"]
    options = [*link_options, "-s"] if "-shared" in arguments else ["-g0"]
    subprocess.run([*command, "-O2", *arguments, *options], check=True)
