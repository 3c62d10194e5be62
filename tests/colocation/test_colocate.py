"""`iodc colocate`, and the report's co-location sections."""

import csv
import io
import signal

import pytest

import iodc_spark as iodc
from iodc_spark.colocation.job_queue import read_queue
from tests.cli.test_report import MARKUP, ParsedPage
from tests.colocation.conftest import has_exited
from tests.colocation.sharing_rows import (
    make_curve_row,
    make_run_rows,
    make_score_row,
    make_sharing_row,
)
from tests.store.rows import write_rows
from tests.support import read_log_rows


def write_queue(directory, **jobs):
    lines = (f"{name} = '''{command_line}'''" for name, command_line in jobs.items())
    (path := directory / "queue.toml").write_text("\n".join(["[jobs]", *lines]))
    return path


def make_solo_and_pair_rows():
    solo_rows = [row for job in "abcd" for row in make_run_rows(**{job: 10})]
    pair_seconds = {"ab": 20, "cd": 10, "ac": 11, "bd": 11, "ad": 12.5, "bc": 12.5}
    return solo_rows + [
        row
        for pair, seconds in pair_seconds.items()
        for row in make_run_rows(**dict.fromkeys(pair, seconds))
    ]


def test_prints_best_schedule_and_its_gain_over_the_worst(command, store_log):
    write_rows(store_log, *make_solo_and_pair_rows())
    write_rows(store_log, make_curve_row("shop", [0.99, 0.8, 0.5]), make_score_row("a", 8))
    stdout = command("colocate").stdout
    for expected in ("a + c", "b + d", "1.82, of 2", "21% more", "under flux, 25% of the time"):
        assert expected in stdout
    records = command.json("colocate", "--job", "a", "--job", "b")
    assert [(r["jobs"], r["dmi"]) for r in records if r["schedule"] == "best"] == [("a + b", 0.5)]
    rows = list(csv.DictReader(io.StringIO(command("colocate", "--format", "csv").stdout)))
    assert {row["schedule"] for row in rows} == {"best", "worst", "next", "placement"}


def test_queue_runs_each_job_once_first_solo_and_then_in_groups(command, tmp_path):
    jobs = {job: f'sh -c "echo $IODC_TAGS >> {job}; sleep 0.05"' for job in "abcd"}
    path = write_queue(tmp_path, **jobs)
    command("colocate", path, "--run")
    assert [row["company"] for row in read_log_rows("sharing")] == [[]] * 4
    command("colocate", path, "--run")
    first_pairs = {record["jobs"] for record in command.json("colocate", path) if record["runs"]}
    assert len(first_pairs) == 2
    command("colocate", path, "--run", "--no-explore")
    pairs = {
        " + ".join(sorted([r["job"], *dict(r["company"])])) for r in read_log_rows("sharing")[4:]
    }
    assert pairs == first_pairs
    assert (tmp_path / "c").read_text() == "job=c\n" * 3

    path.write_text(path.read_text().replace(">> a", ">> other"))
    assert "a alone" in command("colocate", path).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r", "\r\n"])
def test_queue_file_accepts_a_bom_and_any_line_ending(tmp_path, encoding, newline):
    text = '# nightly\n[jobs]\na = "echo é"\nb = ["true"]\n'
    (path := tmp_path / "queue.toml").write_text(text, encoding, newline=newline)
    commands = {name: job.argv for name, job in read_queue(path).items()}
    assert commands == {"a": ["echo", "é"], "b": ["true"]}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'[jobs]\ra = "caf\xe9"', "byte 15 is not UTF-8"),
        (b"[jobs]\ra = sort", "line 2, column 5.: a = sort"),
        ("[jobs]\na = \u201csort\u201d".encode(), "holds U.201C"),
    ],
)
def test_queue_parse_error_names_the_cause(tmp_path, data, cause):
    (tmp_path / "queue.toml").write_bytes(data)
    with pytest.raises(iodc.IodcError, match=cause):
        read_queue(tmp_path / "queue.toml")


def test_failed_job_is_not_logged_and_later_jobs_still_run(command, tmp_path):
    path = write_queue(tmp_path, a='sh -c "exit 5"', b="true")
    assert "a failed with exit status 5" in command("colocate", path, "--run", status=5).stderr
    assert [row["job"] for row in read_log_rows("sharing")] == ["b"]


def test_sigterm_ends_the_running_job_and_skips_the_others(process_tracker, tmp_path):
    path = write_queue(tmp_path, a="sleep 900", b="touch ran")
    runner = process_tracker.start_iodc("colocate", path, "--run")
    (job,) = process_tracker.wait_for_descendants(runner, "sleep")
    runner.terminate()
    assert runner.wait(20) == 128 + signal.SIGTERM
    assert has_exited(job)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[jobs", "is not a queue"),
        ("[jobs]", "it has no jobs"),
        ("[job]\na = 'true'", "unknown field `job`"),
        ("[jobs]\na = 3", "Expected `str | array`"),
        ("[jobs]\na = ''", "the command of a is empty"),
        ("[jobs]\n'a,b' = 'true'", "the name 'a,b'"),
        ("[jobs]\na = 'touch ran'\nb = 'no-such-program'", "no program no-such-program"),
        ("[jobs]\n" + "".join(f"j{n} = 'true'\n" for n in range(65)), "at most 64 jobs"),
    ],
    ids=range(8),
)
def test_invalid_queue_is_rejected_before_any_job_runs(command, tmp_path, text, message):
    (tmp_path / "queue.toml").write_text(text)
    assert message in command("colocate", tmp_path / "queue.toml", "--run", status=1).stderr
    assert not (tmp_path / "ran").exists()


def test_empty_store_and_unknown_job_are_reported(command, store_log):
    assert "nothing to schedule yet" in command("colocate").stderr
    write_rows(store_log, *make_solo_and_pair_rows())
    assert "Known jobs: a, b, c, d" in command("colocate", "--job", "z", status=1).stderr


def test_report_renders_all_sections_and_escapes_names(command, store_log, tmp_path):
    columns = {"service": MARKUP, "job": MARKUP, "seconds": 1.0, "target": 0.95, "ratio": 0.25}
    write_rows(store_log, *make_solo_and_pair_rows())
    write_rows(store_log, make_curve_row(MARKUP, [0.99, 0.8, 0.5]), make_score_row(MARKUP, 8))
    write_rows(
        store_log, *(make_sharing_row("flux", qos=qos, **columns) for qos in (0.94, None, 0.96))
    )
    write_rows(
        store_log,
        make_sharing_row("flux", run_id="edited", seconds=1.0),
        make_curve_row("edited", [float("nan")] * 3),
    )
    assert "no runs yet" not in command("report", "-o", tmp_path / "report.html").output
    page = ParsedPage(tmp_path / "report.html")
    for expected in (MARKUP, "QoS 95.0%", "ran 25.0%", "Jobs' scores", "80.0%", "a + c", "1.82"):
        assert expected in page.text
    assert not page.tags & {"script", "img"}
    assert command.json("status") == []
