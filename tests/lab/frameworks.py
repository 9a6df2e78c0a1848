"""The clients of the pilot frameworks DIRAC and aCT, each in a process of its own."""

import json
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

from tests.lab.folders import CACHE
from tests.lab.needs import need

_ENVIRONMENT = CACHE / "frameworks"


class _Client:
    """Has the methods of the framework's object. An exception ends its process, and the test shows the traceback."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, *args, **kwargs):
        print(json.dumps([method, args, kwargs], default=str), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, f"{method} raised an exception"
        return json.loads(reply)


@contextmanager
def _start(name, user, folder, **settings):
    need((_ENVIRONMENT / "made-from").exists(), f"needs {name}, which tests/run installs as root")
    script = Path(__file__).with_name("run-framework").read_text()  # The user may be unable to read the checkout.
    command = [_ENVIRONMENT / "bin/python", "-P", "-c", script, name, json.dumps(settings)]
    trust = dict.fromkeys(["SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"], str(user.ca_dir))
    environment = user.environment | trust | {"TMPDIR": str(folder)}
    with user.start(*command, stdin=PIPE, stderr=None, cwd=folder, env=environment) as process:
        yield _Client(process)


def dirac(server, user, folder, vo, token=None, **parameters):
    """An `AREXComputingElement`, with these CE parameters. It calls with the token, or else the user's proxy."""
    settings = {"subject": user.subject, "vo": vo, "token": token, "parameters": parameters}
    return _start("dirac", user, folder, port=server.https_port, **settings)


def pyarcrest(server, user, folder, token=None):
    """An `ARCRest`. Each `Result` comes back as its value, or as `{"error": TEXT}`."""
    return _start("pyarcrest", user, folder, port=server.https_port, token=token)
