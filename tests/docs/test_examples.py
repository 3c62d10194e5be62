import shutil
from pathlib import Path

import pytest

from tests.docs.runner import run_page
from tests.store.rows import FORMAT1_STORE
from tests.support import ROOT, read_log_rows


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "directory").mkdir()
    for name in ("jobs", "conf"):
        shutil.copytree(ROOT / name, directory / name)
    monkeypatch.chdir(directory)
    monkeypatch.setenv("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1")  # faster start-up


@pytest.fixture
def spark(spark, working_directory):
    """The shared session, with Hadoop's working directory set to Python's."""
    hadoop = spark._jvm.org.apache.hadoop.fs
    file_system = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    previous_directory = file_system.getWorkingDirectory()
    file_system.setWorkingDirectory(hadoop.Path(str(Path.cwd())))
    yield spark
    file_system.setWorkingDirectory(previous_directory)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/kernels.md",
        "docs/column-types.md",
        "docs/python-udfs.md",
        "docs/aggregates.md",
        "docs/codelets.md",
        "docs/programs.md",
    ],
)
def test_examples_run(page, spark):
    namespace = {"spark": spark}
    run_page(ROOT / page, namespace)
    assert "iodc" in namespace


def test_tutorial_runs_from_kernel_to_report():
    output = run_page(ROOT / "docs/tutorial.md", {})
    assert "1 passed" in output
    assert output.count("iodc: kernel loan_rate: ") == 1  # the closing summary
    assert (
        sum(row["records"] for row in read_log_rows("runs", "store", app_name="loan rates"))
        == 10_000
    )
    assert "team=lending" in Path("report.html").read_text()


def test_log_queries_give_the_same_results_in_every_tool(spark):
    shutil.copytree(FORMAT1_STORE, "store")
    for file in Path("store/runs").glob("*/*"):  # simulates an interrupted compaction
        shutil.copy(file, file.with_name(f"compacted-{file.name}"))
    namespace = {"spark": spark}
    run_page(ROOT / "docs/log.md", namespace)

    rows = read_log_rows("runs", FORMAT1_STORE)
    growth = [row for row in rows if row["tags"] == [("team", "growth")]]
    hours = sum(row["saved_seconds"] - row["tuning_seconds"] for row in growth) / 3600
    margin = 1.96 * sum(row["saved_error_seconds"] for row in growth) / 3600
    run_ids = {
        r["run_id"] for r in rows if r["combination_id"] == namespace["build"] and r["records"]
    }
    assert run_ids
    for name in ("pandas_savings", "pandas_users"):
        namespace[name] = list(namespace[name].itertuples(index=False))
    for tool in ("spark", "duckdb", "pandas"):
        savings = [tuple(row) for row in namespace[f"{tool}_savings"]]
        assert [team for team, *_ in savings] == ["growth", "logistics", "none"]
        assert savings[0] == ("growth", "2027-01", pytest.approx(hours), pytest.approx(margin))
        assert [row[0] for row in namespace[f"{tool}_users"]] == sorted(run_ids)


def test_broken_example_fails_unless_skipped():
    page = Path("page.md")
    page.write_text("<!-- not run: reason -->\n```sh\nfalse\n```\n\n```sh\necho ran\n```\n")
    assert run_page(page, {}) == "ran\n"
    page.write_text("Text\n\n```sh\nfalse\necho ran\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:3"):
        run_page(page, {})
