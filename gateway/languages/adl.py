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
# For each element that holds others: those that are read, and those that describe the job or tune ARC.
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


class _Part:
    """An element, or the lack of one. Like ARC, this goes by local names, since people leave namespaces out."""

    def __init__(self, element: etree._Element | None) -> None:
        self._element = element
        self.name = "" if element is None else etree.QName(element).localname
        self._children: dict[str, list[_Part]] = {}
        read, idle = (names.split() for names in _CHILDREN.get(self.name, ("", "")))
        for child in () if element is None else element:
            name = etree.QName(child).localname
            if name in read:
                if not (part := _Part(child)).is_optional:
                    self._children.setdefault(name, []).append(part)
            elif name not in idle and not _FLAGS.get(str(child.get("optional"))):
                unknown = f"is not an element of {self.name}{did_you_mean(name[:60], read + idle)}"
                problem = "cannot be honoured by this site" if name in _UNSUPPORTED else unknown
                cause = Cause.UNSUPPORTED if name in _UNSUPPORTED else Cause.UNKNOWN_ATTRIBUTE
                raise JobError(cause, f"line {child.sourceline}: {name[:60]} {problem}")

    @property
    def is_optional(self) -> bool:
        return self.attribute("optional")

    @property
    def exact_text(self) -> str:
        return "" if self._element is None else self._element.text or ""

    @property
    def text(self) -> str | None:
        return self.exact_text.strip() or None

    def __getitem__(self, name: str) -> "_Part":
        first, *others = self.all(name) or [_Part(None)]
        if others:
            raise others[0].error("is given twice", Cause.WRONG_SHAPE)
        return first

    def all(self, name: str) -> list["_Part"]:
        return self._children.get(name, [])

    def attribute(self, name: str) -> bool:
        return self._element is not None and _FLAGS.get(str(self._element.get(name)), False)

    def required(self, name: str) -> str:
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


def descriptions(root: etree._Element, most: int) -> list[etree._Element]:
    """Those of the first jobs in a document."""
    return list(islice(root, most)) if etree.QName(root).localname == "ActivityDescriptions" else [root]


def read_adl(element: etree._Element) -> Activity:
    if (name := etree.QName(element).localname) != "ActivityDescription":
        raise JobError(Cause.SYNTAX, f"line {element.sourceline}: ADL has ActivityDescription here, not {name[:60]}")
    job = _Part(element)
    application, resources, staging = job["Application"], job["Resources"], job["DataStaging"]
    program, system = application["Executable"], resources["OperatingSystem"]
    if not program.name:
        raise job.error("has no Application/Executable", Cause.MISSING_ATTRIBUTE)
    if program["FailIfExitCodeNotEqualTo"].number():
        raise program["FailIfExitCodeNotEqualTo"].error("can only be 0 at this site", Cause.UNSUPPORTED)
    if staging["ClientDataPush"].flag():
        raise staging["ClientDataPush"].error("cannot be honoured; list each InputFile", Cause.UNSUPPORTED)
    inputs = staging.all("InputFile")
    return Activity(
        executable=program.required("Path"),
        arguments=tuple(each.exact_text for each in program.all("Argument")),
        environment=tuple((each.required("Name"), each["Value"].exact_text) for each in application.all("Environment")),
        stdin=application["Input"].text,
        stdout=application["Output"].text,
        stderr=application["Error"].text,
        # Further sources are copies of the first.
        inputs=tuple((each.required("Name"), _urls(each, "Source")[0]) for each in inputs),
        executables=tuple(each.required("Name") for each in inputs if each["IsExecutable"].flag()),
        outputs=tuple(
            (each.required("Name"), url) for each in staging.all("OutputFile") for url in _urls(each, "Target")
        ),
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


def _urls(file: _Part, end: str) -> list[str]:
    for flag in (each["CreationFlag"] for each in file.all(end)):
        if flag.text not in (None, "overwrite"):
            raise flag.error("can only be overwrite at this site", Cause.UNSUPPORTED)
    return [each.required("URI") for each in file.all(end)] or [""]


def _delegation(staging: _Part) -> str | None:
    """ARC names one for the job, and EMI-ES one for each URL. A job has one proxy here, so the first counts."""
    sources = (url for file in staging.all("InputFile") for url in file.all("Source"))
    targets = (url for file in staging.all("OutputFile") for url in file.all("Target"))
    return next(filter(None, (each["DelegationID"].text for each in (staging, *sources, *targets))), None)


def _resources(asked: _Part) -> Resources:
    slots, coprocessor = asked["SlotRequirement"], asked["Coprocessor"]
    per_host = None if slots["SlotsPerHost"].attribute("useNumberOfSlots") else slots["SlotsPerHost"].number()
    cores = slots["NumberOfSlots"].number() or per_host or 1
    if per_host and per_host < cores:
        raise slots["SlotsPerHost"].error("must equal NumberOfSlots: a job runs on one machine", Cause.UNSUPPORTED)
    if (coprocessor.text or "CUDA").upper() != "CUDA":
        raise coprocessor.error("can only be CUDA at this site", Cause.UNSUPPORTED)
    return Resources(
        cores=cores,
        gpus=int(bool(coprocessor.text)),
        whole_machine=slots["ExclusiveExecution"].flag(),
        min_memory=memory(math.ceil((asked["IndividualPhysicalMemory"].number() or 0) / 2**20)),
        wall_time=asked["WallTime"].number() or None,
        cpu_time=asked["TotalCPUTime"].number() or cores * (asked["IndividualCPUTime"].number() or 0) or None,
    )


def _software(resources: _Part) -> Iterator[Software]:
    for each in resources.all("RuntimeEnvironment"):
        wanted = software(each.required("Name"), each["Version"].text)
        if wanted and each.all("Option"):
            raise each.error("can have no Option here, where it only picks the machines", Cause.UNSUPPORTED)
        yield from wanted
