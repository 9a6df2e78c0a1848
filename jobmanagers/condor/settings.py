"""The `[condor]` table of gridgate.toml."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from infoprovider.model.site import TargetOverrides
from infoprovider.model.source import DEFAULT_SCHEDD
from infoprovider.settings import Name, Seconds


class ScheddSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table `[condor.schedds.NAME]`."""

    address_file: Path | None = None
    """Its SCHEDD_ADDRESS_FILE. The default schedd has none here."""
    draining: bool = False


class CondorSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    config: Path | None = None
    """Default: as HTCondor finds it. Once the configuration is loaded, None means that there is no pool."""
    default_opsys: tuple[str, ...] = ()
    default_arch: tuple[str, ...] = ()
    default_filesystem_domain: str | None = None
    """`*` means any domain."""
    always_transfer: bool = False
    """True if machines that have the head node's FILESYSTEM_DOMAIN cannot really see its accounts' files."""
    requirements: str = ""
    """A clause that every job gets, and no request can remove."""
    allow_submit: tuple[str, ...] = ()
    """Further submit commands and `+Attributes` that `condorsubmit` may set."""
    accounting_groups: dict[str, tuple[str, ...]] = {}
    """For each of HTCondor's accounting groups, the accounts and identities that may name it."""
    refuse_impossible: bool = True
    """False for a pool that grows on demand."""
    away_seconds: Annotated[float, Meta(ge=0)] = 3600
    """How long machines that have left the pool are still expected back."""
    scarce_wait_seconds: Annotated[float, Meta(ge=0)] = 60
    """How long a job waits for an ordinary machine before it may take a scarce one."""
    keep_claims: bool = True
    """Whether a small job's machine waits a few seconds for its account's next job."""
    held_seconds: Seconds = 600
    """How long a job that HTCondor has put on hold waits for a release before it fails."""
    timeout_seconds: Seconds = 60
    reconcile_seconds: Seconds = 60
    schedds: dict[Name, ScheddSettings] = {}

    @property
    def address_files(self) -> dict[str, str]:
        """Each schedd's address file, by its name. The default one comes first, with ""."""
        return {DEFAULT_SCHEDD: ""} | {name: str(each.address_file or "") for name, each in self.schedds.items()}

    @property
    def overrides(self) -> TargetOverrides:
        anywhere = self.default_filesystem_domain == "*"
        return TargetOverrides(
            self.default_opsys, self.default_arch, self.default_filesystem_domain, anywhere, self.requirements
        )
