"""ADL, the XML job description of EMI-ES, which is what ARC's clients and HTCondor send."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from lxml import etree

from gateway.languages.activity import Activity, File, cores, memory, platforms
from gateway.languages.arc_urls import Remote, is_remote, read_remote
from gateway.languages.notes import Notes
from gateway.model.request import Ending
from infoprovider.model.versions import split_version
from jobmanagers.description import Resources, Software
from jobmanagers.faults import Cause, JobError

# fmt: off
# The children that are read, for each parent. As in ARC, any other is ignored, unless it is one of _UNSUPPORTED.
_CHILDREN = {
    "ActivityDescription": "ActivityIdentification Application Resources DataStaging",
    "ActivityIdentification": "Name",
    "Application": "Executable Input Output Error Environment DryRun LoggingDirectory Rerun Priority",
    "Executable": "Path Argument FailIfExitCodeNotEqualTo",
    "Environment": "Name Value",
    "Resources": (
        "OperatingSystem Platform RuntimeEnvironment Coprocessor IndividualPhysicalMemory DiskSpaceRequirement "
        "SlotRequirement QueueName IndividualCPUTime TotalCPUTime WallTime"
    ),
    "OperatingSystem": "Name Family Version",
    "RuntimeEnvironment": "Name Version Option",
    "SlotRequirement": "NumberOfSlots SlotsPerHost ExclusiveExecution",
    "DataStaging": "InputFile OutputFile DelegationID ClientDataPush",
    "InputFile": "Name Source IsExecutable",
    "OutputFile": "Name Target",
    "Source": "URI DelegationID Option",
    "Target": "URI DelegationID Option CreationFlag UseIfSuccess UseIfFailure UseIfCancel",
    "Option": "Name Value",
}
_UNSUPPORTED = ("PreExecutable", "PostExecutable", "StartTime", "AccessControl", "NetworkInfo", "Benchmark")
# fmt: on
_USE_IF = {Ending.SUCCESS: "UseIfSuccess", Ending.FAILURE: "UseIfFailure", Ending.CANCEL: "UseIfCancel"}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class _Node:
    """An XML element whose children have been checked, or an absent element, which has no name, text or children.

    Like ARC, this uses local names, because people leave namespaces out.
    """

    def __init__(self, element: etree._Element | None, notes: Notes) -> None:
        self._element = element
        self._notes = notes
        self.name = "" if element is None else _local_name(element)
        self._children: dict[str, list[_Node]] = {}
        if element is None:
            return
        read = _CHILDREN.get(self.name, "").split()
        for child in element:
            name, line = _local_name(child), f"line {child.sourceline}"
            is_optional = _FLAGS.get(str(child.get("optional")), False)
            if name in read and (name == "RuntimeEnvironment" or not is_optional):
                self._children.setdefault(name, []).append(_Node(child, notes))
            elif name in _UNSUPPORTED and not is_optional:
                raise JobError(Cause.UNSUPPORTED, f"{line}: {name} cannot be honoured by this site")
            elif not read:
                raise self.error(f"holds a value, not the element {name[:60]}", Cause.WRONG_SHAPE)
            else:
                notes.ignored(line, name, () if is_optional else read)

    @property
    def exact_text(self) -> str:
        return "" if self._element is None else self._element.text or ""

    @property
    def text(self) -> str | None:
        return self.exact_text.strip() or None

    def __getitem__(self, name: str) -> "_Node":
        """Return the first child with this name, as ARC does, or an absent element.

        HTCondor writes a job's own XML beside the elements that it makes itself, so one may be given twice.
        """
        if name not in self._children:
            return _ABSENT
        first, *others = self._children[name]
        for other in others:
            self._notes.add(other.describe("is ignored, because it was given before"))
        return first

    def all(self, name: str) -> list["_Node"]:
        return self._children.get(name, [])

    def has_true_attribute(self, name: str) -> bool:
        """Return whether the element has this XML attribute with a true value."""
        return self._element is not None and _FLAGS.get(str(self._element.get(name)), False)

    def required(self, name: str) -> str:
        """Return the text of a child. Raises `JobError` if it is absent or empty."""
        if not (text := self[name].text):
            raise self.error(f"has no {name}", Cause.MISSING_ATTRIBUTE)
        return text

    def number(self) -> int | None:
        if self.text and not re.fullmatch("[0-9]{1,15}", self.text):
            raise self.error(f"must be a whole number, not {self.text[:60]!r}")
        return int(self.text) if self.text else None

    def mebibytes(self) -> int | None:
        """Read a number of bytes."""
        return math.ceil((self.number() or 0) / 2**20) or None

    def flag(self, *, default: bool = False) -> bool:
        if (word := (self.text or str(default)).lower()) not in _FLAGS:
            raise self.error(f"must be true or false, not {word[:60]!r}")
        return _FLAGS[word]

    def describe(self, problem: str) -> str:
        assert self._element is not None
        return f"line {self._element.sourceline}: {self.name} {problem}"

    def error(self, problem: str, cause: Cause = Cause.BAD_VALUE) -> JobError:
        return JobError(cause, self.describe(problem))


_ABSENT = _Node(None, Notes())


def _local_name(element: etree._Element) -> str:
    return str(element.tag).rpartition("}")[2]


def descriptions(root: etree._Element, limit: int) -> list[etree._Element]:
    """Return the elements of the first `limit` jobs in a document."""
    return list(islice(root, limit)) if etree.QName(root).localname == "ActivityDescriptions" else [root]


def read_adl(element: etree._Element) -> Activity:
    """Read one ActivityDescription. Raises `JobError` if it is faulty, or asks for something unsupported."""
    if (name := etree.QName(element).localname) != "ActivityDescription":
        raise JobError(Cause.SYNTAX, f"line {element.sourceline}: ADL has ActivityDescription here, not {name[:60]}")
    notes = Notes()
    job = _Node(element, notes)
    application, resources, staging = job["Application"], job["Resources"], job["DataStaging"]
    program, system = application["Executable"], resources["OperatingSystem"]
    if not program.name:
        raise job.error("has no Application/Executable", Cause.MISSING_ATTRIBUTE)
    if program["FailIfExitCodeNotEqualTo"].number():
        raise program["FailIfExitCodeNotEqualTo"].error("can only be 0 at this site", Cause.UNSUPPORTED)
    if staging["ClientDataPush"].flag():
        # ARC's REST interface has no call that says that the last file has been sent.
        notes.add(staging["ClientDataPush"].describe("is ignored: the job starts once it has each InputFile"))
    inputs, outputs = staging.all("InputFile"), staging.all("OutputFile")
    return Activity(
        executable=program.required("Path"),
        arguments=tuple(argument.exact_text for argument in program.all("Argument")),
        environment=tuple((pair.required("Name"), pair["Value"].exact_text) for pair in application.all("Environment")),
        stdin=application["Input"].text,
        stdout=application["Output"].text,
        stderr=application["Error"].text,
        inputs=tuple(_input(file, notes) for file in inputs),
        executables=tuple(file.required("Name").lstrip("/") for file in inputs if file["IsExecutable"].flag()),
        outputs=tuple(output for file in outputs for output in _outputs(file, notes)),
        log_folder=application["LoggingDirectory"].text,
        resources=_resources(resources, notes),
        platforms=platforms(
            system["Name"].text or system["Family"].text, system["Version"].text, resources["Platform"].text
        ),
        software=tuple(map(_software, resources.all("RuntimeEnvironment"))),
        name=job["ActivityIdentification"]["Name"].text,
        queue=resources["QueueName"].text,
        priority=application["Priority"].number(),
        reruns=application["Rerun"].number(),
        delegation=staging["DelegationID"].text,
        dry_run=application["DryRun"].flag(),
        notes=notes,
    )


def _input(file: _Node, notes: Notes) -> File:
    """Read an InputFile. Any sources after the first are copies of the same file."""
    remotes = [_remote(source, notes) for source in file.all("Source") if is_remote(source.required("URI"))]
    if not remotes:
        return File(file.required("Name"))
    return File(file.required("Name"), remotes[0].with_mirrors(remotes[1:], notes))


def _outputs(file: _Node, notes: Notes) -> Iterator[File]:
    """Read an OutputFile, and yield it once for each of its targets."""
    if not file.all("Target"):
        yield File(file.required("Name"))
    for target in file.all("Target"):
        remote, creation = _remote(target, notes), target["CreationFlag"]
        if creation.text not in (None, "overwrite", "dontOverwrite"):
            raise creation.error("can only be overwrite or dontOverwrite at this site", Cause.UNSUPPORTED)
        if creation.text:
            remote = replace(remote, overwrite=creation.text == "overwrite")
        wanted = {ending for ending, name in _USE_IF.items() if target[name].flag(default=ending is Ending.SUCCESS)}
        # As in ARC, `preserve=yes` wins. ARC's clients write UseIfFailure and UseIfCancel as false beside it.
        wanted |= set(remote.when) - {Ending.SUCCESS}
        when = tuple(ending for ending in Ending if ending in wanted)
        yield File(file.required("Name"), replace(remote, when=when))


def _remote(location: _Node, notes: Notes) -> Remote:
    """Read what a Source and a Target have in common."""
    options = [(option.required("Name"), option["Value"].exact_text) for option in location.all("Option")]
    remote = read_remote(location.required("URI"), options, notes)
    return replace(remote, delegation=location["DelegationID"].text or remote.delegation)


def _resources(resources: _Node, notes: Notes) -> Resources:
    slots, coprocessor = resources["SlotRequirement"], resources["Coprocessor"]
    per_host = None if slots["SlotsPerHost"].has_true_attribute("useNumberOfSlots") else slots["SlotsPerHost"].number()
    count = cores(slots["NumberOfSlots"].number(), per_host, notes)
    if (coprocessor.text or "CUDA").upper() != "CUDA":
        raise coprocessor.error("can only be CUDA at this site", Cause.UNSUPPORTED)
    individual_cpu_time = resources["IndividualCPUTime"].number() or 0
    return Resources(
        cores=count,
        gpus=1 if coprocessor.text else 0,
        whole_machine=slots["ExclusiveExecution"].flag(),
        min_memory=memory(resources["IndividualPhysicalMemory"].mebibytes(), count),
        disk=resources["DiskSpaceRequirement"].mebibytes(),
        wall_time=resources["WallTime"].number() or None,
        cpu_time=resources["TotalCPUTime"].number() or count * individual_cpu_time or None,
    )


def _software(runtime: _Node) -> Software:
    name, version = runtime.required("Name"), runtime["Version"].text
    if not version:
        name, version = split_version(name)
    options = tuple(option.exact_text for option in runtime.all("Option"))
    return Software(name, (("==", version),) if version else (), options, runtime.has_true_attribute("optional"))
