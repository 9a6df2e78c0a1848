"""Refuses an executable that none of the job's machines could run, as when it was built by a fork job."""

import os
from collections.abc import Sequence

from infoprovider.summary import MachineClass
from jobmanagers.binaries import read_binary
from jobmanagers.condor.commands import Universe
from jobmanagers.condor.planner import Plan
from jobmanagers.condor.requirements import Transfer
from jobmanagers.faults import Cause, JobError

# Machines that share a file system domain still each have their own programs in these.
_OWN_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/opt/")


def check_built_for(path: str, plan: Plan, suitable: Sequence[MachineClass], pool: Sequence[MachineClass]) -> None:
    if plan.universe not in (Universe.VANILLA, Universe.PARALLEL) or not (binary := read_binary(path)):
        return
    installed = os.path.normpath(path).startswith(_OWN_FOLDERS)
    if any(binary.may_run_on(each.platform) or (installed and _runs_in_place(plan, each)) for each in suitable):
        return
    able = [each for each in pool if binary.may_run_on(each.platform)]
    if installed:
        remedy = "To run each machine's own copy, add (condorsubmit=(transfer_executable false))"
    else:
        remedy = "Build it for there, or send a script"
    remedy += f". It would run with (platform={_names(able, ' ')})" if able else ". No machine here can run this one"
    message = f"executable {path} was built for {binary}, but the job is sent to {_names(suitable, ', ')}. {remedy}"
    raise JobError(Cause.NOT_EXECUTABLE, message, "executable")


def _runs_in_place(plan: Plan, machine: MachineClass) -> bool:
    at_home = str(machine.attributes.get("FileSystemDomain")).lower() == plan.home_domain.lower()
    return plan.transfer is Transfer.NO or (plan.transfer is Transfer.IF_NEEDED and at_home)


def _names(classes: Sequence[MachineClass], separator: str) -> str:
    return separator.join(sorted({each.platform.name for each in classes}))
