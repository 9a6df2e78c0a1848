"""What to tell the owner of a waiting job about the parts of its request that the gateway cannot judge."""

import re
from collections.abc import Iterator

from jobmanagers.condor.placement.matching import Analysis
from jobmanagers.condor.placement.planner import Plan
from jobmanagers.condor.placement.requirements import Origin, Relaxation
from jobmanagers.pool_view import PoolView

_COMPARED_WITH_A_NAME = re.compile(r"(?:[=!]=|\bis|\bisnt) (?!target\.|my\.)([a-z_][\w.]*)(?![\w.(])", re.IGNORECASE)


def hints(plan: Plan, analysis: Analysis, pool: PoolView) -> Iterator[str]:
    unclear = [clause.expression for clause in analysis.undecided if clause.origin is Origin.REQUEST]
    fetched = {name.lower() for name in pool.attributes}
    strange = {name for each in unclear for name in plan.ad.machine_attributes(each)} - fetched
    compared = (name for each in unclear for name in _COMPARED_WITH_A_NAME.findall(each))
    if word := next((name for name in compared if {name.lower(), name.lower().partition(".")[0]} & strange), None):
        yield f'{word} is read as the name of an attribute; if it is text, write "{word}"'
    elif strange and any(
        each.origin is Origin.DEFAULT and each.relaxation is Relaxation.ELSEWHERE for each, _ in analysis.exclusions
    ):
        yield "If the machines that you mean are not of the default platform, name theirs too, with (platform=...)"
