"""What the gateway must know of HTCondor's own configuration on the head node."""

from dataclasses import dataclass

import htcondor2

_STOCK_DEFAULT_MEMORY = "128"
_SHORT_CYCLE_SECONDS = 5


@dataclass(frozen=True)
class ScheddConfig:
    uid_domain: str = ""
    flocks: bool = False  # its jobs may also run in other pools, which the gateway cannot see
    has_own_default_memory: bool = False  # the site has set JOB_DEFAULT_REQUESTMEMORY
    materializes_late: bool = False  # the jobs of a cluster appear one by one, and to remove the first removes all
    negotiates_seldom: bool = False  # so that a machine is worth keeping for the next job


UNKNOWN_SCHEDD = ScheddConfig()


def read_schedd_config() -> ScheddConfig:
    config = htcondor2.param
    cycle = config.get("NEGOTIATOR_INTERVAL")
    return ScheddConfig(
        uid_domain=config.get("UID_DOMAIN", ""),
        flocks=bool(config.get("FLOCK_COLLECTOR_HOSTS")),
        has_own_default_memory=str(config.get("JOB_DEFAULT_REQUESTMEMORY")) != _STOCK_DEFAULT_MEMORY,
        materializes_late=str(config.get("SUBMIT_FACTORY_JOBS_BY_DEFAULT", False)).lower() != "false",
        negotiates_seldom=not isinstance(cycle, int) or cycle > _SHORT_CYCLE_SECONDS,
    )
