from harness import ROOT
from rankwise.options import Options


def test_the_reference_page_matches_the_table():
    page = (ROOT / "docs" / "run-options.md").read_text("utf-8")
    stale = page[page.index("\n## ") + 1 :] != Options.for_run().to_markdown()
    assert not stale, "docs/run-options.md is stale; run scripts/update-docs"
