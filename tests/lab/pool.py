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
from tests.lab.needs import IS_ROOT, need, need_programs
from tests.lab.network import free_port

CURRENT = CACHE / "htcondor-forky"
"""HTCondor 25, or whatever Debian's testing has moved on to."""
OLD = CACHE / "htcondor-trixie"
"""HTCondor 23.9."""
WINE32 = CACHE / "wine32"
ACCEPT_SITES = {"ALLOW_DAEMON": "$(ALLOW_DAEMON) gridgate@site.example"}
"""What the manual tells the admin of a central collector to set."""
STOCK_TIMING = {
    "NEGOTIATOR_INTERVAL": 60,
    "NEGOTIATOR_CYCLE_DELAY": 20,
    "NEGOTIATOR_MIN_INTERVAL": 5,
    "SCHEDD_INTERVAL": 300,
    "SCHEDD_MIN_INTERVAL": 5,
    "UPDATE_INTERVAL": 300,
    "PERIODIC_EXPR_INTERVAL": 60,
    "MAX_PERIODIC_EXPR_INTERVAL": 1200,
    "STARTER_INITIAL_UPDATE_INTERVAL": 8,
    "STARTER_UPDATE_INTERVAL": 300,
    "SHADOW_QUEUE_UPDATE_INTERVAL": 900,
}
"""HTCondor's own values for the intervals that the lab shortens."""


class Pool(Daemon):
    """A pool with HTCondor's recommended security. Started by a user other than root, it runs all jobs as that user.

    `Pool()` is the mixed pool, `Pool([MACHINES["linux-a"]])` a small one, and `Pool([], daemons=["COLLECTOR"])` a lone
    collector. `settings` are further lines of its configuration. `second_collector` is a lone collector that the pool
    lists after its own. With `emulate`, Windows machines run their jobs under Wine, and Arm machines under QEMU.
    """

    stop_signal = signal.SIGQUIT  # HTCondor's fast shutdown

    def __init__(
        self,
        machines=None,
        daemons=("COLLECTOR", "NEGOTIATOR", "SCHEDD"),
        settings=None,
        *,
        release=CURRENT,
        second_collector=None,
        emulate=False,
    ):
        need((release / ".complete").exists(), f"needs HTCondor in {release}, which tests/run unpacks")
        if emulate:
            need_programs("wine", "qemu-aarch64", "cc")
            need((WINE32 / ".complete").exists(), "needs Wine's 32-bit DLLs, which tests/run unpacks as root")
        self.machines = list(MACHINES.values() if machines is None else machines)
        self.daemons = daemons
        self.settings = settings or {}
        self.release = release
        self.second_collector = second_collector
        self.emulate = emulate
        self.port = free_port()
        self.collector = f"127.0.0.1:{self.port}"

    @property
    def config(self):
        return self.folder / "condor_config"

    @property
    def environment(self):
        return os.environ | {"CONDOR_CONFIG": str(self.config), "PATH": f"{self.release}/bin:{os.environ['PATH']}"}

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
        # Debian's own unprivileged account stands in for "condor".
        account = pwd.getpwnam("daemon") if IS_ROOT else pwd.getpwuid(os.geteuid())
        self._make_folders(account)
        # The name that each release's package uses.
        security = "recommended_v9_0" if self.release == OLD else "recommended"
        parts = [
            Path(__file__).with_name("condor_config").read_text(),
            f"use security:{security}({account.pw_name})\n",
            _as_config(self._own_settings(account)),
        ]
        for machine in self.machines:
            config = self.folder / f"condor_config.{machine.name}"
            config.write_text(f"include : {self.config}\n{_as_config(machine.startd_settings())}")
            parts.append(_as_config(machine.master_settings(config)))
        self.config.write_text("".join([*parts, _as_config(self.settings)]))

    def _make_folders(self, account):
        for name in ["passwords", "tokens"]:
            (self.folder / name).mkdir()
        for name in ["log", "spool", "lock", "run", "execute", *(f"execute/{each.name}" for each in self.machines)]:
            (self.folder / name).mkdir()
            shutil.chown(self.folder / name, account.pw_uid, account.pw_gid)
        # These are copies, because other accounts may be unable to read the checkout.
        shutil.copy(Path(__file__).with_name("run-startd"), self.folder)
        if self.emulate:
            shutil.copy(Path(__file__).with_name("emulate"), self.folder)
            tools = shutil.copytree(Path(__file__).with_name("emulated"), self.folder / "emulated")
            subprocess.check_call(
                ["cc", "-shared", "-fPIC", "through-qemu.c", "-o", "through-qemu.so"], cwd=tools / "arm"
            )
            (self.folder / "wine").mkdir()
            (self.folder / "wine").chmod(0o1777)
            (self.folder / "wine32").symlink_to(WINE32)

    def _own_settings(self, account):
        settings = {
            "RELEASE_DIR": self.release / "usr",
            "LOCAL_DIR": self.folder,
            "COLLECTOR_HOST": self.collector,
            "SHARED_PORT_PORT": self.port,
            "DAEMON_LIST": " ".join(["MASTER", *self.daemons]),
        }
        if IS_ROOT:
            settings["CONDOR_IDS"] = f"{account.pw_uid}.{account.pw_gid}"
        if self.second_collector:
            settings["COLLECTOR_HOST"] = f"{self.collector}, {self.second_collector.collector}"
        if self.emulate:
            settings["USER_JOB_WRAPPER"] = self.folder / "emulate"
        return settings

    def command(self):
        return ["env", f"CONDOR_CONFIG={self.config}", self.release / "bin/condor_master", "-f"]

    def is_ready(self):
        try:
            slots = self.run("condor_status", "-af", "Name").split()
            if "SCHEDD" in self.daemons:
                self.run("condor_q")
        except RuntimeError:
            return False
        return len(slots) >= sum(1 if machine.partitionable else machine.cores for machine in self.machines)


class CentralCollector(Pool):
    """A lone collector that takes the ads of gateways."""

    def __init__(self):
        super().__init__([], ["COLLECTOR"], ACCEPT_SITES)


def _as_config(settings):
    return "".join(f"{key} = {value}\n" for key, value in settings.items())
