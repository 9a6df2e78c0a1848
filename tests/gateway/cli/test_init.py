"""`gridgate init`."""

import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli.commands.init import command
from gateway.config import load


def init(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


@pytest.mark.parametrize(("name", "options"), [("etc/gridgate", []), ("anywhere", ["--site"])])
def test_a_site_gets_its_settings_and_no_trial_files(tmp_path, name, options):
    folder = tmp_path / name
    assert "systemctl enable --now" in init(folder, *options).output

    assert sorted(path.name for path in folder.iterdir()) == ["gridgate.service", "gridgate.toml"]
    config = load(folder / "gridgate.toml")
    settings = config.gateway
    assert (settings.hostname, settings.listen, settings.user) == (socket.getfqdn(), "0.0.0.0", "gridgate")
    assert settings.state_dir == Path("/var/lib/gridgate")
    assert config.security.host_key == Path("/etc/grid-security/hostkey.pem")


@pytest.mark.parametrize(("name", "options"), [("trial", []), ("etc/gridgate", ["--trial"])])
def test_a_trial_gets_credentials_that_only_this_machine_can_use(tmp_path, name, options):
    assert "X509_USER_PROXY" in init(tmp_path / name, *options).output

    config = load(tmp_path / name / "gridgate.toml")
    assert (config.gateway.hostname, config.gateway.listen, config.gateway.user) == ("localhost", "127.0.0.1", None)
    assert config.security.host_key.exists()


def test_a_second_init_overwrites_nothing_but_may_replace_the_unit(tmp_path):
    assert "there is no" in init(tmp_path, "--unit-only").output
    (tmp_path / "gridgate.toml").write_text("# mine")
    (tmp_path / "gridgate.service").write_text("# old")

    assert "would be overwritten" in init(tmp_path, "--site").output
    assert init(tmp_path, "--unit-only").exit_code == 0

    assert (tmp_path / "gridgate.toml").read_text() == "# mine"
    assert "Type=notify" in (tmp_path / "gridgate.service").read_text()


def test_a_folders_name_stays_text_in_the_unit(tmp_path):
    folder = tmp_path / '100% "$HOME"'
    init(folder, "--site")
    assert rf'--config "{tmp_path}/100%% \"$$HOME\"/gridgate.toml"' in (folder / "gridgate.service").read_text()
