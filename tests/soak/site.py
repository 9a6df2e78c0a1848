"""A site with every job manager and four accounts, whose disk, homes and clock can be made to fail."""

import shutil
import struct
from contextlib import ExitStack
from pathlib import Path

from tests.lab import MACHINES, Pool, shared_folder
from tests.lab.daemon import Daemon
from tests.lab.file_server import FileServer
from tests.lab.folders import small_disk
from tests.lab.issuer import Issuer
from tests.lab.needs import need, need_accounts, need_programs
from tests.lab.preloaded import PreloadedGateway
from tests.lab.rest import Rest
from tests.lab.slurm import NODES, QUICK, Slurm

ACCOUNTS = "gridalice", "gridbob", "gridvo499", "gridvo500"  # The first two come with proxies, the others with tokens.
REMOTE_ACCOUNTS = "gridbob", "gridvo500"  # Their homes are on the file server.
OPEN_FILES = 1024
TIMEOUT_SECONDS = 8  # Short, so that the longer faults outlast it.


class HomeServer(Daemon):
    """Serves `homes` through FUSE. While its process is stopped, every call on them hangs, as with NFS."""

    def configure(self):
        self.homes = self.folder / "homes"
        self.homes.mkdir()
        (self.folder / "disk").mkdir()

    def command(self):
        return ["bindfs", "-f", "--enable-lock-forwarding", "--multithreaded", self.folder / "disk", self.homes]

    def is_ready(self):
        return self.homes.is_mount()


class SoakedGateway(PreloadedGateway):
    source = Path(__file__).with_name("clock.c")

    def configure(self):
        super().configure()
        (self.folder / "clock").write_bytes(struct.pack("l", 0))

    def command(self):
        watchdog = f"WATCHDOG_USEC={TIMEOUT_SECONDS * 10**6}"
        return ["env", watchdog, "prlimit", f"--nofile={OPEN_FILES}", *super().command()]

    def set_clock(self, seconds_ahead):
        with (self.folder / "clock").open("r+b") as clock:
            clock.write(struct.pack("l", seconds_ahead))


class Site:
    """A context manager. `gateway_keys` are more keys of [gateway]."""

    def __init__(self, credentials, **gateway_keys):
        need_accounts(*ACCOUNTS)
        need_programs("bindfs", "gcc")
        need(Path("/dev/fuse").exists(), "needs FUSE, for homes that hang")
        self.credentials, self._gateway_keys = credentials, gateway_keys

    def __enter__(self):
        with ExitStack() as cleanup:
            start = cleanup.enter_context
            self.folder = start(shared_folder("soak"))
            self.disk, self.home_server = start(small_disk(self.folder / "disk", mib=512)), start(HomeServer())
            self.homes = {account: self._make_home(account) for account in ACCOUNTS}
            self.storage, self.issuer = start(FileServer()), start(Issuer(self.credentials))
            self.pool = start(Pool([MACHINES["linux-a"], MACHINES["mac"]]))
            self.slurm = start(Slurm([NODES["a1"]], QUICK | {"MinJobAge": 10}))
            self.gateway = start(SoakedGateway(self.credentials, self.pool, self._settings()))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    @property
    def state_dir(self):
        return self.disk / "state"

    def user(self, account):
        """The account's user with a proxy, or None."""
        return {"gridalice": self.credentials.alice, "gridbob": self.credentials.bob}.get(account)

    def rest(self, account):
        if user := self.user(account):
            return Rest(self.gateway, user)
        return Rest(self.gateway, token=self.issuer.token(sub=account))

    def _make_home(self, account):
        home = self.folder / account
        if account in REMOTE_ACCOUNTS:
            (self.home_server.homes / account).mkdir()
            home.symlink_to(self.home_server.homes / account)
        else:
            home.mkdir()
        shutil.chown(home, account)
        return home

    def _settings(self):
        places = {"state_dir": self.state_dir, "spool_dir": f"{self.folder}/{{account}}/spool"}
        return self.slurm.gateway_settings(timeout_seconds=TIMEOUT_SECONDS) | {
            "condor": {"timeout_seconds": TIMEOUT_SECONDS},
            "limits": {"request_seconds": TIMEOUT_SECONDS},
            "gateway": places | self._gateway_keys,
            "queues": {"fork": {"users": list(ACCOUNTS)}},
            "tokens": self.issuer.settings(subjects={account: account for account in ACCOUNTS}),
        }
