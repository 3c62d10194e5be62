import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import downloads
from benchmarks.third_party import report
from benchmarks.third_party.__main__ import main
from benchmarks.third_party.cases import CASES


def create_timing(early, tuned, is_exact=True):
    defaults = {"gcc_nanoseconds": 100, "exact": is_exact, "combination": {}, "share": 1}
    data_set = {"early": defaults | {"speedup": early}, "tuned": defaults | {"speedup": tuned}}
    return {"realistic": data_set, "distinct": data_set, "predictors": {}}


def test_report_has_group_means_predictors_and_mismatches():
    timings = {"svr": create_timing(1, 2), "xgboost": create_timing(4, 8, is_exact=False)}
    timings["xgboost"]["predictors"]["XGBoost"] = {"speedup": 2, "gcc_nanoseconds": 100}
    text = report.format_report(timings)
    assert "| **Geometric mean, trees (1)** |  | 4.00 | 8.00 | 4.00 | 8.00 |" in text
    assert "| **Geometric mean, all (2)** |  | 2.00 | 4.00 | 2.00 | 4.00 |" in text
    assert "| **Minimum** |  | 1.00 | 2.00 |" in text
    assert "| xgboost | XGBoost | 50 ns | 2.00 | 4.00 |" in text
    assert report.list_mismatches(timings) == ["xgboost"]


def test_only_realistic_rows_repeat():
    def count_distinct_rows(is_distinct):
        tables = [CASES["h3_cell"].generate_table(seed, 5000, is_distinct) for seed in (2, 3)]
        return len(np.unique(np.concatenate([table["lat"] for table in tables])))

    assert count_distinct_rows(is_distinct=False) < count_distinct_rows(is_distinct=True) == 10_000


def test_a_failed_download_is_not_cached(tmp_path):
    def populate_partially(directory):
        (directory / "first").touch()
        raise OSError("the connection was reset")

    with pytest.raises(OSError, match="reset"):
        downloads.create_directory_once(tmp_path / "package", populate_partially)
    assert not (tmp_path / "package").exists()


@pytest.mark.slow
def test_a_run_downloads_searches_times_and_reports(tmp_path):
    arguments = ["--kernels=jaro_winkler", "--trials=3", "--rounds=1", f"--results={tmp_path}"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    assert "Bit-identical: 1 of 1." in result.output
