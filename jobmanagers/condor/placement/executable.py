"""Keep a job away from machines that cannot run its executable, such as one that a fork job built."""

from collections.abc import Sequence

from infoprovider.model.platforms import any_of, arch_spellings, opsys_spellings, os_family_clause
from infoprovider.model.summary import MachineClass
from jobmanagers.binaries import Binary, is_crlf_script, read_binary
from jobmanagers.condor.expressions import rules_out, string
from jobmanagers.condor.options.parsing import TransferMode
from jobmanagers.condor.placement.clauses import Clause
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.faults import Cause, JobError
from jobmanagers.files import crlf_error, is_installed


def check_line_ends(path: str, plan: Plan, suitable: Sequence[MachineClass]) -> None:
    """Refuse a script with Windows line ends, unless the job may run on Windows."""
    if not _is_native_program(plan) or not is_crlf_script(path):
        return
    if suitable:
        may_reach_windows = any(kind.platform.os_family == "windows" for kind in suitable)
    else:
        may_reach_windows = not all(rules_out(plan.requirements, OpSys=name) for name in opsys_spellings("windows"))
    if not may_reach_windows:
        raise crlf_error(path)


def executable_clause(path: str, plan: Plan, suitable: Sequence[MachineClass]) -> Clause | None:
    """Return a clause that excludes the machines that surely cannot run the executable, or None if none is needed.

    The clause comes from the file's header and not from the pool view, so it is right for any pool.
    """
    binary = _binary(path, plan)
    if not binary or (is_installed(path) and plan.transfer is TransferMode.NO):
        return None
    if plan.stays_in_home_domain and all(binary.may_run_on(kind.platform) for kind in suitable):
        return None
    # The clause would exclude every machine, and the job would wait for ever. It must be refused, or fail.
    if not _may_reach_its_platform(binary, plan):
        return None
    systems = [spelling for family in binary.unable_families() for spelling in opsys_spellings(family)]
    unable = any_of("TARGET.OpSys", systems)
    if arches := [spelling for arch in binary.arches_that(can_run_it=False) for spelling in arch_spellings(arch)]:
        unable = f"({unable} || {os_family_clause(binary.os_family)} && {any_of('TARGET.Arch', arches)})"
    able = f"!{unable}"
    if is_installed(path) and plan.transfer is TransferMode.IF_NEEDED:
        # In the home domain nothing is transferred, so each machine runs its own copy.
        able += f" || TARGET.FileSystemDomain == {string(plan.home_domain)}"
    return Clause(f"({able})", f"an executable built for {binary}")


def check_built_for(path: str, plan: Plan, suitable: Sequence[MachineClass], pool: Sequence[MachineClass]) -> None:
    """Refuse an executable that none of the suitable machines can run."""
    if not (binary := _binary(path, plan)):
        return
    installed = is_installed(path)
    if any(binary.may_run_on(kind.platform) or (installed and _runs_in_place(plan, kind)) for kind in suitable):
        return
    able = [kind for kind in pool if binary.may_run_on(kind.platform)]
    if installed:
        remedy = "To run each machine's own copy, add (condorsubmit=(transfer_executable false))"
    else:
        remedy = "Build it for there, or send a script"
    remedy += f". It would run with (platform={_names(able, ' ')})" if able else ". No machine here can run this one"
    message = f"executable {path} was built for {binary}, but the job is sent to {_names(suitable, ', ')}. {remedy}"
    raise JobError(Cause.NOT_EXECUTABLE, message, "executable")


def _is_native_program(plan: Plan) -> bool:
    """Tell whether the executable is a file on the head node that a machine's operating system must start."""
    return plan.options.sends_executable and plan.options.universe.is_native


def _binary(path: str, plan: Plan) -> Binary | None:
    return read_binary(path) if _is_native_program(plan) else None


def _may_reach_its_platform(binary: Binary, plan: Plan) -> bool:
    """Tell whether the job's requirements allow some system and architecture that can run the binary."""
    return not all(
        rules_out(plan.requirements, OpSys=opsys, Arch=spelling)
        for opsys in opsys_spellings(binary.os_family)
        for arch in reversed(binary.arches_that(can_run_it=True))
        for spelling in arch_spellings(arch)
    )


def _runs_in_place(plan: Plan, kind: MachineClass) -> bool:
    """Tell whether the job runs on these machines without file transfer."""
    in_home_domain = str(kind.attributes.get("FileSystemDomain")).lower() == plan.home_domain.lower()
    return plan.transfer is TransferMode.NO or (plan.transfer is TransferMode.IF_NEEDED and in_home_domain)


def _names(classes: Sequence[MachineClass], separator: str) -> str:
    """Return the names of the classes' platforms."""
    return separator.join(sorted({kind.platform.name for kind in classes}))
