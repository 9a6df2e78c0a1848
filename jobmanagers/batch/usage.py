"""The time, cores and memory that a batch job has used."""

from dataclasses import dataclass, replace

from jobmanagers.manager import Outcome


@dataclass(frozen=True)
class EntryUsage:
    """What one entry of the queue has used, over all its starts."""

    wall_time: float = 0
    cpu_time: float = 0
    cores: int = 0
    memory: int = 0  # MiB at the peak

    def updated(self, later: "EntryUsage") -> "EntryUsage":
        """Take later figures. None of them ever falls, so one that is missing keeps its value."""
        return EntryUsage(
            wall_time=max(self.wall_time, later.wall_time),
            cpu_time=max(self.cpu_time, later.cpu_time),
            cores=max(self.cores, later.cores),
            memory=max(self.memory, later.memory),
        )


def with_usage(outcome: Outcome, entries: list[EntryUsage], nodes: int, cores_asked: int) -> Outcome:
    """Add a job's usage to its outcome. A parallel job is one entry with several `nodes`."""
    started = [entry for entry in entries if entry != EntryUsage() or outcome.exit_code is not None]
    if not started:
        return outcome
    cores = [nodes * (entry.cores or cores_asked) for entry in started]
    return replace(
        outcome,
        wall_time=max(entry.wall_time for entry in started),
        cpu_time=sum(entry.cpu_time for entry in started),
        memory=max(entry.memory for entry in started),
        cores=sum(cores),
        core_time=sum(entry.wall_time * count for entry, count in zip(started, cores, strict=True)),
    )
