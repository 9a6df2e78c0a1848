"""What `import drmaa` gives, with and without PyPI's package of that name."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

TOP = Path(__file__).parents[3]
PROGRAM = """
import drmaa.errors
from drmaa import *
from drmaa.const import JobControlAction
from drmaa.session import JobInfo, JobTemplate
import gateway.drmaa
assert drmaa.errors.InvalidJobException is InvalidJobException is gateway.drmaa.InvalidJobException
print(Session.drmsInfo, drmaa.__version__)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (path,) = WheelBuilder(str(TOP)).build(directory=str(tmp_path_factory.mktemp("wheel")), versions=["standard"])
    return path


@pytest.fixture
def installed(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site-packages")
    return tmp_path / "site-packages"


def python(*arguments, path):
    environment = {"PYTHONPATH": ":".join(map(str, path))}
    return subprocess.check_output([sys.executable, "-P", *arguments], env=environment, text=True).strip()


def install_other(folder):
    (folder / "drmaa").mkdir(parents=True)  # This fails if gridgate has that folder too.
    (folder / "drmaa/__init__.py").write_text("from drmaa.const import OWNER")
    (folder / "drmaa/const.py").write_text("OWNER = 'the local cluster'")


def test_alone_gridgate_provides_the_name(installed):
    assert python("-c", PROGRAM, path=[installed]) == "gridgate 0.7.9"


@pytest.mark.parametrize("folder", ["site-packages", "system"])
def test_another_drmaa_keeps_the_name_until_the_user_prefers_gridgates(installed, tmp_path, folder):
    install_other(tmp_path / folder)
    path = [installed, tmp_path / "system"]
    assert python("-c", "import drmaa.const; print(drmaa.OWNER)", path=path) == "the local cluster"
    preferred = python("-m", "gateway.drmaa", path=path)
    assert python("-c", PROGRAM, path=[preferred, *path]) == "gridgate 0.7.9"
