"""The launcher reads the settings again when the server asks."""

import socket

import pytest

from gateway.launcher.launcher import LauncherAnswer, LauncherProcess, LauncherRequest
from gateway.model.encoding import decode


@pytest.fixture
def settings_file(tmp_path):
    (tmp_path / "gridgate.toml").write_text("")
    return tmp_path / "gridgate.toml"


@pytest.fixture
def ask(settings_file):
    launcher = LauncherProcess(settings_file)

    def ask(action):
        launcher_end, server_end = socket.socketpair()
        with launcher_end, server_end, server_end.makefile("rb") as answers:
            launcher._answer(LauncherRequest(action), launcher_end)
            return decode(answers.readline(), LauncherAnswer)

    return ask


def test_new_settings_are_used_only_once_they_are_kept(ask, settings_file):
    settings_file.write_text('security.host_cert = "new.pem"\nfork.max_running = 3')

    assert ask("read_settings").settings.fork.max_running == 3
    assert "new.pem" not in ask("host_credential").error
    assert not ask("keep_settings").error
    assert "new.pem: No such file" in ask("host_credential").error


def test_bad_settings_are_refused_with_the_reason(ask, settings_file):
    settings_file.write_text("fork.max_runing = 3")
    assert "did you mean max_running?" in ask("read_settings").error


def test_settings_are_not_kept_if_apels_folder_cannot_be_made(ask, settings_file):
    apel = 'info.site_name = "A"\naccounting.apel_dir = "gridgate.toml/out"'
    settings_file.write_text(f'security.host_cert = "new.pem"\n{apel}')
    ask("read_settings")
    assert "accounting.apel_dir cannot be made" in ask("keep_settings").error
    assert "new.pem" not in ask("host_credential").error


def test_the_launcher_keeps_its_account_whatever_the_server_asks(ask, settings_file):
    settings_file.write_text('gateway.user = "another"')
    ask("read_settings")
    assert ask("keep_settings").error == "a change of gateway.user needs a restart"
