"""Read a live pool. Importing this loads the bindings, whose calls block, so never import it beside a reactor."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import classad2
import htcondor2

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.condor.abridged import query_abridged
from infoprovider.condor.ad_json import ad_to_dict
from infoprovider.condor.expressions import printed
from infoprovider.condor.failover import ask_collectors, prefer_another_collector
from infoprovider.condor.site_clause import SiteClause
from infoprovider.condor.slot_ads import Ad, has_start_policy, read_slots
from infoprovider.condor.start_policy import starts_nothing
from infoprovider.errors import PoolError
from infoprovider.model.platforms import HeadNode, identify
from infoprovider.model.slots import Slots
from infoprovider.model.summary import PoolSummary
from infoprovider.settings import InfoSettings

# A collector hides absent ads from any query that does not mention the attribute.
_ABSENT_TOO = "(true || Absent)"


def condor_head_node() -> HeadNode:
    """Describe this machine from HTCondor's configuration."""
    config = htcondor2.param
    ad = {name: config.get(name) for name in ("OpSys", "Arch", "OpSysAndVer", "OpSysName")}
    versions = {name: int(config.get(name, 0)) for name in ("OpSysMajorVer", "OpSysVer")}
    return HeadNode(
        hostname=config["FULL_HOSTNAME"],
        opsys=config["OPSYS"],
        arch=config["ARCH"],
        filesystem_domain=config["FILESYSTEM_DOMAIN"],
        platform=identify(ad | versions)[0],
        cores=int(config["DETECTED_CPUS"]),
        memory_mib=int(config["DETECTED_MEMORY"]),
    )


def query_slots(settings: InfoSettings, collector: str | None = None, requirements: str = "") -> Slots:
    """Read the slots from one of the collectors in `collector` (HOST[:PORT],...), or in HTCondor's configuration.

    `requirements` is the site's clause. Raises PoolError if no collector answers.
    """
    constraint = _constraint(settings)
    read = partial(_read_slots, settings, constraint, requirements)
    slots = ask_collectors(read, settings.timeout_seconds, collector)
    if not slots.slots:
        # It may have just restarted, while another still knows the machines.
        prefer_another_collector(collector)
    return slots


def _read_slots(settings: InfoSettings, constraint: str, requirements: str, address: str) -> Slots:
    def ads_of(clause: str, attributes: tuple[str, ...]) -> Iterator[Ad]:
        collector = htcondor2.Collector(address)
        return _consume(collector.query(htcondor2.AdType.Startd, f"{clause} && {constraint}", list(attributes)))

    slots = query_abridged(lambda clause, attributes: read_slots(ads_of(clause, attributes), settings), settings)
    if not requirements:
        return slots
    rule = SiteClause(requirements)
    return replace(slots, shut_out=rule.shut_out(ads_of("DynamicSlot =!= true", rule.attributes)))


def survey(setup: Setup, collector: str | None = None) -> PoolSummary:
    """Read the live pool and return its summary, without the numbers of waiting jobs."""
    taken_at = time.time()
    slots = query_slots(setup.settings, collector, setup.overrides.requirements)
    head_node = condor_head_node()
    in_head_node_domain = f"FileSystemDomain == {classad2.quote(head_node.filesystem_domain)}"
    query = partial(machines_in_other_uid_domains, setup.settings, constraint=in_head_node_domain)
    has_other_uid_domain = bool(ask_collectors(query, setup.settings.timeout_seconds, collector))
    return replace(summarise(slots, head_node, setup, taken_at), has_other_uid_domain=has_other_uid_domain)


def machines_in_other_uid_domains(settings: InfoSettings, collector: str, constraint: str = "true") -> set[str]:
    """Name the machines that run a job as nobody, or as a slot's user, and not as the account that submitted it."""
    own = classad2.quote(htcondor2.param.get("UID_DOMAIN", ""))
    tests = f"UidDomain != {own} && {constraint} && DynamicSlot isnt true && {_constraint(settings)}"
    ads = htcondor2.Collector(collector).query(htcondor2.AdType.Startd, tests, ["Machine"])
    return {ad.get("Machine", "") for ad in ads}


def _constraint(settings: InfoSettings) -> str:
    """Return the clause that selects the site's slots, including absent ones."""
    if not settings.constraint:
        return _ABSENT_TOO
    try:
        return f"({printed(settings.constraint)}) && {_ABSENT_TOO}"
    except ValueError as error:
        raise PoolError(f"[info] constraint is not a ClassAd expression: {settings.constraint}") from error


def _consume(ads: list[classad2.ClassAd]) -> Iterator[Ad]:
    """Yield each ad as a dict, and remove it from the list so that its memory is freed."""
    while ads:
        ad = ads.pop()
        attributes = ad_to_dict(ad)
        # The collector also sends the attributes that Start uses, even if they were not asked for.
        if has_start_policy(attributes) and starts_nothing(ad):
            attributes = {**attributes, "Start": False}
        yield attributes
