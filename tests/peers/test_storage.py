"""Staging with a real XRootD, over WebDAV and with xrdcp, and with HTCondor's own transfer plugins."""

import os
import re
import tomllib
import zlib
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import msgspec
import pytest

from gateway.settings.storage import StorageSettings
from tests.lab import Gateway, shell
from tests.lab.gram_wire import GramWire, State
from tests.lab.mover import Mover
from tests.lab.xrootd import XRootD

CONTENT = os.urandom(3 << 20)
MANUAL = (Path(__file__).parents[2] / "docs/storage.md").read_text()
STORAGE = tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])["storage"]


@pytest.fixture(scope="module")
def xrootd(credentials):
    with XRootD(credentials) as server:
        yield server


@pytest.fixture(scope="module")
def redirector(credentials, xrootd):
    with XRootD(credentials, redirect_to=xrootd) as server:
        yield server


@pytest.fixture
def mover(reactor_use, credentials, tmp_path):
    """Makes a job's mover at a site that has the manual's tools."""
    tools = msgspec.convert(STORAGE, StorageSettings).tools
    return lambda **options: Mover(tmp_path / uuid4().hex, credentials.ca_dir, tools=tools, **options)


@pytest.fixture
def result(tmp_path):
    path = tmp_path / "a*b?c=1 %41#é"
    path.write_bytes(CONTENT)
    return path


def end_of(wire, relations, script=":"):
    end = wire.await_state(wire.submit(shell(script) + relations), State.DONE, State.FAILED)
    return end["job-failure-code"], end.fields.get("gt3-failure-message", "")


@pytest.mark.parametrize("server", ["xrootd", "redirector"])
@pytest.mark.parametrize("credential", ["proxy", "token"])
@pytest.mark.parametrize("scheme", ["davs", "https", "root"])
def test_files_go_to_new_folders_and_come_back(request, mover, xrootd, alice, result, server, credential, scheme):
    server = request.getfixturevalue(server)
    bases = {"davs": server.davs, "https": server.davs.replace("davs", "https"), "root": server.root}
    job = mover(user=alice) if credential == "proxy" else mover(token=xrootd.token())
    name, back = f"{uuid4()}/deep/er/file", result.parent / "in?put*/back"
    url = f"{bases[scheme]}/{name}"

    job.move(result, url)
    job.move(url, back, checksum=f"adler32:{zlib.adler32(CONTENT):08x}")
    assert (xrootd.store / name).read_bytes() == back.read_bytes() == CONTENT

    if scheme != "root":  # Only the gateway's own client treats small files differently.
        for content in (CONTENT[:500_000], b"small", b""):
            result.write_bytes(content)
            job.move(result, url)
            job.move(url, back)
            assert (xrootd.store / name).read_bytes() == back.read_bytes() == content
    assert list(back.parent.iterdir()) == [back]


@pytest.mark.parametrize("scheme", ["davs", "root"])
def test_a_file_that_may_not_be_overwritten_stays_unless_this_job_made_it(mover, xrootd, alice, result, scheme):
    name = uuid4().hex
    url = f"{getattr(xrootd, scheme)}/{name}"
    first = mover(user=alice)
    first.move(result, url, overwrite=False)
    first.move(result, url, overwrite=False)

    result.write_bytes(b"other")

    assert "exists" in mover(user=alice).failure(result, url, overwrite=False)
    assert (xrootd.store / name).read_bytes() == CONTENT


def test_a_renewed_token_is_used_for_the_next_transfer(mover, xrootd, result):
    token = xrootd.token("storage.read:/")
    job, url = mover(token=token), f"{xrootd.davs}/{uuid4()}"
    message = job.failure(result, url)
    assert "403" in message
    assert token not in message

    job.token_file.write_text(xrootd.token() + "\r\n")
    job.move(result, url)


def test_a_renewed_proxy_is_used_for_the_next_transfer(mover, xrootd, credentials, alice, result, tmp_path):
    proxy = tmp_path / "proxy"
    proxy.write_bytes(credentials.carol.proxy.read_bytes())
    job, url = mover(user=replace(alice, proxy=proxy)), f"{xrootd.davs}/{uuid4()}"
    assert "403" in job.failure(result, url)
    proxy.write_bytes(alice.proxy.read_bytes())
    job.move(result, url)


def test_the_token_is_tried_if_the_storage_does_not_know_the_proxy(mover, xrootd, credentials, result):
    url = f"{xrootd.davs}/{uuid4()}"
    assert "403" in mover(user=credentials.carol).failure(result, url)
    mover(user=credentials.carol, token=xrootd.token()).move(result, url)


@pytest.mark.parametrize("scheme", ["davs", "root"])
def test_an_expired_proxy_does_not_hinder_the_token(mover, xrootd, alice, result, scheme):
    name = uuid4().hex
    mover(user=alice.with_expired_proxy(), token=xrootd.token()).move(result, f"{getattr(xrootd, scheme)}/{name}")
    assert (xrootd.store / name).read_bytes() == CONTENT


def test_a_job_stages_with_its_delegated_proxy_and_the_manuals_tool(credentials, alice, xrootd, start, workdir):
    wire = GramWire(alice, start(Gateway(credentials, settings={"storage": STORAGE})))
    (xrootd.store / "one").write_text("one ")
    (xrootd.store / "two").write_text("two")
    absent = f"(directory={workdir})(file_stage_in=({xrootd.root}/absent never))"
    staging = (
        f"(directory={workdir})(file_stage_in=({xrootd.davs}/one a)({xrootd.root}/two b))"
        f"(stdout={xrootd.davs}/job/stdout)(file_stage_out=(a {xrootd.root}/job/a))"
    )

    assert end_of(wire, staging, "cat a b") == (0, "")
    assert {path.name: path.read_text() for path in xrootd.store.glob("job/*")} == {"stdout": "one two", "a": "one "}
    code, message = end_of(wire, absent)
    assert code == 135
    assert re.search("xrdcp: .*no such file", message, re.IGNORECASE)
