"""The options that describe a job, which `run` and `submit` share."""

import math
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import click
import msgspec
from click.core import ParameterSource

from gateway.cli.builds import Builds
from gateway.cli.hints import rewording
from gateway.cli.job_names import Placed, ce_option, collector_option, completing, connect, find_job, full_name
from gateway.cli.quantities import DURATION, SIZE
from gateway.cli.terminal import note
from gateway.client import Broker, Client, EarlierResult, JobError, Needs, Request, command, from_rsl, query_offers
from gateway.client.arrays import has_placeholder, new_array
from gateway.client.grouping import group_alike
from gateway.client.input_files import inner_path
from gateway.client.request import Wording
from gateway.client.submit_file import sources
from gateway.client.submit_file.requests import CLUSTERS, from_submit_file
from gateway.languages.rsl import parser
from infoprovider.support.quoting import printable
from jobmanagers.faults import using_file

# All that follows the first word of the command is the command's, so `--` may be left out.
JOB_CONTEXT = {"allow_interspersed_args": False}


_PATH = click.Path(readable=False)  # The shell completes it, and the request checks it.
_JOB = completing("job")
# JOB:PATH, where the job may end in @HOST:PORT or @SITE. HOST:PORT with no path is a mistake, not a site and a path.
_JOB_AND_PATH = r"([^:@]+(?:@(?:\[[^]]*]|[^:]*):[0-9]+|@[^:[]+(?!:[0-9]+\Z))?):(.+)"

_OPTIONS = [
    ce_option,
    collector_option,
    click.option("-f", "--file", type=click.File("rb"), help="RSL or an HTCondor submit file, in place of a command."),
    click.option(
        "--platform",
        "platforms",
        metavar="NAME",
        multiple=True,
        shell_complete=completing("platform"),
        help="Such as macos, linux-arm64 or any.",
    ),
    click.option("--array", metavar="1-N[%M]", help="Run these tasks, at most M at once. Each has its own {task}."),
    click.option("--each-platform", is_flag=True, help="Run one task on each platform. Each has its own {platform}."),
    click.option("--throttle", type=click.IntRange(1, 10**9), metavar="N", help="Run at most N tasks at once."),
    click.option("--software", metavar="NAME", multiple=True, help="Such as matlab or 'matlab>=9.1'."),
    click.option("--cores", type=click.IntRange(1), metavar="N", help="Cores, all on one machine."),
    click.option("--gpus", type=click.IntRange(0), metavar="N", help="GPUs."),
    click.option("--memory", type=SIZE, help="Memory to set aside, such as 4G."),
    click.option("--disk", type=SIZE, help="Disk space for its files, such as 20G."),
    click.option("--time", "seconds", type=DURATION, help="End the job after so long, such as 2h."),
    click.option("--queue", metavar="NAME", help="One of the site's queues; fork is its head node."),
    click.option("-i", "--input", "inputs", type=_PATH, multiple=True, help="Send this file or folder."),
    click.option("-o", "--output", "outputs", type=_PATH, multiple=True, help="A file, folder or glob it makes."),
    click.option(
        "--stdin",
        type=click.Path(readable=False, dir_okay=False, allow_dash=True),
        help="Send this file as its standard input; - is your own.",
    ),
    click.option("-e", "--env", "variables", metavar="NAME[=VALUE]", multiple=True, help="Set or pass on a variable."),
    click.option(
        "--after", metavar="JOB", multiple=True, shell_complete=_JOB, help="Start when this job has succeeded."
    ),
    click.option("--input-from", metavar="JOB:PATH", multiple=True, help="The same, and take this result of its."),
    click.option("--retries", type=click.IntRange(0, 100), metavar="N", help="Run it again if it fails, N times."),
    click.option("--name", metavar="TEXT", help="A label for `gridgate jobs`."),
    click.option("--delegate", is_flag=True, help="Give the job a limited proxy of yours."),
    click.argument(
        "words", metavar="[--] COMMAND...", nargs=-1, type=click.UNPROCESSED, shell_complete=_PATH.shell_complete
    ),
]


