"""Explain to a job's owner why the job waits in HTCondor's queue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jobmanagers.condor.placement.clauses import Clause, Origin
from jobmanagers.condor.placement.matching import HAS_ROOM, TOO_BUSY, Analysis, exclude, why_none, why_waiting
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.schedd.requests import MachineGroup
from jobmanagers.pool_view import PoolView

WHOLE_REQUIREMENTS = Clause("MY.Requirements", "what HTCondor and the site have added to its requirements")
_COMPARED_WITH_A_NAME = re.compile(r"(?:[=!]=|\bis|\bisnt) (?!target\.|my\.)([a-z_][\w.]*)(?![\w.(])", re.IGNORECASE)


@dataclass(frozen=True)
class Explanation:
    """Why a job waits.

    `reason` comes from the gateway's view of the pool. If there are `clauses`, that view is not enough, and the caller
    should have them evaluated against the machines' own ads.
    """

    reason: str
    hints: tuple[str, ...] = ()
    clauses: tuple[Clause, ...] = ()

    def text(self, groups: Sequence[MachineGroup] = ()) -> str:
        """Return the reason and the hints. `groups` are the results of evaluating `clauses` in the pool, if any."""
        return ". ".join([self._reason_from(groups) if groups else self.reason, *self.hints])

    def _reason_from(self, groups: Sequence[MachineGroup]) -> str:
        failing = {
            clause: {index for index, group in enumerate(groups) if number in group.failed}
            for number, clause in enumerate(self.clauses)
        }
        # The whole requirements fail wherever one clause does, so they are the cause only where no clause fails.
        failing[WHOLE_REQUIREMENTS] = {index for index in failing[WHOLE_REQUIREMENTS] if len(groups[index].failed) == 1}
        exclusions, remaining = exclude(failing, [group.machines for group in groups])
        suitable = [groups[index] for index in remaining]
        if not suitable:
            return why_none(exclusions)
        state = HAS_ROOM if any(group.has_room for group in suitable) else TOO_BUSY
        return why_waiting(sum(group.machines for group in suitable), state, exclusions)


def find_hints(plan: Plan, analysis: Analysis, pool: PoolView) -> list[str]:
    """Return a hint if the request uses attributes that the pool view lacks, and that looks like a mistake."""
    undecided = [clause.expression for clause in analysis.undecided if clause.origin is Origin.REQUEST]
    fetched = {name.lower() for name in pool.attributes}
    unknown = {name for expression in undecided for name in plan.ad.machine_attributes(expression)} - fetched
    for expression in undecided:
        for word in _COMPARED_WITH_A_NAME.findall(expression):
            if word.lower() in unknown or word.lower().partition(".")[0] in unknown:
                return [f'{word} is read as the name of an attribute; if it is text, write "{word}"']
    if unknown and any(clause.is_platform(Origin.DEFAULT) for clause, _ in analysis.exclusions):
        return ["If the machines that you mean are not of the default platform, name theirs too, with (platform=...)"]
    return []
