import re

import pytest

from iodc_spark.cli.main import main
from iodc_spark.model.log_schema import Event
from iodc_spark.model.messages import Verdict
from tests.docs import python_subset, reference
from tests.support import ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert reference.GENERATED.search(page.read_text())
    assert page.read_text() == reference.render_page(page), "run: python -m tests.docs.reference"


def test_python_subset_has_entries_implementations_and_macros_but_no_intrinsics():
    functions = python_subset.list_functions_by_module()
    assert {"len", "sorted", "isinstance", "dict.fromkeys"} <= functions["`builtins`"]
    assert not any("getslice" in names for names in functions.values())
    members = python_subset.list_members_by_type()
    assert {"append", "sort", "index"} <= members["`list`"]
    assert {"year", "strftime"} <= members["`datetime.datetime`"]


def test_every_kind_of_event_and_verdict_is_documented():
    text = (DOCS / "log.md").read_text().partition("### Kinds of event")[2]
    assert [kind for kind in (*Event, *Verdict) if f"`{kind}`" not in text] == []


def test_every_command_is_documented():
    text = (DOCS / "command.md").read_text()
    assert [name for name in main.commands if f"`iodc {name}" not in text] == []


def list_anchors(page):
    """Returns the anchors that GitHub gives to the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_between_pages_resolve():
    broken_links = []
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []
