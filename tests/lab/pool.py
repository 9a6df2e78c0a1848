"""A real HTCondor pool on loopback."""

import json
import os
import pwd
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.lab.daemon import Daemon
from tests.lab.folders import CACHE
from tests.lab.machines import MACHINES
from tests.lab.needs import IS_ROOT, need
from tests.lab.network import free_port

HTCONDOR = CACHE / "htcondor"


class Pool(Daemon):
    """Started by root, it runs jobs as whoever submitted them; started by a user, as that user.

    `Pool()` is the mixed pool, `Pool([MACHINES["linux-a"]])` a small one, and `Pool([], daemons=["COLLECTOR"])` a lone
    collector. `settings` are further lines of its configuration.
    """

    stop_signal = signal.SIGQUIT  # HTCondor's fast shutdown

    def __init__(self, machines=None, daemons=("COLLECTOR", "NEGOTIATOR", "SCHEDD"), settings=None):
        need((HTCONDOR / ".complete").exists(), f"needs HTCondor in {HTCONDOR}, which tests/run unpacks")
        self.machines = list(MACHINES.values() if machines is None else machines)
        self.daemons = daemons
        self.settings = settings or {}
        self.collector = f"127.0.0.1:{free_port()}"

    @property
    def config(self):
        return self.folder / "condor_config"

    @property
    def environment(self):
        return os.environ | {"CONDOR_CONFIG": str(self.config), "PATH": f"{HTCONDOR}/bin:{os.environ['PATH']}"}

    def run(self, *command, account=None, check=True, **options):
        """Run a condor_* tool and return its output. Name an `account` to submit: the schedd refuses root."""
        if account and IS_ROOT:
            options |= {"user": account, "group": pwd.getpwnam(account).pw_gid, "extra_groups": []}
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=90, **{"cwd": "/"} | options
        )
        if check and done.returncode:
            raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ads(self, *command):
        """What condor_status, condor_q or condor_history prints, as a list of dicts."""
        return json.loads(self.run(*command, "-json") or "[]")

    def submit(self, description, account, folder):
        """Submit from `folder` as a local user would, past the gateway, and return the cluster's number."""
        jobs = self.run("condor_submit", "-terse", "-", input=description, account=account, cwd=folder)
        return int(jobs.partition(".")[0])

    @contextmanager
    def hung(self, daemon):
        """Freeze the "collector", "schedd" or "negotiator": connections to it open, but get no answer."""
        (process,) = (child for child in self.children() if Path(child.exe()).name == f"condor_{daemon}")
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    def configure(self):
        own = {
            "RELEASE_DIR": HTCONDOR / "usr",
            "LOCAL_DIR": self.folder,
            "COLLECTOR_HOST": self.collector,
            "DAEMON_LIST": " ".join(["MASTER", *self.daemons]),
        }
        for name in ["passwords", "tokens"]:
            (self.folder / name).mkdir()
        writable = ["log", "spool", "lock", "run", "execute", *(f"execute/{each.name}" for each in self.machines)]
        for name in writable:
            (self.folder / name).mkdir()
        if IS_ROOT:
            # Debian's own unprivileged account stands in for "condor".
            daemon = pwd.getpwnam("daemon")
            own["CONDOR_IDS"] = f"{daemon.pw_uid}.{daemon.pw_gid}"
            for name in writable:
                shutil.chown(self.folder / name, daemon.pw_uid, daemon.pw_gid)
        lines = [
            Path(__file__).with_name("condor_config").read_text(),
            *(f"{key} = {value}" for key, value in own.items()),
            *(line for machine in self.machines for line in machine.configuration()),
            *(f"{key} = {value}" for key, value in self.settings.items()),
        ]
        self.config.write_text("\n".join(lines) + "\n")

    def command(self):
        return ["env", f"CONDOR_CONFIG={self.config}", HTCONDOR / "bin/condor_master", "-f"]

    def is_ready(self):
        try:
            slots = self.run("condor_status", "-af", "Name").split()
            if "SCHEDD" in self.daemons:
                self.run("condor_q")
        except RuntimeError:
            return False
        return len(slots) >= sum(1 if machine.partitionable else machine.cores for machine in self.machines)
