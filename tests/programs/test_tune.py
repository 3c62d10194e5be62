"""`iodc tune` and `iodc build`, and the trials behind them."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination, create_hybrid
from iodc_spark.model.messages import TrialRequest
from iodc_spark.programs import openmp
from iodc_spark.tuning.search.program_priors import ProgramSearch
from iodc_spark.tuning.state import TuningState
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.programs.support import (
    AVX2,
    FILE_ARGV,
    MAIN_SOURCE,
    create_deployer,
    create_program_target,
    write_inputs,
    write_spec,
)
from tests.support import read_log_rows, require_cpu_features, write_promotion

pytestmark = require_cpu_features("avx2", "bmi2", "fma")


def run_one_trial(spec_path, text, choices=AVX2):
    target = create_program_target(spec_path, text)
    target.round_count = 1
    return run_trial(target, TrialRequest("", choices, {}))


def test_tune_selects_prunes_resumes_and_explains(tmp_path, command):
    spec_path = write_spec(tmp_path, run=FILE_ARGV)
    inputs = write_inputs(tmp_path, "one", "two")
    result = command.json("tune", spec_path, *inputs, "--trials", 1)
    assert "target" in result["production"]
    assert result["pruning"]["kept"][0]["choice"].startswith("target=")
    assert list(result["selection"]["needed"]) == ["85", "90", "95", "99"]

    explanation = command("explain", "mirror").stdout
    assert "The choices that matter" in explanation
    assert "of each data set's best" in explanation
    assert "Lanes" not in explanation
    command("report", "-o", report := tmp_path / "report.html")
    assert all(title in report.read_text() for title in ("Coverage <small>", "Data sets needed <"))

    executable_path = tmp_path / "built"
    assert "It needs" in command("build", spec_path, "-o", executable_path).stderr
    subprocess.run(
        [executable_path, *write_inputs(tmp_path, "wrong"), tmp_path / "out"], check=True
    )
    assert (tmp_path / "out").read_text() == "!gnorw"
    assert iodc.Program(spec_path).run(b"wrong").output == b"!gnorw"

    resumed = command("tune", spec_path, inputs[1], "--trials", 1, "--no-prune")
    assert "after 1 trials" in resumed.stdout
    assert [row["origin"] for row in read_log_rows("trials")] == ["tune"]
    production_runs = {
        (row["origin"], row["records"]) for row in read_log_rows("runs") if row["records"]
    }
    assert production_runs == {("run", 1)}


def test_a_build_that_slows_or_fails_one_input_is_never_chosen(spec_path, store):
    write_promotion(store, create_deployer(spec_path).program, AVX2)
    result = iodc.Program(spec_path).tune(
        write_inputs(spec_path.parent, "a", "b", "slow"), trials=0
    )
    assert result.selection.speedups[1][0] > 1 > result.selection.speedups[1][2]
    assert result.production == {}

    write_promotion(store, create_deployer(spec_path).program, AVX2)
    result = iodc.Program(spec_path).tune(write_inputs(spec_path.parent, "a", "wrong"), trials=0)
    assert result.production == {}
    assert "mismatch" in read_log_rows("events", kind="quarantine")[0]["detail"]


def test_unusable_inputs_are_reported(spec_path):
    program = iodc.Program(spec_path)
    with pytest.raises(
        iodc.ProgramError, match=r"(?s)input 1, the baseline ends with exit status 3.*bad input"
    ):
        program.tune(write_inputs(spec_path.parent, "a", "exit"))
    with pytest.raises(iodc.ProgramError, match="There is no input absent"):
        program.tune("absent")
    assert "varies by itself" in str(program.tune(write_inputs(spec_path.parent, "random")))


def test_another_host_needs_inputs_to_build_the_winner(spec_path, store, tmp_path):
    write_promotion(
        store, create_deployer(spec_path).program, winner := {"target": "avx2", "level": "O1"}
    )
    with pytest.raises(iodc.ProgramError, match="needs inputs"):
        iodc.Program(spec_path).build(tmp_path / "built")
    assert iodc.Program(spec_path).build(tmp_path / "built", write_inputs(tmp_path, "a")) == winner


def test_each_fault_has_its_verdict(spec_path):
    assert run_one_trial(spec_path, "crash").verdict == "crashed"
    assert run_one_trial(spec_path, "wrong").detail == "the standard output differs"
    assert run_one_trial(spec_path, "a", {"gcc:fplugin": "on"}).verdict == "rejected"
    line_number = MAIN_SOURCE[: MAIN_SOURCE.index('"shift"')].count("\n") + 1
    assert run_one_trial(spec_path, "shift").detail.endswith(
        f"undefined behaviour at main.c:{line_number}"
    )


@pytest.mark.skipif(ctypes.CDLL(None).syscall(444, 0, 0, 1) < 1, reason="needs Landlock")
def test_a_trial_writes_only_to_scratch(spec_path, tmp_path):
    text = f"write {tmp_path / 'outside'}"
    assert run_one_trial(spec_path, text).verdict == "timed"
    assert not (tmp_path / "outside").exists()
    iodc.Program(spec_path).run(text.encode())
    assert (tmp_path / "outside").read_text() == "x"


def test_a_trial_stops_when_its_reservation_is_spent(spec_path):
    request = TrialRequest("", {"level": "Os"}, {}, find_regions=True, reserved_seconds=0.0)
    target = create_program_target(spec_path, "a")
    target.round_count = 1
    result = run_trial(target, request)
    assert (result.verdict, result.regions) == ("stopped", None)


def test_arithmetic_that_could_change_results_is_excluded(tmp_path):
    fma_source = """#include <stdio.h>
        int main(void) {
            double x = getchar();
        #ifdef __FMA__
            __asm__("vfmadd231sd %0, %0, %0" : "+x"(x));
        #endif
            return x < -1;
        }"""
    assert "a fused instruction" in run_one_trial(write_spec(tmp_path, fma_source), "a").detail
    fast_math_deployer = create_deployer(
        write_spec(tmp_path, fma_source, build="$CC -ffast-math main.c -o $OUT")
    )
    assert "-ffast-math" in fast_math_deployer.builder.baseline_only_reason
    libm_source = "#include <math.h>\nint main(int n, char **w) { return cbrt(n) < pow(n, 2) - 1; }"
    builder = create_deployer(write_spec(tmp_path, libm_source)).builder
    assert not builder.baseline_only_reason
    assert "-fno-builtin-cbrt" in builder.get_options(Combination())


def test_other_programs_winners_are_tried_first(spec_path):
    space = create_deployer(spec_path).builder.space
    other_winner = {"target": "avx2", "level": "O2"}
    other_states = [TuningState(name, production=other_winner, space=space) for name in "ab"]
    new_state = TuningState("mirror", space=space)
    search = ProgramSearch(np.random.default_rng(0), other_states)
    assert dict(search.propose_candidate(new_state, [])) == other_winner
    assert (
        dict(ProgramSearch(np.random.default_rng(0)).propose_candidate(new_state, []))
        != other_winner
    )


# Each unit is fast under one compiler only.
UNIT_TEMPLATE = """void {name}(void) {{
    #if defined __clang__ == {clang}
    enum {{ ITERATION_COUNT = 3000000 }};
    #else
    enum {{ ITERATION_COUNT = 20000000 }};
    #endif
    for (volatile int i = 0; i < ITERATION_COUNT;) i = i + 1;
}}"""


def write_two_unit_spec(directory):
    main = "void left(void), right(void); int main(void) { left(); right(); return 0; }"
    build = "$CC $CFLAGS main.c 'the left.c' lib/right.c -o $OUT"
    spec_path = write_spec(directory, main, sources=["*.c", "lib"], build=build)
    (directory / "lib").mkdir()
    (directory / "the left.c").write_text(UNIT_TEMPLATE.format(name="left", clang=1))
    (directory / "lib/right.c").write_text(UNIT_TEMPLATE.format(name="right", clang=0))
    return spec_path


def test_a_hybrid_compiles_each_hot_unit_with_a_separate_combination(tmp_path):
    target = create_program_target(write_two_unit_spec(tmp_path), "a")
    shares = {region.name: region.share for region in target.find_regions()}
    assert list(shares) == ["the left.c", "lib/right.c"][: len(shares)]
    assert shares["the left.c"] > 0.5

    clang = Combination({"compiler": "clang-zig"})
    combination = create_hybrid(
        {}, {"lib/right.c": Combination({"gcc:profile": "on"}), "the left.c": clang}
    )
    target.round_count = 1
    result = run_trial(target, TrialRequest("", dict(combination), {}, is_sanitized=True))
    right_speedup, left_speedup, _ = result.region_speedups
    assert left_speedup > max(right_speedup, 1)
    assert sum(result.candidate_seconds) < sum(result.baseline_seconds)


@pytest.mark.slow
def test_tune_finds_the_hybrid(tmp_path, command):
    result = iodc.Program(write_two_unit_spec(tmp_path)).tune(
        write_inputs(tmp_path, "a"), trials=16
    )
    assert any(parameter.startswith("region.") for parameter in result.production)
    assert {"the left.c", "lib/right.c"} <= {
        region["name"] for region in command.json("explain", "mirror")["regions"]
    }


OPENMP_TEMPLATE = """#include <stdio.h>
    int main(void) {{
        {sum_type} sum = 0;
        #pragma omp parallel for schedule(runtime) reduction(+ : sum)
        for (int i = 0; i < 1000; i++) sum += i;
        printf("%d", (int)sum);
        return 0;
    }}"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_openmp_is_tuned_within_the_cpu_limit_and_only_if_exact(tmp_path, monkeypatch):
    def write_openmp_spec(sum_type):
        return write_spec(
            tmp_path, OPENMP_TEMPLATE.format(sum_type=sum_type), build="$CC -fopenmp main.c -o $OUT"
        )

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert (
        "gcc:threads" not in create_deployer(write_openmp_spec("double")).builder.space.parameters
    )
    builder = create_deployer(spec_path := write_openmp_spec("long")).builder
    assert builder.space.parameters["gcc:threads"] == ["all", "1"]
    choices = {"gcc:threads": "1", "gcc:schedule": "dynamic-16", "gcc:affinity": "close"}
    build = builder.build_combination(Combination(choices))
    assert build.environment == {"OMP_NUM_THREADS": "1", "OMP_SCHEDULE": "dynamic,16"}
    assert build.path == builder.baseline.path
    assert run_one_trial(spec_path, "a", choices).verdict == "timed"

    monkeypatch.setenv("OMP_SCHEDULE", "static")
    assert openmp.make_environment({"gcc:schedule": "guided"}) == {}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    parameters = create_deployer(spec_path).builder.space.parameters
    assert not any(name.endswith(openmp.PARAMETERS) for name in parameters)


def test_help_lists_the_commands():
    completed = subprocess.run(
        [sys.executable, "-m", "iodc_spark", "run", "--help"], capture_output=True
    )
    assert b"Run a program on its best known build" in completed.stdout
