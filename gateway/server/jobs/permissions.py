"""What the site allows one caller: its queues, accounting groups, and the head node's own addresses."""

from collections.abc import Collection

from gateway.config import Config
from gateway.net.addresses import plain_address
from gateway.security.access import Caller
from gateway.security.names import comparable
from jobmanagers.condor.options.accounting_groups import check_group
from jobmanagers.condor.options.commands import allowed_by_site, commands
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError


def check_queue(name: str, caller: Caller, config: Config) -> None:
    """Raise `JobError` unless the caller may use the queue."""
    if name not in config.queues:
        raise JobError(Cause.NOT_AUTHORISED, f"this site no longer has the queue {name}", "queue")
    if not _admits(name, caller, config):
        problem = f"the queue {name} is not open to {caller.identity}"
        if config.queues[name].manager == "fork":
            problem += f". It runs jobs on the head node; the site's admin can open it with queues.{name}.users"
        raise JobError(Cause.NOT_AUTHORISED, problem, "queue")


def check_accounting_group(job: JobDescription, caller: Caller, config: Config) -> None:
    """Raise `JobError` if the job names a group that is not the caller's VO, Unix group, or opened to them by name."""
    if not job.placement.condor_submit:
        return
    own = {name for name in (caller.vo, *caller.account.groups.values()) if name}
    listed = {name.lower() for name in config.condor.accounting_groups}
    # HTCondor's manual starts the name of each group with group_.
    allowed = {name for name in (*own, *(f"group_{each}" for each in own)) if name.lower() not in listed}
    allowed |= {name for name, users in config.condor.accounting_groups.items() if _is_listed(caller, users)}
    check_group(commands(job), caller.account.name, allowed, allowed_by_site(config.condor.allow_submit))


def local_addresses(caller: Caller, config: Config) -> tuple[str, ...] | None:
    """Return the loopback and link-local addresses that the caller's URLs may name, or None for all of them."""
    if any(queue.manager == "fork" and _admits(name, caller, config) for name, queue in config.queues.items()):
        return None
    if not caller.address:
        return config.security.local_addresses
    return (plain_address(caller.address), *config.security.local_addresses)


def _admits(name: str, caller: Caller, config: Config) -> bool:
    queue = config.queues[name]
    if queue.users is None and queue.groups is None:
        # A grid-mapfile names each person, but one line of the settings lets in all of an issuer's tokens.
        guards_head_node = queue.manager == "fork" and config.condor.config is not None
        return not (guards_head_node and caller.has_token)
    return _is_listed(caller, queue.users or ()) or not set(queue.groups or ()).isdisjoint(
        caller.account.groups.values()
    )


def _is_listed(caller: Caller, users: Collection[str]) -> bool:
    return caller.account.name in users or comparable(caller.identity) in map(comparable, users)
