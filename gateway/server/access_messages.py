"""The commands on the admin socket that are about bans and leases."""

import msgspec


class _Command(msgspec.Struct, frozen=True, tag=True):
    """A command from `gridgate admin`. Its class's name is its tag in the JSON."""


class AddBan(_Command, frozen=True):
    """Ban a name as a ban file would have it, and stop its jobs."""

    name: str
    reason: str


class LiftBan(_Command, frozen=True):
    """Undo `AddBan`."""

    name: str


class ListBans(_Command, frozen=True):
    """List the bans of the ban files and of `AddBan`."""


class ListLeases(_Command, frozen=True):
    """List the leased accounts."""


class FreeLeases(_Command, frozen=True):
    """Free those of the accounts that have no jobs, and have not been used since a Unix time."""

    accounts: list[str]
    unused_since: float


AnyAccessCommand = AddBan | LiftBan | ListBans | ListLeases | FreeLeases
