"""Why a job waits in HTCondor's queue, in a sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobmanagers.condor.placement.matching import HAS_ROOM, TOO_BUSY, exclude, why_none, why_waiting
from jobmanagers.condor.placement.requirements import Clause
from jobmanagers.condor.schedd.requests import MachineGroup

WHOLE_REQUIREMENTS = Clause("MY.Requirements", "what HTCondor and the site have added to its requirements")


@dataclass(frozen=True)
class Explanation:
    """`reason` comes from the gateway's view of the pool. With `clauses`, only the pool's own ads can say for sure."""

    reason: str
    hints: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = ()

    def text(self, groups: Sequence[MachineGroup] = ()) -> str:
        """`groups` are the pool's verdicts on the clauses, if it gave any."""
        return ". ".join([self._reason_from(groups) if groups else self.reason, *self.hints])

    def _reason_from(self, groups: Sequence[MachineGroup]) -> str:
        failing = {
            clause: {index for index, group in enumerate(groups) if number in group.failed}
            for number, clause in enumerate(self.clauses)
        }
        # The whole requirements fail wherever a part does, and are to blame only where none does.
        failing[WHOLE_REQUIREMENTS] = {index for index in failing[WHOLE_REQUIREMENTS] if len(groups[index].failed) == 1}
        exclusions, remaining = exclude(failing, [group.machines for group in groups])
        suitable = [groups[index] for index in remaining]
        if not suitable:
            return why_none(exclusions)
        state = HAS_ROOM if any(group.has_room for group in suitable) else TOO_BUSY
        return why_waiting(sum(group.machines for group in suitable), state, exclusions)
