"""Keeps an executable from machines that could not run it, as when it was built by a fork job."""

import os
from collections.abc import Sequence

from infoprovider.model.platforms import any_of, arch_spellings, opsys_spellings, os_family_clause
from infoprovider.model.summary import MachineClass
from jobmanagers.binaries import Binary, is_crlf_script, read_binary
from jobmanagers.condor.expressions import rules_out, string
from jobmanagers.condor.options.commands import Universe
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.placement.requirements import Clause
from jobmanagers.faults import Cause, JobError

# Machines that share a file system domain still each have their own programs in these.
_OWN_FOLDERS = ("/bin/", "/sbin/", "/usr/", "/opt/")


def check_line_ends(path: str, plan: Plan, suitable: Sequence[MachineClass]) -> None:
    if not _is_started_by_the_system(plan) or not is_crlf_script(path):
        return
    if suitable:
        may_reach_windows = any(each.platform.os_family == "windows" for each in suitable)
    else:
        may_reach_windows = not all(rules_out(plan.requirements, OpSys=each) for each in opsys_spellings("windows"))
    if not may_reach_windows:
        message = f"executable {path} has Windows line ends (CRLF), so Unix cannot start it; convert it with dos2unix"
        raise JobError(Cause.NOT_EXECUTABLE, message, "executable")


def narrowing(path: str, plan: Plan, suitable: Sequence[MachineClass]) -> Clause | None:
    """A clause against the machines that surely cannot run it. It comes from the header, so it holds in any pool."""
    if not (binary := _binary(path, plan)) or (_is_installed(path) and plan.transfer is TransferMode.NO):
        return None
    if plan.stays_home and all(binary.may_run_on(each.platform) for each in suitable):
        return None
    # With nowhere left to go, the job would wait for ever. It is refused, or fails where it lands.
    if not _is_sent_to_its_platform(binary, plan):
        return None
    systems = [spelling for family in binary.unable_families() for spelling in opsys_spellings(family)]
    unable = any_of("TARGET.OpSys", systems)
    if arches := [spelling for arch in binary.arches_that(can_run_it=False) for spelling in arch_spellings(arch)]:
        unable = f"({unable} || {os_family_clause(binary.os_family)} && {any_of('TARGET.Arch', arches)})"
    own_copy = _is_installed(path) and plan.transfer is TransferMode.IF_NEEDED
    at_home = f" || TARGET.FileSystemDomain == {string(plan.home_domain)}" if own_copy else ""
    return Clause(f"(!{unable}{at_home})", f"an executable built for {binary}")


def check_built_for(path: str, plan: Plan, suitable: Sequence[MachineClass], pool: Sequence[MachineClass]) -> None:
    if not (binary := _binary(path, plan)):
        return
    installed = _is_installed(path)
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


def _is_started_by_the_system(plan: Plan) -> bool:
    return plan.options.sends_executable and plan.options.universe in (Universe.VANILLA, Universe.PARALLEL)


def _binary(path: str, plan: Plan) -> Binary | None:
    return read_binary(path) if _is_started_by_the_system(plan) else None


def _is_installed(path: str) -> bool:
    return os.path.normpath(path).startswith(_OWN_FOLDERS)


def _is_sent_to_its_platform(binary: Binary, plan: Plan) -> bool:
    return not all(
        rules_out(plan.requirements, OpSys=opsys, Arch=spelling)
        for opsys in opsys_spellings(binary.os_family)
        for arch in reversed(binary.arches_that(can_run_it=True))
        for spelling in arch_spellings(arch)
    )


def _runs_in_place(plan: Plan, machine: MachineClass) -> bool:
    at_home = str(machine.attributes.get("FileSystemDomain")).lower() == plan.home_domain.lower()
    return plan.transfer is TransferMode.NO or (plan.transfer is TransferMode.IF_NEEDED and at_home)


def _names(classes: Sequence[MachineClass], separator: str) -> str:
    return separator.join(sorted({each.platform.name for each in classes}))
