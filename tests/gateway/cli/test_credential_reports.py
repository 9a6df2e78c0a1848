"""`gridgate proxy --info`, and the warning about a credential that will not last."""

import base64
import json
import time
from pathlib import Path

import pytest

from gateway.client import Proxy, Token
from gateway.client.lifetimes import expires_at
from gateway.security.proxies import Credential
from tests.lab.pki import Holder
from tests.lab.voms import Vo


def token(claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


@pytest.mark.parametrize(("person", "proxy"), [(5, 1), (1, 5), (20_000, 15_000), (20_000, 2)])
def test_a_proxy_expires_with_the_first_of_its_chain(tmp_path, person, proxy):
    pem = Holder.root().person("O=Lab,CN=Eve", days=(-1, person)).proxy(days=(-1, proxy)).pem.decode()
    (tmp_path / "proxy").write_text(pem, newline="\r\n")
    assert expires_at(Proxy(tmp_path / "proxy")) == Credential.from_pem(pem.encode()).expires


def test_voms_attributes_are_shown_and_may_expire_before_their_proxy(gridgate):
    root = Holder.root()
    proxy = Vo(root).proxy(root.person("O=Lab,CN=Eve"), "/lab/Role=pilot", seconds=(-60, 7259))
    Path("proxy").write_bytes(proxy.pem)
    shown = gridgate("proxy", "--info", "--out", "proxy").stdout
    assert "VO attributes\t/lab/Role=pilot" in shown
    assert shown.endswith("Time left\t2h\n")


@pytest.mark.parametrize("text", ["opaque", "a.b.c", token([]), token({"exp": "soon"}), token({"exp": 1e99})])
def test_a_token_may_not_say_when_it_expires(text):
    assert expires_at(Token(text)) is None


def test_info_shows_the_credential_in_use_and_fails_if_it_is_no_good(gridgate, quick_credentials, monkeypatch):
    assert f"Kind\tproxy\nSubject\t{quick_credentials.ada.subject}\n" in gridgate("proxy", "--info").stdout
    Path("junk").write_text("junk")
    assert "junk is not a certificate with its key" in gridgate("proxy", "--info", "--out", "junk").stderr
    for seconds, code, line in [(5459, 0, "Time left\t1h30m"), (-1, 1, "the bearer token has expired")]:
        monkeypatch.setenv("BEARER_TOKEN", secret := token({"sub": "ada", "exp": time.time() + seconds}))
        result = gridgate("proxy", "--info")
        assert (result.exit_code, line in result.output, "Subject\tada" in result.output) == (code, True, True)
        assert secret not in result.output


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        (["--time", "10m", "true"], ""),
        (["--time", "30d", "true"], "before the job's time limit of 30d. The job will go on"),
        (["--time", "30d", "--delegate", "true"], "The job's own proxy expires with it"),
        (["--file", "job.rsl"], "before the job's time limit of 30d"),
    ],
)
def test_a_job_that_may_outlast_the_credential_is_submitted_with_a_warning(gridgate, lab, words, warning):
    Path("job.rsl").write_text("&(executable=/bin/true)(maxWallTime=43200)")
    result = gridgate("submit", "--ce", "lab", *words)
    assert (result.exit_code, bool(result.stderr)) == (0, bool(warning))
    assert warning in result.stderr


def test_the_warning_counts_the_limit_that_the_queue_gives_a_job_with_a_proxy(gridgate, lab, local_gateway):
    with local_gateway.config_file.open("a") as settings:
        settings.write(f"[queues.fork]\ndefault_wall_seconds = {30 * 86400}\n")
    assert local_gateway.admin("reload").exit_code == 0
    for words in (["--delegate", "true"], ["--delegate", "--array", "1-2", "true"]):
        assert "before the job's time limit of 30d" in gridgate("submit", "--ce", "lab", *words).stderr
    assert gridgate("submit", "--ce", "lab", "true").stderr == ""
