"""The results directory of a benchmark."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click


def add_results_option(contents):
    """Returns a decorator that adds `--results`, passed as the parameter `results_directory`."""
    return click.option(
        "--results",
        "results_directory",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        help=f"Directory for {contents}. By default, a new temporary directory.",
    )


def create_results_directory(directory):
    """Creates and returns `directory`, or a temporary directory if it is None."""
    directory = directory or Path(tempfile.mkdtemp(prefix="iodc-benchmark-"))
    directory.mkdir(parents=True, exist_ok=True)
    click.echo(f"Results are in {directory}", err=True)
    return directory


@dataclass(frozen=True)
class ResultFiles:
    """One JSON file for each kernel and step, so that processes can share `directory`."""

    directory: Path

    def get_store_path(self, case, search_name):
        return self.directory / case.name / f"{search_name}-store"

    def load_result(self, case, name):
        """Returns the saved result, or None if there is none."""
        path = self.directory / case.name / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def save_result(self, case, name, result):
        path = self.directory / case.name / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result, indent=1))
