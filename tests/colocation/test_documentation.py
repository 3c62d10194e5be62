import pytest

from tests.docs.runner import run_page
from tests.support import ROOT


@pytest.mark.slow
def test_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run_page(ROOT / "docs/colocation.md", {})
    assert "of its solo speed" in output
    assert "The total is" in output
    assert (tmp_path / "noise.gz").stat().st_size > 30 << 20
