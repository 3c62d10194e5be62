"""What keeps a program's trials cheap: hot units, cached objects, screening and seeds."""

import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.programs.build_job import ProgramBuild
from iodc_spark.programs.program_target import is_likely_gain
from iodc_spark.programs.trial_costs import predict_trial_seconds
from iodc_spark.programs.unit_profile import select_hot_units, select_regions
from iodc_spark.tuning.search.program_priors import ProgramSearch
from iodc_spark.tuning.state import TuningState
from iodc_spark.worker.tuning.target import Measurement
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.programs.support import (
    AVX2,
    MAIN_SOURCE,
    create_deployer,
    create_program_target,
    write_spec,
)
from tests.support import require_cpu_features

SIZE_LEVEL = {"level": "Os"}
# Each unit returns whether it was optimized for size, and main.c prints that.
UNIT_SOURCE = """#include "shared header.h"
int NAME(int count) {
    for (volatile int i = 0; i < count;) i = i + 1;
#ifdef __OPTIMIZE_SIZE__
    return 1 + OFFSET;
#endif
    return OFFSET;
}"""
PRINTING_MAIN = """#include <stdio.h>
int hot(int), cold(int);
int main(void) { fprintf(stderr, "%d %d", hot(20000000), cold(0)); }"""


def write_unit_spec(directory, build="$CC $CFLAGS main.c hot.c cold.c -o $OUT", header=""):
    spec_path = write_spec(directory, PRINTING_MAIN, sources=["*.c", "*.h"], build=build)
    for name in ("hot", "cold"):
        (directory / f"{name}.c").write_text(UNIT_SOURCE.replace("NAME", name))
    (directory / "shared header.h").write_text(header or "#define OFFSET 0\n")
    return spec_path


def read_stderr(build):
    return subprocess.run([build.path], capture_output=True, check=True, text=True).stderr


def create_baseline(units, instruction_set_units=()):
    return ProgramBuild("", 0, 0, dict.fromkeys(units, 1.0), [*instruction_set_units], [], [], None)


def test_a_candidate_recompiles_only_hot_units_unless_it_names_all(tmp_path):
    target = create_program_target(write_unit_spec(tmp_path), "a")
    assert read_stderr(target.build_combination(Combination(SIZE_LEVEL))) == "1 0"
    all_units = Combination(SIZE_LEVEL | {"units": "all"})
    assert read_stderr(target.build_combination(all_units)) == "1 1"


def test_units_whose_header_tests_the_instruction_set_are_recompiled_together(tmp_path):
    header = "#ifdef __AVX2__\n#define OFFSET 0 /* a layout */\n#else\n#define OFFSET 0\n#endif\n"
    target = create_program_target(write_unit_spec(tmp_path, header=header), "a")
    assert read_stderr(target.build_combination(Combination(SIZE_LEVEL))) == "1 1"
    assert [region.name for region in target.find_regions()] == ["mirror"]


def test_cached_objects_follow_headers_and_serve_a_makefiles_dependency_options(tmp_path):
    build = (
        "for unit in main hot cold; do $CC $CFLAGS -MT $unit.o -MD -MP -MF $unit.tmp -c $unit.c\n"
        "mv $unit.tmp $unit.d; done; $CC main.o hot.o cold.o -o $OUT"
    )
    first = create_deployer(write_unit_spec(tmp_path, build)).builder.baseline
    second = create_deployer(
        write_unit_spec(tmp_path, build, "#define OFFSET 5\n")
    ).builder.baseline
    assert (read_stderr(first), read_stderr(second)) == ("0 0", "5 5")
    # A cached object keeps the time of its compile.
    is_reused = {
        unit: first.unit_seconds[unit] == second.unit_seconds[unit] for unit in first.units
    }
    assert is_reused == {"main.c": True, "hot.c": False, "cold.c": False}


def test_an_object_that_embeds_a_file_is_not_reused(tmp_path):
    source = """#include <stdio.h>
    __asm__(".section .rodata; text: .incbin \\"text.txt\\"; .byte 0; .text");
    extern const char text[];
    int main(void) { fputs(text, stderr); }"""
    spec_path = write_spec(tmp_path, source, sources=["main.c", "text.txt"])
    for text in ("first", "second"):
        (tmp_path / "text.txt").write_text(text)
        assert read_stderr(create_deployer(spec_path).builder.baseline) == text


