"""Whether the site accepts jobs and can run them. This changes more often than the pool is read."""

from dataclasses import dataclass, field, replace

from infoprovider.model.summary import Daemon, Health, PoolSummary, ServingState

# These are public, so they name no address or path. The gateway's log has the details.
PROBLEMS = {
    Daemon.COLLECTOR: "the pool cannot be read from its collector",
    Daemon.SCHEDD: "the schedd does not answer, so new jobs wait",
    Daemon.CONTROLLER: "Slurm's controller does not answer, so new jobs wait",
}
REFUSALS = {
    ServingState.DRAINING: "the site is draining: it takes no new jobs for now",
    ServingState.CLOSED: "the site takes no new jobs until its admin fixes a fault",
}


@dataclass(frozen=True)
class SiteStatus:
    """Whether the site accepts new jobs, which of the batch system's daemons do not answer, and what else is wrong."""

    serving_state: ServingState = ServingState.PRODUCTION
    unreachable: tuple[Daemon, ...] = ()  # of several schedds, only if none answers
    problems: tuple[str, ...] = ()  # the gateway's own, as public sentences
    schedds: dict[str, bool] = field(default_factory=dict)  # if there are several, whether each one answers

    def applied_to(self, summary: PoolSummary) -> PoolSummary:
        """Return the summary as it is published while the site has this status."""
        pools = tuple(self._of(pool).applied_to(pool) for pool in summary.batch_systems)
        summary = replace(summary, serving_state=self.serving_state, unreachable=self.unreachable, batch_systems=pools)
        problem = "; ".join([*(PROBLEMS[daemon] for daemon in self.unreachable), *self.problems])
        if not problem:
            return summary
        health = Health.NO_POOL if summary.health is Health.NO_POOL else Health.DEGRADED
        return replace(summary, health=health, problem=problem)

    def _of(self, pool: PoolSummary) -> "SiteStatus":
        """Return the status without the daemons of other batch systems."""
        own = (pool.kind.lists_machines, pool.kind.holds_jobs)
        return replace(self, unreachable=tuple(daemon for daemon in self.unreachable if daemon in own), problems=())
