"""A job's folders and environment on the head node. Nothing comes from the gateway's own environment."""

import hashlib

from gateway.config import Config
from gateway.model.context import JobContext
from gateway.model.request import Spool
from gateway.security.accounts import Account, spool_dir


def job_context(job_id: str, account: Account, config: Config) -> JobContext:
    environment = site_environment(config) | {"HOME": account.home, "LOGNAME": account.name, "USER": account.name}
    spool = Spool(str(spool_dir(account, config) / job_id))
    return JobContext(job_id, account.home, spool, environment, config.gateway.hostname, config.gateway.https_port)


def input_store(identity: str, account: Account, config: Config) -> str:
    """Return the folder for an identity's stored inputs. Identities that share an account each have their own."""
    return str(spool_dir(account, config) / "store" / hashlib.sha256(identity.encode()).hexdigest()[:32])


def site_environment(config: Config) -> dict[str, str]:
    defaults = {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "GLOBUS_LOCATION": "/usr",
        "X509_CERT_DIR": str(config.security.ca_dir),
    }
    return defaults | config.gateway.job_environment
