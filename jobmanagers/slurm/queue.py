"""Lists the gateway's jobs with squeue."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from infoprovider.slurm.commands import read_table
from infoprovider.slurm.settings import ClusterSettings
from jobmanagers.backend import Listing

_PREFIX = "gridgate-"
_OVER = frozenset(
    "COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE REVOKED".split()  # noqa: SIM905
)


class Row(NamedTuple):
    """What squeue says of one copy of a job. Each field is named like its column."""

    name: str
    arrayjobid: str  # a job that is not an array has its own id here
    arraytaskid: str
    state: str
    reason: str = "None"
    exit_code: str = "0"  # a wait status
    nodelist: str = ""
    numcpus: str = "0"
    starttime: str = ""
    endtime: str = ""

    @property
    def copy(self) -> int:
        return int(self.arraytaskid) if self.arraytaskid.isdecimal() else 0

    @property
    def id(self) -> str:
        """The id by which Slurm's commands take this copy alone."""
        return f"{self.arrayjobid}_{self.arraytaskid}" if self.arraytaskid.isdecimal() else self.arrayjobid

    @property
    def is_over(self) -> bool:
        return self.state in _OVER


def job_name(job_id: str, run_id: str) -> str:
    """Return the name of a run in Slurm. Slurm's own id is not enough: a controller that was killed reuses ids."""
    return f"{_PREFIX}{job_id}-{run_id}"


def list_jobs(settings: ClusterSettings, accounts: Iterable[str]) -> dict[str, Listing]:
    """Return the rows of these accounts' jobs, with those that have just ended. Blocks, and raises `PoolError`."""
    options = ("--all", "--array", "--states=all", f"--user={','.join(accounts)}")
    listings: dict[str, Listing] = defaultdict(dict)
    for account, *cells in read_table(settings, "squeue", ("username", *Row._fields), *options):
        row = Row(*cells)
        if row.name.startswith(_PREFIX):
            if row.state == "PENDING":  # Its times are guesses, which change all the time.
                row = row._replace(starttime="", endtime="")
            job_id = row.name.removeprefix(_PREFIX).rpartition("-")[0]
            listings[account].setdefault(job_id, []).append(tuple(row))
    return dict(listings)
