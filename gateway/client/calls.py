"""Calls about several jobs, which are answered with a result for each."""

import msgspec

from gateway.client.connection import Call, Connection
from gateway.client.errors import NoReply, Refused
from gateway.model.documents import ClientDocument, JobRecord, Problem, Result, Results
from jobmanagers.faults import Cause


def post(path: str, document: ClientDocument) -> Call:
    body = msgspec.json.encode(document)
    return Call("POST", path, lambda: body, {"Content-Type": "application/json"})


def ask_results(connection: Connection, call: Call, count: int) -> list[Result]:
    """Send a call about `count` jobs, and return the result for each. For no jobs, nothing is sent."""
    results = connection.ask(call, Results).results if count else []
    if len(results) != count:
        raise NoReply(f"{connection.address.url}: it gave {len(results)} results for {count} jobs")
    return results


def job_or_raise(result: Result) -> JobRecord:
    if result.job is None:
        problem = result.error or Problem(Cause.UNAVAILABLE, "the gateway gave no reason")
        raise Refused(problem, definite=result.definite)
    return result.job
