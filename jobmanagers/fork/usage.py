"""Adds up the CPU time and the memory that one copy of a job uses, over all of its processes."""

import resource

from jobmanagers.fork.processes import Process


class CopyUsage:
    """The CPU time and peak memory of one copy, from samples and from the kernel's figures for ended processes."""

    def __init__(self) -> None:
        self.cpu_time = 0.0  # seconds
        self.peak_memory = 0  # KiB, of all its processes together, in the largest sample
        self.largest_process = 0  # KiB; the kernel's figure, which misses no peak but includes mapped files
        self._reaped_cpu = 0.0
        self._departed_cpu = 0.0
        self._seen: dict[tuple[int, int], Process] = {}
        self._footprint: list[tuple[int, int, int]] = []

    def add_reaped(self, usage: resource.struct_rusage) -> None:
        """Count a process that the supervisor has waited for. Its figures include those that it waited for itself."""
        self._reaped_cpu += usage.ru_utime + usage.ru_stime
        self.cpu_time = max(self.cpu_time, self._reaped_cpu)
        self.largest_process = max(self.largest_process, usage.ru_maxrss)

    def add_sample(self, processes: list[Process]) -> bool:
        """Count the copy's present processes. Return whether they or their memory changed since the last sample."""
        self._sample_cpu(processes)
        owners = [process for process in processes if process.resident and not process.may_be_in_vfork]
        footprint = [(process.pid, process.resident, process.page_faults) for process in owners]
        if footprint == self._footprint:
            return False
        self._footprint = footprint
        self._sample_memory(owners)
        return True

    def _sample_cpu(self, processes: list[Process]) -> None:
        present = {process.identity: process for process in processes}
        for identity, earlier in self._seen.items():
            if identity in present:
                continue
            if earlier.exists():
                present[identity] = earlier
            else:
                self._departed_cpu += earlier.own_cpu
        self._seen = present
        # Each sum can only be too low. The kernel's leaves out the children of a parent that ignores SIGCHLD,
        # and ours leaves out what a process used after its last sample.
        kernels_sum = self._reaped_cpu + sum(process.own_cpu + process.reaped_cpu for process in processes)
        our_sum = self._departed_cpu + sum(process.own_cpu for process in present.values())
        self.cpu_time = max(self.cpu_time, kernels_sum, our_sum)

    def _sample_memory(self, processes: list[Process]) -> None:
        total = sum(process.memory() for process in processes)
        # That counts a shared page many times. The true sum is slow to get, and is needed only if it may be a peak.
        if total > self.peak_memory and len(processes) > 1:
            # When a process ends, its share of a page passes to the others, so one reading could count that twice.
            first = [process.proportional_memory() for process in processes]
            second = [process.proportional_memory() for process in processes]
            total = sum(map(min, first, second))
        self.peak_memory = max(self.peak_memory, total)
