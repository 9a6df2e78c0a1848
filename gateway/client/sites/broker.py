"""Sending each job to the best of the sites that could run it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

from gateway.client.address import Address
from gateway.client.client import Client
from gateway.client.errors import CallError, Unreachable
from gateway.client.request import Request
from gateway.client.sites.offers import NOT_ACCEPTING, Offer
from gateway.model.documents import JobRecord
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError


class Broker:
    """Chooses a site for each job. Use it in a `with` statement, to close its clients.

    Args:
        offers: The sites' platforms, from `query_offers`.
        connect: Returns the client for a site's URL.
    """

    def __init__(self, offers: Sequence[Offer], connect: Callable[[str], Client] = Client) -> None:
        self._offers = list(filter(_has_address, offers))
        self._connect = connect
        self._clients: dict[str, Client] = {}
        self._unreachable: dict[str, str] = {}
        self._taken: Counter[Offer] = Counter()  # cores asked for since the ads were read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        for client in self._clients.values():
            client.close()

    def submit(self, request: Request) -> tuple[Client, JobRecord]:
        """Submit a job to the best site that could run it. Return that site's client and the job's record.

        The next site is tried only when it is certain that the last one made no job.

        Raises:
            JobError: The request is malformed or has a `key`, no site meets its needs, or every such site refused it.
            NoReply, Refused: A site failed, and may have made the job.
        """
        from gateway.client.sites.matching import Demand

        if request.key:
            raise JobError(Cause.UNSUPPORTED, "a key holds at one gateway only, so it cannot be used to choose a site")
        if not self._offers:
            raise JobError(Cause.NO_MACHINE, "no site advertises itself to that collector")
        demand = Demand(request)

        def rank(offer: Offer) -> tuple[bool, bool, bool, int]:
            # A site that takes no jobs is still asked last, since it may have opened since its ad was read.
            free = offer.free_cores - self._taken[offer]
            has_room = free >= demand.resources.cores and offer.free_gpus >= demand.resources.gpus
            return offer.state not in NOT_ACCEPTING, offer.state == "production", has_room, free - offer.waiting_jobs

        refusals: dict[str, str] = {}
        for offer in sorted(demand.suitable(self._offers), key=rank, reverse=True):
            if offer.url in self._unreachable:
                refusals[offer.url] = self._unreachable[offer.url]
                continue
            if offer.url not in self._clients:
                self._clients[offer.url] = self._connect(offer.url)
            try:
                job = self._clients[offer.url].submit(demand.sent_to(offer))
            except CallError as error:
                if not error.definite:
                    raise
                refusals[offer.url] = f"{offer.site}: {error}"
                if isinstance(error, Unreachable):
                    self._unreachable[offer.url] = refusals[offer.url]
            else:
                self._taken[offer] += demand.cores
                return self._clients[offer.url], job
        reasons = "".join(f"\n  {printable(each)}" for each in refusals.values())
        raise JobError(Cause.NO_MACHINE, f"no site took the job:{reasons}")

    def submit_all(self, requests: Sequence[Request]) -> list[tuple[Client, JobRecord]]:
        """Submit each job as `submit` does. After a failure or an interrupt, the jobs that were made are withdrawn."""
        placed: list[tuple[Client, JobRecord]] = []
        try:
            for request in requests:
                placed.append(self.submit(request))
        except BaseException:
            for client in self._clients.values():
                client.withdraw([job.id for site, job in placed if site is client])
            raise
        return placed


def _has_address(offer: Offer) -> bool:
    try:
        return bool(Address.parse(offer.url))
    except JobError:
        return False
