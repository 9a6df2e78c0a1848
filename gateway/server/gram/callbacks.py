"""Callbacks: messages that tell clients when their jobs change state."""

import time
from collections import deque
from contextlib import closing, suppress
from dataclasses import replace
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from gateway.net.addresses import AddressRefused, LocalAddresses, check_host
from gateway.net.stream import connect
from gateway.security.access import Access
from gateway.server.audit import audit
from gateway.server.gram import wire
from gateway.server.gram.codes import Code, GramState, failure_code, gram_state, job_fields
from gateway.server.gram.contacts import Contacts
from gateway.server.jobs.job import Callback, Job
from gateway.server.jobs.lifecycle import Lifecycle
from gateway.server.jobs.store import JobStore
from infoprovider.support.background import in_background
from infoprovider.support.open_files import share_of_open_files
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.shares import Shares
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State

MAX_CALLBACKS = 16  # for one job; beyond that the oldest is dropped
MAX_CONNECTIONS = 128  # at one time, for one identity
ANSWER_SECONDS = 20
RETRY_PAUSES = (2, 10, 60)  # seconds; only a job's end is retried, since its client may be waiting for it
_NEW_JOB_SECONDS = 120


def registered(callbacks: tuple[Callback, ...], new: Callback | None, allowed: LocalAddresses) -> tuple[Callback, ...]:
    """Return a job's callbacks with `new` added. If its URL is already there, the two masks are joined.

    Raises `JobError` if the URL is not allowed.
    """
    if new is None:
        return callbacks
    try:
        check_host(_split_url(new.url)[0], allowed)
    except AddressRefused as error:
        raise JobError(Cause.NOT_AUTHORISED, f"the callback {new.url}: {error}") from None
    masks = {callback.url: callback.mask for callback in callbacks}
    others = [callback for callback in callbacks if callback.url != new.url]
    return (*others, replace(new, mask=masks.get(new.url, 0) | new.mask))[-MAX_CALLBACKS:]


