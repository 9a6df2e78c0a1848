"""A person with a certificate, at a machine with the grid clients."""

import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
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

    def run(self, *command, timeout=90, **options):
        """Run a client to its end, whatever its exit code. Options go to `subprocess.run`."""
        return subprocess.run(**self._call(command) | options, timeout=timeout, check=False)

    def start(self, *command, **options):
        """Start a client and return its `subprocess.Popen`."""
        return subprocess.Popen(**self._call(command) | options)

    def _call(self, command):
        need_programs(command[0])
        return {
            "args": [str(word) for word in command],
            "env": self.environment,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        }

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
