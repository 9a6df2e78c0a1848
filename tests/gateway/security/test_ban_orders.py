"""The file of the bans that `gridgate admin ban` has made."""

import os

import pytest

from gateway.checks import mappings
from gateway.security.ban_orders import BanOrder, orders_path, read_orders, write_orders
from jobmanagers.findings import Level


@pytest.fixture
def config(vo_site):
    config = vo_site.config(ban_file=None, voms_ban_file=None)
    config.gateway.own_dir.mkdir()
    return config


def test_a_ban_and_the_name_of_its_file_are_both_on_the_disk(config, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, len(read_orders(config)))))
    write_orders(config, [BanOrder("/O=Lab/CN=Ada", 0)])
    assert synced == [(orders_path(config).stat().st_ino, 0), (config.gateway.own_dir.stat().st_ino, 1)]


def test_check_finds_that_the_file_is_damaged(config):
    assert list(mappings.bans(config)) == []
    orders_path(config).write_text("[{")
    (finding,) = mappings.bans(config)
    assert finding.level is Level.PROBLEM
    assert str(orders_path(config)) in finding.text
