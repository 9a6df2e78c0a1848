"""ADL, the XML job description of EMI-ES, which is what ARC's clients and HTCondor send."""

import math
import re
from collections.abc import Iterator
from itertools import islice

from lxml import etree

from gateway.languages.activity import Activity, memory, platforms, software
from jobmanagers.description import Resources, Software
from jobmanagers.faults import Cause, JobError, did_you_mean

# fmt: off
# For each parent element: the children that are read, and those that are ignored (they describe the job or tune ARC).
_CHILDREN = {
    "ActivityDescription": ("ActivityIdentification Application Resources DataStaging", ""),
    "ActivityIdentification": ("Name", "Description Type Annotation ActivityOldID"),
    "Application": (
        "Executable Input Output Error Environment DryRun LoggingDirectory",
        "RemoteLogging WipeTime Notification Rerun Priority CredentialService",
    ),
    "Executable": ("Path Argument FailIfExitCodeNotEqualTo", ""),
    "Environment": ("Name Value", ""),
    "Resources": (
        "OperatingSystem Platform RuntimeEnvironment Coprocessor IndividualPhysicalMemory SlotRequirement QueueName "
        "IndividualCPUTime TotalCPUTime WallTime",
        "IndividualVirtualMemory DiskSpaceRequirement RemoteSessionAccess NodeAccess",
    ),
    "OperatingSystem": ("Name Family Version", ""),
    "RuntimeEnvironment": ("Name Version Option", ""),
    "SlotRequirement": ("NumberOfSlots SlotsPerHost ExclusiveExecution", ""),
    "DataStaging": ("InputFile OutputFile DelegationID ClientDataPush", ""),
    "InputFile": ("Name Source IsExecutable", ""),
    "OutputFile": ("Name Target", ""),
    "Source": ("URI DelegationID", "Option"),
    "Target": ("URI CreationFlag DelegationID", "Option Mandatory UseIfFailure UseIfCancel UseIfSuccess"),
}
_UNSUPPORTED = (
    "PreExecutable", "PostExecutable", "ExpirationTime", "StartTime", "AccessControl", "ParallelEnvironment",
    "NetworkInfo", "Benchmark",
)
# fmt: on
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class _Node:
    """An XML element whose children have been checked, or an absent element, which has no name, text or children.

    Like ARC, this uses local names, because people leave namespaces out.
    """

    def __init__(self, element: etree._Element | None) -> None:
        self._element = element
        self.name = "" if element is None else etree.QName(element).localname
        self._children: dict[str, list[_Node]] = {}
        read, ignored = (names.split() for names in _CHILDREN.get(self.name, ("", "")))
        for child in () if element is None else element:
            name = etree.QName(child).localname
            if name in read:
                node = _Node(child)
                if not node.has_true_attribute("optional"):
                    self._children.setdefault(name, []).append(node)
            elif name not in ignored and not _FLAGS.get(str(child.get("optional"))):
                place = f"line {child.sourceline}: {name[:60]}"
                if name in _UNSUPPORTED:
                    raise JobError(Cause.UNSUPPORTED, f"{place} cannot be honoured by this site")
                suggestion = did_you_mean(name[:60], read + ignored)
                raise JobError(Cause.UNKNOWN_ATTRIBUTE, f"{place} is not an element of {self.name}{suggestion}")

    @property
    def exact_text(self) -> str:
        return "" if self._element is None else self._element.text or ""

    @property
    def text(self) -> str | None:
        return self.exact_text.strip() or None

    def __getitem__(self, name: str) -> "_Node":
        """Return the only child with this name, or an absent element. Raises `JobError` if there are several."""
        first, *others = self.all(name) or [_Node(None)]
        if others:
            raise others[0].error("is given twice", Cause.WRONG_SHAPE)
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

    def flag(self) -> bool:
        if (word := (self.text or "false").lower()) not in _FLAGS:
            raise self.error(f"must be true or false, not {word[:60]!r}")
        return _FLAGS[word]

    def error(self, problem: str, cause: Cause = Cause.BAD_VALUE) -> JobError:
        assert self._element is not None
        return JobError(cause, f"line {self._element.sourceline}: {self.name} {problem}")


def descriptions(root: etree._Element, limit: int) -> list[etree._Element]:
    """Return the elements of the first `limit` jobs in a document."""
    return list(islice(root, limit)) if etree.QName(root).localname == "ActivityDescriptions" else [root]


