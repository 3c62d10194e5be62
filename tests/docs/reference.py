"""Generates the docs' reference tables. `python -m tests.docs.reference` rewrites them."""

import re
from functools import partial

import pyarrow as pa

from iodc_spark.model.log_schema import TABLES, Row
from iodc_spark.model.settings import SETTING_METADATA
from iodc_spark.store.schema import get_arrow_schema
from tests.docs import python_subset
from tests.support import ROOT

PAGES = [ROOT / "docs" / name for name in ("settings.md", "log.md", "python-subset.md")]
GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
TYPE_NAMES = {
    pa.timestamp("us", "UTC"): "timestamp",
    pa.map_(pa.string(), pa.string()): "map of strings",
    pa.map_(pa.string(), pa.float64()): "map of doubles",
    pa.list_(pa.float64()): "list of doubles",
}


def format_table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_settings():
    rows = [
        (
            f"`{name}`",
            entry["default"] and f"`{entry['default']}`",
            entry["type"].description,
            entry["description"],
        )
        for name, entry in SETTING_METADATA.items()
    ]
    return format_table(("Name", "Default", "Values", "Meaning"), rows)


def format_columns():
    def format_section(title, introduction, fields):
        rows = [
            (
                f"`{f.name}`",
                TYPE_NAMES.get(f.type, str(f.type)),
                f.metadata[b"description"].decode(),
            )
            for f in fields
        ]
        return f"### {title}\n\n{introduction}{format_table(('Column', 'Type', 'Meaning'), rows)}"

    shared_fields = get_arrow_schema(Row)
    sections = [
        format_section(
            f"`{name}`",
            f"{row_type.__doc__}\n\n",
            list(get_arrow_schema(row_type))[len(shared_fields) :],
        )
        for name, row_type in TABLES.items()
    ]
    return "\n".join([format_section("In every table", "", shared_fields), *sections])


def format_names(heading, list_names):
    """Returns a table of the sets of names that `list_names` returns by title."""
    rows = [
        (title, " ".join(f"`{name}`" for name in sorted(names, key=lambda n: (n.lower(), n))))
        for title, names in list_names().items()
    ]
    return format_table((heading, "Names"), sorted(rows, key=lambda row: row[0].strip("`").lower()))


def render_page(page):
    formatters = {
        "settings": format_settings,
        "columns": format_columns,
        "functions": partial(format_names, "Module", python_subset.list_functions_by_module),
        "members": partial(format_names, "Type", python_subset.list_members_by_type),
    }
    return GENERATED.sub(
        lambda match: match[1] + formatters[match[2]]() + match[3], page.read_text()
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(render_page(page))
