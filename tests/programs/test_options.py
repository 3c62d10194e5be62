"""Compiler options in a manifest's build command keep their semantics in every build."""

import subprocess

import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from tests.programs.support import create_deployer, write_spec
from tests.support import require_cpu_features

SOURCE = r"""
#include <limits.h>
#include <math.h>
#include <stdio.h>
volatile double third = 1.0 / 3, three = 3;
volatile int largest = INT_MAX;
int main(void) {
    if (getchar() == 'o') return largest + 1 == 0;
    printf("%d %a", (char)200, third * three - 1);
#ifdef __FAST_MATH__
    printf(" fast");
#endif
    return 0;
}
"""


def write_spec_with_options(directory, options):
    build = f"echo -funsigned-char > flags; $CC $CFLAGS {options} main.c -o $OUT"
    return write_spec(directory, SOURCE, build=build)


def run_builds(spec_path, input_bytes):
    """Runs the baseline and a Clang build on `input_bytes`, and returns both results."""
    builder = create_deployer(spec_path).builder
    builds = builder.baseline, builder.build_combination(Combination({"compiler": "clang-zig"}))
    return [
        subprocess.run([build.path], input=input_bytes, capture_output=True) for build in builds
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-funsigned-char", b"200"),
        ("-fno-signed-char -xc", b"200"),
        ("@flags", b"200"),
        ("-funsigned-char -fsigned-char", b"-56"),
    ],
)
def test_every_build_keeps_the_signedness_of_char(tmp_path, options, expected):
    results = run_builds(write_spec_with_options(tmp_path, options), b"")
    assert [result.stdout.split()[0] for result in results] == [expected] * 2


def test_every_build_keeps_trapping_overflow(tmp_path):
    results = run_builds(write_spec_with_options(tmp_path, "-ftrapv"), b"o")
    assert [result.returncode < 0 for result in results] == [True, True]


@require_cpu_features("fma", "avx2")
@pytest.mark.parametrize("options", ["-Ofast -mfma", "-mfma -ffp-contract=fast"])
def test_inexact_options_give_the_same_output_as_a_plain_build(tmp_path, monkeypatch, options):
    monkeypatch.setenv("IODC_ENABLED", "false")
    spec_path = write_spec_with_options(tmp_path, options)
    subprocess.run(["gcc", "-O3", *options.split(), "main.c"], cwd=tmp_path, check=True)
    expected = subprocess.check_output([tmp_path / "a.out"], input=b"")
    assert b"-0x1p-54" in expected
    assert iodc.Program(spec_path).run().output == expected
    assert "its build asks for" in create_deployer(spec_path).builder.baseline_only_reason
