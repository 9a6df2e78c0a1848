import pytest
from twisted.internet.defer import maybeDeferred

from gateway.config import Config
from gateway.security import access, leases
from gateway.security.accounts import Account
from gateway.security.principal import Principal
from gateway.settings.gateway import GatewaySettings
from gateway.settings.security import IssuerSettings, SecuritySettings, TokenSettings
from jobmanagers.faults import JobError
from tests.lab.access import Jobs, result
from tests.lab.pki import Holder
from tests.lab.voms import Vo


class VoSite:
    """The access rules of a site that knows the VO lab. Every account exists."""

    issuer = "https://issuer.example"

    def __init__(self, folder):
        self.folder, self.root, self.jobs = folder, Holder.root(), Jobs()
        self.ca_dir, self.gridmapdir = folder / "certificates", folder / "gridmapdir"
        self.ca_dir.mkdir()
        self.gridmapdir.mkdir()
        self.crl = self.root.install(self.ca_dir).with_suffix(".r0")
        self.vo = Vo(self.root)
        self.lsc = self.vo.install(folder / "vomsdir")
        self.ada, self.ben = self.root.person("O=Lab,CN=Ada"), self.root.person("O=Lab,CN=Ben")
        files = {name: folder / name for name in ("grid_mapfile", "voms_mapfile", "ban_file", "voms_ban_file")}
        for name, path in files.items():
            path.touch()
            setattr(self, name, path)
        self.voms_mapfile.write_text('"/lab/Role=pilot/*" pilot\n"/lab/*" member\n')
        self.settings = files | {"ca_dir": self.ca_dir, "voms_dir": folder / "vomsdir", "gridmapdir": self.gridmapdir}
        self.access = access.Access(self.config(), self.jobs)

    def config(self, **changes):
        settings = self.settings | changes
        issuers = (IssuerSettings(self.issuer, account=".lab"),) if settings["gridmapdir"] else ()
        gateway = GatewaySettings(hostname="ce.example", state_dir=self.folder)
        return Config(gateway, SecuritySettings(**settings), TokenSettings(issuers))

    def identify(self, holder):
        result(self.access.reload())
        return self.access.principal(self.access.trust.identify(holder.chain))

    def admit(self, holder):
        return result(self.access.admit(self.identify(holder)))

    def account(self, person, *fqans):
        return self.admit(self.vo.proxy(person, *fqans)).account.name

    def submit(self, holder):
        caller = self.admit(holder)
        self.jobs.append((Principal(caller.identity, caller.certificates, caller.fqans), caller.account.name))
        return caller.account.name

    def refusal(self, holder):
        with pytest.raises(JobError) as refused:
            self.admit(holder)
        return str(refused.value)


@pytest.fixture
def vo_site(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "deferToThread", maybeDeferred)
    monkeypatch.setattr(leases, "deferToThread", maybeDeferred)
    monkeypatch.setattr(access, "job_account", lambda name, _: Account(name, 2000, 2000, "/", {}))
    return VoSite(tmp_path)
