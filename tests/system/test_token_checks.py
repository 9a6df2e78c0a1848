"""What `gridgate check` says of token issuers."""

import json

from tests.lab import Gateway, free_port, need_root
from tests.lab.issuer import Issuer, SigningKey


def test_each_fault_of_an_issuer_has_its_remedy(credentials, alice, workdir):
    need_root("the accounts of a site")
    keys = json.dumps({"keys": [SigningKey().jwk]})
    files = {"sound": f"\ufeff{keys}", "private": keys, "open": keys, "pem": "-----BEGIN", "empty": '{"keys": []}'}
    for name, text in files.items():
        (workdir / name).write_text(text)
        (workdir / name).chmod({"private": 0o600, "open": 0o666}.get(name, 0o644))
    issuers = [
        *(
            {"url": f"https://{name}.example", "keys_file": str(workdir / name), "account": alice.account}
            for name in [*files, "absent"]
        ),
        {
            "url": "https://accounts.example",
            "keys_file": str(workdir / "sound"),
            "subjects": {"a": "root"},
            "groups": {"/b": "unheard-of"},
        },
    ]
    gateway = Gateway(credentials, None, {"tokens": {"issuers": issuers}})
    gateway.folder = workdir
    gateway.configure()

    result = gateway.gridgate("check")

    assert (result.returncode, result.stderr) == (1, "")
    told = [line for line in result.stdout.replace("\n        To fix:", " To fix:").splitlines() if "Tokens:" in line]
    expected = [
        ("ok", "https://sound.example"),
        ("problem", f"gridgate cannot read {workdir}/private"),
        ("problem", f"chmod o-w {workdir}/open"),
        ("problem", "pem is not a JWK set"),
        ("problem", "empty holds no public"),
        ("problem", "absent: No such file"),
        ("problem", "root is a system account"),
        ("problem", "unheard-of"),
    ]
    for line, (level, words) in zip(told, expected, strict=True):
        assert line.startswith(level)
        assert words in line
        assert ("To fix:" in line) == (level != "ok")


def test_each_issuer_is_asked_for_its_keys(credentials, alice, workdir, start):
    sound, keyless = start(Issuer(credentials, "/vo")), start(Issuer(credentials))
    keyless.keys = []
    expected = {
        sound.url: ("ok", "its keys for signing: 1"),
        f"{sound.url}-mistyped": ("problem", "the server answers 404"),
        keyless.url: ("problem", "publishes no usable"),
        f"https://localhost:{free_port()}": ("problem", "cannot connect"),
    }
    gateway = Gateway(
        credentials, None, {"tokens": {"issuers": [{"url": url, "account": alice.account} for url in expected]}}
    )
    gateway.folder = workdir
    gateway.configure()

    result = gateway.gridgate("check")

    assert (result.returncode, result.stderr) == (1, "")
    told = [line for line in result.stdout.splitlines() if "Tokens:" in line]
    for line, (url, (level, words)) in zip(told, expected.items(), strict=True):
        assert (line.split()[0], url in line, words in line) == (level, True, True)
