"""The tables `[security]` and `[tokens]`: who gets in."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from gateway.settings.table import Positive, Table
from infoprovider.model.site import Site
from infoprovider.settings import Seconds

_GRID_SECURITY = Path("/etc/grid-security")


class SecuritySettings(Table, frozen=True):
    """The table `[security]`."""

    host_cert: Path = _GRID_SECURITY / "hostcert.pem"
    host_key: Path = _GRID_SECURITY / "hostkey.pem"
    ca_dir: Path = _GRID_SECURITY / "certificates"
    grid_mapfile: Path = _GRID_SECURITY / "grid-mapfile"
    voms_dir: Path = _GRID_SECURITY / "vomsdir"
    # These three have no default, so that files left by other software let nobody in.
    voms_mapfile: Path | None = None
    voms_mapfile_default: Path | None = None
    """A second voms-mapfile, whose lines come after those of the first."""
    gridmapdir: Path | None = None
    ban_file: Path | None = None
    voms_ban_file: Path | None = None
    """A second ban file, for a site that keeps FQANs apart from subjects. Either file may have any kind of line."""
    min_uid: Positive = 1000
    local_addresses: tuple[str, ...] = ()
    """Loopback and link-local addresses or networks that any caller's URLs may name."""
    signing_policies: dict[str, tuple[str, ...]] = {}
    """For an authority with no policy file: the subjects that it may sign, by the authority's own name."""

    @property
    def voms_mapfiles(self) -> list[Path]:
        return [path for path in (self.voms_mapfile, self.voms_mapfile_default) if path]

    @property
    def ban_files(self) -> list[Path]:
        return [path for path in (self.ban_file, self.voms_ban_file) if path]

    def check(self) -> None:
        """Raise ValueError for a setting that cannot work."""
        for network in self.local_addresses:
            try:
                ipaddress.ip_network(network, strict=False)
            except ValueError:
                raise ValueError(f"security.local_addresses: {network!r} is not an IP address or network") from None


class IssuerSettings(Table, frozen=True):
    """One of `[[tokens.issuers]]`."""

    url: str
    keys_file: Path | None = None
    """A JWK set. Without one, the issuer is asked for its keys."""
    audiences: tuple[str, ...] = ()
    """If there are any, they replace `tokens.audiences` for this issuer."""
    vo: str | None = None
    subjects: dict[str, str] = {}
    groups: dict[str, str] = {}
    account: str | None = None
    """For a token that neither `subjects` nor `groups` maps."""
    groups_alone: Literal["never", "this_site", "any_audience"] = "this_site"
    """For which audience a token with no capability may use jobs, if `groups` names one of its groups."""

    @property
    def accounts(self) -> set[str]:
        """Every account and pool that this issuer's tokens can map to."""
        return {*self.subjects.values(), *self.groups.values(), *filter(None, [self.account])}


class TokenSettings(Table, frozen=True):
    """The table `[tokens]`."""

    issuers: tuple[IssuerSettings, ...] = ()
    audiences: Annotated[tuple[str, ...], Meta(min_length=1)] = ()
    """Once loaded, by default: the gateway's URL, and its HOST:PORT."""
    refresh_seconds: Seconds = 3600


def completed_tokens(tokens: TokenSettings, site: Site) -> TokenSettings:
    """Check the issuers, and fill in the default audiences. Raises ValueError."""
    urls = [issuer.url for issuer in tokens.issuers]
    for issuer in tokens.issuers:
        # A comma would make ISSUER,SUBJECT ambiguous.
        if not re.fullmatch(r"https://[^\s,]+", issuer.url):
            raise ValueError(f"tokens.issuers: {issuer.url!r} is not an https URL")
        if urls.count(issuer.url) > 1:
            raise ValueError(f"tokens.issuers: {issuer.url} is listed twice")
        if not issuer.accounts:
            raise ValueError(f"tokens.issuers: {issuer.url} maps nobody; give it an account, subjects or groups")
    defaults = [site.url, site.url.removeprefix("https://")]
    if site.https_port == 443:
        defaults += [name.removesuffix(":443") for name in defaults]
    return replace(tokens, audiences=tokens.audiences or tuple(defaults))
