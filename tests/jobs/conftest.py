import importlib

import pytest

from tests.support import JOBS


@pytest.fixture
def load_job(monkeypatch, tmp_path):
    """Returns a function that imports a job and parses its arguments, with paths in `tmp_path`."""
    monkeypatch.syspath_prepend(JOBS)

    def import_and_parse(name, *options):
        job = importlib.import_module(name)
        return job, job.parser.parse_args(build_argv(name, tmp_path, "output", *options))

    return import_and_parse


def build_argv(name, directory, output, *options):
    side_input_option = {"knn": "--examples", "pfsp": "--times"}.get(name)
    argv = [
        directory / "input",
        directory / output,
        *([side_input_option, directory / "side"] if side_input_option else []),
        *options,
    ]
    return list(map(str, argv))
