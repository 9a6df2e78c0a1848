"""Which `+Attributes` a request may set.

HTCondor acts on the attributes that it defines, and a new release may give one the power to rewrite a job. So every
name that HTCondor defines is refused, except a few that are known to be harmless.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

# With these a job could leave the gateway's control, so not even a site can allow them.
_GATEWAY_ONLY = re.compile(
    r"gridgate.*|owner|user|osuser|ntdomain|x509.*|authtoken.*|cmd|args|arguments|env|environment|iwd|in|out|err"
    r"|userlog.*|ulog.*|dagman.*|job(universe|status|materialize.*)|clusterid|procid|globaljobid|qdate"
    r"|leavejobinqueue|isnoopjob|noopjob.*|periodic.*|onexit.*|allowed(job|execute)duration|request(cpus|memory|gpus)"
    r"|(min|max)hosts|gridresource|managed.*|shouldtransferfiles|filesystemdomain|exit(code|signal|bysignal)"
    r"|(cumulative)?remote(usercpu|syscpu|wallclocktime)|memoryusage|residentsetsize|remotehost|cpusprovisioned"
    r"|jobadinformationattrs|shadowbday|transferexecutable|wantparallelscheduling|scheduler|match_.*"
    r"|transformonevict|transformbody_.*|orig_authtoken.*|orig_x509.*|nordugridqueue"
    # An attribute with the name of a scope would replace the machine's ad, even in the site's requirements.
    r"|my|target|other|self|parent|root|toplevel|currenttime"
)
# HTCondor builds these names from parts.
_FAMILIES = re.compile(
    r"(machineattr|lastmatch|submitter|assigned|ec2|cloudlabel|orig_|remote_|submit_|chirp).*"
    r"|(success)?(pre|post)(cmd|arg|env|exit).*|.*provisioned"
)
# HTCondor defines these too, but they are known to be harmless.
_HARMLESS = re.compile(
    r"projectname|job(batchname|batchid|description|prio|leaseduration|machineattrs|maxvacatetime)|rank|requestdisk"
    r"|singularityimage|requiregpus|concurrencylimits|killsig|maxjobretirementtime|wantgracefulremoval|maxmemory"
)
_NAME_IN_A_PROGRAM = re.compile(rb"\0([A-Z][a-z]+[A-Z]\w+)(?=\0)")


def is_gateway_only(name: str) -> bool:
    """Tell whether only the gateway may set the attribute."""
    return _GATEWAY_ONLY.fullmatch(name.lower()) is not None


def has_meaning_to_htcondor(name: str) -> bool:
    """Tell whether HTCondor defines the attribute, and it is not known to be harmless."""
    name = name.lower()
    return not _HARMLESS.fullmatch(name) and (name in _defined_names() or _FAMILIES.fullmatch(name) is not None)


@cache
def _defined_names() -> frozenset[str]:
    """Return the attribute names of HTCondor 25.14, and those in the installed programs, which may be newer."""
    names = Path(__file__).with_name("htcondor_attributes.txt").read_text().split()
    for program in _installed_programs():
        with suppress(OSError):
            names += [name.decode() for name in _NAME_IN_A_PROGRAM.findall(program.read_bytes())]
    return frozenset(name.lower() for name in names)


def _installed_programs() -> list[Path]:
    import htcondor2  # The server imports this module too, and must not load the bindings.

    packages = Path(htcondor2.__file__).parents[1]
    daemons = [Path(htcondor2.param.get(name, "")) for name in ("SCHEDD", "SHADOW", "STARTER")]
    return [*daemons, *packages.glob("htcondor.libs/libcondor_utils*")]
