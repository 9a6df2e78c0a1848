"""The time, cores and memory that a batch job has used, and the machines that it ran on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from jobmanagers.manager import Execution, Machine, Outcome

MAX_EXECUTIONS = 400  # of one job, so that a report stays within the size that the server takes
_OTHERS = Machine("")


@dataclass(frozen=True)
class Start:
    """One start of an entry. A parallel job has a machine for each node."""

    at: float
    machines: tuple[Machine, ...]
    wall_time_before: float = 0
    cpu_time_before: float = 0


@dataclass(frozen=True)
class EntryUsage:
    """What one entry of the queue has used, over all its starts."""

    wall_time: float = 0
    cpu_time: float = 0
    cores: int = 0
    memory: int = 0  # MiB at the peak
    starts: tuple[Start, ...] = ()  # a scheduler need give only the latest; `updated` collects them

    def updated(self, later: "EntryUsage") -> "EntryUsage":
        """Take later figures. None of them ever falls, so one that is missing keeps its value."""
        return EntryUsage(
            wall_time=max(self.wall_time, later.wall_time),
            cpu_time=max(self.cpu_time, later.cpu_time),
            cores=max(self.cores, later.cores),
            memory=max(self.memory, later.memory),
            starts=(*self.starts, *(self._following(start) for start in later.starts if self._is_new(start))),
        )

    def executions(self, *, is_running: bool) -> Iterator[Execution]:
        """Divide the figures among the starts, and those of a start evenly among its nodes."""
        wall_time, cpu_time = self.wall_time, self.cpu_time
        for start in reversed(self.starts):
            seconds = wall_time - start.wall_time_before
            cpu_of_node = (cpu_time - start.cpu_time_before) / len(start.machines)
            for machine in start.machines:
                if is_running and start is self.starts[-1]:
                    yield Execution(machine, start.at)
                else:
                    yield Execution(machine, start.at, start.at + seconds, seconds * (self.cores or 1), cpu_of_node)
            wall_time, cpu_time = start.wall_time_before, start.cpu_time_before

    def _is_new(self, start: Start) -> bool:
        if not self.starts:
            return True
        last = self.starts[-1]
        return start.at > last.at or (start.at == last.at and start.machines[0].host != last.machines[0].host)

    def _following(self, start: Start) -> Start:
        if not self.starts:
            return start
        return replace(start, wall_time_before=self.wall_time, cpu_time_before=self.cpu_time)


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


def job_executions(entries: Iterable[tuple[EntryUsage, bool]]) -> tuple[Execution, ...]:
    """Return a job's executions, oldest first. Each entry comes with whether it is running.

    If there are too many, those on one machine become one. If there are still too many, the last ones lose their names.
    """
    executions = [each for entry, is_running in entries for each in entry.executions(is_running=is_running)]
    executions = _joined(executions, across_gaps=False)
    if len(executions) > MAX_EXECUTIONS:
        executions = _joined(executions, across_gaps=True)
    if len(executions) > MAX_EXECUTIONS:
        others = executions[MAX_EXECUTIONS - 1 :]
        unnamed = [Execution(_OTHERS, each.started_at, each.ended_at, each.core_time, each.cpu_time) for each in others]
        executions[MAX_EXECUTIONS - 1 :] = _joined(unnamed, across_gaps=True)
    return tuple(executions)


def _joined(executions: list[Execution], *, across_gaps: bool) -> list[Execution]:
    """Join the executions on each machine that overlap, or with `across_gaps` all of them."""
    joined: list[Execution] = []
    latest: dict[Machine, int] = {}  # the position in `joined`
    for execution in sorted(executions, key=lambda each: each.started_at):
        position = latest.get(execution.machine)
        if position is not None and (across_gaps or _reaches(joined[position], execution.started_at)):
            joined[position] = _sum(joined[position], execution)
        else:
            latest[execution.machine] = len(joined)
            joined.append(execution)
    return joined


def _reaches(execution: Execution, moment: float) -> bool:
    return execution.ended_at is None or execution.ended_at >= moment


def _sum(first: Execution, second: Execution) -> Execution:
    ended_at = None
    if first.ended_at is not None and second.ended_at is not None:
        ended_at = max(first.ended_at, second.ended_at)
    core_time, cpu_time = first.core_time + second.core_time, first.cpu_time + second.cpu_time
    return Execution(first.machine, first.started_at, ended_at, core_time, cpu_time)
