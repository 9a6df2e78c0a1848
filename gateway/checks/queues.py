"""What `gridgate check` finds about the lists of who may use a queue or an accounting group."""

import grp
from collections.abc import Iterator

from gateway.config import Config
from gateway.security.accounts import look_up_account
from gateway.security.names import check_name
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, problem, warning


def access_lists(config: Config) -> Iterator[Finding]:
    for setting, users in config.user_lists().items():
        for user in users:
            if text := _why_nobody(user):
                yield problem(f"{setting} has an entry that matches nobody: {text}", "correct or remove the entry")
    for name, queue in config.queues.items():
        for group in queue.groups or ():
            try:
                grp.getgrnam(group)
            except KeyError:
                yield problem(f"queues.{name}.groups: there is no Unix group {group!r}", "correct or remove the entry")
        if (queue.users, queue.groups) != (None, None) and not (queue.users or queue.groups):
            yield warning(f"the queue {name} admits nobody", "to open it to all, remove its empty users and groups")


def _why_nobody(user: str) -> str:
    try:
        if user.startswith("/"):
            check_name(user)
        elif not user.startswith("https://"):
            look_up_account(user)
    except (ValueError, JobError) as error:
        return str(error)
    return ""
