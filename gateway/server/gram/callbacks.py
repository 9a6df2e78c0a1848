"""Tells clients of their jobs' states. Each listener has its own line for a job, so one that is gone delays nobody."""

from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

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
from infoprovider.support.reactor import Reactor
from infoprovider.support.services import AsyncService
from infoprovider.support.waits import Lock
from jobmanagers.faults import Cause, JobError
from jobmanagers.states import State

MAX_CALLBACKS = 16  # for one job; beyond that the oldest is dropped
AT_ONCE = 128  # connections for one identity
ANSWER_SECONDS = 20
RETRY_PAUSES = (2, 10, 60)  # seconds; for a job's end only, which its client may be waiting for


def registered(callbacks: tuple[Callback, ...], new: Callback | None, allowed: LocalAddresses) -> tuple[Callback, ...]:
    """Add a callback to a job's. To register a URL again adds to its mask."""
    if new is None:
        return callbacks
    try:
        check_host(_address(new.url)[0], allowed)
    except AddressRefused as error:
        raise JobError(Cause.NOT_AUTHORISED, f"the callback {new.url}: {error}") from None
    mask = next((each.mask for each in callbacks if each.url == new.url), 0)
    return (*(each for each in callbacks if each.url != new.url), replace(new, mask=mask | new.mask))[-MAX_CALLBACKS:]


class Callbacks(AsyncService):
    def __init__(
        self, reactor: Reactor, access: Access, store: JobStore, lifecycle: Lifecycle, contacts: Contacts
    ) -> None:
        self._reactor = reactor
        self._access = access
        self._store = store
        self._lifecycle = lifecycle
        self._contacts = contacts
        self._lines: dict[str, dict[str, deque[tuple[bytes, bool]]]] = {}  # by job and URL: bodies, and if each is last
        self._ends: dict[str, int] = {}  # for each job whose end is on its lines, after how many restarts
        self._sending: set[Deferred[None]] = set()
        self._turns: defaultdict[str, Lock] = defaultdict(lambda: Lock(AT_ONCE))

    async def start(self) -> None:
        self._lifecycle.subscribe(self._changed)
        for job in list(self._store.live.values()):
            if job.has_ended:
                self._announce(job, gram_state(job), failure_code(job))

    async def stop(self) -> None:
        # What was not sent is sent after the next start.
        self._ends.clear()
        for sending in list(self._sending):
            sending.cancel()

    def _start_sending(self, job: Job, url: str, line: deque[tuple[bytes, bool]]) -> None:
        sending = in_background(self._work_off(job, url, line))
        self._sending.add(sending)
        sending.addCallback(lambda _: self._sending.remove(sending))

    def _changed(self, old: Job, job: Job) -> None:
        if not self.running:
            return
        if job.paused and not old.paused and job.restarts == old.restarts:
            self._announce(job, GramState.FAILED, Code.STOPPED)
        elif (state := _to_announce(job)) and (state != _to_announce(old) or job.restarts != old.restarts):
            self._announce(job, state, failure_code(job))

    def _announce(self, job: Job, state: GramState, code: int) -> None:
        for callback in job.callbacks:
            if callback.mask & state:
                contact = self._contacts.url(job.owner, job.id)
                standard: wire.Fields = {"job-manager-url": contact, "status": int(state), "failure-code": int(code)}
                line = self._lines.setdefault(job.id, {}).setdefault(callback.url, deque())
                line.append((wire.body(standard, {**job_fields(job), **wire.VERSION}), job.has_ended))
                if len(line) == 1:
                    self._start_sending(job, callback.url, line)
        if not job.announced:
            self._ends[job.id] = job.restarts
            self._note_if_announced(job.id)

    async def _work_off(self, job: Job, url: str, line: deque[tuple[bytes, bool]]) -> None:
        try:
            while line:
                body, is_last = line[0]
                for pause in (*(RETRY_PAUSES if is_last else ()), None):
                    if await self._turns[job.owner].run(self._send, job, url, body) or pause is None:
                        break
                    await deferLater(self._reactor, pause)
                line.popleft()
        finally:
            del self._lines[job.id][url]
            if not self._lines[job.id]:
                del self._lines[job.id]
            self._note_if_announced(job.id)

    def _note_if_announced(self, job_id: str) -> None:
        if job_id not in self._lines and (restarts := self._ends.pop(job_id, None)) is not None:
            job = self._store.live.get(job_id)
            if job and job.has_ended and job.restarts == restarts:
                self._lifecycle.note_announced(job)

    async def _send(self, job: Job, url: str, body: bytes) -> bool:
        """Whether there is no point in trying again."""
        host, port, path = _address(url)
        try:
            tls_context = self._contacts.tls_context(job.owner)
            stream = await connect(self._reactor, host, port, ANSWER_SECONDS, tls_context, job.request.local_addresses)
        except AddressRefused as error:
            audit("callback.refused", job=job.id, identity=job.owner, url=url, reason=str(error))
            return True
        except ConnectionError:
            return False
        try:
            # Nothing but a handshake goes to a listener that is not the owner's own.
            if self._access.trust.identify(await stream.handshake()).subject != job.owner:
                raise JobError(Cause.NOT_AUTHORISED, "the listener is not the job's owner")
            stream.write(wire.request(host, path, body))
            with suppress(wire.Malformed):
                await wire.read_message(stream)
        except JobError as error:
            audit("callback.refused", job=job.id, identity=job.owner, url=url, reason=str(error))
        except ConnectionError:
            return False
        finally:
            stream.close()
        return True


def _to_announce(job: Job) -> GramState | None:
    """globusrun takes UNSUBMITTED for the end, and with -b takes any state after STAGE_IN for success.

    So nothing is said of a job that its manager has yet to take, nor of one that is about to be announced as failed.
    """
    unsubmitted = job.state is State.ACCEPTED or (job.state is State.SUBMITTING and not job.status.reason)
    failing = job.state is State.FINISHING and job.fault
    return None if unsubmitted or failing or job.paused else gram_state(job)


def _address(url: str) -> tuple[str, int, str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.hostname and len(url) < 1000 and url.isprintable() and " " not in url:
            return parts.hostname, parts.port or 443, parts.path or "/"
    raise JobError(Cause.BAD_VALUE, f"the callback {url[:100]!r} is not an https URL")
