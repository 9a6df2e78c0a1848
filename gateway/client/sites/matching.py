"""Finding the offers that could run a request, as their gateways would. Importing this loads HTCondor's bindings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import classad2

from gateway.client.request import Needs, Request
from gateway.client.sites.offers import Offer
from gateway.languages.rsl.attributes import Attributes
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import read_request
from gateway.languages.rsl.substitution import substitute
from gateway.model.context import JobContext
from gateway.model.request import Spool
from infoprovider.model.platform_names import ANY_PLATFORM, select
from infoprovider.model.platforms import Platform
from infoprovider.support.quoting import printable
from jobmanagers.condor.options.commands import absorb, submit_pairs
from jobmanagers.condor.placement.needs import software_clauses
from jobmanagers.description import Software
from jobmanagers.faults import Cause, JobError

_ANY_SITE = JobContext("", "/site", Spool("/spool"), {"LOGNAME": "user", "GLOBUS_LOCATION": "/usr"})
_RECIPE_COMMANDS = {"requirements", "should_transfer_files", "when_to_transfer_output"}


class Demand:
    """What a request needs of a site. Raises `JobError` if any gateway would refuse the request."""

    def __init__(self, request: Request) -> None:
        read = read_request([request.tree()], _ANY_SITE, request.user_rsl.site_symbols())
        job = absorb(read.description)
        self._request = request
        self._queue = read.queue
        self._commands = submit_pairs(job)
        self._software = job.placement.software
        pairs = product(job.placement.opsys or [""], job.placement.arch or [""])
        self._platforms = job.placement.platforms or ["-".join(filter(None, pair)) for pair in pairs if any(pair)]
        self.resources = job.resources
        self.cores = job.resources.cores * job.count

    def suitable(self, offers: Sequence[Offer]) -> list[Offer]:
        """Return the offers that meet every need. Raises `JobError`, which names the first need that none meets."""
        left = list(offers)
        for need, meets in self._tests(offers):
            left = list(filter(meets, left))
            if not left:
                known = ", ".join(sorted({each.platform for each in offers}))
                raise JobError(Cause.NO_MACHINE, printable(f"no site has {need}; the sites' platforms are {known}"))
        return left

    def sent_to(self, offer: Offer) -> Request:
        """Return the request to send to an offer's site.

        Commands that reach the platform are added from the offer's recipe, but none that the request gives itself.
        """
        if not (offer.is_default_queue or self._queue):
            return self._request.needing(Needs(queue=offer.queue))
        # A recipe would keep all of an array's tasks on that one platform.
        if not self._platforms or "requirements" in self._commands or self._request.array:
            return self._request
        recipe = Attributes(substitute(parse(offer.recipe), {}), ["condor_submit", "platform"])
        pairs = recipe.pairs("condor_submit", "(a b)")
        added = {key: value for key, value in pairs if key in _RECIPE_COMMANDS - self._commands.keys()}
        return replace(self._request, condor_submit={**self._request.condor_submit, **added})

    def _tests(self, offers: Sequence[Offer]) -> Iterator[tuple[str, Callable[[Offer], bool]]]:
        """Yield each need as words for a message, with a test of whether an offer meets it."""
        asked = self.resources
        defaults: dict[str, list[Offer]] = {offer.url: [] for offer in offers}
        for offer in offers:
            # A queue's default platform plays no part once the request names one.
            if offer.is_default_system or (offer.is_default_system is None and offer.is_default):
                defaults[offer.url].append(offer)
        # Only the site can check the request's own `requirements`, or the limits of a queue that the request names.
        if "requirements" not in self._commands:
            if self._platforms:
                yield (
                    f"the platform {' or '.join(self._platforms)}",
                    lambda offer: any(_is_named(offer, name, defaults[offer.url]) for name in self._platforms),
                )
            elif not self._queue:
                yield "machines for a job that names no platform", lambda offer: offer.is_default
        if self._software:
            names = " and ".join(each.name + ",".join(map("".join, each.versions)) for each in self._software)
            yield f"{names} on such a machine", lambda offer: all(_has_software(offer, each) for each in self._software)
        yield f"{asked.gpus} GPUs on such a machine", lambda offer: (offer.max_gpus or offer.gpus) >= asked.gpus
        if not self._queue:
            yield f"{asked.cores} cores on one such machine", lambda offer: offer.max_cores >= asked.cores
            yield f"{asked.memory} MiB on one such machine", lambda offer: offer.max_memory_mib >= asked.memory
            yield (
                "a queue that allows so much time",
                lambda offer: not offer.max_wall_minutes or 60 * offer.max_wall_minutes >= (asked.wall_time or 0),
            )


def _is_named(offer: Offer, name: str, defaults: Sequence[Offer]) -> bool:
    """Return whether a platform name means this offer. `defaults` are the default platforms of the offer's site.

    They fill in what the name leaves out, so that `linux` does not send an x86 program to Arm.
    """
    platform = Platform(offer.os_family, offer.platform.rpartition("-")[0], offer.arch)
    selection = select(name, {platform})
    if selection is None or not selection.includes(platform):
        return False
    if name.lower() == ANY_PLATFORM or "-" in name:  # It gives both the system and the architecture.
        return True
    usual_families = {each.os_family for each in defaults}
    if selection.arch:
        return offer.os_family in (usual_families or {"linux"})
    return offer.os_family not in usual_families or offer.arch in {each.arch for each in defaults}


def _has_software(offer: Offer, wanted: Software) -> bool:
    name = wanted.name.lower()
    test = " && ".join(clause.expression for clause in software_clauses(wanted, {name: "Version"}))
    for tag in offer.software.split(","):
        if f"{tag.lower()}-".startswith(f"{name}-"):
            machine = classad2.ClassAd({"Version": tag[len(name) + 1 :] or True})
            if machine.matches(classad2.ClassAd({"Requirements": classad2.ExprTree(test)})):
                return True
    return False