def read_adl(element: etree._Element) -> Activity:
    """Read one ActivityDescription. Raises `JobError` if it is faulty, or asks for something unsupported."""
    if (name := etree.QName(element).localname) != "ActivityDescription":
        raise JobError(Cause.SYNTAX, f"line {element.sourceline}: ADL has ActivityDescription here, not {name[:60]}")
    job = _Node(element)
    application, resources, staging = job["Application"], job["Resources"], job["DataStaging"]
    program, system = application["Executable"], resources["OperatingSystem"]
    if not program.name:
        raise job.error("has no Application/Executable", Cause.MISSING_ATTRIBUTE)
    if program["FailIfExitCodeNotEqualTo"].number():
        raise program["FailIfExitCodeNotEqualTo"].error("can only be 0 at this site", Cause.UNSUPPORTED)
    if staging["ClientDataPush"].flag():
        raise staging["ClientDataPush"].error("cannot be honoured; list each InputFile", Cause.UNSUPPORTED)
    inputs, outputs = staging.all("InputFile"), staging.all("OutputFile")
    return Activity(
        executable=program.required("Path"),
        arguments=tuple(argument.exact_text for argument in program.all("Argument")),
        environment=tuple((pair.required("Name"), pair["Value"].exact_text) for pair in application.all("Environment")),
        stdin=application["Input"].text,
        stdout=application["Output"].text,
        stderr=application["Error"].text,
        # Further sources are copies of the first.
        inputs=tuple((file.required("Name"), _urls(file, "Source")[0]) for file in inputs),
        executables=tuple(file.required("Name") for file in inputs if file["IsExecutable"].flag()),
        outputs=tuple((file.required("Name"), url) for file in outputs for url in _urls(file, "Target")),
        log_folder=application["LoggingDirectory"].text,
        resources=_resources(resources),
        platforms=platforms(
            system["Name"].text or system["Family"].text, system["Version"].text, resources["Platform"].text
        ),
        software=tuple(_software(resources)),
        name=job["ActivityIdentification"]["Name"].text,
        queue=resources["QueueName"].text,
        delegation=_delegation(staging),
        dry_run=application["DryRun"].flag(),
    )


def _urls(file: _Node, element_name: str) -> list[str]:
    """Return the URLs of a file's Source or Target elements, or one empty URL if it has none."""
    for flag in (location["CreationFlag"] for location in file.all(element_name)):
        if flag.text not in (None, "overwrite"):
            raise flag.error("can only be overwrite at this site", Cause.UNSUPPORTED)
    return [location.required("URI") for location in file.all(element_name)] or [""]


def _delegation(staging: _Node) -> str | None:
    """Return the id of the job's delegation.

    ARC names one for the job, and EMI-ES one for each URL. A job has one proxy here, so the first is used.
    """
    sources = (url for file in staging.all("InputFile") for url in file.all("Source"))
    targets = (url for file in staging.all("OutputFile") for url in file.all("Target"))
    return next(filter(None, (node["DelegationID"].text for node in (staging, *sources, *targets))), None)


def _resources(resources: _Node) -> Resources:
    slots, coprocessor = resources["SlotRequirement"], resources["Coprocessor"]
    per_host = None if slots["SlotsPerHost"].has_true_attribute("useNumberOfSlots") else slots["SlotsPerHost"].number()
    cores = slots["NumberOfSlots"].number() or per_host or 1
    if per_host and per_host < cores:
        raise slots["SlotsPerHost"].error("must equal NumberOfSlots: a job runs on one machine", Cause.UNSUPPORTED)
    if (coprocessor.text or "CUDA").upper() != "CUDA":
        raise coprocessor.error("can only be CUDA at this site", Cause.UNSUPPORTED)
    individual_cpu_time = resources["IndividualCPUTime"].number() or 0
    return Resources(
        cores=cores,
        gpus=1 if coprocessor.text else 0,
        whole_machine=slots["ExclusiveExecution"].flag(),
        min_memory=memory(math.ceil((resources["IndividualPhysicalMemory"].number() or 0) / 2**20)),
        wall_time=resources["WallTime"].number() or None,
        cpu_time=resources["TotalCPUTime"].number() or cores * individual_cpu_time or None,
    )


def _software(resources: _Node) -> Iterator[Software]:
    for runtime in resources.all("RuntimeEnvironment"):
        wanted = software(runtime.required("Name"), runtime["Version"].text)
        if wanted and runtime.all("Option"):
            raise runtime.error("can have no Option here, where it only picks the machines", Cause.UNSUPPORTED)
        yield from wanted
