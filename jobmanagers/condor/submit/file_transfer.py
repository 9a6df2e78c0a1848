"""Decide which files are sent to a machine that does not share the head node's files, and which come back."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from jobmanagers.condor.expressions import is_plain
from jobmanagers.condor.options.parsing import CondorOptions, TransferMode
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.description import JobDescription
from jobmanagers.tasks import AT_TOP, beside_spool

# Names in the job's spool. The first three are also sent to the machine.
WRAPPER = ".gridgate-run"
PROGRAM_LINK = ".gridgate-program"  # a link to a program whose own name HTCondor cannot transfer
PROXY_LINK = ".gridgate-proxy"  # a link to the proxy, whose own name a job may want for one of its files
RETURNED = "returned"  # receives the machine's scratch folder

_CHOOSES_OUTPUTS = {"transfer_output_files", "transfer_output_remaps"}
_LISTS_OF_INPUTS = ("transfer_input_files", "jar_files", "container_image")


def wrapper_path(job: JobDescription) -> str:
    """Return where the job's wrapper is. All tasks that came with an array have the same one."""
    return os.path.join(job.task.array_spool if job.task and job.came_with_array else job.spool, WRAPPER)


def proxy_link(job: JobDescription) -> str:
    """Return where the link to the job's proxy is, if it has one: beside its wrapper."""
    return os.path.join(os.path.dirname(wrapper_path(job)), PROXY_LINK)


def proxy_path(job: JobDescription, plan: Plan) -> str:
    """Return the path from which HTCondor sends the proxy and its renewals, or "" if the job has no proxy.

    The proxy keeps that name in the scratch folder. Only a job with a wrapper has the link.
    """
    if job.proxy and plan.transfer is not TransferMode.NO and plan.options.universe.is_native:
        return proxy_link(job)
    return job.proxy or ""


def returns_everything(options: CondorOptions) -> bool:
    """Tell whether the whole scratch folder comes back. It does unless `condorsubmit` chooses the outputs."""
    return _CHOOSES_OUTPUTS.isdisjoint(options.passed_on)


def program_on_machine(job: JobDescription, options: CondorOptions) -> str:
    """Return the path of the job's program on a machine, relative to the scratch folder if the program is sent."""
    if not options.sends_executable:
        return job.executable
    (name,) = _names(job, [job.executable_path])
    if name in _names(job, job.inputs) and not os.path.isabs(name):
        return name if preserves_paths(job, options) else os.path.basename(name)
    if can_be_listed(job.executable_path):
        return os.path.basename(name)
    return PROGRAM_LINK


def file_lists(job: JobDescription, plan: Plan) -> dict[str, list[str]]:
    """Return the names that the gateway adds to `transfer_input_files` and `transfer_output_files`, by command."""
    if plan.transfer is TransferMode.NO:
        return {}
    inputs = _names(job, job.inputs)
    # With the wrapper as HTCondor's executable, the job's own program is one more input.
    if plan.options.universe.is_native and plan.options.sends_executable:
        if program_on_machine(job, plan.options) == PROGRAM_LINK:
            inputs.append(os.path.join(job.spool, PROGRAM_LINK))
        elif _names(job, [job.executable_path])[0] not in inputs:
            inputs.append(os.path.normpath(job.executable_path))
    lists = {"transfer_input_files": inputs} if inputs else {}
    # With remaps alone, HTCondor brings back each new file by itself, but no folder.
    outputs = _listed_outputs(job, plan.options)
    may_have_folder = any("/" in name or "." not in name for name in outputs)
    if outputs and (may_have_folder or "transfer_output_files" in plan.options.passed_on):
        lists["transfer_output_files"] = outputs
    return lists


def sent_files(job: JobDescription, options: CondorOptions) -> list[tuple[str, Path]]:
    """Return each file or folder that is sent, as its name in the scratch folder and its path on the head node."""
    listed = [name.strip() for command in _LISTS_OF_INPUTS for name in options.passed_on.get(command, "").split(",")]
    keeps_folders = preserves_paths(job, options)
    sent = [(os.path.basename(job.stdin), job.stdin)] if job.stdin != os.devnull else []
    if options.sends_executable:
        sent.append((program_on_machine(job, options), job.executable))
    for path in (*_names(job, job.inputs), *listed):
        if path and "://" not in path:
            keeps_folder = keeps_folders and not os.path.isabs(path)
            sent.append((os.path.normpath(path) if keeps_folder else os.path.basename(path), path))
    # Of "folder/" HTCondor sends only the contents, so it has no name.
    return [(name, Path(os.path.normpath(os.path.join(job.directory, path)))) for name, path in sent if name]


def remap_to_spool(job: JobDescription) -> str:
    """Return the value of TransferOutputRemaps that puts the scratch folder into the job's spool."""
    folder = beside_spool(job, RETURNED) if job.writes_beside_spool else os.path.join(job.spool, RETURNED)
    return ".=" + re.sub(r"[=;\\\s]", r"\\\g<0>", folder)


def preserves_paths(job: JobDescription, options: CondorOptions) -> bool:
    """Tell whether a transferred file keeps its folder. It must, if a staged file is in a subfolder of the job's."""
    if options.preserves_paths is not None:
        return options.preserves_paths
    names = (*_names(job, job.inputs), *_listed_outputs(job, options))
    return any("/" in name and not os.path.isabs(name) for name in names)


def _listed_outputs(job: JobDescription, options: CondorOptions) -> list[str]:
    """Return the outputs that must be listed for HTCondor. It brings back stdout and stderr without that."""
    return [] if returns_everything(options) else declared_outputs(job)


def declared_outputs(job: JobDescription) -> list[str]:
    """Return the names of the outputs that the job leaves in its directory, apart from stdout and stderr."""
    streams = _names(job, (job.stdout, job.stderr))
    return [name for name in _names(job, job.outputs) if not os.path.isabs(name) and name not in streams]


def _names(job: JobDescription, paths: Iterable[str]) -> list[str]:
    """Return the paths without duplicates: relative if they are in the job's directory, and otherwise absolute."""
    inside = os.path.join(os.path.normpath(job.directory), "")

    def name(path: str) -> str:
        # HTCondor puts a file with an absolute path at the top of the scratch folder.
        return os.path.normpath(path).removeprefix("" if job.task and AT_TOP in path else inside)

    return list(dict.fromkeys(map(name, paths)))


def can_be_listed(name: str) -> bool:
    """Tell whether the name can stand in one of HTCondor's comma-separated file lists."""
    return "," not in name and is_plain(name)