@given(
    st.lists(st.dictionaries(st.sampled_from(["", *"abcdef"]), st.integers(1, 1000)), min_size=1),
    st.sets(st.sampled_from("abcdef")),
)
def test_hot_units_cover_every_profile_and_never_split_coupled_units(profiles, coupled_units):
    baseline = create_baseline("abcdef", coupled_units)
    hot_units = select_hot_units(map(Counter, profiles), baseline)
    assert coupled_units <= hot_units or coupled_units.isdisjoint(hot_units)
    for ticks in map(Counter, profiles):
        assert sum(ticks[unit] for unit in hot_units) >= 0.96 * (ticks.total() - ticks[""])
        region_names = {region.name for region in select_regions(ticks, baseline, "rest")}
        assert len(coupled_units) < 2 or coupled_units.isdisjoint(region_names)


@require_cpu_features("avx2", "bmi2", "fma")
@pytest.mark.parametrize(("short_text", "is_rejected"), [("slow", True), ("fast", False)])
def test_screening_runs_larger_inputs_only_for_a_faster_candidate(
    tmp_path, short_text, is_rejected
):
    # A source of its own, since the build cache is shared and other tests verify this build.
    spec_path = write_spec(tmp_path, f"{MAIN_SOURCE}// screening\n")
    target = create_program_target(spec_path, "wrong, and larger", short_text)
    target.is_screening = True
    # The test program is too short to count as timed, unless the limit is lower.
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("iodc_spark.programs.program_target._MIN_ROUND_SECONDS", 0.001)
        result = run_trial(target, TrialRequest("", AVX2, {}))
    assert result.verdict == (Verdict.TIMED if is_rejected else Verdict.MISMATCH)
    assert not target.build_combination(Combination(AVX2)).verified_marker.exists()


@pytest.mark.parametrize(
    ("candidate_seconds", "expected"),
    [
        ([0.8, 0.8, 1.7, 0.8, 0.8], True),
        ([1.0, 1.0, 0.3, 1.0, 1.0], False),
        ([0.95] * 5, False),
    ],
    ids=["one slow round", "one fast round", "small gain"],
)
def test_only_a_consistent_large_gain_justifies_an_overdraft(candidate_seconds, expected):
    assert is_likely_gain(Measurement([1.0] * 5, [1.0] * 5, candidate_seconds, 1)) == expected


# Prints the size of its mappings that are marked for huge pages, in MiB.
ALLOCATING_SOURCE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(void) {
    char *volatile blocks[] = {ALLOCATIONS}, line[512];
    long size = 0, total = 0;
    FILE *file = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, file))
        if (!sscanf(line, "Size: %ld", &size) && strstr(line, " hg")) total += size;
    fprintf(stderr, "%ld", total >> 10);
    return !blocks[0];
}"""


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Linux has no huge pages"
)
@pytest.mark.parametrize(
    ("compiler", "allocations", "expected"),
    [
        ("$CC", "malloc(100), aligned_alloc(2 << 20, 8 << 20)", "8"),
        ("$CC", "malloc(200 << 20), calloc(200, 1 << 20)", "256"),
        ("$CXX", "new char[300 << 20]", "256"),
    ],
)
def test_huge_pages_apply_to_large_blocks_up_to_a_limit(tmp_path, compiler, allocations, expected):
    source = ALLOCATING_SOURCE.replace("ALLOCATIONS", allocations)
    spec_path = write_spec(tmp_path, source, build=f"{compiler} $CFLAGS main.c -o $OUT")
    builder = create_deployer(spec_path).builder
    assert read_stderr(builder.baseline) == "0"
    assert read_stderr(builder.build_combination(Combination({"pages": "huge"}))) == expected


def test_predicted_costs_follow_what_a_candidate_compiles(tmp_path):
    builder = create_deployer(write_unit_spec(tmp_path)).builder
    builder.hot_units = frozenset(["hot.c"])
    candidates = SIZE_LEVEL, SIZE_LEVEL | {"units": "all"}, {"gcc:profile": "on", "units": "all"}
    costs = [predict_trial_seconds(builder, Combination(c), 0.1, False) for c in candidates]
    assert costs[0] < costs[1] < costs[2]


@pytest.mark.parametrize(("winner_count", "is_first"), [(1, False), (4, True)])
def test_a_profiled_winner_needs_more_votes_to_be_tried_first(tmp_path, winner_count, is_first):
    space = create_deployer(write_unit_spec(tmp_path)).builder.space
    # The winners differ in a minor flag.
    flags = [name for name in space.parameters if name.startswith("gcc:fsched")]
    winners = [{"gcc:profile": "on", flag: space.parameters[flag][1]} for flag in flags]
    others = [TuningState("other", production=w, space=space) for w in winners[:winner_count]]
    search = ProgramSearch(np.random.default_rng(0), others)
    candidate = search.propose_candidate(TuningState("mirror", space=space), [])
    assert (dict(candidate) == {"gcc:profile": "on"}) == is_first
