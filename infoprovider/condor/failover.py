"""Query whichever of a pool's collectors answers. Importing this loads the bindings, whose calls block.

The bindings can fail over too, but they start with a random collector and give it the whole timeout, and a connection
attempt takes at least 10 s to time out. So each collector is first tried in a child process, which can be killed.
"""

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import classad2
import htcondor2

from infoprovider.condor.channel_binding import match_local_daemons
from infoprovider.errors import PoolError
from infoprovider.support.linux import die_with_parent

Answer = TypeVar("Answer")

_HEAD_START_SECONDS = 1

# For each list of collectors, the order in which this process tries them.
_orders: dict[str, list[str]] = {}


def ask_collectors(ask: Callable[[str], Answer], timeout_seconds: float, pool: str | None = None) -> Answer:
    """Call `ask` with the address of a collector that answers, and with another's if it raises HTCondorException.

    `pool` is one HOST[:PORT] or several, as in COLLECTOR_HOST, which is the default. The collector that answered is
    tried first next time, so a silent one delays only the first call. Raises PoolError if none answers.
    """
    match_local_daemons()
    order = _order(pool)
    deadline = time.monotonic() + timeout_seconds
    untried, failures = list(order), []
    while untried:
        address = untried[0] if len(order) == 1 else _first_to_answer(untried, deadline)
        if address is None:
            failures.append(f"cannot query the collector at {' or '.join(untried)}: no answer")
            break
        # A collector that stops answering just now must leave time for the others.
        seconds = max(deadline - time.monotonic(), 0) / len(untried)
        htcondor2.param["QUERY_TIMEOUT"] = str(int(seconds) + 1)
        untried.remove(address)
        try:
            answer = ask(address)
        except htcondor2.HTCondorException as error:
            failures.append(f"cannot query the collector at {address}: {error}")
        else:
            order.remove(address)
            order.insert(0, address)
            return answer
    raise PoolError("; ".join(failures))


def prefer_another_collector(pool: str | None = None) -> None:
    """Move the collector that answered most recently to the end of the order."""
    order = _order(pool)
    order.append(order.pop(0))


def find_schedd(timeout_seconds: float, address_file: str = "") -> htcondor2.Schedd:
    """Return the schedd that has this address file, or else this host's default one. Raises PoolError."""
    return htcondor2.Schedd(schedd_location(timeout_seconds, address_file))


def schedd_location(timeout_seconds: float, address_file: str = "") -> classad2.ClassAd:
    """Locate a schedd by its address file. The default one is also looked for at a collector. Raises PoolError."""
    match_local_daemons()
    if address_file:
        return _read_address_file(address_file)
    with suppress(htcondor2.HTCondorException):
        return _locate_schedd(collector="")
    try:
        # A collector that does not know the schedd has answered, so that is no reason to wait for a silent one.
        collector = ask_collectors(lambda address: address, timeout_seconds)
        return _locate_schedd(collector)
    except (PoolError, htcondor2.HTCondorException) as error:
        raise PoolError("cannot find the schedd: it has no address file here, and no collector gives one") from error


def _read_address_file(path: str) -> classad2.ClassAd:
    # The bindings are not asked, because without the file they would find the default schedd.
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except OSError as error:
        raise PoolError(f"cannot find the schedd: {path}: {error.strerror}") from error
    if len(lines) < 2 or not lines[1].startswith("$CondorVersion: "):
        raise PoolError(f"cannot find the schedd: {path} is not an address file")
    return classad2.ClassAd({"MyType": "Scheduler", "MyAddress": lines[0], "CondorVersion": lines[1]})


def _locate_schedd(collector: str) -> classad2.ClassAd:
    # The configuration is the only way to tell the bindings which collector to ask for the local schedd.
    configured = htcondor2.param.get("COLLECTOR_HOST", "")
    htcondor2.param["COLLECTOR_HOST"] = collector
    try:
        return htcondor2.Collector().locate(htcondor2.DaemonType.Schedd)
    finally:
        htcondor2.param["COLLECTOR_HOST"] = configured


def _order(pool: str | None) -> list[str]:
    """Return this process's list of the pool's collectors, in the order to try them. Callers reorder it in place."""
    listed = pool or htcondor2.param.get("COLLECTOR_HOST", "")
    addresses = listed.replace(",", " ").split()
    if not addresses:
        raise PoolError("HTCondor's configuration names no collector; set CONDOR_CONFIG, or give another source")
    return _orders.setdefault(listed, addresses)


def _first_to_answer(addresses: list[str], deadline: float) -> str | None:
    """Return the first collector to answer a probe, or None if none does by the deadline.

    The probes run at the same time, but each starts a little before the next.
    """
    head_start = min(_HEAD_START_SECONDS, (deadline - time.monotonic()) / (2 * len(addresses)))
    waiting = list(addresses)
    probes: dict[int, str] = {}  # the collector's address, by the pipe of its probe
    children = []
    try:
        while (waiting or probes) and (seconds := deadline - time.monotonic()) > 0:
            if waiting:
                address = waiting.pop(0)
                child, pipe = _start_probe(address, seconds)
                children.append(child)
                probes[pipe] = address
            ready, _, _ = select.select(list(probes), [], [], head_start if waiting else seconds)
            for pipe in ready:
                if os.read(pipe, 1):
                    return probes[pipe]
                del probes[pipe]
                os.close(pipe)
        return None
    finally:
        for pipe in probes:
            os.close(pipe)
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _start_probe(address: str, seconds: float) -> tuple[int, int]:
    """Fork a probe. Return its process id, and a pipe that it writes to only if the collector answers."""
    reading, writing = os.pipe()
    parent, child = os.getpid(), os.fork()
    if child == 0:
        _probe(address, seconds, writing, parent)
    os.close(writing)
    return child, reading


def _probe(address: str, seconds: float, pipe: int, parent: int) -> NoReturn:
    """Query the collector, write to the pipe if it answers, and exit. This runs in the forked child."""
    try:
        die_with_parent(parent)
        htcondor2.param["QUERY_TIMEOUT"] = str(int(seconds) + 1)
        htcondor2.Collector(address).query(htcondor2.AdType.Collector, "false", ["Name"])
        os.write(pipe, b"!")
    finally:
        os._exit(0)
