"""Lists the gateway's jobs with squeue."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from infoprovider.slurm.commands import read_table
from infoprovider.slurm.settings import ClusterSettings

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
    exit_code: str = "0"
    nodelist: str = ""
    numcpus: str = "0"
    starttime: str = ""
    endtime: str = ""
    partition: str = ""  # a list, while a job that may use several is waiting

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

    @property
    def code_and_signal(self) -> tuple[int, int]:
        """Slurm 22.05 prints a wait status. Later releases print CODE:SIGNAL, or nothing if they do not know."""
        code, colon, signal = self.exit_code.partition(":")
        if colon:
            return int(code), int(signal)
        status = int(code) if code.isdecimal() else 0
        return status >> 8 & 0xFF, status & 0x7F


def job_name(job_id: str, run_id: str) -> str:
    """Return the name of a run in Slurm. Slurm's own id is not enough: a controller that was killed reuses ids."""
    return f"{_PREFIX}{job_id}-{run_id}"


def list_jobs(settings: ClusterSettings, accounts: Iterable[str]) -> dict[tuple[str, str, str], list[Row]]:
    """Return the rows of these accounts' jobs, by account, job id and run id. Blocks, and raises `PoolError`.

    Jobs that have ended stay in the list for Slurm's MinJobAge.
    """
    options = ("--all", "--array", "--states=all", f"--user={','.join(accounts)}")
    jobs = defaultdict(list)
    for account, *cells in read_table(settings, "squeue", ("username", *Row._fields), *options):
        if (row := Row(*cells)).name.startswith(_PREFIX):
            job_id, _, run_id = row.name.removeprefix(_PREFIX).rpartition("-")
            jobs[account, job_id, run_id].append(row)
    return dict(jobs)
