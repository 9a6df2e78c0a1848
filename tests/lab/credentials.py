"""Throwaway credentials, made by openssl and grid-proxy-init so that they owe nothing to the code under test."""

import getpass
import shutil
from functools import cached_property

from tests.lab.needs import IS_ROOT, need_accounts, need_programs, need_root
from tests.lab.user import User, openssl


class Authority:
    """A certificate authority for the subjects under `prefix`."""

    prefix = "/O=Lab"

    def __init__(self, folder, name):
        self.folder = folder
        self.subject = f"{self.prefix}/CN={name}"
        self.cert, self.key = self._make("ca", self.subject, "-addext", "keyUsage=critical,keyCertSign,cRLSign")

    def issue(self, name, *options):
        """Return the subject, certificate file and key file of a new end entity."""
        subject = f"{self.prefix}/CN={name}"
        signer = ["-CA", self.cert, "-CAkey", self.key]
        constraints = ["-addext", "basicConstraints=critical,CA:FALSE"]
        usage = ["-addext", "keyUsage=critical,digitalSignature,keyEncipherment"]
        return subject, *self._make(name.replace(" ", "-").lower(), subject, *signer, *constraints, *usage, *options)

    def install(self, ca_dir):
        """Have a hashed CA folder trust this authority."""
        ca_dir.mkdir(exist_ok=True)
        name = openssl("x509", "-in", self.cert, "-noout", "-hash")
        shutil.copy(self.cert, ca_dir / f"{name}.0")
        (ca_dir / f"{name}.signing_policy").write_text(
            f"access_id_CA X509 '{self.subject}'\n"
            "pos_rights globus CA:sign\n"
            f"cond_subjects globus '\"{self.prefix}/*\"'\n"
        )

    def _make(self, name, subject, *options):
        folder = self.folder / name
        folder.mkdir(parents=True)
        cert, key = folder / "cert.pem", folder / "key.pem"
        new_key = ["-newkey", "rsa:2048", "-nodes", "-keyout", key]
        openssl("req", "-x509", *new_key, "-days", "30", "-subj", subject, "-out", cert, *options)
        return cert, key


class Credentials:
    """A site's CA folder, host certificate and grid-mapfile, and the people who call on it."""

    def __init__(self, folder):
        need_programs("openssl", "grid-proxy-init")
        if IS_ROOT:
            need_accounts("gridalice", "gridbob")
        self.folder = folder
        self.ca_dir = folder / "certificates"
        self.authority = Authority(folder / "lab", "Lab CA")
        self.authority.install(self.ca_dir)
        self.host_subject, self.host_cert, self.host_key = self.authority.issue(
            "localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"
        )

        self._first_account = "gridalice" if IS_ROOT else getpass.getuser()
        # The whole map is written now, as servers may read it before these people are first asked for.
        accounts = dict.fromkeys(["Alice", "Carol"], self._first_account) | ({"Bob": "gridbob"} if IS_ROOT else {})
        self.grid_mapfile = folder / "grid-mapfile"
        self.grid_mapfile.write_text(
            "".join(f'"{self.authority.prefix}/CN=User {name}" {account}\n' for name, account in accounts.items())
        )

    def new_user(self, name, account=None):
        """Someone with a certificate of the site's CA and a proxy. The grid-mapfile is left as it is."""
        return self._user(self.authority, self.ca_dir, name, account)

    @cached_property
    def alice(self):
        return self.new_user("Alice", self._first_account)

    @cached_property
    def bob(self):
        """Mapped to another account than Alice."""
        need_root("a second account")
        return self.new_user("Bob", "gridbob")

    @cached_property
    def carol(self):
        """A second identity in Alice's account."""
        return self.new_user("Carol", self._first_account)

    @cached_property
    def unmapped(self):
        return self.new_user("Unmapped")

    @cached_property
    def untrusted(self):
        """Alice's very subject, signed by a CA that the site does not trust. This client trusts both CAs."""
        rogue = Authority(self.folder / "rogue", "Rogue CA")
        ca_dir = shutil.copytree(self.ca_dir, rogue.folder / "certificates")
        rogue.install(ca_dir)
        return self._user(rogue, ca_dir, "Alice", None)

    @staticmethod
    def _user(authority, ca_dir, name, account):
        subject, cert, key = authority.issue(f"User {name}")
        return User(subject, account, cert, key, proxy=cert, ca_dir=ca_dir).with_proxy()
