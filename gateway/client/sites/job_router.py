"""What HTCondor's job router needs to send jobs to the sites that publish cluster ads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gateway.client.sites.offers import site_state
from infoprovider.support.quoting import classad_string

Ad = Mapping[str, Any]

_WORD = r"[\w.-]+"
# Other sites write the ads, and the routes become configuration. So a value is copied only if it has the right form.
_FORMS = {
    "GridgateURL": rf"https://{_WORD}:[0-9]+",
    "GlueSubClusterName": _WORD,
    "GlueCEName": _WORD,
    "GlueCEInfoTotalCPUs": "[0-9]+",
    "GlueCEPolicyMaxSlotsPerJob": "[0-9]+",
    "GridgateMaxMemoryPerJob": "[0-9]+",
}
_MACHINE_FACT = re.compile(r'\b(OpSys\w*|Arch) == ("[\w. -]*"|[0-9]+)', re.ASCII)
# A route has no machine ad. So one is made here, and the job's Requirements are evaluated in it without their scopes.
_UNSCOPED = 'replaceall("(?<![a-z0-9_])(TARGET|MY)[.]", unparse(Requirements), "", "i")'
_PORTABLE = (
    'JobUniverse == 5 && ShouldTransferFiles != "NO"',
    # The grid universe brings back only the files that are listed.
    "(WantJobRouter ?: (TransferOutput isnt undefined))",
)
_HAS_CREDENTIAL = "(ScitokensFile isnt undefined || X509UserProxy isnt undefined)"


def malformed_attribute(ad: Ad) -> str | None:
    """Return an attribute that is missing or malformed, so that no route can be made from the ad, or else None."""
    malformed = (name for name, form in _FORMS.items() if not re.fullmatch(form, str(ad.get(name, "")), re.ASCII))
    return next(malformed, None)


def state_of(ad: Ad) -> str:
    return site_state(str(ad.get("GlueCEStateStatus", "Production")), str(ad.get("GridgateHealth", "ok")))


def router_settings(ads: Sequence[Ad], token_file: str | None) -> str:
    """Return the router's settings, with a route for each ad.

    The router takes the first route that fits and has room. So the largest come first, and degraded sites last.
    """

    def order(ad: Ad) -> tuple[bool, int, str]:
        return state_of(ad) != "production", -int(ad["GlueCEInfoTotalCPUs"]), str(ad.get("Name"))

    routes = {}
    for ad in sorted(ads, key=order):
        name = re.sub(r"\W", "_", f"gridgate_{ad['GridgateURL'].removeprefix('https://')}_{ad['GlueSubClusterName']}")
        if ad.get("GridgateIsDefaultQueue") is False:
            name += re.sub(r"\W", "_", f"_{ad['GlueCEName']}")
        body = "".join(f"  {line}\n" for line in _route(ad, token_file))
        routes[name] = f"JOB_ROUTER_ROUTE_{name} @=route\n{body}@route\n"
    return "\n".join([*routes.values(), f"JOB_ROUTER_ROUTE_NAMES = $(JOB_ROUTER_ROUTE_NAMES) {' '.join(routes)}"])


def _route(ad: Ad, token_file: str | None) -> list[str]:
    """Return the lines of the route to one platform."""
    machine = {
        **dict(_MACHINE_FACT.findall(str(ad.get("GridgateRequirements")))),
        "Cpus": ad["GlueCEPolicyMaxSlotsPerJob"],
        "Memory": ad["GridgateMaxMemoryPerJob"],
        "Disk": "RequestDisk",
        "HasFileTransfer": "true",
    }
    facts = "".join(f"{name} = {value}; " for name, value in machine.items())
    fits = f'eval(strcat({classad_string(f"[{facts}Fits = ")}, {_UNSCOPED}, "].Fits"))'
    # The router first filters its queue with each job as TARGET, where `unparse` cannot see it, and then asks again.
    fits = f"(MY.JobUniverse is undefined || {fits})"
    conditions = [*_PORTABLE, fits] if token_file else [*_PORTABLE, _HAS_CREDENTIAL, fits]
    cores = max(int(ad["GlueCEInfoTotalCPUs"]), 1)
    return [
        "UNIVERSE grid",
        f'GridResource = "arc {ad["GridgateURL"]}"',
        f"MaxIdleJobs = {cores}",
        f"MaxJobs = {2 * cores}",
        f"REQUIREMENTS {' && '.join(conditions)}",
        f'SET ArcResources "<Platform>{ad["GlueSubClusterName"]}</Platform>"',
        f'SET BatchQueue "{ad["GlueCEName"]}"',
        "SET Requirements true",
        # HTCondor sends this as ADL's memory, which is for each core.
        "EVALSET RequestMemory ceiling(real(RequestMemory) / (RequestCpus ?: 1))",
        *([_token_rule(token_file)] if token_file else []),
    ]


def _token_rule(path: str) -> str:
    """Return the rule that gives this token file to a job that names none."""
    pieces = ", Owner, ".join(f'"{piece}"' for piece in path.split("{owner}"))
    return f"EVALSET ScitokensFile ScitokensFile ?: strcat({pieces})"
