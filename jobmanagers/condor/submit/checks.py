"""Refuse a job whose file names or values cannot be written in a submit description."""

import htcondor2

from jobmanagers.condor.options.commands import refusal
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.submit.description import check_site_path, escape_macros, requested_lines
from jobmanagers.condor.submit.file_transfer import can_be_listed, file_lists
from jobmanagers.condor.submit.streams import stream_parts
from jobmanagers.condor.submit.wrapper import can_wrap
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError


def check_values(job: JobDescription, plan: Plan) -> None:
    """Raise `JobError` unless HTCondor will read every name and value exactly as the request gives it."""
    if plan.transfer is not TransferMode.NO:
        for names in file_lists(job, plan, wrapped=can_wrap(plan)).values():
            for name in names:
                if not can_be_listed(name):
                    raise JobError(Cause.UNSUPPORTED, f"HTCondor cannot transfer a file named {name!r}; rename it")
    for stem in stream_parts(job).values():
        check_site_path(stem)
    for key, value in requested_lines(job, plan).items():
        if not _is_read_as_typed(value):
            raise refusal(key, f"{value[:200]!r} cannot be passed to HTCondor as it is typed")


def _is_read_as_typed(value: str) -> bool:
    if not value.isprintable() or value.endswith("\\"):
        return False
    # Escaping is not always enough, so ask HTCondor how it reads the escaped value.
    return "$" not in value or htcondor2.Submit({"value": escape_macros(value)}).expand("value") == value
