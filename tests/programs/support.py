"""A small test program whose input selects its behavior, and helpers to build and run it."""

import json
import subprocess
import sys

from iodc_spark.model.settings import read_settings
from iodc_spark.programs import background_tuner, manifest
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.deployment import BuildDeployer
from iodc_spark.programs.program_target import ProgramTarget
from iodc_spark.programs.state_directory import ProgramInput, StateDirectory
from iodc_spark.programs.tuning_context import ProgramSetup, TuningContext

IODC_COMMAND = [sys.executable, "-m", "iodc_spark"]
AVX2 = {"target": "avx2"}

# Reverses its input. An AVX2 build does a tenth of the work, so no test depends on close timings.
MAIN_SOURCE = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __AVX2__
#define HAS_AVX2 1
#else
#define HAS_AVX2 0
#endif
static char text[1 << 22];
static void exit_on_signal(int signal_number) { _exit(40); }

int main(int argc, char **argv) {
    FILE *in = argc > 1 ? fopen(argv[1], "rb") : stdin;
    FILE *out = argc > 2 ? fopen(argv[2], "wb") : stdout;
    size_t size = fread(text, 1, sizeof text - 1, in);
    if (!strncmp(text, "exit", 4)) return fputs("bad input", stderr), 3;
    if (!strncmp(text, "abort", 5)) abort();
    if (!strncmp(text, "crash", 5) && HAS_AVX2)
        fputs("partial", out), fflush(out), raise(SIGSEGV);
    if (!strncmp(text, "wrong", 5) && HAS_AVX2) fputs("!", out);
    if (!strncmp(text, "random", 6)) fprintf(out, "%d", getpid());
    if (!strncmp(text, "shift", 5)) text[0] += (1 << (size + 40)) & 0;
    if (!strncmp(text, "write ", 6) && (in = fopen(text + 6, "a"))) fputs("x", in), fclose(in);
    if (!strncmp(text, "wait", 4)) {
        signal(SIGUSR1, exit_on_signal);
        printf("%d\n", getpid()), fflush(stdout);
        for (;;) pause();
    }
    int work_factor = !HAS_AVX2 ? 10 : strncmp(text, "slow", 4) ? 1 : 40;
    /* A chain of multiplications: the speed of a loop through memory varies between builds. */
    for (unsigned i = 0, product = 3; i < work_factor * 1000000; i++) {
        product *= product;
        __asm__ volatile("" : "+r"(product));
    }
    while (size) fputc(text[--size], out);
    return 0;
}
"""
FILE_ARGV = ["{program}", "{input}", "{output}"]


def write_spec(directory, source=MAIN_SOURCE, **manifest_keys):
    """Writes `source` and a manifest, and returns its path. A key set to None is omitted."""
    directory.mkdir(exist_ok=True)
    (directory / "main.c").write_text(source)
    manifest_keys = {
        "name": "mirror",
        "sources": ["main.c"],
        "build": "$CC $CFLAGS main.c -o $OUT $LDFLAGS -lm",
        "run": ["{program}"],
    } | manifest_keys
    lines = (
        f"{key} = {json.dumps(value)}\n"
        for key, value in manifest_keys.items()
        if value is not None
    )
    (directory / "spec.toml").write_text("".join(lines))
    return directory / "spec.toml"


def write_inputs(directory, *texts):
    """Writes each of `texts` to a file in `directory`, and returns the paths."""
    for index, text in enumerate(texts):
        (directory / f"input {index}").write_text(text)
    return [directory / f"input {index}" for index in range(len(texts))]


def create_deployer(spec_path) -> BuildDeployer:
    return BuildDeployer(manifest.read_program(spec_path), read_settings())


def create_program_target(spec_path, *texts) -> ProgramTarget:
    """Returns a tuning target for the program, with one input file for each of `texts`."""
    deployer = create_deployer(spec_path)
    inputs = [ProgramInput(path) for path in write_inputs(spec_path.parent, *texts)]
    return ProgramTarget(deployer.builder, deployer.settings, inputs)


def run_background_tuner(state_directory: StateDirectory, balance_seconds=0.0):
    """Sets the budget's balance to `balance_seconds`, then runs the tuner in this process."""
    with state_directory.acquire_lock(blocking=True):
        context = TuningContext(state_directory, ProgramSetup.read_file(state_directory), None)
        with context.edit_budget() as budget:
            budget.balance = balance_seconds
        context.close()
        background_tuner.run_tuner(state_directory, get_cpu_seconds())


def wait_for_tuner(state_directory: StateDirectory):
    """Waits for any background tuner to exit, and asserts that it logged no error."""
    with state_directory.acquire_lock(blocking=True):
        log = state_directory.path / "tuner.log"
        assert not log.exists() or not log.read_text()


def run_cli_program(*argv, **options):
    """Runs `iodc run` with `argv` in a child process, and captures its output."""
    return subprocess.run([*IODC_COMMAND, "run", *map(str, argv)], capture_output=True, **options)
