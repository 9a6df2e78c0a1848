"""The folder of APEL's messages at a site."""

import shutil

import pytest

from gateway.config import ConfigError, load
from tests.lab import Gateway, need_root, shell, succeeded
from tests.lab.apel import queued_messages, records
from tests.lab.gram_wire import GramWire, State


def test_two_settings_are_enough_and_a_folder_that_cannot_be_written_loses_nothing(start, credentials, alice):
    need_root("a folder that the gateway's account cannot write")
    site = start(Gateway(credentials, None, {"accounting": {"apel_dir": "apel/out"}, "info": {"site_name": "LAB"}}))
    queue, wire = site.folder / "apel/out", GramWire(alice, site)
    wire.await_state(wire.submit(shell("true")), State.DONE)
    owner = queue.owner()
    shutil.chown(queue, "root")
    assert "cannot write to accounting.apel_dir" in site.gridgate("admin", "apel").stderr
    assert f"chown {owner} {queue}" in site.gridgate("check").stdout

    shutil.chown(queue, owner)
    succeeded(site.gridgate("admin", "apel"))
    assert [record["GlobalUserName"] for record in records(queued_messages(queue), "jobs")] == [alice.subject]


def test_apel_needs_the_sites_name(tmp_path):
    (tmp_path / "gridgate.toml").write_text('[accounting]\napel_dir = "out"')
    with pytest.raises(ConfigError, match=r"needs info\.site_name"):
        load(tmp_path / "gridgate.toml")
