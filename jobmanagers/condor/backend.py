"""The `condor` back end, which runs jobs in an HTCondor pool.

The server imports this module, and must not load HTCondor's bindings. So what needs them is imported where it is used.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from msgspec import structs

from infoprovider.condor.source import condor_source
from infoprovider.model.source import DEFAULT_SCHEDD, SlotSource
from jobmanagers.backend import Backend, JobOwner, ManagerContext, Probe, ProbeContext
from jobmanagers.condor.options.accounting_groups import check_group
from jobmanagers.condor.options.commands import Universe, absorb, allowed_by_site, job_universe, submit_pairs
from jobmanagers.condor.options.reserved import is_gateway_only
from jobmanagers.condor.settings import CondorSettings
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError
from jobmanagers.findings import Finding, ok, warning
from jobmanagers.listing import QueueLister
from jobmanagers.transfer_tool import TransferTool

if TYPE_CHECKING:
    from infoprovider.support.reactor import Reactor
    from jobmanagers.manager import JobManager

_USUAL_CONFIGS = ("~/.condor/condor_config", "/etc/condor/condor_config", "/usr/local/etc/condor_config")
# With these, each task would return its files to the array's directory, or enter the queue on hold after a release.
_NOT_IN_ONE_CLUSTER = frozenset({"transfer_output_files", "transfer_output_remaps", "hold"})
_SET_BY_POLICY = ("requirements", "accountinggroup", "acctgroup", "acctgroupuser", "jobprio")
_COLLECTOR = Probe("Collector", "collector", as_job_account=False)
_CENTRAL = Probe("Central collectors", "central_collectors", as_job_account=False, seconds=30)
_SCHEDD = Probe("Schedd", "schedd", as_job_account=True)
_TRIAL_JOBS = Probe("Schedd", "trial_jobs", as_job_account=True, seconds=100)


class CondorBackend(Backend, frozen=True):
    settings: CondorSettings
    schedd: str = DEFAULT_SCHEDD

    agent_modules: ClassVar[tuple[str, ...]] = ("jobmanagers.batch.manager", "jobmanagers.condor.system")
    fixed_settings: ClassVar[tuple[str, ...]] = (
        *("enabled", "config", "away_seconds", "scarce_wait_seconds", "timeout_seconds", "reconcile_seconds"),
    )

    def resolve(self) -> Self:
        try:
            allowed_by_site(self.settings.allow_submit)
        except JobError as error:
            problem = str(error).removeprefix("condorsubmit ")
            raise ValueError(f"condor.allow_submit cannot allow this: {problem}") from None
        _check_schedds(self.settings)
        return type(self)(structs.replace(self.settings, config=_find_config(self.settings)))

    @property
    def is_enabled(self) -> bool:
        return self.settings.config is not None

    @property
    def held_seconds(self) -> float:
        return self.settings.held_seconds

    @property
    def away_seconds(self) -> float:
        return self.settings.away_seconds

    @property
    def address_file(self) -> str:
        return self.settings.address_files[self.schedd]

    def instances(self) -> dict[str, Self]:
        return {name: type(self)(self.settings, name) for name in self.settings.address_files}

    def open_instances(self, named: Collection[str], job: JobDescription | None = None) -> list[str]:
        names = named or self.settings.address_files
        # A machine serves the parallel jobs of only one schedd, its DedicatedScheduler.
        if job and len(names) > 1 and DEFAULT_SCHEDD in names and job_universe(job) is Universe.PARALLEL:
            return [DEFAULT_SCHEDD]
        draining = [name for name, schedd in self.settings.schedds.items() if schedd.draining]
        return [name for name in names if name not in draining]

    def user_lists(self) -> dict[str, tuple[str, ...]]:
        return {f"accounting_groups.{name}": users for name, users in self.settings.accounting_groups.items()}

    def environment(self) -> dict[str, str]:
        return {"CONDOR_CONFIG": str(self.settings.config)}

    def slot_source(self) -> SlotSource | None:
        if self.settings.config is None:
            return None
        return condor_source(self.settings.config, self.settings.overrides, self.settings.address_files)

    def absorb(self, job: JobDescription) -> JobDescription:
        return absorb(job)

    def as_head_node_job(self, job: JobDescription) -> JobDescription | None:
        if job_universe(job) not in (Universe.LOCAL, Universe.SCHEDULER):
            return None
        others = tuple((key, value) for key, value in submit_pairs(job).items() if key != "universe")
        return replace(job, placement=replace(job.placement, condor_submit=others))

    def takes_whole_array(self, job: JobDescription) -> bool:
        pairs = submit_pairs(job)
        forbids_transfer = pairs.get("should_transfer_files", "").lower() in ("no", "false")
        is_one_entry = job.count == 1 and job_universe(job) is not Universe.PARALLEL
        has_plain_name = not re.search(r'[,"\\$]', job.executable) and job.executable.isprintable()
        return is_one_entry and has_plain_name and not forbids_transfer and _NOT_IN_ONE_CLUSTER.isdisjoint(pairs)

    def is_reserved_attribute(self, name: str) -> bool:
        return is_gateway_only(name) or name.lower() in _SET_BY_POLICY

    def authorise(self, job: JobDescription, owner: JobOwner) -> None:
        """Allow the accounting groups that list the owner, and unlisted ones named like one of the owner's groups.

        If the site's policy gives the job a group, allow only that one.
        """
        if not job.placement.condor_submit:
            return
        if job.accounting_group:
            check_group(submit_pairs(job), owner.account, [job.accounting_group], ())
            return
        lists = self.settings.accounting_groups
        # HTCondor's manual starts the name of each group with group_.
        own = {*owner.groups, *(f"group_{name}" for name in owner.groups)}
        allowed = {name for name in own if name.lower() not in map(str.lower, lists)}
        allowed |= {name for name, users in lists.items() if owner.is_listed(users)}
        check_group(submit_pairs(job), owner.account, allowed, allowed_by_site(self.settings.allow_submit))

    def create_manager(self, context: ManagerContext) -> "JobManager":
        from jobmanagers.batch.manager import BatchManager
        from jobmanagers.condor.system import CondorSystem

        return BatchManager(context, CondorSystem(context, self), self.settings.reconcile_seconds)

    def create_lister(self, reactor: "Reactor") -> QueueLister:
        from jobmanagers.condor.tracking.lister import CondorLister

        return CondorLister(reactor, self.settings, self.address_file, self.environment())

    def transfer_tools(self) -> list[TransferTool]:
        from jobmanagers.condor.transfer_plugins import plugin_tools

        return plugin_tools()

    def probes(self) -> tuple[Probe, ...]:
        if self.schedd != DEFAULT_SCHEDD:
            return tuple(replace(probe, subject=f"Schedd {self.schedd}") for probe in (_SCHEDD, _TRIAL_JOBS))
        return (_COLLECTOR, _CENTRAL, _SCHEDD, _TRIAL_JOBS) if self.is_enabled else (_COLLECTOR,)

    def run_probe(self, name: str, context: ProbeContext) -> Iterable[Finding]:
        if not self.is_enabled:
            text = "no HTCondor configuration is in use"
            return [warning(text, "set condor.config") if self.settings.enabled else ok(text)]
        from jobmanagers.condor.checks.central import probe_central_collectors
        from jobmanagers.condor.checks.daemons import probe_collector, probe_schedd
        from jobmanagers.condor.checks.trial_jobs import probe_shared_files

        probes: dict[str, Callable[[CondorSettings, ProbeContext], Iterable[Finding]]] = {
            _COLLECTOR.name: probe_collector,
            _CENTRAL.name: probe_central_collectors,
            _SCHEDD.name: partial(probe_schedd, self.address_file),
            _TRIAL_JOBS.name: partial(probe_shared_files, self.address_file),
        }
        return probes[name](self.settings, context)


def _check_schedds(settings: CondorSettings) -> None:
    files = list(settings.address_files.values())
    for name, schedd in settings.schedds.items():
        key = f"condor.schedds.{name}.address_file"
        if name == DEFAULT_SCHEDD and schedd.address_file:
            raise ValueError(f"{key} cannot be set: HTCondor's configuration gives the default schedd")
        if name != DEFAULT_SCHEDD and not schedd.address_file:
            raise ValueError(f"{key} is missing: give that schedd's SCHEDD_ADDRESS_FILE")
        if files.count(str(schedd.address_file)) > 1:
            raise ValueError(f"{key} is also that of another schedd")


def _find_config(settings: CondorSettings) -> Path | None:
    """Return HTCondor's configuration file, or None if the site has no pool."""
    if not settings.enabled:
        return None
    has_bindings = find_spec("htcondor2") is not None
    if settings.config:
        if not settings.config.is_file():
            raise ValueError(f"condor.config: there is no file {settings.config}")
        if not has_bindings:
            raise ValueError("condor.config is set, but the Python package htcondor is not installed")
        return settings.config
    places = [os.environ["CONDOR_CONFIG"]] if "CONDOR_CONFIG" in os.environ else _USUAL_CONFIGS
    for place in map(os.path.expanduser, places):
        if has_bindings and os.path.isfile(place):
            return Path(place).absolute()
    return None
