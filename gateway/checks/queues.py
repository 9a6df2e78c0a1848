"""The checks of the lists of who may use a queue or an accounting group."""

import grp
from collections.abc import Iterator

from gateway.config import Config
from gateway.security import fqans
from gateway.security.accounts import look_up_account
from gateway.security.gridmapdir import is_pool
from gateway.security.names import check_name
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, problem, warning


def access_lists(config: Config) -> Iterator[Finding]:
    """Check that each entry can match someone, and that each queue admits someone."""
    for setting, users in config.user_lists().items():
        for user in users:
            try:
                if fqans.is_pattern(user) or is_pool(user):
                    continue
                if user.startswith("/"):
                    check_name(user)
                elif not user.startswith("https://"):
                    look_up_account(user)
            except (ValueError, JobError) as error:
                yield problem(f"{setting} has an entry that matches nobody: {error}", "correct or remove the entry")
    for name, queue in config.queues.items():
        for group in queue.groups or ():
            try:
                grp.getgrnam(group)
            except KeyError:
                yield problem(f"queues.{name}.groups: there is no Unix group {group!r}", "correct or remove the entry")
        if queue.is_restricted and not queue.users and not queue.groups:
            yield warning(f"the queue {name} admits nobody", "to open it to all, remove its empty users and groups")
