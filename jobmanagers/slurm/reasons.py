"""Slurm's reasons why a job waits, in plain words."""

import re
from functools import lru_cache

from jobmanagers.manager import Holder
from jobmanagers.slurm.queue import Row

# With these, the job can never start in the partition that Slurm has tried last. Some are sentences.
_UNFIT = {
    "PartitionTimeLimit": "it asks for more time than its partition allows",
    "BadConstraints|MaxMemPerLimit": "no node of its partition has what it asks for",
    "(Account|QOS)NotAllowed|Job's (account|QOS) not .*": "its partition does not allow its account or its QOS",
    r"(Assoc|QOS)\w*(PerJob|PerNode|Min(?!utes))\w*": "it is outside its account's limits for one job",
}
# For each pattern: what it means, and who must act before the job can start. The first that matches counts.
_REASONS: dict[str, tuple[str, Holder | None]] = {
    "JobHeldUser": ("its owner has put it on hold", Holder.OWNER),
    "JobHeldAdmin": ("the site's admin has put it on hold", Holder.ADMIN),
    "Invalid(Account|QOS)": ("Slurm does not allow its account or its QOS", Holder.SYSTEM),
    **{pattern: (words, Holder.SYSTEM) for pattern, words in _UNFIT.items()},
    r".* held\b.*|JobHoldMaxRequeue|Reservation(Deleted|Invalid)|DependencyNeverSatisfied": (
        "Slurm has put it on hold",
        Holder.SYSTEM,
    ),
    r"(Assoc|QOS)\w*|Max\w*Per(Account|User)|AccountingPolicy": ("its account has reached a limit for now", None),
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


def in_words(row: Row) -> str:
    return f"{_meaning(row.reason, ',' in row.partition)[0]} (Slurm says: {row.reason[:200]})"


def holder(row: Row) -> Holder | None:
    """Return who keeps a waiting job from ever starting, or None if it only has to wait."""
    return Holder.SYSTEM if row.state in _HELD_STATES else _meaning(row.reason, "," in row.partition)[1]


@lru_cache
def _meaning(reason: str, has_several_partitions: bool) -> tuple[str, Holder | None]:
    if has_several_partitions and re.fullmatch("|".join(_UNFIT), reason):
        return "one of its partitions cannot take it, so it waits for another", None
    meanings = (meaning for pattern, meaning in _REASONS.items() if re.fullmatch(pattern, reason))
    return next(meanings, ("it is in Slurm's queue", None))
