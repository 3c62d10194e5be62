"""The programs of the differential tests: GCC's torture tests, Csmith's, and `generator`'s.

The first two come from Debian's packages when a test runs.
"""

import os
import random
import re
import subprocess
import tempfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from tests.lanes import generator

CACHE_DIRECTORY = Path(os.environ.get("LANES_CACHE", Path(tempfile.gettempdir(), "iodc-corpora")))


def find_package_file(package, pattern):
    """Returns the path that matches `pattern` in `package`, downloading it if not installed."""
    root = CACHE_DIRECTORY / package
    if installed := next(Path("/").glob(pattern), None):
        return installed
    if not root.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as name:
            subprocess.run(["apt-get", "download", package], cwd=name, check=True)
            subprocess.run(["dpkg-deb", "-x", *Path(name).glob("*.deb"), f"{name}/x"], check=True)
            Path(name, "x").rename(root)
    return next(root.glob(pattern))


class Corpus:
    """A set of C programs, each identified by a key.

    A subclass is hashable, and defines three methods. `generate_source(keys)` returns one file that
    runs those programs. `create_case(keys, directory)` returns its kernel and input.
    `create_template()` returns a trivial kernel with the same signature.
    """

    batch_size = 1
    include_directories = ()

    def get_batch_index(self, key):
        return key // self.batch_size

    def may_be_refused(self, key):
        return True

    def get_extra_choices(self, key):
        """Returns the values of search parameters that `choose_build` does not set."""
        return {"lanes:narrow": os.environ.get("LANES_NARROW", "off")}

    def create_kernel(self, keys, directory):
        (path := directory / "program.c").write_bytes(self.generate_source(keys))
        return iodc.kernel(path, "run_programs", include_dirs=self.include_directories)


@dataclass(frozen=True)
class TortureCorpus(Corpus):
    """GCC's `gcc.c-torture/execute` tests.

    `abort` is redefined as `iodc_null`. A call of `abort` would make the group fall back to the
    scalar loop, which would hide the wrong value that led to it.
    """

    directory: Path
    name = "torture"

    _PRELUDE = """\
#define abort iodc_null
#define __builtin_abort iodc_null
#define main torture_main
void iodc_null(void);
"""
    _MAIN = re.compile(r"\bmain\s*\(([^()]*)\)[^{}()]*\{.*?^\}", re.DOTALL | re.MULTILINE)
    _EXIT = re.compile(r"\b(?:__builtin_)?exit\s*\(\s*0\s*\)\s*;")

    @classmethod
    def fetch_package(cls):
        directory = CACHE_DIRECTORY / "torture"
        if not directory.exists():
            archive = find_package_file("gcc-12-source", "usr/src/gcc-12/gcc-12*.tar.xz")
            CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as name:
                members = "--wildcards", "*/gcc.c-torture/execute/*"
                subprocess.run(["tar", "-xf", archive, *members], cwd=name, check=True)
                next(Path(name).glob("*/gcc/testsuite/gcc.c-torture/execute")).rename(directory)
        return cls(directory)

    @property
    def include_directories(self):
        return self.directory, self.directory / "ieee"

    def list_keys(self):
        paths = (path for directory in self.include_directories for path in directory.glob("*.c"))
        return sorted(str(path.relative_to(self.directory)) for path in paths)

    def get_batch_index(self, key):
        return zlib.crc32(key.encode())

    def generate_source(self, keys):
        text = (self.directory / keys[0]).read_text("latin-1")
        call = "torture_main()"
        if main := self._MAIN.search(text):
            parameter_count = len(re.findall(r"[^,]+", main[1].replace("void", "").strip()))
            call = f"torture_main({', '.join(['1', '0', '0'][:parameter_count])})"
            text = text.replace(main[0], self._EXIT.sub("return 0;", main[0]))
        entry = f"\nint run_programs(int iodc_record) {{ {call}; return iodc_record; }}\n"
        return (self._PRELUDE + text + entry).encode("latin-1")

    def create_template(self):
        source = "#include <iodc.h>\nint run_programs(int iodc_record) { iodc_null(); return 0; }"
        return iodc.kernel(source=source, function="run_programs")

    def create_case(self, keys, directory):
        # Fewer rows than this would run record by record in 64 lanes.
        table = pa.table({"record": np.arange(16, dtype=np.int32)})
        return self.create_kernel(keys, directory), table


