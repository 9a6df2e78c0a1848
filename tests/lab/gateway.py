"""gridgate itself, run by its own command as an admin would run it."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import tomli_w

from tests.lab.gatekeeper import Gatekeeper
from tests.lab.needs import IS_ROOT, need_accounts
from tests.lab.network import free_port
from tests.lab.user import succeeded

GRIDGATE = Path(sys.executable).with_name("gridgate")


class Gateway(Gatekeeper):
    """A site when root starts it, otherwise a personal gateway.

    `settings` are tables of gridgate.toml, whose keys win over the lab's: `{"fork": {"max_running": 1}}`. A key set to
    None is left out. To change them later, edit `settings`, then `configure()` and `restart()`.
    `program` is the gridgate command of another installation.
    """

    def __init__(self, credentials, pool=None, settings=None, program=GRIDGATE):
        if IS_ROOT:
            need_accounts("gridgate")
        super().__init__(credentials, pool)
        self.https_port = free_port()
        self.settings = settings or {}
        self.program = program

    @property
    def config(self):
        return self.folder / "gridgate.toml"

    @property
    def state_dir(self):
        return self.folder / "state"

    @property
    def url(self):
        return f"https://localhost:{self.https_port}"

    def configure(self):
        tables = {
            "gateway": {
                "hostname": "localhost",
                "listen": "127.0.0.1",
                "gram_port": self.gram_port,
                "https_port": self.https_port,
                "state_dir": self.state_dir.name,
                "user": "gridgate" if IS_ROOT else None,
            },
            "security": {
                "host_cert": self.credentials.host_cert,
                "host_key": self.credentials.host_key,
                "ca_dir": self.credentials.ca_dir,
                "grid_mapfile": self.credentials.grid_mapfile,
            },
            "condor": {"config": self.pool.config} if self.pool else {"enabled": False},
        }
        for name, table in self.settings.items():
            tables[name] = tables[name] | table if name in tables else table
        self.config.write_text(tomli_w.dumps(_as_toml(tables)))

    def gridgate(self, *arguments):
        """Run a command that takes this gateway's --config, such as `check` or `admin jobs`."""
        return subprocess.run([self.program, *arguments, "--config", self.config], capture_output=True, text=True)

    def job(self, contact_or_id):
        """What the admin sees of a job."""
        return json.loads(succeeded(self.gridgate("admin", "show", job_id(contact_or_id), "--json")).stdout)

    def events(self, name):
        """The lines of the audit log for one kind of event."""
        lines = (json.loads(line) for line in self.log().splitlines(keepends=True) if re.match(r"\{.*\}\n", line))
        return [line for line in lines if line.get("event") == name]

    def processes(self, module):
        """The living "gateway.server" or "gateway.agent" processes. The agents are children of their template."""
        found = []
        for child in self.children():
            with suppress(psutil.Error):
                if module in child.cmdline():
                    found += child.children() if module == "gateway.agent" else [child]
        return [process for process in found if _is_alive(process)]

    def command(self):
        return [self.program, "serve", "--config", self.config]


def _is_alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def job_id(contact_or_id):
    numbers = re.search(r"/(\d+)/(\d+)/$", contact_or_id)
    return "".join(f"{int(number):08x}" for number in numbers.groups()) if numbers else contact_or_id


def _as_toml(value):
    match value:
        case dict():
            return {key: _as_toml(item) for key, item in value.items() if item is not None}
        case list():
            return [_as_toml(item) for item in value]
        case Path():
            return str(value)
        case _:
            return value
