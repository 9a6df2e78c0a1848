"""`gridgate proxy`, checked with Globus's own tool."""

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.lab.user import openssl


@pytest.mark.parametrize("form", ["pem", "p12"])
def test_a_proxy_is_made_from_a_locked_key_and_globus_accepts_it(alice, tmp_path, form):
    locked, out = tmp_path / f"me.{form}", tmp_path / "proxy"
    if form == "pem":
        openssl("pkey", "-in", alice.key, "-aes256", "-passout", "pass:word", "-out", locked)
    else:
        openssl("pkcs12", "-export", "-in", alice.cert, "-inkey", alice.key, "-passout", "pass:word", "-out", locked)
    words = ["proxy", "--cert", alice.cert if form == "pem" else locked, "--key", locked, "--out", out, "--valid", "2h"]
    assert "the pass phrase is wrong" in CliRunner().invoke(main, map(str, words), "other\n").stderr
    assert alice.subject in CliRunner().invoke(main, map(str, words), "word\n").stdout
    assert out.stat().st_mode & 0o777 == 0o600
    identity, seconds = alice.proxy_info(out.read_text(), "-identity", "-timeleft")
    assert identity == alice.subject
    assert 3600 < int(seconds) <= 7200
