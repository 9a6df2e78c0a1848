"""Debian's XRootD, which serves root:// and WebDAV on one port, to Alice's proxy and to an issuer's tokens."""

import json
import shutil
import socket
import sqlite3
import time
from contextlib import closing

from tests.lab.daemon import Daemon
from tests.lab.issuer import SigningKey
from tests.lab.needs import need_programs, need_root
from tests.lab.network import free_port

ISSUER = "https://localhost/storage-issuer"


class XRootD(Daemon):
    """With `redirect_to`, another XRootD, it keeps no files and sends every client there."""

    def __init__(self, credentials, redirect_to=None):
        need_programs("xrootd", "xrdcp")
        need_root("a network with only loopback, as XRootD listens on every address")
        self.credentials = credentials
        self.redirect_to = redirect_to
        self.port = free_port()
        self.davs = f"davs://localhost:{self.port}/store"
        self.root = f"root://localhost:{self.port}//store"
        self._key = redirect_to._key if redirect_to else SigningKey()

    @property
    def store(self):
        return self.folder / "data/store"

    def token(self, scope="storage.read:/ storage.create:/ storage.modify:/"):
        claims = {"aud": "https://wlcg.cern.ch/jwt/v1/any", "nbf": int(time.time()) - 60, "jti": "1", "scope": scope}
        return self._key.token(ISSUER, **claims)

    def configure(self):
        folder, ca_dir = self.folder, self.credentials.ca_dir
        self.store.mkdir(parents=True)
        shutil.copy(self.credentials.host_cert, folder / "cert.pem")
        shutil.copy(self.credentials.host_key, folder / "key.pem")
        (folder / "grid-mapfile").write_text(f'"{self.credentials.alice.subject}" alice\n')
        (folder / "authdb").write_text("u alice /store a\n")
        (folder / "scitokens.cfg").write_text(f"[Issuer lab]\nissuer = {ISSUER}\nbase_path = /store\n")
        self._cache_issuer_keys()
        lines = [
            f"xrd.port {self.port}",
            f"xrd.protocol XrdHttp:{self.port} libXrdHttp.so",
            f"xrd.tls {folder}/cert.pem {folder}/key.pem",
            f"xrd.tlsca certdir {ca_dir}",
            f"all.adminpath {folder}",
            f"all.pidpath {folder}",
            "all.export /store",
            f"oss.localroot {folder}/data",
            "xrootd.seclib libXrdSec.so",
            f"sec.protocol gsi -certdir:{ca_dir} -cert:{folder}/cert.pem -key:{folder}/key.pem"
            f" -gridmap:{folder}/grid-mapfile",
            "sec.protocol ztn",
            "ofs.authorize",
            f"ofs.authlib ++ libXrdAccSciTokens.so config={folder}/scitokens.cfg",
            f"acc.authdb {folder}/authdb",
            f"http.gridmap {folder}/grid-mapfile",
            "http.header2cgi Authorization authz",
        ]
        if self.redirect_to:
            lines += [f"xrootd.redirect localhost:{self.redirect_to.port} /store", "http.desthttps yes"]
        (folder / "xrootd.cfg").write_text("\n".join(lines) + "\n")
        for path in (folder, *folder.rglob("*")):
            shutil.chown(path, "xrootd", "xrootd")

    def _cache_issuer_keys(self):
        """This release of the SciTokens library trusts only the system's CAs, so it could not fetch the keys."""
        (self.folder / "scitokens").mkdir()
        tomorrow = int(time.time()) + 86400
        jwks = {"keys": [self._key.jwk | {"alg": self._key.algorithm}]}
        keys = json.dumps({"jwks": jwks, "expires": tomorrow, "next_update": tomorrow})
        with closing(sqlite3.connect(self.folder / "scitokens/scitokens_cpp.sqllite")) as cache, cache:
            cache.execute("CREATE TABLE keycache (issuer text UNIQUE PRIMARY KEY NOT NULL, keys text NOT NULL)")
            cache.execute("INSERT INTO keycache VALUES (?, ?)", (ISSUER, keys))

    def command(self):
        return ["env", f"XDG_CACHE_HOME={self.folder}", "xrootd", "-R", "xrootd", "-c", self.folder / "xrootd.cfg"]

    def is_ready(self):
        with socket.socket() as probe:
            return "initialization completed" in self.log() and probe.connect_ex(("127.0.0.1", self.port)) == 0
