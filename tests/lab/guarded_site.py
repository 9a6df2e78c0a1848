"""A gateway with access rules of its own, which a test may change while it runs."""

import shutil
from contextlib import contextmanager

from tests.lab.gateway import Gateway
from tests.lab.gram_wire import GramWire
from tests.lab.pki import Holder
from tests.lab.waiting import wait_until


class GuardedSite(Gateway):
    """It lets in the lab's usual people, and trusts `root` too, whose certificates a test makes as it likes."""

    def __init__(self, credentials, settings=None, pool=None):
        super().__init__(credentials, pool, settings)
        self.root = Holder.root()

    def configure(self):
        self.ca_dir = shutil.copytree(self.credentials.ca_dir, self.folder / "certificates")
        self._crl = self.root.install(self.ca_dir).with_suffix(".r0")
        self.publish_crl(self.root.crl())
        self.host_cert, self.host_key = self.folder / "hostcert.pem", self.folder / "hostkey.pem"
        self.restore_host_credential()
        self.ban_file = self.folder / "bans"
        self.ban_file.touch()
        self.mapfile = shutil.copy(self.credentials.grid_mapfile, self.folder / "grid-mapfile")
        for subject in ("/O=Lab/CN=Ada", "/O=Else/CN=Ada", "/O=Lab/CN=Mallory", r"/O=Lab/CN=\xC3\x89mile/E=e@lab.fr"):
            self.map(subject)
        self.map("/O=Lab/CN=Both", f"{self.credentials.alice.account},gridbob")
        for account in ("root", "daemon", "nobody", "gridgate", "missing"):
            self.map(f"/O=Lab/CN=As {account}", account)
        self.settings["security"] = self.settings.get("security", {}) | {
            "host_cert": self.host_cert,
            "host_key": self.host_key,
            "ca_dir": self.ca_dir,
            "grid_mapfile": self.mapfile,
            "ban_file": self.ban_file,
        }
        super().configure()

    def map(self, subject, accounts=None):
        with self.mapfile.open("a") as mapfile:
            print(f'"{subject}" {accounts or self.credentials.alice.account}', file=mapfile)

    def publish_crl(self, pem):
        """As fetch-crl does it: written beside the old one, then renamed."""
        new = self._crl.with_suffix(".new")
        new.write_bytes(pem)
        new.rename(self._crl)

    def restore_host_credential(self):
        shutil.copy(self.credentials.host_cert, self.host_cert)
        shutil.copy(self.credentials.host_key, self.host_key)

    def user(self, holder):
        return holder.as_user(self.folder, self.ca_dir)

    def wire(self, holder):
        return GramWire(self.user(holder), self)

    @contextmanager
    def logging(self, words):
        """The block must put these words in the log, and no traceback."""
        start = len(self.log())
        yield
        wait_until(lambda: words in self.log()[start:], f"{words!r} in the log", timeout=20)
        assert "Traceback" not in self.log()[start:]
