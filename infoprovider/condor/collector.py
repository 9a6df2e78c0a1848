"""Reading a live pool. Importing this loads the bindings, whose calls block: keep it out of a reactor's process."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import classad2
import htcondor2

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.condor.abridged import query_abridged
from infoprovider.condor.ad_json import plain
from infoprovider.condor.expressions import printed
from infoprovider.condor.failover import ask_collectors, prefer_another_collector
from infoprovider.condor.site_clause import SiteClause
from infoprovider.condor.start_policy import starts_nothing
from infoprovider.errors import PoolError
from infoprovider.model.platforms import HeadNode, identify
from infoprovider.model.slots import Ad, Slots, has_start_policy, read_slots
from infoprovider.model.summary import PoolSummary
from infoprovider.settings import InfoSettings

# A collector hides absent ads from any query that does not mention the attribute.
_ABSENT_TOO = "(true || Absent)"


def condor_head_node() -> HeadNode:
    """This machine, as HTCondor's configuration describes it."""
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
    """The slots at one of the collectors in `collector` (HOST[:PORT],...), or in HTCondor's configuration."""
    site = _constraint(settings)
    read = partial(_read_slots, settings, site, requirements)
    slots = ask_collectors(read, settings.timeout_seconds, collector)
    if not slots.slots:
        # It may have just restarted, while another still knows the machines.
        prefer_another_collector(collector)
    return slots


def _read_slots(settings: InfoSettings, site: str, requirements: str, address: str) -> Slots:
    def ads_of(clause: str, attributes: tuple[str, ...]) -> Iterator[Ad]:
        ads = htcondor2.Collector(address).query(htcondor2.AdType.Startd, f"{clause} && {site}", list(attributes))
        return _consume(ads)

    slots = query_abridged(lambda clause, attributes: read_slots(ads_of(clause, attributes), settings), settings)
    if not requirements:
        return slots
    rule = SiteClause(requirements)
    return replace(slots, shut_out=rule.shut_out(ads_of("DynamicSlot =!= true", rule.attributes)))


def survey(setup: Setup, collector: str | None = None) -> PoolSummary:
    """The live pool's summary, as yet without its waiting jobs."""
    taken_at = time.time()
    slots = query_slots(setup.settings, collector, setup.overrides.requirements)
    head_node = condor_head_node()
    at_home = f"FileSystemDomain == {classad2.quote(head_node.filesystem_domain)}"
    query = partial(machines_in_other_uid_domains, setup.settings, constraint=at_home)
    has_other_uid_domain = bool(ask_collectors(query, setup.settings.timeout_seconds, collector))
    return replace(summarise(slots, head_node, setup, taken_at), has_other_uid_domain=has_other_uid_domain)


def machines_in_other_uid_domains(settings: InfoSettings, collector: str, constraint: str = "true") -> set[str]:
    """Name the machines that run a job as nobody, or as a slot's user, and not as the account that submitted it."""
    own = classad2.quote(htcondor2.param.get("UID_DOMAIN", ""))
    tests = f"UidDomain != {own} && {constraint} && DynamicSlot isnt true && {_constraint(settings)}"
    return {
        ad.get("Machine", "")
        for ad in htcondor2.Collector(collector).query(htcondor2.AdType.Startd, tests, ["Machine"])
    }


def _constraint(settings: InfoSettings) -> str:
    if not settings.constraint:
        return _ABSENT_TOO
    try:
        return f"({printed(settings.constraint)}) && {_ABSENT_TOO}"
    except ValueError as error:
        raise PoolError(f"[info] constraint is not a ClassAd expression: {settings.constraint}") from error


def _consume(ads: list[classad2.ClassAd]) -> Iterator[Ad]:
    """Frees each ad once it is read."""
    while ads:
        ad = ads.pop()
        attributes = plain(ad)
        # The collector sends along the attributes that Start uses.
        if has_start_policy(attributes) and starts_nothing(ad):
            attributes = {**attributes, "Start": False}
        yield attributes
