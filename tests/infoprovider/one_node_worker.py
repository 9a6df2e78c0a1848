"""The worker of a made-up batch system with one node, where one job uses three of the eight cores."""

from dataclasses import replace

from infoprovider.aggregate.counting import summarise
from infoprovider.model.platforms import HeadNode, Platform
from infoprovider.model.slots import Slot, SlotKind, SlotOffer, Slots, Traits
from infoprovider.model.summary import Presence, Size, SlotState
from infoprovider.requests import CountWaiting, Survey, serve_requests

DEBIAN = Platform("linux", "debian12", "x86_64")
HEAD = HeadNode("head", "LINUX", "X86_64", "cluster", DEBIAN, 2, 4096)
NODE = SlotOffer(
    traits=Traits(DEBIAN, "debian12", {"OpSys": "LINUX", "Arch": "X86_64"}, expressions=(), software=()),
    kind=SlotKind.PARTITIONABLE,
    state=SlotState.UNCLAIMED,
    presence=Presence.ONLINE,
    running=True,
    willing=True,
    resources=Size(5, 4096, 0),
    states_memory=True,
    full_size=Size(8, 8192, 0),
    broken_cores=0,
    startd_size=Size(8, 8192, 0),
)


def handle(request):
    if isinstance(request, Survey):
        return summarise(Slots([Slot("node1", "node1", "cluster", None, NODE)]), HEAD, request.setup, taken_at=0)
    if isinstance(request, CountWaiting):
        return replace(request.summary, jobs=replace(request.summary.jobs, waiting=2))
    return None


if __name__ == "__main__":
    serve_requests(handle)
