"""Generated functions give CPython's results, and most of their rows run natively."""

import subprocess
import sys
from pathlib import Path

import pytest


def run_fuzzer(*options):
    command = [sys.executable, "-m", "tests.python.fuzzing", *options]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert not process.returncode, process.stdout + process.stderr


def test_generated_functions_match_cpython():
    run_fuzzer("--count=300", "--min-native-share=0.75")


def test_generated_loops_match_cpython_in_lanes():
    run_fuzzer("--lanes", "--count=40", "--vectorize-every=30", "--min-native-share=0.3")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_many_generated_functions_match_cpython_under_address_sanitizer():
    run_fuzzer("--count=10000", "--seed=1000", "--asan", "--min-native-share=0.75")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_many_generated_loops_match_cpython_in_lanes():
    run_fuzzer("--lanes", "--count=3000", "--seed=1000", "--vectorize-every=30")
