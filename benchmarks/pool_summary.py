"""The pool monitor beside `condor_status -total`, on a real collector that holds many slot ads.

Only the ratios of one run mean anything.
"""

import itertools
import os
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import Mock

from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall, react
from twisted.internet.threads import deferToThread
from twisted.web.client import Agent, readBody

from benchmarks.figures import Figure
from gateway.server.jobs.tally import JobTally
from gateway.server.rest.auth import Scope
from gateway.server.rest.exchange import HttpSite
from gateway.server.rest.pool import PoolPages
from gateway.server.rest.router import Route, Router
from infoprovider.condor.source import condor_source
from infoprovider.formats.catalog import FORMATS
from infoprovider.model.site import Site, TargetOverrides
from infoprovider.model.summary import PoolSummary
from infoprovider.monitor import PoolMonitor
from infoprovider.settings import InfoSettings
from tests.lab import Pool, wait_until

Ad = dict[str, Any]

SITE = Site("ce.example")
PAUSE_SECONDS = 0.01
TICK_SECONDS = 0.001
POOLS = [
    (50_000, "mixed", "50,000 slot ads"),
    (50_000, "single", "50,000 one-slot machines"),
    (500_000, "mixed", "500,000 slot ads"),
]
SYSTEMS = [
    ("LINUX", "AlmaLinux", 9, "X86_64"),
    ("LINUX", "Debian", 12, "X86_64"),
    ("LINUX", "Ubuntu", 24, "aarch64"),
    ("macOS", "macOS", 14, "arm64"),
    ("WINDOWS", "Windows10", 1000, "X86_64"),
]


