"""Checks the version, the lock files and the wheel against pyproject.toml."""

import re
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

TOP = Path(__file__).parents[1]
PROJECT = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]
EXTRAS = [line for extra in PROJECT["optional-dependencies"].values() for line in extra]
DECLARED = {"requirements.txt": PROJECT["dependencies"], "requirements-dev.txt": PROJECT["dependencies"] + EXTRAS}


def pins(lock_file):
    """Return the name, the version and the "via" comment of each entry."""
    return re.findall(r"^([\w.-]+)==(\S+).*\n((?: +#.*\n)*)", (TOP / lock_file).read_text(), re.MULTILINE)


def test_the_changelog_starts_with_the_current_version():
    headings = re.findall(r"^## (\d\S*)", (TOP / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[0] == PROJECT["version"]
    assert len(set(headings)) == len(headings)


@pytest.mark.parametrize("lock_file", DECLARED)
def test_a_lock_file_pins_exactly_what_pyproject_declares(lock_file):
    allowed = {canonicalize_name(wanted.name): wanted.specifier for wanted in map(Requirement, DECLARED[lock_file])}
    direct = [(name, version) for name, version, via in pins(lock_file) if "pyproject.toml" in via]
    assert {name for name, _ in direct} == set(allowed), "run tools/lock"
    assert [(name, version) for name, version in direct if version not in allowed[name]] == [], "run tools/lock"


def test_sites_get_the_versions_that_the_tests_run_with():
    for_sites = {(name, version) for name, version, _ in pins("requirements.txt")}
    for_tests = {(name, version) for name, version, _ in pins("requirements-dev.txt")}
    assert for_sites - for_tests == set(), "run tools/lock"


@pytest.mark.parametrize("lock_file", DECLARED)
def test_a_lock_file_has_only_pins_and_names_no_index_or_path(lock_file):
    text = (TOP / lock_file).read_text()
    entries = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    assert len(entries) == len(pins(lock_file))
    assert "/" not in text.replace("tools/lock", "")


def test_the_wheel_marks_each_package_as_typed(tmp_path):
    (wheel,) = WheelBuilder(str(TOP)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert {"gateway/py.typed", "jobmanagers/py.typed", "infoprovider/py.typed"} <= set(archive.namelist())
