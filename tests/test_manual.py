"""The manual against the product."""

import re
from pathlib import Path

import msgspec.inspect
import pytest

from gateway.config import Config
from gateway.rsl.request import RESTART, SUBMIT

TOP = Path(__file__).parents[1]
PAGES = sorted([*TOP.glob("*.md"), *TOP.glob("docs/*.md"), *TOP.glob("certs-example/*.md")])


def keys(kind):
    for field in getattr(kind, "fields", ()):
        yield field.name
        yield from keys(getattr(field.type, "value_type", getattr(field.type, "item_type", field.type)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_setting_is_described():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert set(keys(msgspec.inspect.type_info(Config))) - words == set()


def test_every_rsl_attribute_is_described():
    assert {*SUBMIT, *RESTART} - set(re.findall(r"\w+", (TOP / "docs/rsl.md").read_text())) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(TOP)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
