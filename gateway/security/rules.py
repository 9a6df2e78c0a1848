"""Everything that the access rules take from the settings and from the files that those name."""

import time
from contextlib import suppress
from dataclasses import dataclass

from gateway.config import Config, ConfigError
from gateway.security import fqans
from gateway.security.ban_orders import orders_path, read_orders
from gateway.security.bans import Ban, Bans, KnownNames, read_bans
from gateway.security.gridmap import read_gridmap, read_vomsmap
from gateway.security.mapping import Mapping, Match
from gateway.security.principal import Principal
from gateway.security.token_rules import mapping_problems
from gateway.security.trust import Identity, Trust
from gateway.security.voms import VomsDir, lsc_files
from gateway.settings.security import SecuritySettings
from jobmanagers.faults import Cause, JobError


@dataclass(frozen=True)
class Rules:
    """The trusted authorities and VOs, the bans and the mapping, as they were read at one moment."""

    trust: Trust
    voms: VomsDir
    mapping: Mapping
    known: KnownNames
    bans: Bans  # from the ban files
    orders: Bans  # from `gridgate admin ban`

    def principal(self, identity: Identity) -> Principal:
        """Return a certificate's holder with their verified attributes. Raises `JobError` for faulty attributes."""
        return Principal(identity.subject, identity.certificates, self.voms.attributes(identity).fqans)

    def ban(self, principal: Principal) -> tuple[str, Ban] | None:
        """Return why the principal is banned, and by which entry."""
        return self.orders.find(principal) or self.bans.find(principal)

    def check_bans(self, principal: Principal) -> None:
        if found := self.ban(principal):
            raise JobError(Cause.NOT_AUTHORISED, found[0])

    def authorise(self, principal: Principal) -> Match:
        """Return the rule that lets the principal in. Raises `JobError` if they are banned, or no rule matches."""
        self.check_bans(principal)
        match = self.mapping.match(principal)
        if match is None:
            raise JobError(Cause.NOT_AUTHORISED, self.mapping.why_unmatched(principal))
        return match

    def warnings(self) -> list[str]:
        """Return a log message for each problem in these files."""
        authorities, now = self.trust.authorities, time.time()
        findings = [f"{text}; {remedy}" for text, remedy in (*authorities.problems(), *authorities.warnings())]
        list_problems = [authority.revocation_problem(now) for authority in authorities.installed.values()]
        bad_lines = *self.mapping.gridmap.problems, *self.mapping.vomsmap.problems, *self.voms.problems
        return [*bad_lines, *findings, *filter(None, list_problems)]

    def can_apply(self, ban: Ban) -> bool:
        """Return whether a ban names someone who could get in, or an authority. If not, it may be mistyped."""
        if fqans.is_pattern(ban.name):
            return self.voms.knows(ban.name)
        return ban.is_known or bool(self.mapping.vomsmap.lines)


def read_rules(config: Config) -> Rules:
    """Read all the files. Raises OSError, or `ConfigError` for a mapping of tokens that can never apply."""
    settings = config.security
    for issuer in config.tokens.issuers:
        if problems := "; ".join(mapping_problems(issuer, settings)):
            raise ConfigError(f"tokens.issuers: {issuer.url}: {problems}")
    mapping = read_mapping(config)
    trust = Trust(settings.ca_dir, settings.signing_policies, mapping.gridmap.identity_of)
    voms = read_vomsdir(config, trust)
    authorities = [authority.name for authority in trust.authorities.installed.values()]
    known = KnownNames(mapping.gridmap, authorities, mapping.issuers)
    bans = Bans(ban for path in settings.ban_files for ban in read_bans(path, known))
    orders = Bans(Ban(order.name, "gridgate admin ban") for order in read_orders(config))
    return Rules(trust, voms, mapping, known, bans, orders)


def read_mapping(config: Config) -> Mapping:
    """Read the grid-mapfile and the voms-mapfiles. Raises OSError."""
    settings = config.security
    # Some sites keep subjects and FQANs in one file.
    gridmap = read_gridmap(
        settings.grid_mapfile,
        has_pools=settings.gridmapdir is not None,
        has_fqans=settings.grid_mapfile in settings.voms_mapfiles,
    )
    return Mapping(gridmap, read_vomsmap(settings.voms_mapfiles, settings.grid_mapfile), config.tokens.issuers)


def read_vomsdir(config: Config, trust: Trust) -> VomsDir:
    """Read the vomsdir. Raises OSError."""
    settings = config.security
    # A site with no VOs need not have the default folder. Otherwise its absence would switch off the bans of FQANs.
    if settings.voms_mapfiles or settings.voms_dir != SecuritySettings().voms_dir:
        settings.voms_dir.stat()
    return VomsDir(settings.voms_dir, trust, config.gateway.hostname)


def rules_version(config: Config) -> list[tuple[int, ...]]:
    """Return a value that changes whenever one of the files changes."""
    settings = config.security
    paths = [settings.grid_mapfile, *settings.voms_mapfiles, *settings.ban_files, orders_path(config)]
    paths += [settings.ca_dir, *settings.ca_dir.glob("*"), settings.voms_dir, *settings.voms_dir.glob("*")]
    with suppress(OSError):
        paths += lsc_files(settings.voms_dir)
    version: list[tuple[int, ...]] = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            version.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return version
