"""Follows the first page of docs/admin.md, with its paths, names and ports swapped for the lab's."""

import re
import shlex
import shutil
import subprocess
from configparser import ConfigParser
from pathlib import Path

from tests.lab import GRIDGATE, Gateway, need_root, succeeded

GUIDE = Path(__file__).parents[2] / "docs/admin.md"


class SiteOfTheGuide(Gateway):
    """/etc/grid-security and the ports are the machine's own, so the lab's are added to the guide's settings."""

    def configure(self):
        _install, settings, mapping, check, start, self.trial = re.findall(
            r"```sh\n(.*?)```", GUIDE.read_text().partition("## Day to day")[0], re.DOTALL
        )
        (self.folder / "etc/systemd/system").mkdir(parents=True)
        security = self.folder / "etc/grid-security"
        shutil.copytree(self.credentials.ca_dir, security / "certificates")
        shutil.copy(self.credentials.host_cert, security / "hostcert.pem")
        shutil.copy(self.credentials.host_key, security / "hostkey.pem")
        own = (
            f"gram_port = {self.gram_port}\nhttps_port = {self.https_port}\n[security]\n"
            'host_cert = "/etc/grid-security/hostcert.pem"\nhost_key = "/etc/grid-security/hostkey.pem"\n'
            'ca_dir = "/etc/grid-security/certificates"\ngrid_mapfile = "/etc/grid-security/grid-mapfile"\n'
        )
        script = settings.replace("\nEND\n", f"\n{own}END\n") + mapping + check + start.partition("systemctl")[0]
        self.said = succeeded(self.shell(script, self.pool.environment)).stdout

    def command(self):
        unit = ConfigParser()
        unit.read(self.folder / "etc/systemd/system/gridgate.service")
        return ["env", f"CONDOR_CONFIG={self.pool.config}", *shlex.split(unit["Service"]["ExecStart"])]

    def shell(self, script, environment):
        alice = self.credentials.alice
        swaps = {
            "/opt/gridgate/bin": GRIDGATE.parent,
            "/etc/": f"{self.folder}/etc/",
            "/var/": f"{self.folder}/var/",
            "ce.example.org/": f"localhost:{self.gram_port}/",
            "ce.example.org": "localhost",
            "0.0.0.0": "127.0.0.1",
            '"/O=Example/CN=Ada Lovelace" ada': f'"{alice.subject}" {alice.account}',
        }
        script = re.sub("|".join(map(re.escape, swaps)), lambda found: str(swaps[found[0]]), script)
        return subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)


def test_the_guide_puts_a_pool_on_the_grid(start, credentials, alice, pool):
    need_root("a site")
    site = start(SiteOfTheGuide(credentials, pool))
    assert "a plain request matches 2 machines" in site.said
    assert succeeded(site.shell(site.trial, alice.environment)).stdout == f"{alice.account}\n"
