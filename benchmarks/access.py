"""What VOMS attributes add to a request, and `gridgate check` at a site with many accounts."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.figures import Figure
from gateway.config import load
from gateway.security.rules import read_rules
from tests.lab import GRIDGATE, Credentials, Gateway, shared_folder, succeeded
from tests.lab.guarded_site import GuardedSite
from tests.lab.rest import Rest
from tests.lab.voms import Vo

REQUESTS, NEW_PROXIES, ACCOUNTS, FIRST_UID = 1000, 100, 500, 70_000
FQANS = "/lab/Role=pilot/Capability=NULL", "/lab/Role=NULL/Capability=NULL"


class VomsSite(GuardedSite):
    """Its voms-mapfile has 100 lines, of which the last matches, and its ban file has 20 FQANs."""

    def configure(self):
        self.vo = Vo(self.root)
        self.vo.install(self.folder / "vomsdir")
        patterns = [*(f"/vo{number}/*" for number in range(99)), "/lab/*"]
        (self.folder / "voms-mapfile").write_text("".join(f'"{pattern}" gridalice\n' for pattern in patterns))
        self.settings["security"] = {"voms_dir": "vomsdir", "voms_mapfile": "voms-mapfile"}
        super().configure()
        self.ban_file.write_text("".join(f'"/lab/Role=old{number}/*"\n' for number in range(20)))


def milliseconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return 1000 * (time.perf_counter() - start)


def added_to_a_request(site):
    """Two callers take turns on open connections: one from the grid-mapfile with a plain proxy, and one of the VO."""
    plain, member = site.root.person("O=Lab,CN=Ada").proxy(), site.vo.proxy(site.root.person("O=Lab,CN=Vi"), *FQANS)
    with Rest(site, site.user(plain)) as first, Rest(site, site.user(member)) as second:
        turns = [
            [milliseconds(lambda rest: rest.get("/api/jobs").expect(200), rest) for rest in (first, second)]
            for _ in range(REQUESTS)
        ]
    without, with_voms = map(statistics.median, zip(*turns, strict=True))
    return with_voms - without


def authorising(site):
    """The server's work for a verified chain, in this process: on the first sight of its attributes, and later."""
    rules = read_rules(load(site.config))
    proxies = [site.vo.proxy(site.root.person(f"O=Lab,CN=Vi {number}"), *FQANS) for number in range(NEW_PROXIES)]
    identities = [rules.trust.identify(proxy.chain) for proxy in proxies]

    def authorise(identity):
        assert rules.authorise(rules.principal(identity)).vo == "lab"

    return [statistics.median(milliseconds(authorise, identity) for identity in identities) for _ in range(2)]


def check_seconds(credentials, folder, as_pool):
    """The accounts exist only for that one command, which gets its own /etc/passwd in a mount namespace."""
    folder.mkdir()
    (folder / "gridmapdir").mkdir()
    shutil.chown(folder / "gridmapdir", "gridgate")
    passwd, lines = Path("/etc/passwd").read_text(), ""
    for uid in range(FIRST_UID, FIRST_UID + ACCOUNTS):
        name, home = f"bench{uid}", folder / str(uid)
        home.mkdir()
        os.chown(home, uid, 100)
        (folder / "gridmapdir" / name).touch()
        shutil.chown(folder / "gridmapdir" / name, "gridgate")
        passwd += f"{name}:x:{uid}:100::{home}:/bin/sh\n"
        lines += f'"/O=Lab/CN=User {uid}" {".bench" if as_pool else name}\n'
    (folder / "passwd").write_text(passwd)
    (folder / "grid-mapfile").write_text(lines)
    site = Gateway(credentials, None, {"security": {"grid_mapfile": "grid-mapfile", "gridmapdir": "gridmapdir"}})
    site.folder = folder
    site.configure()
    script = 'mount --bind "$1" /etc/passwd && exec "$2" check --config "$3"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", folder / "passwd", GRIDGATE, site.config]
    start = time.perf_counter()
    report = succeeded(subprocess.run(command, capture_output=True, text=True)).stdout
    assert f"Mappings: {ACCOUNTS} in" in report
    return time.perf_counter() - start


def figures(runs, _wanted):
    with shared_folder("bench") as folder:
        credentials = Credentials(folder)
        with VomsSite(credentials) as site:
            added = [added_to_a_request(site) for _ in range(runs)]
            first, later = zip(*(authorising(site) for _ in range(runs)), strict=True)
        yield Figure("VOMS attributes add to a request (ms)", added, goal=0.3)
        yield Figure("Verifying and mapping attributes, the first time (ms)", first)
        yield Figure("The same attributes again (ms)", later, goal=0.3)
        for kind, as_pool in (("mapped", False), ("pool", True)):
            samples = [check_seconds(credentials, folder / f"{kind}{run}", as_pool) for run in range(runs)]
            yield Figure(f"gridgate check, {ACCOUNTS} {kind} accounts (s)", samples, goal=2)