@dataclass(frozen=True)
class CsmithCorpus(Corpus):
    """Random programs from Csmith, keyed by seed.

    The vectorizer refuses writes to globals, so each program's globals become locals of its entry
    function, which its other functions access through pointer parameters.
    """

    executable: Path
    header_directory: Path
    name = "csmith"
    batch_size = 8

    _OPTIONS = (
        "--concise --no-argc --no-volatiles --no-volatile-pointers --no-bitfields"
        " --no-packed-struct --no-hash-value-printf --max-funcs 3 --max-block-depth 3"
        " --max-block-size 3 --max-expr-complexity 3 --max-array-dim 2 --max-array-len-per-dim 4"
        " --max-struct-fields 4 --max-union-fields 3"
    )
    # Lanes refuse backward jumps, and most programs that store pointers in memory.
    _PLAIN = "--no-jumps --no-pointers"
    _VARIANTS = (*[_PLAIN] * 5, "--no-pointers", *["--no-jumps --no-arrays --no-unions"] * 2)
    _PRELUDE = """\
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#define STATIC static
#define UNDEFINED(value) (value)
#define LOG_INDEX
#define LOG_EXEC
#define FUNC_NAME(name) safe_##name
#include <safe_math.h>
#define transparent_crc(value, ...) checksum = checksum * 1000003 + (uint64_t)(value)
"""
    _GLOBAL = re.compile(r"(?m)^static ([^=(\n]*?)\b(g_\d+)((?:\[\d+\])*) = .*\n")
    _INTEGER = re.compile(r"(?m)^((?:static| +) (?:const )?u?int\d+_t +[gl]_\d+ = )([^;\n]+);")
    _MAX_ITERATIONS = 40
    # Smaller programs only return a constant, and larger ones take most of the run's time.
    _SOURCE_SIZES = range(2000, 7000)

    @classmethod
    def fetch_package(cls):
        header = find_package_file("libcsmith-dev", "usr/include/csmith/safe_math.h")
        return cls(find_package_file("csmith", "usr/bin/csmith"), header.parent)

    @property
    def include_directories(self):
        return (self.header_directory,)

    def may_be_refused(self, key):
        return self._VARIANTS[key % len(self._VARIANTS)] != self._PLAIN

    def generate_source(self, keys):
        calls = (
            f"checksums[{index}] = program_{seed}(record);\n" for index, seed in enumerate(keys)
        )
        entry = f"void run_programs(uint64_t record, uint64_t *checksums) {{\n{''.join(calls)}}}\n"
        return "".join([self._PRELUDE, *map(self._generate_program, keys), entry]).encode()

    def create_template(self):
        source = "void run_programs(unsigned long record, unsigned long *checksums) {}"
        return iodc.kernel(source=source, function="run_programs").bind(checksums=iodc.Out(1))

    def create_case(self, keys, directory):
        rng = np.random.default_rng(0)
        records = rng.integers(0, 2**64, 80, np.uint64) >> rng.choice([0, 0, 40], 80).astype("u8")
        kernel = self.create_kernel(keys, directory).bind(checksums=iodc.Out(len(keys)))
        return kernel, pa.table({"record": records})

    @lru_cache(maxsize=batch_size)  # noqa: B019
    def _generate_program(self, seed):
        rng, options = random.Random(seed), self._VARIANTS[seed % len(self._VARIANTS)].split()
        command, text = [self.executable, *self._OPTIONS.split(), *options, "--seed"], ""
        with tempfile.TemporaryDirectory() as name:  # it writes platform.info there
            while len(text) not in self._SOURCE_SIZES:
                csmith_seed = str(rng.getrandbits(31))
                text = subprocess.check_output([*command, csmith_seed], cwd=name, text=True)
        text = self._add_record_dependence(text.replace('#include "csmith.h"', ""), rng)
        text = self._localize_globals(self._bound_loops(text))
        return re.sub(r"\b(func_\d+|[SU]\d+|program)\b", rf"\1_{seed}", text)

    def _add_record_dependence(self, text, rng):
        """Makes integer initializers depend on `record`, so that lanes diverge.

        Csmith's safety analysis does not rely on an integer's initial value.
        """

        def replace_initializer(match):
            bit, shift = rng.randrange(24), rng.randrange(64)
            varying = f"record >> {bit} & 1 ? {match[2]} : {rng.choice(['0', '1', '-1'])}"
            return f"{match[1]}{rng.choice([match[2], varying, varying, f'record >> {shift}'])};"

        return self._INTEGER.sub(replace_initializer, text)

    def _bound_loops(self, text):
        """Limits iterations, because Csmith's programs need not terminate.

        Loops that initialize arrays are not changed.
        """
        guard = f"++iteration_count < {self._MAX_ITERATIONS}"
        text = re.sub(r"(?m)^( +for \([^;]*; \(.*\));(?= )", rf"\1 && {guard};", text)
        text = re.sub(r"\bgoto \w+;", rf"{{ if ({guard}) \g<0> }}", text)
        return re.sub(r"(?m)^\{", "{ int iteration_count = 0;", text)

    def _localize_globals(self, text):
        """Moves the globals into a new entry function, `program`, and passes them by pointer."""
        functions, _, main = text.partition("int main (void)")
        variables = list(self._GLOBAL.finditer(functions))
        parameters = [
            "uint64_t record",
            *(f"{variable[1]} (*{variable[2]}){variable[3]}" for variable in variables),
        ]
        arguments = ["record", *(variable[2] for variable in variables)]
        functions = re.sub(r"\bg_\d+\b", r"(*\g<0>)", self._GLOBAL.sub("", functions))

        def add_arguments(match):
            added = ", ".join(parameters if match[1] else arguments)
            return f"{match[1] or ''}{match[2]}{added}{')' if match[3] else ', '}"

        functions = re.sub(
            r"(?m)(^static .*?)?(\bfunc_\d+\()((?:void)?\))?", add_arguments, functions
        )
        hashing = main.partition("func_1();")[2].partition("platform_main_end")[0]
        call = f"func_1({', '.join(['record', *(f'&{variable[2]}' for variable in variables)])})"
        returns_integer = re.search(r"int\d+_t +func_1\(", functions)
        lines = [
            functions,
            "__attribute__((noinline, cold)) static uint64_t program(uint64_t record) {",
            *(variable[0].removeprefix("static ").strip() for variable in variables),
            "uint64_t checksum = 0; int i, j;",
            f"{'checksum = ' * bool(returns_integer)}{call};{hashing}return checksum;\n}}\n",
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class GeneratedCorpus(Corpus):
    """Random kernels from `generator`, keyed by seed."""

    refusable: bool = True  # whether some kernels hold constructs that lanes may refuse
    batch_size: int = 10
    name = "generated"

    def may_be_refused(self, key):
        return self.refusable and generator.has_refusable_construct(key)

    def generate_source(self, keys):
        return generator.generate_source(keys, reduces=False, refusable=self.refusable)

    def create_template(self):
        return generator.create_kernel([0], reduces=False)

    def create_case(self, keys, directory):
        return generator.create_case(keys, self.get_batch_index(keys[0]), self.refusable)
