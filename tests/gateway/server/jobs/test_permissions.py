"""Which queues a member of a VO may use."""

import pytest

from gateway.config import Config
from gateway.security.access import Caller
from gateway.security.accounts import Account
from gateway.server.jobs.permissions import check_queue, local_addresses
from gateway.settings.queues import QueueSettings
from jobmanagers.faults import JobError

PILOT = Caller(
    "/O=Lab/CN=Ada",
    Account("lab007", 2000, 2000, "/", {}),
    vo="lab",
    fqans=("/lab/Role=pilot/Capability=NULL",),
)


def site(users=None):
    return Config(queues={"fork": QueueSettings(manager="fork", users=users), "pool": QueueSettings(manager="condor")})


@pytest.mark.parametrize("users", [None, ("/lab/Role=admin",), ("/other/*",), (".la",), (".lab1",), ("lab",)])
def test_the_head_node_is_closed_to_a_vo_unless_the_site_names_it(users):
    check_queue("pool", PILOT, site(users))
    with pytest.raises(JobError, match="is not open to"):
        check_queue("fork", PILOT, site(users))
    assert local_addresses(PILOT, site(users)) == ()


@pytest.mark.parametrize("user", ["/lab/Role=pilot", "/lab/*", ".lab", "lab007", "/o=lab/cn=ada"])
def test_a_queues_users_may_be_fqans_and_pools(user):
    check_queue("fork", PILOT, site((user,)))
    assert local_addresses(PILOT, site((user,))) is None
