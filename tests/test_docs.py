"""The manual says what the product does."""

import re
import subprocess
import sys

import pytest
from support import ROOT

PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "runbooks/*.md", "firmware_protocol/*.md")
    for page in ROOT.glob(pattern)
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        assert anchor in anchors(page.parent / target if target else page)


def test_the_settings_page_is_current():
    written = subprocess.run(
        [sys.executable, ROOT / "docs/write_settings.py"], capture_output=True, check=True
    )
    assert written.stdout.decode() == (ROOT / "docs/settings.md").read_text(), (
        "run: python docs/write_settings.py > docs/settings.md"
    )
