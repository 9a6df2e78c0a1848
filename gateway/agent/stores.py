"""The input stores of an account's owners. All work on them is done in threads, one step at a time for each store."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from twisted.internet.threads import deferToThread

from gateway.agent import messages, uploads
from gateway.agent.input_store import InputStore
from gateway.agent.linked_inputs import LinkedInputs
from gateway.agent.session import storage_errors
from gateway.model.request import JobRequest
from infoprovider.support.waits import Lock, shielded
from jobmanagers.faults import Fault, JobError, using_file

T = TypeVar("T")

_COPIES_AT_ONCE = 2  # so that many jobs that start together leave threads for other work
_CHECK_SECONDS = 60  # for which a check of an array's inputs holds for its tasks


class Stores:
    """Answers the server's questions about stores, and turns a job's links to its owner's store into copies."""

    def __init__(self) -> None:
        self._stores: dict[str, tuple[InputStore, Lock]] = {}
        self._copying = Lock(_COPIES_AT_ONCE)
        self._array_checks: dict[str, tuple[float, Fault | None]] = {}  # until when each holds, by directory

    async def use(self, folder: str, step: Callable[[InputStore], T]) -> T:
        """Run a step in a thread, after the store's earlier steps. If the caller is cancelled, it is still done."""
        store, lock = self._store(folder)
        return await shielded(lock.run(deferToThread, step, store))

    async def copy(self, step: Callable[[], T]) -> T:
        """Run a long copy in a thread."""
        async with self._copying:
            return await deferToThread(step)

    async def answer(self, question: messages.StoreQuestion) -> object:
        """Carry out a question, and return its result if it has one. Raises `JobError`."""
        with storage_errors("the job's inputs"):
            match question:
                case messages.OfferInputs():
                    return await self.use(question.store, partial(uploads.offer, question=question))
                case messages.WriteInputs():
                    await self._write(question)
                case messages.LinkInputs(store, root):
                    await self.use(store, lambda store: LinkedInputs(store, root).link_again())
                case messages.TrimStore():
                    return await self.use(question.store, lambda store: store.trim(question))
        return None

    async def prepare_run(self, request: JobRequest) -> None:
        """Make a job's stored inputs safe to run with. Raises `JobError` if one is damaged."""
        job, folder = request.description, request.input_store
        if not (job.array or job.task):
            await self.unshare(request)
            return
        # An array keeps its links, because its tasks get copies.
        root = job.task.array_directory if job.task else job.directory
        if folder and root and LinkedInputs(self._store(folder)[0], root).exist():
            with using_file("the inputs in", root):
                fault = await self.use(folder, partial(self._check_array, root))
            if fault:
                raise JobError.of(fault)

    def _check_array(self, root: str, store: InputStore) -> Fault | None:
        holds_until, fault = self._array_checks.get(root, (0.0, None))
        if holds_until <= time.monotonic():
            linked = LinkedInputs(store, root)
            fault = linked.damage(linked.links())
            self._array_checks[root] = time.monotonic() + _CHECK_SECONDS, fault
        return fault

    async def unshare(self, request: JobRequest) -> None:
        """Give a job its own copy of each stored input, before anything may write to one. Raises `JobError`."""
        if not (folder := request.input_store) or not request.staging.uploads:
            return
        root = request.description.directory
        linked = LinkedInputs(self._store(folder)[0], root)
        executables = [os.fsencode(os.path.relpath(path, root)) for path in request.staging.executables]
        if linked.exist() or self._store(folder)[1].is_taken:
            with using_file("the inputs in", root):
                links = await self.use(folder, lambda _: linked.links())
                drafts = await self.copy(partial(linked.copy, links, executables))
                await self.use(folder, lambda _: linked.use_copies(drafts))

    async def release(self, request: JobRequest) -> None:
        """Remove a job's links to the store, before its files are deleted."""
        self._array_checks.pop(request.description.directory, None)
        if (folder := request.input_store) and request.staging.uploads:
            linked = LinkedInputs(self._store(folder)[0], request.description.directory)
            if linked.exist() or self._store(folder)[1].is_taken:
                with suppress(OSError, JobError):
                    await self.use(folder, lambda _: linked.unlink())

    async def _write(self, question: messages.WriteInputs) -> None:
        if unstored := [chunk for chunk in question.chunks if not chunk.file.digest]:
            await deferToThread(uploads.write_unstored, question.root, unstored, question.room)
        if stored := [chunk for chunk in question.chunks if chunk.file.digest]:
            rest = messages.WriteInputs(question.store, question.root, stored, question.room)
            await self.use(question.store, partial(uploads.write_stored, question=rest))

    def _store(self, folder: str) -> tuple[InputStore, Lock]:
        if folder not in self._stores:
            self._stores[folder] = InputStore(folder), Lock()
        return self._stores[folder]
