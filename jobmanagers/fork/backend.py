"""The `fork` back end, which runs jobs on the head node."""

from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from infoprovider.model.platform_names import ANY_PLATFORM
from infoprovider.support.open_files import share_of_open_files
from jobmanagers.backend import Backend, ManagerContext
from jobmanagers.condor.options.commands import submit_pairs
from jobmanagers.description import JobDescription, JobType
from jobmanagers.faults import Cause, JobError

if TYPE_CHECKING:
    from jobmanagers.manager import JobManager

# These submit commands mostly say how files travel, and a fork job's files are already where it runs.
_IGNORED_COMMANDS = {"transfer_executable", "should_transfer_files", "when_to_transfer_output", "notification"}


class ForkSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `[fork]` table of gridgate.toml."""

    enabled: bool = True
    max_running: Annotated[int, msgspec.Meta(ge=1)] = 32

    @property
    def slots(self) -> int:
        """How many jobs may run. Each takes one of its agent's open files."""
        return min(self.max_running, share_of_open_files(1 / 8))


class ForkBackend(Backend, frozen=True):
    settings: ForkSettings

    runs_on_head_node: ClassVar[bool] = True
    max_count: ClassVar[int] = 128
    relay_seconds: ClassVar[float] = 0.2
    agent_modules: ClassVar[tuple[str, ...]] = ("jobmanagers.fork.manager",)

    @property
    def is_enabled(self) -> bool:
        return self.settings.enabled

    def absorb(self, job: JobDescription) -> JobDescription:
        commands = submit_pairs(job).keys() - _IGNORED_COMMANDS
        needs_a_pool = {
            "job_type": job.job_type in (JobType.MPI, JobType.CONDOR),
            "xcount": job.resources.cores > 1 and job.job_type is not JobType.SINGLE,
            "gpus": job.resources.gpus,
            "whole_machine": job.resources.whole_machine,
            "platform": job.placement.platforms and ANY_PLATFORM not in map(str.lower, job.placement.platforms),
            "software": job.placement.software,
            "condor_os": job.placement.opsys,
            "condor_arch": job.placement.arch,
            "condor_submit": commands,
        }
        for attribute, is_asked in needs_a_pool.items():
            if is_asked:
                asked = {"job_type": f"job_type {job.job_type}", "xcount": "cores"}.get(attribute, attribute)
                if attribute == "condor_submit":
                    asked = f"condorsubmit {min(commands)}: this"
                raise JobError(Cause.UNSUPPORTED, f"{asked} cannot be honoured on the head node", attribute)
        return job

    def create_manager(self, context: ManagerContext) -> "JobManager":
        from jobmanagers.fork.manager import ForkManager

        return ForkManager(context.reactor, context.records, context.report)
