"""The child process in which the information provider talks to HTCondor."""

import classad2
import htcondor2

from infoprovider.condor.collector import survey
from infoprovider.condor.waiting import ping_schedd, with_waiting_jobs
from infoprovider.errors import PoolError
from infoprovider.formats.ress import AD_TYPE
from infoprovider.model.summary import PoolSummary
from infoprovider.requests import Advertise, CountWaiting, PingSchedd, PoolRequest, Survey, serve_requests
from infoprovider.support.quoting import classad_string


def handle(request: PoolRequest) -> PoolSummary | None:
    """Answer one of the monitor's requests."""
    try:
        if isinstance(request, Survey):
            return survey(request.setup)
        if isinstance(request, CountWaiting):
            return with_waiting_jobs(request.summary, request.timeout_seconds, request.address_files)
        if isinstance(request, PingSchedd):
            ping_schedd(request.timeout_seconds, request.address_file)
        else:
            _advertise(request)
    except htcondor2.HTCondorException as error:
        raise PoolError(str(error)) from error
    return None


def _advertise(request: Advertise) -> None:
    collector = htcondor2.Collector(request.collector)
    if request.ads:
        collector.advertise([classad2.ClassAd(ad) for ad in request.ads], "UPDATE_AD_GENERIC")
    if request.withdraw:
        collector.advertise([_invalidation(name) for name in request.withdraw], "INVALIDATE_ADS_GENERIC")


def _invalidation(name: str) -> classad2.ClassAd:
    """Return the query ad that removes the cluster ad with this name."""
    requirements = classad2.ExprTree(f"TARGET.Name == {classad_string(name)}")
    return classad2.ClassAd({"MyType": "Query", "TargetType": AD_TYPE, "Name": name, "Requirements": requirements})


if __name__ == "__main__":
    serve_requests(handle)
