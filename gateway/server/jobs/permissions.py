"""What the site allows one caller: its queues, and the head node's own addresses."""

from collections.abc import Collection
from functools import partial

from gateway.config import Config
from gateway.net.addresses import plain_address
from gateway.security import fqans
from gateway.security.access import Caller
from gateway.security.gridmapdir import in_pool
from gateway.security.names import comparable
from jobmanagers.backend import JobOwner
from jobmanagers.faults import Cause, JobError

TRIAL_IDENTITY = "gridgate check"  # No certificate or token can give this one.


def check_queue(name: str, caller: Caller, config: Config) -> None:
    """Raise `JobError` unless the caller may use the queue."""
    if name not in config.queues:
        raise JobError(Cause.NOT_AUTHORISED, f"this site no longer has the queue {name}", "queue")
    if caller.identity != TRIAL_IDENTITY and not _admits(name, caller, config):
        problem = f"the queue {name} is not open to {caller.identity}"
        if config.queues[name].runs_on_head_node:
            problem += f". It runs jobs on the head node; the site's admin can open it with queues.{name}.users"
        raise JobError(Cause.NOT_AUTHORISED, problem, "queue")


def job_owner(caller: Caller) -> JobOwner:
    """Describe the caller for a back end's own rules."""
    groups = {name for name in (caller.vo, *caller.account.groups.values()) if name}
    return JobOwner(caller.account.name, groups, partial(_is_listed, caller))


def local_addresses(caller: Caller, config: Config) -> tuple[str, ...] | None:
    """Return the loopback and link-local addresses that the caller's URLs may name, or None for all of them."""
    if any(queue.runs_on_head_node and _admits(name, caller, config) for name, queue in config.queues.items()):
        return None
    if not caller.address:
        return config.security.local_addresses
    return (plain_address(caller.address), *config.security.local_addresses)


def _admits(name: str, caller: Caller, config: Config) -> bool:
    queue = config.queues[name]
    if not queue.is_restricted:
        # The admin chose each person who has an account of their own. Any other rule may let in a whole VO.
        has_pool = not all(other.runs_on_head_node for other in config.queues.values())
        return caller.is_named or not (queue.runs_on_head_node and has_pool)
    is_in_group = not set(queue.groups or ()).isdisjoint(caller.account.groups.values())
    return is_in_group or _is_listed(caller, queue.users or ())


def _is_listed(caller: Caller, users: Collection[str]) -> bool:
    return any(_names(user, caller) for user in users)


def _names(entry: str, caller: Caller) -> bool:
    """Return whether an entry of a list names the caller: by FQAN, account, pool of accounts or identity."""
    if fqans.is_pattern(entry):
        return any(fqans.matches(entry, fqan) for fqan in caller.fqans)
    if entry == caller.account.name or in_pool(caller.account.name, entry):
        return True
    return comparable(entry) == comparable(caller.identity)