class Callbacks(AsyncService):
    """Sends the callbacks. Each job and URL has its own queue, so a client that has gone delays no other."""

    def __init__(
        self, reactor: Reactor, access: Access, store: JobStore, lifecycle: Lifecycle, contacts: Contacts
    ) -> None:
        self._reactor = reactor
        self._access = access
        self._store = store
        self._lifecycle = lifecycle
        self._contacts = contacts
        # For each job and URL, the messages to send: a body, and whether it reports the job's end.
        self._queues: dict[str, dict[str, deque[tuple[bytes, bool]]]] = {}
        self._ends: dict[str, int] = {}  # for each job whose end is queued, its number of restarts at that time
        self._sending: set[Deferred[None]] = set()
        self._identity_limits: WeakValueDictionary[str, Lock] = WeakValueDictionary()
        self._connections = Shares(share_of_open_files(1 / 16))

    async def start(self) -> None:
        self._lifecycle.subscribe(self._on_change)
        for job in list(self._store.live.values()):
            if job.has_ended:
                self._announce(job, gram_state(job), failure_code(job))
            # `globusrun -batch` waits for a new job's first callback, which the last stop may have cut off.
            elif job.submitted_at > time.time() - _NEW_JOB_SECONDS and (state := _state_to_announce(job)):
                self._announce(job, state, failure_code(job))

    async def stop(self) -> None:
        # What was not sent is sent after the next start.
        self._ends.clear()
        for sending in list(self._sending):
            sending.cancel()

    def _start_sending(self, job: Job, url: str) -> None:
        sending = in_background(self._send_queue(job, url))
        self._sending.add(sending)
        sending.addCallback(lambda _: self._sending.remove(sending))

    def _on_change(self, old: Job, job: Job) -> None:
        if not self.running:
            return
        if job.paused and not old.paused and job.restarts == old.restarts:
            self._announce(job, GramState.FAILED, Code.STOPPED)
        elif (state := _state_to_announce(job)) and (state != _state_to_announce(old) or job.restarts != old.restarts):
            self._announce(job, state, failure_code(job))

    def _announce(self, job: Job, state: GramState, code: int) -> None:
        """Queue a message for each of the job's callbacks that asked for this state."""
        for callback in job.callbacks:
            if callback.mask & state and job.owner in self._contacts:
                contact = self._contacts.url(job.owner, job.id)
                standard: wire.Fields = {"job-manager-url": contact, "status": int(state), "failure-code": int(code)}
                queue = self._queues.setdefault(job.id, {}).setdefault(callback.url, deque())
                queue.append((wire.body(standard, {**job_fields(job), **wire.VERSION}), job.has_ended))
                if len(queue) == 1:
                    self._start_sending(job, callback.url)
        if not job.announced:
            self._ends[job.id] = job.restarts
            self._note_if_announced(job.id)

    async def _send_queue(self, job: Job, url: str) -> None:
        """Send the job's messages for one URL in order, until none is left."""
        queue = self._queues[job.id][url]
        try:
            while queue:
                body, is_end = queue[0]
                pauses = list(RETRY_PAUSES) if is_end else []
                while not await self._send_in_turn(job, url, body) and pauses:
                    await deferLater(self._reactor, pauses.pop(0))
                queue.popleft()
        finally:
            del self._queues[job.id][url]
            if not self._queues[job.id]:
                del self._queues[job.id]
            self._note_if_announced(job.id)

    def _note_if_announced(self, job_id: str) -> None:
        """Tell the life cycle that the job's end is announced, if no message is left to send."""
        if job_id in self._queues or job_id not in self._ends:
            return
        restarts, job = self._ends.pop(job_id), self._store.live.get(job_id)
        if job and job.has_ended and job.restarts == restarts:
            self._lifecycle.note_announced(job)

    async def _send_in_turn(self, job: Job, url: str, body: bytes) -> bool:
        limit = self._identity_limits.setdefault(job.owner, Lock(MAX_CONNECTIONS))
        async with limit, self._connections.place(job.owner, f"{job.id} {url}"):
            return job.owner not in self._contacts or await self._send(job, url, body)

    async def _send(self, job: Job, url: str, body: bytes) -> bool:
        """Send one message. Return False if the connection failed, so that another attempt may work."""
        host, port, path = _split_url(url)
        try:
            tls_context = self._contacts.tls_context(job.owner)
            stream = await connect(self._reactor, host, port, ANSWER_SECONDS, tls_context, job.request.local_addresses)
            with closing(stream), suppress(wire.Malformed):
                # A listener that is not the owner's gets only a handshake.
                if self._access.trust.identify(await stream.handshake()).subject != job.owner:
                    raise JobError(Cause.NOT_AUTHORISED, "the listener is not the job's owner")
                stream.write(wire.request(host, path, body))
                await wire.read_message(stream)
        except (AddressRefused, JobError) as error:
            audit("callback.refused", job=job.id, identity=job.owner, url=url, reason=str(error))
        except ConnectionError:
            return False
        return True


def _state_to_announce(job: Job) -> GramState | None:
    """Return the state to report in a callback, or None to report nothing.

    globusrun treats UNSUBMITTED as the end, and with -b treats any state after STAGE_IN as success. So nothing is
    reported for a job that its job manager has not yet accepted, or that is about to be reported as failed.
    """
    unsubmitted = job.state is State.ACCEPTED or (job.state is State.SUBMITTING and not job.status.reason)
    failing = job.state is State.FINISHING and job.fault
    return None if unsubmitted or failing or job.paused else gram_state(job)


def _split_url(url: str) -> tuple[str, int, str]:
    """Return the host, port and path of a callback's URL. Raises `JobError`."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.hostname and len(url) < 1000 and url.isprintable() and " " not in url:
            return parts.hostname, parts.port or 443, parts.path or "/"
    raise JobError(Cause.BAD_VALUE, f"the callback {url[:100]!r} is not an https URL")
