"""Checks that the manual agrees with the product."""

import re
import tomllib
from pathlib import Path

import msgspec
import msgspec.inspect
import pytest

from gateway.config import Config
from gateway.languages.rsl.request import RESTART, SUBMIT

TOP = Path(__file__).parents[1]
PAGES = sorted([*TOP.glob("*.md"), *TOP.glob("docs/*.md"), *TOP.glob("certs-example/*.md")])
SETTINGS = (TOP / "docs/configuration.md").read_text()


def keys(kind):
    for field in getattr(kind, "fields", ()):
        yield field.name
        yield from keys(getattr(field.type, "value_type", getattr(field.type, "item_type", field.type)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_setting_is_described():
    assert set(keys(msgspec.inspect.type_info(Config))) - set(re.findall(r"\w+", SETTINGS)) == set()


@pytest.mark.parametrize("table", ["gateway", "security", "fork", "condor", "info", "limits"])
def test_each_number_and_switch_has_its_true_default(table):
    section = SETTINGS.partition(f"## `[{table}]`")[2].partition("\n## ")[0]
    stated = {}
    for names, values in re.findall(r"^\| (`.*?) \| (.*?) \|", section, re.MULTILINE):
        stated |= zip(re.findall(r"\w+", names), values.split(", "), strict=False)
    defaults = msgspec.structs.asdict(getattr(Config(), table))
    actual = {key: str(value).lower() for key, value in defaults.items() if isinstance(value, int | float)}
    assert {key: stated.get(key) for key in actual} == actual


def test_every_example_of_settings_is_valid():
    examples = re.findall(r"```toml\n(.*?)```", "".join(page.read_text() for page in PAGES), re.DOTALL)
    assert [msgspec.convert(tomllib.loads(each), Config, dec_hook=lambda _, text: Path(text)) for each in examples]


def test_every_rsl_attribute_is_described():
    assert {*SUBMIT, *RESTART} - set(re.findall(r"\w+", (TOP / "docs/rsl.md").read_text())) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(TOP)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)", (TOP / "README.md").read_text())
    assert set(listed) == {page.name for page in TOP.glob("docs/*.md")}


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md", "extending.md"])
def test_every_source_path_on_the_contributors_pages_exists(page):
    text = (TOP / "docs" / page).read_text()
    paths = re.findall(r"`((?:gateway|jobmanagers|infoprovider|tests)/[\w/]*(?:\.py)?)`", text)
    assert paths
    assert [path for path in paths if not (TOP / path).exists() and "pbs" not in path] == []
