"""A person with a certificate, at a machine with the grid clients."""

import os
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import PIPE
from uuid import uuid4

from tests.lab.needs import need_programs
from tests.lab.waiting import wait_until


def succeeded(result):
    assert result.returncode == 0, f"{result.args} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result


def openssl(*arguments):
    return succeeded(subprocess.run(["openssl", *arguments], capture_output=True, text=True)).stdout.strip()


@dataclass(frozen=True)
class User:
    subject: str
    account: str | None
    cert: Path
    key: Path
    proxy: Path
    ca_dir: Path

    @property
    def home(self):
        """The home of the mapped account."""
        return Path(f"~{self.account}").expanduser()

    @property
    def environment(self):
        return os.environ | {
            "X509_USER_PROXY": str(self.proxy),
            "X509_CERT_DIR": str(self.ca_dir),
            "GLOBUS_HOSTNAME": "localhost",
        }

    @contextmanager
    def start(self, *command, **options):
        """A client as a `subprocess.Popen`, which takes the options. If it outlasts the block it is killed."""
        need_programs(command[0])
        options = {"env": self.environment, "stdout": PIPE, "stderr": PIPE, "text": True} | options
        # Most of the tools are scripts around globusrun, so it takes the whole group to end one.
        with subprocess.Popen([str(word) for word in command], process_group=0, **options) as client:
            try:
                yield client
            finally:
                if client.poll() is None:
                    os.killpg(client.pid, signal.SIGKILL)

    def run(self, *command, input=None, timeout=90, **options):
        """Run a client to its end, whatever its exit code, and return a `subprocess.CompletedProcess`."""
        with self.start(*command, stdin=PIPE, **options) as client:
            stdout, stderr = client.communicate(input, timeout)
        return subprocess.CompletedProcess(client.args, client.returncode, stdout, stderr)

    def proxy_info(self, pem, *options):
        """The lines that grid-proxy-info prints about a proxy that came from elsewhere, such as a job."""
        proxy = self._new_proxy_file()
        proxy.touch(0o600)
        proxy.write_text(pem)
        return succeeded(self.run("grid-proxy-info", "-file", proxy, *options)).stdout.splitlines()

    def with_proxy(self, *options):
        """The same person with a new proxy, made by grid-proxy-init with these options."""
        proxy = self._new_proxy_file()
        # The clients want three hours left. A later -valid overrides this one.
        files = ["-cert", self.cert, "-key", self.key, "-out", proxy]
        succeeded(self.run("grid-proxy-init", "-q", *files, "-valid", "12:00", *options))
        return replace(self, proxy=proxy)

    def with_limited_proxy(self):
        return self.with_proxy("-limited")

    def with_expired_proxy(self):
        """grid-proxy-init makes no such thing, so openssl signs a proxy that ends the second it starts."""
        user = replace(self, proxy=self._new_proxy_file())
        request = user.proxy.with_suffix(".csr")
        new_key = ["-newkey", "rsa:2048", "-nodes", "-keyout", user.proxy]
        as_proxy = ["-subj", f"{self.subject}/CN=1", "-addext", "proxyCertInfo=critical,language:id-ppl-inheritAll"]
        openssl("req", "-new", *new_key, *as_proxy, "-out", request)
        signer = ["-CA", self.cert, "-CAkey", self.key]
        cert = openssl("x509", "-req", "-in", request, "-copy_extensions", "copy", *signer, "-days", "0")
        user.proxy.write_text(f"{cert}\n{user.proxy.read_text()}{self.cert.read_text()}")
        wait_until(lambda: int(user.run("grid-proxy-info", "-timeleft").stdout) < 0, "the proxy to expire", 5)
        return user

    def _new_proxy_file(self):
        return self.key.with_name(f"proxy-{uuid4().hex[:8]}.pem")
