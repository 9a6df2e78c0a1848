"""Stage-in and stage-out: which of a job's files are moved when, and in what order."""

import glob
import os
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress

from twisted.internet.defer import Deferred, FirstError, gatherResults
from twisted.internet.task import deferLater
from twisted.internet.threads import deferToThread

from gateway.agent import outputs, shared_files, workspace
from gateway.agent.globus_tools import GASS_CACHE
from gateway.agent.inputs import record_input
from gateway.agent.messages import Advance
from gateway.agent.terminals import Terminals
from gateway.agent.transfers import FileMover, FileMovers
from gateway.model.request import STREAMS, Ending, JobRequest, Transfer, has_array_inputs
from infoprovider.support.reactor import Reactor
from infoprovider.support.shares import AT_ONCE
from infoprovider.support.waits import shielded, with_timeout
from jobmanagers.faults import JobError, using_file
from jobmanagers.states import State

_CANCELLED_SECONDS = 5  # how long a cancelled job waits for its terminal


class Stager:
    def __init__(self, reactor: Reactor, movers: FileMovers) -> None:
        self._reactor = reactor
        self._mover, self._tools = movers.for_job, movers.globus_tools
        self._terminals = Terminals(self._mover)

    async def check(self, request: JobRequest) -> None:
        staging, mover = request.staging, self._mover(request)
        workspace.make_folder(os.path.dirname(request.description.spool))
        transfers = (*staging.fetch, *staging.deliver)
        await mover.find_tools(transfers)
        for transfer in transfers:
            mover.check(transfer)
        if any(entry.tag for entry in staging.cache_entries):
            self._tools(request).require(GASS_CACHE, "keeping output for globus-job-get-output", "stdout")

    async def create_workspace(self, job: Advance) -> None:
        if job.state is State.FINISHING and job.request.has_session:
            # If the home is not mounted, a new empty directory would make the job seem to have no results.
            with using_file("directory", job.request.description.directory):
                os.stat(job.request.description.directory)
        description = job.request.description
        if description.task and job.state is State.PREPARING:
            await deferToThread(shared_files.clear_task, description)
        workspace.make(job.request, job.proxy)
        if job.state is State.SUBMITTING and has_array_inputs(description) and not description.manager_copies_inputs:
            await shielded(deferToThread(shared_files.copy_task_inputs, description))
        for entry in job.request.staging.cache_entries:
            if entry.tag:
                await self._tools(job.request).link_cache_entry(entry)

    async def stage_in(self, job: Advance) -> None:
        staging = job.request.staging
        if job.restarts and staging.keeps_only_results:
            await deferToThread(outputs.delete_leftovers, job.request)
        if staging.earlier:
            await deferToThread(shared_files.copy_earlier_files, staging.earlier, job.request.description.directory)
        with closing(self._mover(job.request)) as mover:
            await _all(staging.fetch, mover.move)
        for path in staging.executables:
            with using_file("executable", path):
                if os.stat(path).st_mode & 0o777 != 0o700:  # A stored file would be checked again after any chmod.
                    os.chmod(path, 0o700)
        if job.request.has_session and staging.fetch:
            await deferToThread(_record_inputs, job.request)

    async def relay_output(self, job: Advance, seconds: float) -> None:
        """Send new output to the owner's terminal every so many seconds, until this is cancelled."""
        if not job.request.staging.terminals:
            return
        # If this fails, the owner may be back by the end of the job, when it is tried once more.
        with suppress(JobError):
            while True:
                await deferLater(self._reactor, seconds)
                await self._terminals.send_output(job)

    async def stage_out(self, job: Advance) -> None:
        request, staging = job.request, job.request.staging
        if job.fault:
            await deferToThread(workspace.remove_unfinished_transfers, request)
        if job.ending is Ending.CANCEL:
            await with_timeout(self._reactor, _CANCELLED_SECONDS, self._terminals.send_output(job))
        else:
            await self._terminals.send_output(job)
        delivery = await deferToThread(outputs.plan_delivery, request, job.ending, job.fault)
        try:
            with closing(self._mover(request)) as mover:
                await self._deliver(request, mover, [each for each in delivery.transfers if not each.is_for_terminal])
        except JobError:
            await deferToThread(outputs.tidy, request, delivery, delivered=False)
            raise
        if staging.keeps_only_results:
            await deferToThread(outputs.tidy, request, delivery, delivered=True)
            return
        if has_array_inputs(request.description):
            await deferToThread(shared_files.drop_task_inputs, request.description)
        for path in staging.results:
            if not (os.path.lexists(path) or await deferToThread(_has_match, request, path)):
                with using_file("the declared output", path):
                    os.lstat(path)

    async def _deliver(self, request: JobRequest, mover: FileMover, transfers: list[Transfer]) -> None:
        async def move(transfer: Transfer) -> None:
            mover.check(transfer)  # The job may have listed it itself.
            await mover.move(transfer)

        await mover.find_tools(transfers)
        await _all([transfer for transfer in transfers if transfer.attribute in STREAMS], move)
        for entry in request.staging.cache_entries:
            # An entry that this job did not write may be an earlier job's.
            with suppress(JobError):
                await self._tools(request).link_cache_entry(entry)
        await _all([transfer for transfer in transfers if transfer.attribute not in STREAMS], move)


def _has_match(request: JobRequest, pattern: str) -> bool:
    """Tell whether the job has left anything that a declared output with wildcards stands for."""
    job, name = request.description, request.relative_name(pattern) or ""
    return any(glob.iglob(name, root_dir=job.directory, recursive=True))


def _record_inputs(request: JobRequest) -> None:
    """Mark the files that were fetched into the job's directory, so that they are not taken for results."""
    session = request.description.directory
    for transfer in request.staging.fetch:
        path = os.path.normpath(transfer.destination)
        if path.startswith(f"{session}/") and (os.path.exists(path) or not transfer.optional):
            with using_file(transfer.attribute, path), open(path, "rb") as file:
                record_input(session, os.fsencode(os.path.relpath(path, session)), file.fileno())


async def _all(transfers: Iterable[Transfer], move: Callable[[Transfer], Awaitable[None]]) -> None:
    """Move several files at once, but in order for any one destination. The first failure stops the rest."""
    by_destination = defaultdict(list)
    for transfer in transfers:
        by_destination[transfer.destination].append(transfer)
    remaining = deque(by_destination.values())

    async def work() -> None:
        while remaining:
            for transfer in remaining.popleft():
                try:
                    await move(transfer)
                except JobError:
                    if not transfer.optional:
                        raise

    workers = [Deferred.fromCoroutine(work()) for _ in range(min(AT_ONCE, len(by_destination)))]
    try:
        await gatherResults(workers, consumeErrors=True)
    except FirstError as error:
        remaining.clear()  # A worker that is just passing its place on cannot be cancelled.
        for worker in workers:
            worker.cancel()
        error.subFailure.raiseException()
