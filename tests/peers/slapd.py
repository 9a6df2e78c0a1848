"""A real LDAP server with Debian's GLUE schema, as a resource BDII runs one."""

import base64
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.lab import free_port, need, need_programs
from tests.lab.daemon import Daemon

SLAPD = Path("/usr/sbin/slapd")
SCHEMAS = [Path("/etc/ldap/schema", name) for name in ("core.schema", "GLUE20.schema")]
ROOT = b"dn: o=glue\nobjectClass: organization\no: glue\n\n"
RESOURCE_GROUP = b"dn: GLUE2GroupID=resource,o=glue\nobjectClass: GLUE2Group\nGLUE2GroupID: resource\n\n"


class Slapd(Daemon):
    def __init__(self):
        installed = all(path.exists() for path in [SLAPD, *SCHEMAS])
        need(installed, "needs slapd and glue-schema, which tests/run installs as root")
        need_programs("ldapadd", "ldapsearch")
        self.url = f"ldap://127.0.0.1:{free_port()}"

    def configure(self):
        lines = [*(f"include {schema}" for schema in SCHEMAS), "modulepath /usr/lib/ldap", "moduleload back_mdb"]
        lines += [
            "database mdb",
            "dbnosync",
            "suffix o=glue",
            "rootdn o=glue",
            "rootpw lab",
            f"directory {self.folder}",
        ]
        (self.folder / "slapd.conf").write_text("\n".join(lines) + "\n")

    def command(self):
        return [SLAPD, "-d", "none", "-f", self.folder / "slapd.conf", "-h", self.url]

    def is_ready(self):
        return self._client("ldapsearch", "-s", "base", "-b", "").returncode == 0

    def load(self, ldif, site=None):
        """Add a provider's entries. With `site`, they go under that site's domain, as in a site BDII."""
        entries = RESOURCE_GROUP + ldif
        if site:
            domain = f"GLUE2DomainID={site},o=glue"
            parent = f"dn: {domain}\nobjectClass: GLUE2Domain\nGLUE2DomainID: {site}\n\n"
            entries = parent.encode() + entries.replace(b"=resource,o=glue", f"=resource,{domain}".encode())
        added = self._client("ldapadd", "-D", "o=glue", "-w", "lab", input=ROOT + entries)
        assert added.returncode == 0, added.stderr

    def search(self, query):
        """Each entry as a list of values for each attribute, named without `GLUE2`."""
        output = self._client("ldapsearch", "-LLL", "-o", "ldif-wrap=no", "-b", "o=glue", query).stdout.decode()
        return [_entry(block) for block in output.split("\n\n") if block]

    def _client(self, program, *arguments, **options):
        command = [program, "-x", "-H", self.url, *arguments]
        return subprocess.run(command, capture_output=True, timeout=30, check=False, **options)


def _entry(block):
    entry = defaultdict(list)
    for line in block.splitlines():
        name, _, value = line.partition(": ")
        entry[name.removeprefix("GLUE2").rstrip(":")].append(base64.b64decode(value).decode() if ":" in name else value)
    return entry
