"""The variables that GRAM defines for a request."""

import platform

from gateway.config import Config
from gateway.model.ids import contact_path


def gram_symbols(config: Config, host_subject: str, owner: str, job_id: str, contact: str = "") -> dict[str, str]:
    """Return the RSL variables for one job. A job that is submitted over HTTPS has no `contact`."""
    gateway, condor = config.gateway, config.condor
    symbols = {
        "GLOBUS_ID": owner,
        "GLOBUS_GRAM_JOB_ID": contact_path(job_id).strip("/").replace("/", "."),
        "GLOBUS_HOST_MANUFACTURER": "unknown",
        "GLOBUS_HOST_CPUTYPE": platform.machine(),
        "GLOBUS_HOST_OSNAME": platform.system(),
        "GLOBUS_HOST_OSVERSION": platform.release(),
        "GLOBUS_GATEKEEPER_HOST": gateway.hostname,
        "GLOBUS_GATEKEEPER_PORT": str(gateway.gram_port),
        "GLOBUS_GATEKEEPER_SUBJECT": host_subject,
    }
    if contact:
        symbols["GLOBUS_GRAM_JOB_CONTACT"] = contact
    if condor.default_opsys:
        symbols["GLOBUS_CONDOR_OS"] = condor.default_opsys[0]
    if condor.default_arch:
        symbols["GLOBUS_CONDOR_ARCH"] = condor.default_arch[0]
    return symbols
