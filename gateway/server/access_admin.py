"""Carries out the admin's commands about bans and leases."""

import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from twisted.internet.threads import deferToThread

from gateway.security import fqans, gridmapdir
from gateway.security.access import Access
from gateway.security.ban_orders import BanOrder, read_orders, write_orders
from gateway.security.bans import Ban, Bans, check_spelling, is_same, parse_typed_name
from gateway.security.principal import Principal
from gateway.server import access_messages
from gateway.server.accounting.identities import traced_identities
from gateway.server.accounting.search import find_traces
from gateway.server.admin_messages import Extent, JobFilter
from gateway.server.audit import audit
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Reader
from gateway.server.jobs.store import JobStore
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError

_STOP_SECONDS = 20  # how long a ban waits for the jobs to end
_RECENT_SECONDS = 7 * 86400

Rows = list[dict[str, Any]]


class AccessAdmin:
    """The handlers of `access_messages`. They raise `JobError`, OSError or ValueError."""

    def __init__(self, access: Access, store: JobStore, job_control: JobControl, reader: Reader) -> None:
        self._reader = reader
        self._access = access
        self._store = store
        self._job_control = job_control
        self._editing = Lock()

    async def run(self, command: access_messages.AnyAccessCommand) -> Rows:
        """Carry out a command, and return the rows of its reply."""
        match command:
            case access_messages.AddBan(name, reason):
                return [await self._ban(parse_typed_name(name), reason)]
            case access_messages.LiftBan(name):
                return [await self._lift(parse_typed_name(name))]
            case access_messages.ListBans():
                return await self._bans()
            case access_messages.ListLeases():
                return list(map(asdict, await self._access.leases.current(self._gridmapdir())))
            case access_messages.FreeLeases(accounts, unused_since):
                freed = await self._access.leases.free(self._gridmapdir(), accounts, unused_since)
                for lease in freed:
                    audit("lease.freed", account=lease.account, identity=lease.holder)
                return [{"account": lease.account} for lease in freed]

    async def _ban(self, name: str, reason: str) -> dict[str, Any]:
        ban = Ban(name, "", is_known=self._access.rules.known.check([name]))
        this_ban = Bans([ban])
        people, accounts = await self._people()
        is_seen = await deferToThread(lambda: any(this_ban.find(Principal(person)) for person in people))
        if not (is_seen or ban.is_known):
            await deferToThread(check_spelling, name, people, accounts)
        jobs = [job for job in self._store.live.values() if not job.has_ended and this_ban.find(job.principal)]
        async with self._editing:
            orders = await deferToThread(read_orders, self._access.config)
            if not any(is_same(order.name, name) for order in orders):
                audit("ban.added", identity=name, reason=reason)
                orders.append(BanOrder(name, time.time(), reason))
            await self._apply(orders)
        deadline = time.monotonic() + _STOP_SECONDS
        for owner in {job.owner for job in jobs}:
            job_ids = [job.id for job in jobs if job.owner == owner]
            await self._job_control.await_ends(owner, job_ids, max(0, deadline - time.monotonic()), any_one=False)
        left = [job.id for job in jobs if (latest := self._store.live.get(job.id)) and not latest.has_ended]
        can_apply = bool(jobs) or is_seen or await self._is_in_use(ban)
        return {"name": name, "stopped": len(jobs) - len(left), "stopping": len(left), "can_apply": can_apply}

    async def _people(self) -> tuple[set[str], set[str]]:
        """Return the identities that have jobs, traces, leases or rules of their own, and all accounts."""
        mapping, live = self._access.rules.mapping, list(self._store.live.values())
        people = {*mapping.gridmap.accounts, *(job.owner for job in live), *await self._reader.run(traced_identities)}
        people |= {f"{url},{subject}" for url, issuer in mapping.issuers.items() for subject in issuer.subjects}
        accounts = set(mapping.accounts)
        if folder := self._access.config.security.gridmapdir:
            # A gridmapdir that cannot be read must not prevent a ban.
            with suppress(OSError):
                for account in await deferToThread(gridmapdir.read_accounts, folder):
                    people.update(map(gridmapdir.holder_of, account.leases))
                    accounts.add(account.name)
        return people, accounts

    async def _is_in_use(self, ban: Ban) -> bool:
        """Return whether a ban names an authority, a token issuer, or an FQAN of the rules or of a recent job."""
        rules = self._access.rules
        if not fqans.is_pattern(ban.name):
            return rules.known.is_issuer(ban.name)
        if any(line.pattern == ban.name for line in rules.mapping.vomsmap.lines):
            return True
        recent = JobFilter(fqan=ban.name, since=time.time() - _RECENT_SECONDS)
        return rules.voms.knows(ban.name) and bool(
            await self._reader.run(lambda store: find_traces(store, recent, Extent.TRACED, [], 1))
        )

    async def _lift(self, name: str) -> dict[str, Any]:
        sources = [ban.source for ban in self._access.rules.bans.entries if is_same(ban.name, name)]
        async with self._editing:
            orders = await deferToThread(read_orders, self._access.config)
            others = [order for order in orders if not is_same(order.name, name)]
            if others == orders:
                advice = f"remove it from {sources[0]}" if sources else "`gridgate admin ban` lists the bans"
                raise JobError(Cause.BAD_VALUE, f"this command has made no ban of {name}; {advice}")
            audit("ban.lifted", identity=name)
            await self._apply(others)
        return {"name": name, "also_in": sources}

    async def _apply(self, orders: list[BanOrder]) -> None:
        await deferToThread(write_orders, self._access.config, orders)
        await self._access.reload()
        if self._access.problem:
            message = f"the change is saved, and applies once the site can read its rules again: {self._access.problem}"
            raise JobError(Cause.UNAVAILABLE, message)

    async def _bans(self) -> Rows:
        rows: Rows = [
            {"name": ban.name, "source": ban.source, "banned_at": None, "reason": ""}
            for ban in self._access.rules.bans.entries
        ]
        for order in await deferToThread(read_orders, self._access.config):
            rows.append({"name": order.name, "source": "command", "banned_at": order.banned_at, "reason": order.reason})
        return rows

    def _gridmapdir(self) -> Path:
        if folder := self._access.config.security.gridmapdir:
            return folder
        raise JobError(Cause.BAD_VALUE, "the site has no pool accounts: security.gridmapdir is not set")
