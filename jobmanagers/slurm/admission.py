"""Decides whether the cluster can run a job of this process's account."""

import grp
import os
from contextlib import suppress
from functools import cache

from infoprovider.model.cluster import Cluster
from jobmanagers.batch.system import SchedulerBusy
from jobmanagers.binaries import Binary, is_crlf_script, read_binary
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError
from jobmanagers.files import check_executable, check_streams, crlf_error, is_installed
from jobmanagers.slurm.folder import depends_on_machine
from jobmanagers.slurm.placement import Placer, Target
from jobmanagers.slurm.settings import SlurmSettings


def check_files(job: JobDescription) -> Binary | None:
    """Raise `JobError` unless the job can use its files. Return what its program was built for, if that matters."""
    if depends_on_machine(job, job.executable + job.stdin):
        return None
    check_streams(job)
    # Each node has its own copy of an installed program.
    if job.machine_has_executable or is_installed(job.executable_path):
        return None
    check_executable(job.executable_path)
    if is_crlf_script(job.executable_path):
        raise crlf_error(job.executable_path)
    return read_binary(job.executable_path)


def place(job: JobDescription, binary: Binary | None, cluster: Cluster, settings: SlurmSettings) -> Target:
    """Return where the job may run. Raises `JobError` if it can run nowhere, or `SchedulerBusy` if that is not sure."""
    try:
        return Placer(cluster, settings.default_arches, _own_groups()).place(job, binary)
    except JobError:
        if cluster.is_starting:
            raise SchedulerBusy("Slurm's nodes have not all told the controller what they are") from None
        raise


@cache
def _own_groups() -> set[str]:
    names = set()
    for number in {os.getegid(), *os.getgroups()}:
        with suppress(KeyError):
            names.add(grp.getgrgid(number).gr_name)
    return names
