"""Where the client looks for a token."""

import os

import pytest

from gateway.client.credentials import Proxy, find_identity


@pytest.mark.parametrize("blank", ["", "\n", "\ufeff \r\n"])
def test_an_empty_token_file_is_passed_over(monkeypatch, tmp_path, blank):
    named, usual = tmp_path / "token", tmp_path / f"bt_u{os.getuid()}"
    named.write_text(blank)
    usual.write_text("a.b.c\n")
    monkeypatch.setattr(os, "environ", {"BEARER_TOKEN_FILE": str(named), "XDG_RUNTIME_DIR": str(tmp_path)})
    assert find_identity().read() == "a.b.c"
    os.environ["X509_USER_PROXY"] = str(tmp_path / "proxy")
    assert find_identity() == Proxy(tmp_path / "proxy")
