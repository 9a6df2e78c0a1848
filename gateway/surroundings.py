"""What a job finds around it on the head node. Nothing of the gateway's own environment is among it."""

from dataclasses import dataclass

from gateway.accounts import Account, spool_dir
from gateway.config import Config
from gateway.request import Spool


@dataclass(frozen=True)
class Surroundings:
    """All that reading a request needs to know of where it is to run."""

    job_id: str
    home: str
    spool: Spool
    environment: dict[str, str]


def surroundings(job_id: str, account: Account, config: Config) -> Surroundings:
    environment = site_environment(config) | {"HOME": account.home, "LOGNAME": account.name, "USER": account.name}
    return Surroundings(job_id, account.home, Spool(str(spool_dir(account, config) / job_id)), environment)


def site_environment(config: Config) -> dict[str, str]:
    defaults = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "GLOBUS_LOCATION": "/usr",
        "X509_CERT_DIR": str(config.security.ca_dir),
    }
    return defaults | config.gateway.job_environment