def job_options(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `JobOptions`."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


@dataclass(frozen=True)
class JobOptions:
    """The values of the options that describe a job and say where to send it."""

    ce: str | None
    collector: str | None
    file: BinaryIO | None
    platforms: Sequence[str]
    array: str | None
    each_platform: bool
    throttle: int | None
    software: Sequence[str]
    cores: int | None
    gpus: int | None
    memory: float | None
    disk: float | None
    seconds: float | None
    queue: str | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    stdin: str | None
    variables: Sequence[str]
    after: Sequence[str]
    input_from: Sequence[str]
    retries: int | None
    name: str | None
    delegate: bool
    words: Sequence[str]

    def requests(self, key: str | None = None) -> list[Request]:
        """Return the requests for the command or the file. Options win over what a file says."""
        if bool(self.file) == bool(self.words):
            raise click.UsageError("give either a command, after --, or a file with --file")
        if self.stdin == "-" and self.file and self.file.name == "<stdin>":
            raise click.UsageError("only one of --file and --stdin can be -")
        if self.each_platform and (self.array is not None or self.chosen_collector()):
            raise click.UsageError("--each-platform makes the tasks at one site, so it takes no --array or --collector")
        needs = self._needs()
        builds = Builds(self.words[0] if self.words else "", [*self.inputs, self.stdin or ""], self._earlier_results)
        if self.each_platform or (builds.are_used and (self.array is not None or has_placeholder(builds.program))):
            with rewording(Wording("options"), self._client):
                platforms = builds.platforms(needs, self.array, self.ce, self.chosen_collector())
            needs = replace(needs, platforms=platforms)
        if self.file:
            # A collector may choose another site for each job of a submit file.
            read = _read(self.file, key, as_arrays=not self.chosen_collector())
            requests = self._as_array([each.needing(needs) for each in read], needs)
        else:
            each, earlier = self.each_platform, self._earlier_results
            request = command(self.words, needs, array=self.array, each_platform=each, earlier_results=earlier)
            requests = [replace(request, wording=Wording("options"))]
        requests = list(map(self._amended, requests))
        if key or self.throttle:
            requests = [group.request for group in group_alike(requests)]
        if self.throttle:
            requests = [_throttled(each, self.throttle) for each in requests]
        if key:
            requests = [replace(each, key=f"{key}/{number}") for number, each in enumerate(requests)]
        return requests

    def submit(self, requests: Sequence[Request]) -> list[Placed]:
        """Submit the requests to the gateway, or to the best sites that the collector knows."""
        with rewording(requests[0].wording, self._client):
            placed = self._place(requests)
        # A queue's default limit says little of how long a job takes. It counts only if the job itself has a proxy.
        limits = [each.time_limit for each in requests]
        if any(each.delegate for each in requests):
            limits += [each.job.max_wall_seconds or 0 for each in placed]
        if seconds := max(limits):
            from gateway.cli.credential_reports import warn_of_expiry

            warn_of_expiry(requests, seconds)
        return placed

    def _client(self) -> Client | None:
        return None if self.chosen_collector() else connect(self.ce)

    def _place(self, requests: Sequence[Request]) -> list[Placed]:
        if collector := self.chosen_collector():
            placed = Broker(query_offers(collector), connect).submit_all(requests)
            return [Placed(client, job, request) for (client, job), request in zip(placed, requests, strict=True)]
        client = connect(self.ce)
        return [Placed(client, job, group.request) for group, job in client.submit_grouped(requests)]

    def name_of(self, placed: Placed) -> str:
        """Return what names the job in a later command. That includes its gateway, if a collector chose it."""
        return full_name(placed.client, placed.job.id) if self.chosen_collector() else printable(placed.job.id)

    def print_ids(self, placed: Sequence[Placed]) -> None:
        click.echo("\n".join(map(self.name_of, placed)))

    def chosen_collector(self) -> str | None:
        """Return the collector to choose a site from, or None to use the gateway.

        An option wins over an environment variable. If both are variables, the gateway wins.
        """
        source = click.get_current_context().get_parameter_source
        if source("collector") is not ParameterSource.COMMANDLINE:
            return None if self.ce else self.collector
        if source("ce") is ParameterSource.COMMANDLINE:
            raise click.UsageError("give only one of --ce and --collector")
        return self.collector

    def _needs(self) -> Needs:
        memory, disk = (math.ceil(size) if size else None for size in (self.memory, self.disk))
        return Needs(self.platforms, self.software, self.cores, self.gpus, memory, self.seconds, self.queue, disk)

    def _as_array(self, requests: list[Request], needs: Needs) -> list[Request]:
        """Return a file's requests, or its one job as the array that the options ask for."""
        array = new_array(self.array, needs.platforms if self.each_platform else None)
        if array is None:
            return requests
        if len(requests) > 1 or requests[0].array:
            raise click.UsageError("the file makes several jobs itself, so it takes no --array or --each-platform")
        return [replace(requests[0], array=array)]

    def _amended(self, request: Request) -> Request:
        """Return the request with the options that are not needs."""
        environment = dict(map(_variable, self.variables))
        stdin = self._own_stdin if self.stdin == "-" else self.stdin
        request = request.having(inputs=self.inputs, outputs=self.outputs, stdin=stdin, environment=environment)
        return replace(
            request,
            wording=msgspec.structs.replace(request.wording, options=self._given),
            name=self.name or request.name,
            delegate=self.delegate or request.delegate,
            retries=request.retries if self.retries is None else self.retries,
            after=self._after,
            earlier_results=self._earlier_results,
        )

    @cached_property
    def _given(self) -> tuple[str, ...]:
        """The long names of the options that were given."""
        context = click.get_current_context()
        return tuple(
            each.opts[-1]
            for each in context.command.params
            if context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
        )

    @cached_property
    def _after(self) -> list[str]:
        """The ids of the jobs to wait for. One option may have several, as `$(gridgate submit ...)` may print."""
        if not all(map(str.strip, self.after)):
            raise click.BadParameter("it is empty, and so names no job", param_hint="--after")
        return [self._earlier_job(name) for names in self.after for name in names.replace(",", " ").split()]

    @cached_property
    def _earlier_results(self) -> list[EarlierResult]:
        results = []
        for text in self.input_from:
            if not (found := re.fullmatch(_JOB_AND_PATH, text, re.DOTALL)):
                raise click.BadParameter(f"{text!r} is not JOB:PATH, such as 5d41:out", param_hint="--input-from")
            results.append(EarlierResult(self._earlier_job(found[1]), inner_path(found[2])))
        return results

    def _earlier_job(self, name: str) -> str:
        if self.chosen_collector():
            raise click.UsageError("a job runs at the same site as those it waits for; name that gateway with --ce")
        client, job_id = find_job(self.ce, name)
        if client.address != connect(self.ce).address:
            raise click.UsageError(f"job {name} is at another gateway, and a job can wait only for one at its own")
        return job_id

    @cached_property
    def _own_stdin(self) -> Path:
        """A temporary copy of this command's standard input. An upload needs a size, and may be repeated."""
        with using_file("cannot keep standard input in", tempfile.gettempdir()):
            folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
            with (path := Path(folder, "gridgate.in")).open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        return path


def _throttled(request: Request, throttle: int) -> Request:
    if request.array is None:
        raise click.UsageError("--throttle is for an array, and this job is not one")
    return replace(request, array=msgspec.structs.replace(request.array, throttle=throttle))


def _variable(text: str) -> tuple[str, str]:
    """Read NAME=VALUE, or NAME alone for its value in this process."""
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise click.BadParameter(f"{name} is not set here; give it as {name}=VALUE", param_hint="--env")
    return name, value if has_value else os.environ[name]


def _read(file: BinaryIO, key: str | None, *, as_arrays: bool) -> list[Request]:
    """Return the requests in a file of RSL or an HTCondor submit file."""
    # The gateway recognises a repeat by its key and its text. So with a key, $(Cluster) must not change.
    cluster = zlib.crc32(os.fsencode(key)) % CLUSTERS if key else None
    name = getattr(file, "name", "-")
    try:
        text = sources.decode(data := file.read(sources.MAX_BYTES + 1))
        # A submit file may start with `+Attribute`, but never with a bracket.
        if re.match(r"\s*(?:[&|+]\s*)?\(", text):
            return [replace(from_rsl(parser.decode(data)), wording=Wording("rsl", name))]
        requests = from_submit_file(
            text, cluster=cluster, as_arrays=as_arrays, name=name, warn=lambda said: note(f"{name}: {said}")
        )
        return [replace(each, wording=Wording("submit", name)) for each in requests]
    except JobError as error:
        raise JobError(error.fault.cause, f"{name}: {error}") from None
