"""The `slurm` back end, which runs jobs in a Slurm cluster."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec import structs

from infoprovider.model.source import SlotSource
from infoprovider.slurm.source import slurm_source
from jobmanagers.backend import Backend, JobOwner, ManagerContext, Probe, ProbeContext
from jobmanagers.description import JobDescription
from jobmanagers.faults import Cause, JobError
from jobmanagers.findings import Finding
from jobmanagers.listing import QueueLister
from jobmanagers.slurm.options import absorb
from jobmanagers.slurm.settings import SlurmSettings

if TYPE_CHECKING:
    from infoprovider.support.reactor import Reactor
    from jobmanagers.manager import JobManager

_CONTROLLER = Probe("Slurm", "controller", as_job_account=False, seconds=30)
_TRIAL_JOB = Probe("Slurm", "trial_job", as_job_account=True, seconds=60)


class SlurmBackend(Backend, frozen=True):
    settings: SlurmSettings

    agent_modules: ClassVar[tuple[str, ...]] = ("jobmanagers.batch.manager", "jobmanagers.slurm.system")
    fixed_settings: ClassVar[tuple[str, ...]] = ("config", "bin_dir", "poll_seconds", "reconcile_seconds")

    def resolve(self) -> Self:
        config, bin_dir = self.settings.config, self.settings.bin_dir
        if config is None:
            return self
        if not config.is_file():
            raise ValueError(f"slurm.config: there is no file {config}")
        if not (sbatch := shutil.which("sbatch", path=bin_dir)):
            raise ValueError(
                f"there is no sbatch in {bin_dir or 'PATH'}: install Slurm's commands, or set slurm.bin_dir"
            )
        return type(self)(structs.replace(self.settings, bin_dir=Path(sbatch).absolute().parent))

    @property
    def is_enabled(self) -> bool:
        return self.settings.config is not None

    @property
    def held_seconds(self) -> float:
        return self.settings.held_seconds

    def user_lists(self) -> dict[str, tuple[str, ...]]:
        return {f"projects.{name}": users for name, users in self.settings.projects.items()}

    def slot_source(self) -> SlotSource | None:
        return slurm_source(self.settings) if self.is_enabled else None

    def software(self) -> list[str]:
        return [name for feature in self.settings.features.values() for name, has in feature.software.items() if has]

    def absorb(self, job: JobDescription) -> JobDescription:
        return absorb(job)

    def authorise(self, job: JobDescription, owner: JobOwner) -> None:
        """Allow the projects that list the owner. A site that lists no project ignores what a request names."""
        if job.project and self.settings.projects:
            allowed = [name for name, users in self.settings.projects.items() if owner.is_listed(users)]
            if job.project not in allowed:
                choice = f"name {' or '.join(allowed)}, or none" if allowed else "leave it out"
                message = f"you may not use the project {job.project[:60]!r} here; {choice}"
                raise JobError(Cause.BAD_VALUE, message, "project")

    def create_manager(self, context: ManagerContext) -> "JobManager":
        from jobmanagers.batch.manager import BatchManager
        from jobmanagers.slurm.system import SlurmSystem

        return BatchManager(context, SlurmSystem(context, self.settings), self.settings.reconcile_seconds)

    def create_lister(self, reactor: "Reactor") -> QueueLister:
        from jobmanagers.slurm.lister import SlurmLister

        return SlurmLister(self.settings)

    def probes(self) -> tuple[Probe, ...]:
        return (_CONTROLLER, _TRIAL_JOB) if self.is_enabled else ()

    def run_probe(self, name: str, context: ProbeContext) -> Iterable[Finding]:
        from jobmanagers.slurm.checks import probe_controller, probe_shared_files

        return (
            probe_controller(self.settings) if name == _CONTROLLER.name else probe_shared_files(self.settings, context)
        )
