"""Merge the submit descriptions of separate jobs into one cluster, which the schedd takes in one transaction.

The bindings submit one cluster for each connection. In a cluster, a job inherits from the first one every attribute
that it does not set itself. So jobs are merged only if they have the same commands, and differ only in values that
HTCondor reads afresh for each job. Each then gets the ad that it would have got alone.
"""

import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography import x509

from jobmanagers.condor.options.commands import submit_pairs
from jobmanagers.condor.options.reserved import has_meaning_to_htcondor
from jobmanagers.condor.submit.description import JOB_ID, RUN_ID
from jobmanagers.description import JobDescription

Commands = dict[str, str]

# `requirements` is not here, because the schedd's reply has only the first job's.
_MAY_DIFFER = frozenset(
    {
        *("executable", "arguments", "initialdir", "input", "output", "error", "log", "batch_name", "description"),
        *("transfer_input_files", "transfer_output_files", "transfer_output_remaps"),
        *("priority", "request_memory", "request_disk", "allowed_job_duration", "periodic_hold"),
        *("periodic_hold_subcode", f"MY.{JOB_ID}", f"MY.{RUN_ID}", "MY.Cmd", "MY.Arguments", "MY.Environment"),
        *("MY.Iwd", "MY.In", "MY.TransferOutputRemaps", "MY.x509userproxy"),
    }
)
# A request may set these attributes, but they belong to the cluster or change the requirements.
_FIXED_ATTRIBUTES = re.compile(r"\+(projectname|request.*|require.*|singularityimage)", re.IGNORECASE)
# A job that names one of these counts on a cluster of its own. Common files are sent once for a whole cluster.
_NEEDS_OWN_CLUSTER = ("$(process)", "procid", "clusterid", "commoninput", "common_input")
_PLAIN_STRING = re.compile(r'"[^"\\$]*"')


def cluster_kind(job: JobDescription, text: str) -> Hashable | None:
    """Return a value that is equal for jobs that can share a cluster, or None if this job must go alone."""
    commands, lower_case = _commands(text), text.lower()
    if job.count > 1 or commands["universe"] != "vanilla" or any(word in lower_case for word in _NEEDS_OWN_CLUSTER):
        return None
    executable_kib = _executable_kib(commands)
    own_attributes = [f"MY.{key[1:]}" for key in submit_pairs(job) if _is_own_attribute(key)]
    for key in commands.keys() & _MAY_DIFFER.union(own_attributes):
        if _may_differ(key, commands[key]):
            commands[key] = "$(item)"
    return executable_kib, _proxy_kind(job), "\n".join(commands), "\n".join(commands.values())


def merge(texts: Sequence[str]) -> tuple[str, list[dict[str, str]]]:
    """Return one description for several jobs of one kind, and its item data: a row for each job."""
    jobs = [_commands(text) for text in texts]
    differing = [key for key, value in jobs[0].items() if any(job[key] != value for job in jobs)]
    # A row that began with "#" or ")" would be a comment, or end the list. The id begins with a quote.
    variables = {key: f"item{number}" for number, key in enumerate(dict.fromkeys([f"MY.{JOB_ID}", *differing]))}
    shared = jobs[0] | {key: f"$({variable})" for key, variable in variables.items()}
    description = "".join(f"{key} = {value}\n" for key, value in shared.items())
    return description, [{variable: job[key] for key, variable in variables.items()} for job in jobs]


def _commands(text: str) -> Commands:
    """Read what `submit_description` wrote."""
    *lines, _queue = text.removesuffix("\n").split("\n")
    commands = dict(line.split(" = ", 1) for line in lines)
    # The command would add the job's variables to those of the cluster's first job. The attribute replaces them.
    if "MY.Environment" not in commands and _PLAIN_STRING.fullmatch(commands.get("environment", "")):
        commands["MY.Environment"] = commands.pop("environment")
    return commands


def _is_own_attribute(key: str) -> bool:
    return key.startswith("+") and not _FIXED_ATTRIBUTES.fullmatch(key) and not has_meaning_to_htcondor(key[1:])


def _may_differ(key: str, value: str) -> bool:
    """Tell whether this value of a command in `_MAY_DIFFER` can be item data."""
    # HTCondor adds the schemes of URLs to the requirements.
    if key.startswith("transfer_") and "://" in value:
        return False
    # An empty value counts as not set, so the first job's would apply. Item data is kept free of macros.
    return value.strip('" ') != "" and value.isprintable() and "$" not in value


def _proxy_kind(job: JobDescription) -> Hashable:
    """Return a value that is equal for proxies from which the schedd reads the same attributes.

    It reads each job's proxy, but an attribute that one lacks, such as a VO, would come from the first job's.
    Delegations of one credential differ only in their own key, serial number and lifetime.
    """
    if job.proxy:
        with suppress(OSError, ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
            own, *signers = x509.load_pem_x509_certificates(Path(job.proxy).read_bytes())
            extensions = [each.value for each in own.extensions if each.oid != x509.SubjectKeyIdentifier.oid]
            return tuple(extensions), tuple(signers or [own])
    # A proxy that cannot be read here may still be read by the schedd.
    return job.proxy


def _executable_kib(commands: Commands) -> int:
    """Return the executable's size. HTCondor measures only the first job's, and requests disk by that."""
    try:
        return (os.path.getsize(os.path.join(commands["initialdir"], commands["executable"])) + 1023) // 1024
    except OSError:
        return 0
