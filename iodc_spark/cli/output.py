"""Terminal output. Names and tags come from a shared store, so they are never parsed as markup."""

import csv
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

OutputRecord = Mapping[str, Any]

# C0 and C1 controls other than tab and newline, and Unicode bidirectional controls.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]|[\t\n]")
_UNWRAPPED_WIDTH = 100_000


def escape_controls(text: object) -> str:
    """Returns `text` with control characters escaped, except newlines and tabs."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def create_console(stderr: bool = False) -> Console:
    """Returns a console with markup disabled, which wraps lines only on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNWRAPPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_line(text: object = "", style: str = "") -> None:
    """Prints `text` to stdout, without wrapping it."""
    create_console().print(Text(escape_controls(text), style), soft_wrap=True)


def print_paragraph(text: str) -> None:
    """Prints `text` to stdout, word-wrapped on a terminal."""
    create_console().print(Text(escape_controls(text)))


def print_hint(text: str) -> None:
    """Prints `text` to stderr, so that it stays out of piped output."""
    create_console(stderr=True).print(Text(escape_controls(text)), soft_wrap=True)


def print_table(rows: Sequence[Sequence[object]], headings: Sequence[str] = ()) -> None:
    """Prints a table, with no header if `headings` is empty. A final `>` right-aligns a column."""
    grid = Table(
        box=box.SIMPLE_HEAD if headings else None,
        show_header=bool(headings),
        show_edge=False,
        pad_edge=False,
    )
    for heading in headings or [""] * len(rows[0]):
        grid.add_column(
            heading.rstrip(">"),
            justify="right" if heading.endswith(">") else "left",
            overflow="fold",
        )
    for row in rows:
        grid.add_row(
            *(cell if isinstance(cell, Text) else Text(escape_controls(cell)) for cell in row)
        )
    terminal = create_console()
    with terminal.capture() as capture:
        terminal.print(grid)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_records(records: Sequence[OutputRecord], columns: Sequence[str], format_: str) -> None:
    """Prints the `columns` of `records`. `format_` is `json` or `csv`."""
    if format_ == "json":
        print_json([{name: record[name] for name in columns} for record in records])
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_format_csv_cell(record[name]) for name in columns] for record in records)


def print_json(value: object) -> None:
    """Prints `value` as indented JSON, with control characters escaped."""
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    print(_CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def _format_csv_cell(value: object) -> object:
    """Returns `value` for CSV, with a `'` before text that a spreadsheet would evaluate."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        value = " ".join(f"{name}={entry}" for name, entry in value.items())
    if not isinstance(value, str):
        return value
    return ("'" if _SPREADSHEET_FORMULA.match(value) else "") + escape_controls(value)


@contextmanager
def show_progress(label: str) -> Iterator[Callable[..., None]]:
    """Shows a progress bar if stderr is a terminal, and yields `set_progress(fraction, label)`.

    The bar is indeterminate until that is first called. Its `label` is optional.
    """
    terminal = create_console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=terminal,
        transient=True,
        disable=not terminal.is_terminal,
        refresh_per_second=4,
    ) as bar:
        task_id = bar.add_task(label, total=None)
        yield lambda fraction, label=None: bar.update(
            task_id, total=1, completed=fraction, description=label
        )
