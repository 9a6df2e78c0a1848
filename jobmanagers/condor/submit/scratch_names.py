"""Refuse a job whose files would overwrite each other, or the gateway's or HTCondor's, in the scratch folder."""

import os
import re
from pathlib import Path

from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.submit.file_transfer import PROGRAM_LINK, declared_outputs, proxy_path, sent_files
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError

# The names that the gateway, wrapper.sh and HTCondor write at the top of the scratch folder.
RESERVED = re.compile(
    r"\.gridgate(-run|-program|-proxy|-links.*|-not-started)?"
    r"|_condor_std(out|err)|\.(job|machine|update|execution_overlay)\.ad|\.chirp\.config",
    re.IGNORECASE,  # as on macOS and Windows
)


def check_scratch_names(job: JobDescription, plan: Plan) -> None:
    """Raise `JobError` unless each input and declared output has a name of its own on the job's machine."""
    sent = sent_files(job, plan.options)
    paths: dict[str, Path] = {}
    for name, path in sent:
        if paths.setdefault(name, path) != path:
            message = f"{paths[name]} and {path} would both be named {name!r} on the job's machine; rename one"
            raise JobError(Cause.UNSUPPORTED, message)

    # The gateway has chosen the names of the proxy, and of a program or stdin that it fetched from a URL.
    spool = job.task.array_spool if job.task else job.spool
    in_spool = [path for path in (proxy_path(job, plan), job.executable, job.stdin) if os.path.dirname(path) == spool]
    taken = {os.path.basename(path).lower() for path in in_spool}
    names = [name for name, path in sent if str(path) not in in_spool and not _is_program_link(job, name, path)]
    for name in (*names, *declared_outputs(job)):
        top = name.partition("/")[0]
        # In a job that runs in its account's home, the path of each file in the spool starts with .gridgate.
        leads_to_spool = Path(job.spool).is_relative_to(Path(job.directory, top))
        if (RESERVED.fullmatch(top) or top.lower() in taken) and not leads_to_spool:
            message = f"the gateway or HTCondor puts its own file named {top!r} on the job's machine; rename yours"
            raise JobError(Cause.UNSUPPORTED, message)


def _is_program_link(job: JobDescription, name: str, path: Path) -> bool:
    return name == PROGRAM_LINK and path == Path(os.path.normpath(job.executable_path))
