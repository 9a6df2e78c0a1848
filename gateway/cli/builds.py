"""Choosing the platforms for a job that has a task on each, or a build for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.cli.job_names import connect
from gateway.cli.terminal import note
from gateway.client import Cause, EarlierResult, JobError, Needs, Request, query_offers
from gateway.client.arrays import new_array
from gateway.client.input_files import is_installed
from gateway.client.request import SEARCH_PROGRAM, is_earlier_result
from infoprovider.support.quoting import printable
from jobmanagers.arrays import PLATFORM, placeholders


@dataclass(frozen=True)
class Builds:
    """The files of a job, some of which may have {platform} in their paths."""

    program: str
    inputs: Sequence[str]
    earlier_results: Sequence[EarlierResult]

    @property
    def are_used(self) -> bool:
        return bool(self._local_paths() or self._earlier_jobs())

    def platforms(self, needs: Needs, array: str | None, ce: str | None, collector: str | None) -> Sequence[str]:
        """Return the published names of the platforms that meet the needs, and for which there is a build."""
        offered = _offered(collector, needs) if collector else connect(ce).platforms(needs)
        trial = Request(array=new_array(array or "1", None), needs=Needs(offered))
        built = trial.having(inputs=self._local_paths()).needs.platforms
        for job_id in self._earlier_jobs():
            client = connect(ce)
            receipt = client.receipts.load(client.statuses([job_id])[0])
            if receipt and PLATFORM in receipt.variables:
                built = [name for name in built if name in receipt.variables[PLATFORM]]
        if not built:
            raise JobError(Cause.NO_MACHINE, f"there is no build for any of the platforms {', '.join(offered)}")
        if missing := [name for name in offered if name not in built]:
            note(printable(f"running on {', '.join(built)}; there is no build for {', '.join(missing)}"))
        return built

    def _local_paths(self) -> list[str]:
        """Return the paths with {platform} that are to be sent."""
        program = [self.program] if "/" in self.program and not is_installed(self.program) else []
        paths = [path for path in (*program, *self.inputs) if PLATFORM in placeholders(path)]
        return [path for path in paths if not is_earlier_result(path, self.earlier_results)]

    def _earlier_jobs(self) -> list[str]:
        """Return the ids of the jobs whose results are builds."""
        return [
            each.job
            for each in self.earlier_results
            if PLATFORM in placeholders(self.program if is_earlier_result(self.program, [each]) else each.path)
        ]


def _offered(collector: str, needs: Needs) -> list[str]:
    """Return the platforms that meet the needs at any of a collector's sites."""
    from gateway.client.sites.matching import Demand

    trial = Request(executable=SEARCH_PROGRAM, transfer_executable=False)
    demand = Demand(trial.needing(replace(needs, platforms=needs.platforms or ["any"])))
    return sorted({offer.platform for offer in demand.suitable(query_offers(collector))})
