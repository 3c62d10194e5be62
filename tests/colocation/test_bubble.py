"""Sensitivity curves, and `iodc bubble`."""

import json
import os
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.colocation.sensitivity import SensitivityCurve, predict_duty_ratio
from tests.colocation.conftest import has_exited
from tests.support import read_log_rows, wait_until

FAST_OPTIONS = "--cache", 1, "--rounds", 3, "--refill", 0.01
requires_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


def test_score_from_reporter_curve_predicts_service_qos():
    reporter = SensitivityCurve([2, 4, 8], [0.9, 0.8, 0.4])
    service = SensitivityCurve([2, 4, 8], [1.0, 0.9, 0.7])
    assert reporter.find_score(0.6) == pytest.approx(6)
    assert service.predict_qos(6) == pytest.approx(0.8)
    assert (reporter.find_score(1.02), reporter.find_score(0.1)) == (0, 8)
    assert predict_duty_ratio(0.8, 0.95) == pytest.approx(0.25)
    assert predict_duty_ratio(0.96, 0.95) == 1


@given(st.lists(st.floats(0, 1.2), min_size=1, max_size=9), st.floats(0, 1.2))
def test_fitted_curve_is_decreasing_and_invertible(qos_values, qos):
    curve = SensitivityCurve([2.0**exponent for exponent in range(len(qos_values))], qos_values)
    predictions = [curve.predict_qos(mib) for mib in np.linspace(0, 300, 50)]
    assert predictions[0] == 1
    assert predictions == sorted(predictions, reverse=True)
    expected = np.clip(qos, predictions[-1], 1)
    assert curve.predict_qos(curve.find_score(qos)) == pytest.approx(expected, abs=1e-6)


@requires_two_cpus
def test_curve_and_score_are_logged_and_predict_a_pairing(process_tracker, fake_service, command):
    curve = command.json("bubble", *FAST_OPTIONS, "--progress", fake_service.path, "--name", "shop")
    assert [point["mib"] for point in curve["curve"]][::4] == [1 / 16, 1 / 2, 2.75]
    assert np.median([point["qos"] for point in curve["curve"]]) == pytest.approx(1, abs=0.2)

    arguments = *FAST_OPTIONS, "--job", "sleeper", "--stop", "--format", "json", "sleep", 900
    profiler = process_tracker.start_iodc("bubble", *arguments, stdout=subprocess.PIPE)
    descendants = process_tracker.wait_for_descendants(profiler, "sleep")
    descendants += process_tracker.wait_for_descendants(profiler, "bubble", 2)
    score = json.loads(profiler.communicate()[0])
    assert profiler.returncode == 0
    assert all(map(has_exited, descendants))
    (pairing,) = score["pairings"]
    (row,) = read_log_rows("sharing", kind="curve", service="shop")
    logged_curve = SensitivityCurve(row["bubble_mib"], row["bubble_qos"])
    assert pairing["qos"] == logged_curve.predict_qos(score["score_mib"])
    assert (
        read_log_rows("sharing", kind="score", job="sleeper")[0]["score_mib"] == score["score_mib"]
    )
    assert "shop" in command("colocate").stdout


@requires_two_cpus
def test_short_job_gets_no_score_and_its_exit_status_is_returned(process_tracker):
    profiler = process_tracker.start_iodc("bubble", *FAST_OPTIONS, "sh", "-c", "exit 4")
    assert "too little to score" in profiler.communicate()[1]
    assert (profiler.returncode, read_log_rows("sharing")) == (4, [])


def test_bubble_exits_when_its_parent_is_killed(process_tracker, fake_service):
    profiler = process_tracker.start_iodc("bubble", "--cache", 1, "--progress", fake_service.path)
    (bubble,) = process_tracker.wait_for_descendants(profiler, "bubble")
    profiler.kill()
    assert wait_until(lambda: has_exited(bubble))


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        ([], 2, "either a service metric or a batch job"),
        (["--progress", "count", "true"], 2, "on a host without the service"),
        (["--cpus", "3-1", "true"], 2, "not a list of CPUs"),
        (["--cpus", "8000", "true"], 1, "CPU 8000 is not one of"),
        (["--cpus", ",".join(map(str, os.sched_getaffinity(0))), "true"], 1, "a dedicated CPU"),
    ],
)
def test_invalid_arguments_are_rejected(command, arguments, exit_status, message):
    assert message in command("bubble", "--cache", 1, *arguments, status=exit_status).stderr
