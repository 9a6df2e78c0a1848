"""Follows the first section of docs/admin.md, with its paths, names and ports swapped for the lab's."""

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
        _install, settings, mapping, start, self.trial = re.findall(
            r"```sh\n(.*?)```", GUIDE.read_text().partition("## Day to day")[0], re.DOTALL
        )
        security = self.folder / "etc/grid-security"
        shutil.copytree(self.credentials.ca_dir, security / "certificates")
        shutil.copy(self.credentials.host_cert, security / "hostcert.pem")
        shutil.copy(self.credentials.host_key, security / "hostkey.pem")
        succeeded(self.shell(settings.replace("gridgate init", "gridgate init /etc/gridgate"), self.pool.environment))
        # The lines that show these defaults become settings.
        text = re.sub(
            r"# (listen|gram_port|https_port|host_cert|host_key|ca_dir|grid_mapfile)", r"\1", self.config.read_text()
        )
        self.config.write_text(self.swapped(text))
        check, self.enable = start.splitlines()
        self.said = succeeded(
            self.shell(f"{mapping}{check} --config /etc/gridgate/gridgate.toml", self.pool.environment)
        ).stdout

    @property
    def config(self):
        return self.folder / "etc/gridgate/gridgate.toml"

    def command(self):
        unit = ConfigParser(interpolation=None)
        unit.read(self.swapped(self.enable).removeprefix("systemctl enable --now "))
        return ["env", f"CONDOR_CONFIG={self.pool.config}", *shlex.split(unit["Service"]["ExecStart"])]

    def shell(self, script, environment):
        script = f"PATH={GRIDGATE.parent}:$PATH\n{self.swapped(script)}"
        return subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)

    def swapped(self, text):
        alice = self.credentials.alice
        swaps = {
            "= 2119": f"= {self.gram_port}",
            "= 8443": f"= {self.https_port}",
            "/etc/": f"{self.folder}/etc/",
            "/var/": f"{self.folder}/var/",
            "ce.example.org:8443": f"localhost:{self.https_port}",
            "ce.example.org/": f"localhost:{self.gram_port}/",
            "ce.example.org": "localhost",
            "0.0.0.0": "127.0.0.1",
            '"/O=Example/CN=Ada Lovelace" ada': f'"{alice.subject}" {alice.account}',
        }
        return re.sub("|".join(map(re.escape, swaps)), lambda found: swaps[found[0]], text)


def test_the_guide_puts_a_pool_on_the_grid(start, credentials, alice, pool):
    need_root("a site")
    site = start(SiteOfTheGuide(credentials, pool))
    assert sorted(path.name for path in site.config.parent.iterdir()) == ["gridgate.service", "gridgate.toml"]
    assert "a plain request matches 2 machines" in site.said
    assert succeeded(site.shell(site.trial, alice.environment)).stdout == f"{alice.account}\n" * 2
