"""The options that describe a job, which `run` and `submit` share."""

import math
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import click
from click.core import ParameterSource

from gateway.cli.job_names import ce_option, collector_option, connect
from gateway.cli.terminal import note
from gateway.client import Broker, Client, JobError, JobRecord, Needs, Request, command, from_rsl, query_offers
from gateway.client.submit_file import sources
from gateway.client.submit_file.requests import CLUSTERS, from_submit_file
from gateway.languages.rsl import parser
from jobmanagers.faults import using_file

# All that follows the first word of the command is the command's, so `--` may be left out.
JOB_CONTEXT = {"allow_interspersed_args": False}


class Quantity(click.ParamType[float]):
    """An option's type for one or more numbers with units, such as 1h30m."""

    def __init__(self, name: str, units: Mapping[str, float], examples: str) -> None:
        self.name = name
        self._units = units
        self._examples = examples

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).lower().replace(" ", "")
        terms = re.findall(r"([0-9]{1,9}(?:\.[0-9]+)?)([a-z]+)", text)
        is_well_formed = "".join(map("".join, terms)) == text and all(unit in self._units for _, unit in terms)
        total = sum(float(number) * self._units.get(unit, 0) for number, unit in terms)
        if not is_well_formed or not total:
            self.fail(f"{value!r} is not a {self.name} with its unit, such as {self._examples}", param, ctx)
        return total


_SECONDS = {1: "s sec", 60: "m min mins minute minutes", 3600: "h hr hour hours", 86400: "d day days"}
DURATION = Quantity("duration", {unit: n for n, units in _SECONDS.items() for unit in units.split()}, "90m or 2h")
SIZE = Quantity(
    "size", {unit + end: 1024.0**n for n, unit in enumerate("kmgt", -1) for end in ("", "b", "ib")}, "500M or 4G"
)

_OPTIONS = [
    ce_option,
    collector_option,
    click.option("-f", "--file", type=click.File("rb"), help="RSL or an HTCondor submit file, in place of a command."),
    click.option("--platform", "platforms", metavar="NAME", multiple=True, help="Such as macos or linux-arm64."),
    click.option("--software", metavar="NAME", multiple=True, help="Such as matlab or 'matlab>=9.1'."),
    click.option("--cores", type=click.IntRange(1), metavar="N", help="Cores, all on one machine."),
    click.option("--gpus", type=click.IntRange(0), metavar="N", help="GPUs."),
    click.option("--memory", type=SIZE, help="Memory to set aside, such as 4G."),
    click.option("--time", "seconds", type=DURATION, help="End the job after so long, such as 2h."),
    click.option("--queue", metavar="NAME", help="One of the site's queues; fork is its head node."),
    click.option("-i", "--input", "inputs", metavar="PATH", multiple=True, help="Send this file or folder."),
    click.option("-o", "--output", "outputs", metavar="PATH", multiple=True, help="A file or folder that it makes."),
    click.option("--stdin", metavar="FILE", help="Send this file as its standard input; - is your own."),
    click.option("-e", "--env", "variables", metavar="NAME[=VALUE]", multiple=True, help="Set or pass on a variable."),
    click.option("--name", metavar="TEXT", help="A label for `gridgate jobs`."),
    click.option("--delegate", is_flag=True, help="Give the job a limited proxy of yours."),
    click.argument("words", metavar="[--] COMMAND...", nargs=-1, type=click.UNPROCESSED),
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
    software: Sequence[str]
    cores: int | None
    gpus: int | None
    memory: float | None
    seconds: float | None
    queue: str | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    stdin: str | None
    variables: Sequence[str]
    name: str | None
    delegate: bool
    words: Sequence[str]

    def requests(self, key: str | None = None) -> list[Request]:
        """Return the requests for the command or the file. Options win over what a file says."""
        if bool(self.file) == bool(self.words):
            raise click.UsageError("give either a command, after --, or a file with --file")
        if self.stdin == "-" and self.file and self.file.name == "<stdin>":
            raise click.UsageError("only one of --file and --stdin can be -")
        memory = math.ceil(self.memory) if self.memory else None
        needs = Needs(self.platforms, self.software, self.cores, self.gpus, memory, self.seconds, self.queue)
        if self.file:
            requests = [each.needing(needs) for each in _read(self.file, key)]
        else:
            requests = [command(self.words, needs)]
        return [self._amended(request, f"{key}/{number}" if key else None) for number, request in enumerate(requests)]

    def submit(self, requests: Sequence[Request]) -> list[tuple[Client, JobRecord]]:
        """Submit the requests to the gateway, or to the best sites that the collector knows."""
        if collector := self.chosen_collector():
            return Broker(query_offers(collector), connect).submit_all(requests)
        client = connect(self.ce)
        return [(client, job) for job in client.submit_all(requests)]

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

    def _amended(self, request: Request, key: str | None) -> Request:
        """Return the request with the options that are not needs, and with this key."""
        environment = dict(map(_variable, self.variables))
        stdin = self._own_stdin if self.stdin == "-" else self.stdin
        request = request.having(inputs=self.inputs, outputs=self.outputs, stdin=stdin, environment=environment)
        return replace(request, name=self.name or request.name, delegate=self.delegate or request.delegate, key=key)

    @cached_property
    def _own_stdin(self) -> Path:
        """A temporary copy of this command's standard input. An upload needs a size, and may be repeated."""
        with using_file("cannot keep standard input in", tempfile.gettempdir()):
            folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
            with (path := Path(folder, "gridgate.in")).open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        return path


def _variable(text: str) -> tuple[str, str]:
    """Read NAME=VALUE, or NAME alone for its value in this process."""
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise click.BadParameter(f"{name} is not set here; give it as {name}=VALUE", param_hint="--env")
    return name, value if has_value else os.environ[name]


def _read(file: BinaryIO, key: str | None) -> list[Request]:
    """Return the requests in a file of RSL or an HTCondor submit file."""
    # The gateway recognises a repeat by its key and its text. So with a key, $(Cluster) must not change.
    cluster = zlib.crc32(os.fsencode(key)) % CLUSTERS if key else None
    name = getattr(file, "name", "-")
    try:
        text = sources.decode(data := file.read(sources.MAX_BYTES + 1))
        # A submit file may start with `+Attribute`, but never with a bracket.
        if re.match(r"\s*(?:[&|+]\s*)?\(", text):
            return [from_rsl(parser.decode(data))]
        return from_submit_file(text, cluster=cluster, name=name, warn=lambda said: note(f"{name}: {said}"))
    except JobError as error:
        raise JobError(error.fault.cause, f"{name}: {error}") from None
