"""Compiles `native/libm/`, the exact vector math functions that builds in lanes call.

It is one object for each host, so no kernel's build compiles it, no tuned flag affects it, and its
fused multiply-adds stay out of the assembly that `find_unrequested_fma` searches.
"""

import math
import platform
from collections.abc import Sequence
from pathlib import Path

from iodc_spark.model.combination import compute_digest
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.host import Host, hash_package_files
lazy from iodc_spark.toolchain import libm_tables

_SYMBOL_PREFIX = b"iodc_libm_"
_OPTIONS = (
    *("-std=gnu11", "-O2", "-g0", "-fPIC", "-fvisibility=hidden", "-fno-plt", "-fwrapv"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fno-builtin", "-fomit-frame-pointer"),
    *("-ffunction-sections", "-fdata-sections"),
)
_CPU_FEATURES_BY_REGISTER_BYTES = {
    64: ("avx512f", "avx512dq", "avx512vl", "avx2", "fma", "bmi2", "popcnt"),
    32: ("avx2", "fma", "bmi2", "popcnt"),
    0: (),
}


def find_required_objects(host: Host, objects: Sequence[str]) -> list[str]:
    """Returns the library's object if one of the files `objects` calls it, and else nothing."""
    if not any(_SYMBOL_PREFIX in Path(path).read_bytes() for path in objects):
        return []
    # A job's first reservation covers one kernel's build, and a stop here would waste all of it.
    start = subprocess_runner.read_clock()
    with subprocess_runner.reserve_time(math.inf):
        path = build_object(host)
    subprocess_runner.extend_reservation(subprocess_runner.read_clock() - start)
    return [str(path)]


def build_object(host: Host) -> Path:
    """Returns the cached object for the widest registers of `host`, and for its C library."""
    register_bytes, features = next(
        (size, features)
        for size, features in _CPU_FEATURES_BY_REGISTER_BYTES.items()
        if host.cpu_features.issuperset(features)
    )
    options = [*_OPTIONS, *(f"-m{feature}" for feature in features)]
    options += f"-DREGISTER_BYTES={register_bytes}", f"-DGLIBC_VERSION={_get_glibc_version()}"

    def compile_object(entry: Path) -> None:
        (entry / "libm_tables.h").write_text(libm_tables.generate_libm_tables())
        compiler = host.baseline_compiler
        command = [*compiler.command, *compiler.c_include_options, *options, f"-I{entry}"]
        command += "-c", "libm/libm.c", "-o", str(entry / "libm.o")
        host.invoke_compiler(command, host.get_native_directory())

    key = compute_digest(
        "libm", host.id, options, *map(hash_package_files, ("native", "toolchain"))
    )
    return host.cache.get_or_create(key, compile_object) / "libm.o"


def _get_glibc_version() -> int:
    """Returns 236 for glibc 2.36, and 0 for another C library."""
    name, version = platform.libc_ver()
    if name != "glibc":
        return 0
    major, minor = version.split(".")[:2]
    return int(major) * 100 + int(minor)