def host_ads(number: int, shape: str, chance: random.Random) -> list[Ad]:
    """A host with its own file system domain, speed and exact memory, as real ones have."""
    opsys, name, major, arch = chance.choice(SYSTEMS)
    cores = 1 if shape == "single" else chance.choice([8, 16, 32, 64])
    memory = cores * chance.choice([2048, 4096]) - chance.randrange(40)
    host = f"node{number}.example"
    common = {
        "MyType": "Machine",
        "Machine": host,
        "MyAddress": "<127.0.0.1:1>",
        "FileSystemDomain": host,
        "OpSys": opsys,
        "OpSysLegacy": opsys,
        "OpSysName": name,
        "OpSysShortName": name,
        "Arch": arch,
        "OpSysLongName": f"{name} {major}",
        "OpSysAndVer": f"{name}{major}",
        "OpSysMajorVer": major,
        "OpSysVer": major * 100,
        "Mips": chance.randrange(20000, 30000),
        "TotalCpus": float(cores),
        "TotalMemory": memory,
        "HasFileTransfer": True,
        "Start": True,
    }

    def slot(name: str, cores: int, memory: int, busy: bool, **more: object) -> Ad:
        state = {"State": "Claimed", "Activity": "Busy"} if busy else {"State": "Unclaimed", "Activity": "Idle"}
        size = {"Cpus": cores, "Memory": memory, "TotalSlotCpus": cores, "TotalSlotMemory": memory}
        return common | state | size | {"Name": f"slot{name}@{host}", "SlotID": int(name.partition("_")[0])} | more

    if shape != "mixed" or number % 4 == 0:
        return [slot(f"{n + 1}", 1, memory // cores, chance.random() < 0.8) for n in range(cores)]
    sizes = [chance.choice([512, 1024, 1536]) for _ in range(chance.randrange(cores // 2, cores + 1))]
    left = {"Cpus": cores - len(sizes), "Memory": memory - sum(sizes)}
    children = [slot(f"1_{n + 1}", 1, size, True, DynamicSlot=True) for n, size in enumerate(sizes)]
    return [slot("1", cores, memory, False, PartitionableSlot=True, **left), *children]


def pool_ads(slots: int, shape: str) -> Iterator[Ad]:
    chance = random.Random(1)
    for number in itertools.count():
        if slots <= 0:
            return
        ads = host_ads(number, shape, chance)
        slots -= len(ads)
        yield from ads


def fill(pool: Pool, slots: int, shape: str) -> tuple[int, int]:
    """Returns how many ads were sent, and the cores that they stand for."""
    os.environ["CONDOR_CONFIG"] = str(pool.config)
    import classad2
    import htcondor2

    ads, sent, cores = pool_ads(slots, shape), 0, 0
    while batch := list(itertools.islice(ads, 1000)):
        htcondor2.Collector(pool.collector).advertise([classad2.ClassAd(ad) for ad in batch], "UPDATE_STARTD_AD")
        sent += len(batch)
        cores += sum(ad["TotalSlotCpus"] for ad in batch if "DynamicSlot" not in ad)
    wait_until(lambda: len(pool.run("condor_status", "-af", "Cpus").split()) == sent, "the collector to hold every ad")
    return sent, cores


async def seconds(action: Callable[[], Awaitable[object]], runs: int) -> list[float]:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        await action()
        times.append(time.perf_counter() - start)
    return times


class Stalls:
    """The longest that the reactor kept a timer waiting, which is the most that it could delay a request."""

    def __init__(self) -> None:
        self.longest, self._last = 0.0, time.perf_counter()
        self.timer = LoopingCall(self._tick)
        self.timer.start(TICK_SECONDS)

    def _tick(self) -> None:
        now = time.perf_counter()
        self.longest, self._last = max(self.longest, now - self._last), now


async def measure(reactor: Any, pool: Pool, cores: int, runs: int, title: str) -> list[Figure]:
    total = await seconds(lambda: deferToThread(pool.run, "condor_status", "-total"), runs)
    settings = InfoSettings(refresh_seconds=PAUSE_SECONDS, timeout_seconds=300)
    monitor = PoolMonitor(reactor, settings, [condor_source(pool.config, TargetOverrides(), {"default": ""})], SITE)
    pages = PoolPages(reactor, monitor, JobTally())
    routes = [Route("GET", page.path, Scope.PUBLIC, partial(pages.serve, page), "") for page in FORMATS.values()]
    port = reactor.listenTCP(0, HttpSite(reactor, Router(routes, Mock(), 0).serve, 30), interface="127.0.0.1")
    agent = Agent(reactor)
    waiting: list[Deferred[PoolSummary]] = []

    async def get(path: str) -> None:
        response = await agent.request(b"GET", f"http://127.0.0.1:{port.getHost().port}{path}".encode())
        assert response.code == 200
        assert await readBody(response)

    def refreshed() -> Deferred[PoolSummary]:
        waiting.append(Deferred())
        return waiting[-1]

    monitor.subscribe(lambda summary: waiting and waiting.pop().callback(summary))
    monitor.startService()
    summary = await monitor.ready()
    assert summary.cores.total == cores, f"counted {summary.cores.total} cores of {cores}"
    await refreshed()  # Subscribers have yet to hear of that first summary.
    stalls = Stalls()
    refresh = [each - PAUSE_SECONDS for each in await seconds(refreshed, runs)]
    await monitor.stopService()
    for each in FORMATS.values():
        await get(each.path)
    stalls.timer.stop()
    served = await seconds(lambda: get(FORMATS["json"].path), 200)
    await port.stopListening()
    return [
        Figure(f"{title}: a refresh (s)", refresh, "condor_status -total", total, goal=1 / 2),
        Figure(f"{title}: the summary as JSON (s)", served, "condor_status -total", total, goal=100),
        Figure(f"{title}: the longest delay to a request (ms)", [1000 * stalls.longest], goal=20),
    ]


def figures(runs: int, wanted: Callable[[str], bool]) -> list[Figure]:
    measured: list[Figure] = []

    async def run(reactor: Any) -> None:
        for slots, shape, title in POOLS:
            if wanted(title):
                with Pool([], daemons=["COLLECTOR", "SCHEDD"]) as pool:
                    _, cores = fill(pool, slots, shape)
                    measured.extend(await measure(reactor, pool, cores, runs, title))

    try:
        react(run)
    except SystemExit as ending:
        if ending.code:
            raise
    return measured
