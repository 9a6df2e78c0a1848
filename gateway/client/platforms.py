"""The platforms of a site: which of them meet a job's needs, and which can run its program."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
from msgspec import Struct

from gateway.client import windows
from gateway.client.calls import ask_results, post
from gateway.client.connection import Call, Connection, short_retries
from gateway.client.errors import CallError
from gateway.client.request import SEARCH_PROGRAM, Needs, Request
from gateway.client.user_rsl import UserRsl
from gateway.model.documents import Submission
from infoprovider.model.platform_names import select
from infoprovider.model.platforms import Platform
from jobmanagers.arrays import PLATFORM
from jobmanagers.binaries import Binary, identify, read_header
from jobmanagers.faults import Cause, JobError

_SUMMARY = "/info/summary.json"
_FRESH_SECONDS = 60
_PLACEMENT_ATTRIBUTES = ("platform", "condor_os", "condor_arch", "queue")
_PLACEMENT_COMMANDS = ("requirements", "+requirements", "universe", "container_image", "docker_image")


class _Cores(Struct):
    total: int


class _Reach(Struct):
    default_machines: int
    cores: _Cores | None = None


class _Machines(Struct):
    os_family: str
    release: str
    arch: str
    default_machines: int
    queues: dict[str, _Reach] = {}
    requirements: str | None = None

    @property
    def platform(self) -> Platform:
        return Platform(self.os_family, self.release, self.arch)

    def are_default(self, queue: str | None) -> bool:
        return self.queues.get(queue or "", self).default_machines > 0

    def are_in(self, queue: str | None) -> bool:
        """Return whether the queue has any of them. The default queue is listed first."""
        reach = self.queues.get(queue or next(iter(self.queues), ""))
        return reach is None or reach.cores is None or reach.cores.total > 0


class _Queue(Struct):
    name: str


class _Site(Struct):
    head_node_queues: list[_Queue] = []


class _HeadNode(Struct):
    platform: Platform


class _Summary(Struct):
    """The part of a gateway's summary that is needed here. The whole model is slow to import."""

    site: _Site
    head_node: _HeadNode
    health: str
    platforms: list[_Machines]

    def in_queue(self, queue: str | None) -> list[_Machines]:
        return [each for each in self.platforms if each.are_in(queue)]


class SitePlatforms:
    """Answers questions about one site's platforms, from its summary."""

    def __init__(self, connection: Connection, warn: Callable[[str], None]) -> None:
        self._connection = connection
        self._warn = warn
        self._fetched: tuple[float, _Summary] | None = None
        self._told: set[str] = set()

    def runs_on_head_node(self, queue: str | None) -> bool:
        summary = self._summary()
        return summary.health == "no-pool" or any(each.name == queue for each in summary.site.head_node_queues)

    def meeting(self, needs: Needs) -> list[str]:
        """Return the published names of the platforms that meet the needs. Raises `JobError` if none does."""
        summary, on_head_node = self._summary(), self.runs_on_head_node(needs.queue)
        present = [each.platform for each in summary.in_queue(needs.queue)]
        if on_head_node:
            present = [summary.head_node.platform]
        names = [each.name for each in _selected(Request().needing(needs).needs.platforms, present)]
        if on_head_node or not any((needs.software, needs.cores, needs.gpus, needs.memory_mib, needs.disk_mib)):
            return names
        return self._admitting(names, needs)

    def requirements(self, names: Sequence[str]) -> str:
        """Return the HTCondor expression that reaches these published platforms, or "" if there is none."""
        with short_retries():
            platforms = self._summary().platforms
        found = [each.requirements for each in platforms if each.platform.name in names and each.requirements]
        return " || ".join(found)

    def without_head_node(self, request: Request) -> Request:
        """Return an array without its one platform, if that is the head node's own, whose queues take no platform."""
        with suppress(CallError), short_retries():
            is_own = list(request.needs.platforms) == [self._summary().head_node.platform.name]
            if request.array and is_own and self.runs_on_head_node(request.needs.queue):
                variables = {name: values for name, values in request.array.variables.items() if name != PLATFORM}
                array = msgspec.structs.replace(request.array, variables=variables)
                return replace(request, array=array, needs=replace(request.needs, platforms=()))
        return request

    def directed(self, request: Request) -> Request:
        """Return the request, for only those platforms that can run the program that it sends.

        This changes a request that has a task on each platform, and one that names no platform and whose program the
        site's default machines cannot run.
        """
        name, queue = request.sent_program or "", request.needs.queue
        if not (built := _built_for(name, str(request.uploads[name]))):
            return request
        try:
            with short_retries():
                able = [each for each in self._summary().in_queue(queue) if built.may_run_on(each.platform)]
        except CallError:
            return request  # The gateway will say so, if the program does not fit.
        names = [each.platform.name for each in able]
        if not able or self.runs_on_head_node(queue):
            return request
        if request.array and PLATFORM in request.array.variables:
            return request.only_on(names)
        if any(each.are_default(queue) for each in able) or _has_placement(request):
            return request
        if (message := f"{name} is built for {built}, so it goes to {' or '.join(names)}") not in self._told:
            self._told.add(message)
            self._warn(message)
        return replace(request, needs=replace(request.needs, platforms=names))

    def _admitting(self, names: Sequence[str], needs: Needs) -> list[str]:
        """Return the platforms where a machine could meet the needs. A dry run applies all of the site's own rules."""
        trial = Request(executable=SEARCH_PROGRAM, transfer_executable=False, user_rsl=UserRsl.parse("&(dryrun=yes)"))
        jobs = [replace(trial, needs=needs).needing(Needs([name])).document(None) for name in names]
        results = ask_results(self._connection, post("/api/jobs", Submission(jobs)), len(jobs))
        refusals = {
            name: result.error.message
            for name, result in zip(names, results, strict=True)
            if result.error and result.error.cause is Cause.NO_MACHINE
        }
        if len(refusals) == len(names):
            raise JobError(Cause.NO_MACHINE, refusals[names[0]])
        return [name for name in names if name not in refusals]

    def _summary(self) -> _Summary:
        if self._fetched is None or time.monotonic() > self._fetched[0] + _FRESH_SECONDS:
            self._fetched = time.monotonic(), self._connection.ask(Call("GET", _SUMMARY), _Summary)
        return self._fetched[1]


def _selected(names: Sequence[str], present: Sequence[Platform]) -> Sequence[Platform]:
    """Return the platforms that these names select, or all if there are no names. Raises `JobError` if none is left."""
    known = ", ".join(each.name for each in present) or "no machines"
    chosen = present
    if names:
        selections = []
        for name in names:
            if not (selection := select(name, set(present))):
                raise JobError(Cause.NO_MACHINE, f"there is no platform {name}; this site has {known}", "platform")
            selections.append(selection)
        chosen = [each for each in present if any(selection.includes(each) for selection in selections)]
    if not chosen:
        raise JobError(Cause.NO_MACHINE, f"no platform is {' or '.join(names) or 'on offer'}; this site has {known}")
    return chosen


def _has_placement(request: Request) -> bool:
    """Return whether the request itself says what kind of machine it is for."""
    if request.needs.platforms or any(attribute in request.user_rsl for attribute in _PLACEMENT_ATTRIBUTES):
        return True
    return any(map(request.has_condor_command, _PLACEMENT_COMMANDS))


def _built_for(name: str, path: str) -> Binary | None:
    """Return what a program was built for, or None if it is a script that may run anywhere."""
    header = read_header(path)
    if windows.is_batch_file(name) and not header.startswith(b"#!"):
        return Binary("windows", ())
    return identify(header)
