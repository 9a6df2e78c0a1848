"""A user at the command line, with a home of their own."""

import pytest
from click.testing import CliRunner

from gateway.cli import main


@pytest.fixture
def home(tmp_path, monkeypatch, quick_credentials):
    monkeypatch.chdir(tmp_path)
    for name in ("BEARER_TOKEN", "BEARER_TOKEN_FILE", "GRIDGATE_CE", "GRIDGATE_COLLECTOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("X509_USER_PROXY", str(quick_credentials.ada.proxy))
    monkeypatch.setenv("X509_CERT_DIR", str(quick_credentials.ca_dir))
    (tmp_path / "gridgate").mkdir()
    return tmp_path


@pytest.fixture
def gridgate(home):
    return lambda *words: CliRunner().invoke(main, words)


@pytest.fixture
def lab(home, local_gateway):
    """Names the gateway `lab`, in a file as Windows's Notepad saves it."""
    text = f'# Mine\r\n\r\nLab = "https://localhost:{local_gateway.https_port}"\r\n'
    (home / "gridgate/sites.toml").write_text(text, "utf-8-sig")
