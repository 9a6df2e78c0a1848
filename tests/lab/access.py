"""For tests of the access rules that need no reactor."""

from twisted.internet.defer import Deferred


def result(coroutine):
    """The result of a coroutine that waits for nothing."""
    outcomes = []
    Deferred.fromCoroutine(coroutine).addBoth(outcomes.append)
    if hasattr(outcomes[0], "raiseException"):
        outcomes[0].raiseException()
    return outcomes[0]


class Jobs(list):
    """Meets the `StoredJobs` protocol. Each job is its submitter's `Principal` and its account."""

    async def owners(self, account, besides=""):
        return [principal.identity for principal, name in self if name == account and principal.identity != besides]

    async def submitters(self, owner):
        return [(principal, name) for principal, name in self if principal.identity == owner]

    async def last_principal(self, owner):
        for principal, _ in reversed(self):
            if principal.identity == owner and (principal.fqans or principal.token):
                return principal
        return None
