"""Slurm's reasons why a job waits, in plain words."""

import re
from functools import lru_cache

from jobmanagers.manager import Holder
from jobmanagers.slurm.queue import Row

# For each pattern: what it means, and who must act before the job can start. The first that matches counts.
_REASONS: dict[str, tuple[str, Holder | None]] = {
    "JobHeldUser": ("its owner has put it on hold", Holder.OWNER),
    "JobHeldAdmin": ("the site's admin has put it on hold", Holder.ADMIN),
    "PartitionTimeLimit": ("it asks for more time than its partition allows", Holder.SYSTEM),
    "BadConstraints|MaxMemPerLimit": ("no node of its partition has what it asks for", Holder.SYSTEM),
    ".*(Invalid|NotAllowed).*": ("Slurm does not allow its account or its QOS", Holder.SYSTEM),
    r"(Assoc|QOS)\w*(PerJob|PerNode|Min(?!utes))\w*": ("it is outside its account's limits for one job", Holder.SYSTEM),
    ".*(held|JobHold|ReservationDeleted|NeverSatisfied).*": ("Slurm has put it on hold", Holder.SYSTEM),
    r"(Assoc|QOS|Max|AccountingPolicy)\w*": ("its account has reached a limit, so other jobs must end first", None),
    "Resources": ("the nodes that suit it are busy, and it is next in line", None),
    "Priority": ("jobs with a higher priority go first", None),
    "BeginTime": ("its start time has not come", None),
    "Partition(Down|Inactive)": ("its partition is closed for now", None),
    "(ReqNodeNotAvail|NodeDown|Nodes required|Partition(NodeLimit|Config)).*": (
        "the nodes that suit it are down, drained or reserved",
        None,
    ),
    "None|SchedDefer": ("Slurm's scheduler has not looked at it yet", None),
    "Prolog|Cleaning": ("its node is being prepared", None),
}
_HELD_STATES = ("REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")


def in_words(reason: str) -> str:
    return f"{_look_up(reason)[0]} (Slurm says: {reason[:200]})"


def holder(row: Row) -> Holder | None:
    """Return who keeps a waiting job from ever starting, or None if it only has to wait."""
    return Holder.SYSTEM if row.state in _HELD_STATES else _look_up(row.reason)[1]


@lru_cache
def _look_up(reason: str) -> tuple[str, Holder | None]:
    meanings = (meaning for pattern, meaning in _REASONS.items() if re.fullmatch(pattern, reason))
    return next(meanings, ("it is in Slurm's queue", None))
