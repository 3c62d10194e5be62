"""The benchmark's programs, each built from the unmodified upstream release in Debian 12."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import downloads
from benchmarks.programs import data


@dataclass(frozen=True)
class ProgramCase:
    """A program's release, its build and run commands, and a generator of inputs."""

    name: str
    category: str
    archive: str  # the path in Debian's package pool
    sha256: str
    sources: list[str]
    build_command: str
    run_command: list[str]
    generate_input: Callable  # returns bytes, given a NumPy generator
    record_bytes: int = 1  # an input may be cut at any multiple of this
    make_header: Callable = lambda byte_count: b""

    def write_input(self, path, *parts):
        """Writes the input that consists of `parts` to `path`, and returns `path`."""
        with path.open("wb") as file:
            file.writelines([self.make_header(sum(map(len, parts))), *parts])
        return path

    def write_manifest(self, directory):
        """Writes the program's TOML manifest, and returns its path.

        The release is downloaded into `directory` on first use.
        """
        source_directory = downloads.create_directory_once(
            directory / self.name,
            partial(downloads.extract_debian_source, self.archive, self.sha256),
        )
        keys = {"name": self.name, "sources": self.sources, "build": self.build_command}
        keys["run"] = self.run_command
        path = source_directory / "spec.toml"
        path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        return path

    def build_reference(self, directory, is_cached=True):
        """Returns the path of the program built by `gcc -O3`, without iodc_spark."""
        path = directory / f"{self.name}-gcc"
        if not (is_cached and path.exists()):
            with tempfile.TemporaryDirectory() as work_directory:
                shutil.copytree(
                    self.write_manifest(directory).parent, work_directory, dirs_exist_ok=True
                )
                variables = {"CC": "gcc", "CFLAGS": "-O3 -w", "LDFLAGS": "", "OUT": "reference"}
                subprocess.run(
                    ["sh", "-ec", self.build_command],
                    cwd=work_directory,
                    env=os.environ | variables,
                    check=True,
                )
                shutil.copy(Path(work_directory, "reference"), path)
        return path


_CASE_LIST = [
    ProgramCase(
        "bzip2",
        "compression",
        "b/bzip2/bzip2_1.0.8.orig.tar.gz",
        "ab5a03176ee106d3f0fa90e381da478ddae405918153cca248e682cd0c4a2269",
        ["*.c", "*.h"],
        "$CC $CFLAGS blocksort.c huffman.c crctable.c randtable.c compress.c decompress.c bzlib.c"
        " bzip2.c -o $OUT $LDFLAGS",
        ["{program}", "-9", "-c"],
        lambda rng: data.generate_text(rng, 900_000),
    ),
    ProgramCase(
        "zopfli",
        "compression",
        "z/zopfli/zopfli_1.0.3.orig.tar.gz",
        "e955a7739f71af37ef3349c4fa141c648e8775bceb2195be07e86f8e638814bd",
        ["src/zopfli"],
        "$CC $CFLAGS src/zopfli/*.c -o $OUT $LDFLAGS -lm",
        ["{program}", "-c", "{input}"],
        lambda rng: data.generate_text(rng, 25_000),
    ),
    ProgramCase(
        "aec",
        "image coding",
        "liba/libaec/libaec_1.0.6.orig.tar.xz",
        "f221ce884dcbfcda7194bf25a3fccb6c8b55a3a8fee302897dd548c4a3c7ff9c",
        ["src", "include"],
        "printf '#define HAVE_DECL___BUILTIN_CLZLL 1\\n' > config.h\n"
        "$CC $CFLAGS -I. -Iinclude src/aec.c src/encode.c src/encode_accessors.c src/decode.c"
        " -o $OUT $LDFLAGS",
        ["{program}", "-n", "16", "-j", "64", "-r", "256", "{input}", "{output}"],
        data.generate_sensor_image,
        record_bytes=2,
    ),
    ProgramCase(
        "pbmtojbg",
        "image coding",
        "j/jbigkit/jbigkit_2.1.orig.tar.gz",
        "de7106b6bfaf495d6865c7dd7ac6ca1381bd12e0d81405ea81e7f2167263d932",
        ["libjbig/jbig*", "pbmtools/pbmtojbg.c"],
        "$CC $CFLAGS -Ilibjbig pbmtools/pbmtojbg.c libjbig/jbig.c libjbig/jbig_ar.c"
        " -o $OUT $LDFLAGS",
        ["{program}", "{input}", "{output}"],
        data.generate_scanned_page,
        data.PAGE_ROW_BYTES,
        data.make_page_header,
    ),
    ProgramCase(
        "toast",
        "speech coding",
        "libg/libgsm/libgsm_1.0.22.orig.tar.gz",
        "f0072e91f6bb85a878b2f6dbf4a0b7c850c4deb8049d554c65340b3bf69df0ac",
        ["src", "inc"],
        "$CC $CFLAGS -DNeedFunctionPrototypes=1 -DSASR -DWAV49 -Iinc src/*.c -o $OUT $LDFLAGS",
        ["{program}", "-l", "-c"],
        data.generate_speech,
        record_bytes=2,
    ),
    ProgramCase(
        "argon2",
        "hashing",
        "a/argon2/argon2_0~20171227.orig.tar.gz",
        "eaea0172c1f4ee4550d1b6c9ce01aab8d1ab66b4207776aa67991eb5872fdcd8",
        ["src", "include"],
        "$CC $CFLAGS -Iinclude -pthread src/argon2.c src/core.c src/blake2/blake2b.c src/thread.c"
        " src/encoding.c src/opt.c src/run.c -o $OUT $LDFLAGS",
        ["{program}", "a salt for the benchmark", "-id", "-m", "14", "-t", "8", "-r"],
        data.generate_password,
    ),
]
CASES = {case.name: case for case in _CASE_LIST}
