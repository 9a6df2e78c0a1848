"""A person with a certificate, at a machine with the grid clients."""

import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

from tests.lab.needs import need_programs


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
        proxy = self.key.with_name(f"proxy-{uuid4().hex[:8]}.pem")
        # The clients want three hours left. A later -valid overrides this one.
        made = self.run(
            "grid-proxy-init", "-q", "-cert", self.cert, "-key", self.key, "-out", proxy, "-valid", "12:00", *options
        )
        assert made.returncode == 0, made.stderr
        return replace(self, proxy=proxy)

    def with_limited_proxy(self):
        return self.with_proxy("-limited")

    def with_expired_proxy(self):
        """A proxy that ends the second it is made."""
        return self.with_proxy("-valid", "0:00")
