"""A real LDAP server with Debian's GLUE schema, as a resource BDII runs one."""

import base64
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.lab import free_port, need, need_programs
from tests.lab.daemon import Daemon

SLAPD = Path("/usr/sbin/slapd")
SCHEMAS = [Path("/etc/ldap/schema", name) for name in ("core.schema", "GLUE20.schema")]
BDII_ENTRIES = b"""dn: o=glue
objectClass: organization
o: glue

dn: GLUE2GroupID=resource,o=glue
objectClass: GLUE2Group
GLUE2GroupID: resource

"""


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

    def load(self, ldif):
        added = self._client("ldapadd", "-D", "o=glue", "-w", "lab", input=BDII_ENTRIES + ldif)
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
