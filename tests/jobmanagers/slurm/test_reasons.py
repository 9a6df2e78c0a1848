"""The reasons are those of Slurm's source, from 22.05 to 25.05."""

import pytest

from jobmanagers.manager import Holder
from jobmanagers.slurm.queue import Row
from jobmanagers.slurm.reasons import holder, in_words

UNFIT = {
    "PartitionTimeLimit": "more time",
    "BadConstraints": "no node",
    "AccountNotAllowed": "does not allow",
    "Job's account not known, so it can't use this partition (condo allows rich)": "does not allow",
    "Job's QOS not permitted to use this partition (condo allows high not low)": "does not allow",
    "QOSMaxWallDurationPerJobLimit": "limits for one job",
    "AssocMaxCpuMinutesPerJobLimit": "limits for one job",
    "QOSMinGRES": "limits for one job",
}


def waiting(reason, partition="main"):
    return Row("name", "1", "N/A", "PENDING", reason, partition=partition)


@pytest.mark.parametrize("partition", ["main", "main,long"])
@pytest.mark.parametrize(
    ("reason", "words", "who"),
    [
        ("JobHeldUser", "its owner", Holder.OWNER),
        ("JobHeldAdmin", "admin", Holder.ADMIN),
        ("InvalidAccount", "does not allow", Holder.SYSTEM),
        ("launch failed requeued held", "Slurm has put it on hold", Holder.SYSTEM),
        ("job requeued in held state", "Slurm has put it on hold", Holder.SYSTEM),
        ("QOSGrpCPUMinutesLimit", "reached a limit", None),
        ("QOSUsageThreshold", "reached a limit", None),
        ("MaxCpuRunMinsPerUser", "reached a limit", None),
        ("Resources", "busy", None),
        ("PartitionDown", "closed", None),
        ("ReqNodeNotAvail, UnavailableNodes:sheldon[1-4]", "down, drained or reserved", None),
        ("Nodes required for job are DOWN, DRAINED or reserved", "down, drained or reserved", None),
        ("MaxPoweredUpNodes", "in Slurm's queue", None),
    ],
)
def test_a_reason_is_put_in_words_and_says_who_must_act(reason, words, who, partition):
    ours, _, slurms = in_words(waiting(reason, partition)).partition(" (Slurm says: ")
    assert words in ours
    assert (slurms, holder(waiting(reason, partition))) == (f"{reason})", who)


@pytest.mark.parametrize(("reason", "words"), UNFIT.items())
def test_a_job_that_its_partition_cannot_take_is_held_unless_it_has_another(reason, words):
    alone, several = waiting(reason), waiting(reason, "condo,long")
    assert (holder(alone), holder(several)) == (Holder.SYSTEM, None)
    assert words in in_words(alone)
    assert "waits for another" in in_words(several)
