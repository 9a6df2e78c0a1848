"""What a central collector knows: an ad from each gateway for each of its platforms."""

import os
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import msgspec
from msgspec import field

from gateway.client.errors import Unreachable
from infoprovider.errors import PoolError
from jobmanagers.faults import Cause, JobError

NOT_ACCEPTING = ("draining", "closed")

_QUERY_SECONDS = 20


class Offer(msgspec.Struct, frozen=True, kw_only=True):
    """One platform of one site, as its ad in a central collector describes it.

    `url` is the site's gateway, and `recipe` is RSL that reaches the platform. The `max_` fields are the limits for one
    job in `queue`, which is the site's default queue unless the site has two batch systems. `is_default` says whether
    a job that names no platform may run here.
    """

    site: str = field(name="GlueSiteName")
    url: str = field(name="GridgateURL")
    platform: str = field(name="GlueSubClusterName")
    os_family: str = field(name="GridgateOSFamily")
    os_name: str = field(name="GlueHostOperatingSystemName")
    arch: str = field(name="GlueHostArchitecturePlatformType")
    is_default: bool = field(name="GridgateReachedByDefault")
    cores: int = field(name="GlueCEInfoTotalCPUs")
    free_cores: int = field(name="GlueCEStateFreeCPUs")
    gpus: int = field(name="GridgateTotalGPUs")
    free_gpus: int = field(name="GridgateFreeGPUs")
    waiting_jobs: int = field(name="GlueCEStateWaitingJobs", default=0)
    max_cores: int = field(name="GlueCEPolicyMaxSlotsPerJob")
    max_memory_mib: int = field(name="GridgateMaxMemoryPerJob")
    max_wall_minutes: int | None = field(name="GlueCEPolicyMaxWallClockTime", default=None)
    software: str = field(name="GlueHostApplicationSoftwareRunTimeEnvironment", default="")
    recipe: str = field(name="GridgateRecipe")
    status: str = field(name="GlueCEStateStatus", default="Production")
    health: str = field(name="GridgateHealth", default="ok")
    is_default_system: bool | None = field(name="GridgateIsDefaultSystem", default=None)
    max_gpus: int | None = field(name="GridgateMaxGPUsPerJob", default=None)
    queue: str | None = field(name="GlueCEName", default=None)
    is_default_queue: bool = field(name="GridgateIsDefaultQueue", default=True)

    @property
    def state(self) -> str:
        """The site's state: `production`, `degraded`, `draining` or `closed`."""
        return site_state(self.status, self.health)


def site_state(status: str, health: str) -> str:
    """Return one word for a cluster ad's GlueCEStateStatus and GridgateHealth."""
    if status.lower() in NOT_ACCEPTING:
        return status.lower()
    return "production" if (status.lower(), health) == ("production", "ok") else "degraded"


def query_offers(collector: str) -> list[Offer]:
    """Ask a central collector for the sites' platforms, and return them sorted by site. Malformed ads are left out.

    Args:
        collector: HOST[:PORT], or several with commas between them.

    Raises:
        Unreachable: No collector answered.
        JobError: The `htcondor` package is not installed.
    """
    offers = []
    for ad in query_ads(collector):
        with suppress(msgspec.ValidationError):  # One site's faulty ad must not hide the others.
            offers.append(msgspec.convert(ad, Offer))
    return sorted(offers, key=lambda offer: (offer.site, offer.url, offer.platform))


def query_ads(collector: str) -> list[Mapping[str, Any]]:
    """Return the cluster ads that `query_offers` reads. In the client, only choosing a site needs `htcondor`."""
    if not find_spec("htcondor2"):
        message = "asking a collector needs the htcondor package, which exists for Linux alone; name a gateway instead"
        raise JobError(Cause.UNSUPPORTED, message)
    if not os.path.exists("/etc/condor/condor_config"):
        os.environ.setdefault("CONDOR_CONFIG", os.devnull)  # Or the bindings warn that HTCondor is not installed.
    import htcondor2

    from infoprovider.condor.ad_json import ad_to_dict
    from infoprovider.condor.failover import ask_collectors
    from infoprovider.formats.ress import AD_TYPE

    def query(address: str) -> list[Mapping[str, Any]]:
        ads = htcondor2.Collector(address).query(htcondor2.AdType.Any, f'MyType == "{AD_TYPE}"')
        return [ad_to_dict(ad) for ad in ads]

    try:
        return ask_collectors(query, _QUERY_SECONDS, collector)
    except PoolError as error:
        raise Unreachable(str(error)) from None
