"""The requests that a job contact answers: status, cancel, callbacks, signals and proxy renewal."""

from enum import IntEnum

from gateway.languages.rsl.attributes import Attributes
from gateway.languages.rsl.parser import parse
from gateway.languages.rsl.request import STDIO_UPDATE
from gateway.model.ids import job_id_in
from gateway.net.stream import Stream
from gateway.security.access import Access
from gateway.security.delegation import Delegations
from gateway.security.principal import Principal
from gateway.security.trust import Identity
from gateway.server.audit import audit
from gateway.server.gram import gsi, wire
from gateway.server.gram.callbacks import registered
from gateway.server.gram.codes import Code, GramState, error_code, failure_code, fault_fields, gram_state, job_fields
from gateway.server.gram.contacts import Contacts
from gateway.server.gram.conversation import WORK_SECONDS, log_refusal
from gateway.server.gram.requests import RequestReader
from gateway.server.jobs.control import JobControl
from gateway.server.jobs.database import Database
from gateway.server.jobs.job import Callback, CredentialUse, Job, wrong_state
from gateway.server.jobs.lifecycle import Lifecycle
from jobmanagers.faults import Cause, JobError
from jobmanagers.manager import Action
from jobmanagers.states import State


class GramSignal(IntEnum):
    """The numbers in GRAM's `signal` request."""

    CANCEL = 1
    SUSPEND = 2
    RESUME = 3
    PRIORITY = 4
    COMMIT = 5
    EXTEND_COMMIT = 6
    STDIO_UPDATE = 7
    STDIO_SIZE = 8
    STOP = 9
    COMMIT_END = 10


class QueryFailed(Exception):
    """A query failed with one of the protocol's own error codes."""

    def __init__(self, code: Code) -> None:
        self.code = code


class Queries:
    """Answers the requests that arrive at job contacts."""

    def __init__(
        self,
        access: Access,
        delegations: Delegations,
        database: Database,
        job_control: JobControl,
        lifecycle: Lifecycle,
        contacts: Contacts,
        reader: RequestReader,
    ) -> None:
        self._access = access
        self._delegations = delegations
        self._database = database
        self._job_control = job_control
        self._lifecycle = lifecycle
        self._contacts = contacts
        self._reader = reader

    async def answer(self, owner: str, stream: Stream, identity: Identity) -> bytes:
        """Read one request on the port of the identity `owner`, and return the reply."""
        target, fields = await wire.read_request(stream)
        if fields.get("protocol-version") != b"2" or "" not in fields:
            raise wire.Malformed("a query needs protocol-version 2 and a command")
        stream.set_timeout(WORK_SECONDS)
        command, _, argument = fields[""].decode(errors="replace").partition(" ")
        try:
            principal = self._access.principal(identity)
            if command == "cancel" or _only_reads(command, argument):
                await self._access.check_owner(principal)
            else:
                self._access.check(principal)
            if identity.subject != owner:
                raise JobError(Cause.NOT_AUTHORISED, "the job contact is another identity's")
            # Every job holds a limited proxy, and a stolen one must not control the owner's other jobs.
            if identity.limited and not _only_reads(command, argument):
                raise JobError(Cause.NOT_AUTHORISED, "a limited proxy may ask about a job, but not change it")
        except JobError as error:
            log_refusal(stream, error, identity)
            return _reply(GramState.FAILED, Code.NOT_YOURS, 0, {})
        try:
            job = await self._job_control.find(job_id_in(target) or target[:80], owner)
        except JobError as error:
            # If this reply had a version field, globusrun would print it as DONE.
            return wire.reply({"status": 0, "failure-code": error_code(error.fault), "job-failure-code": 0})
        if not _only_reads(command, argument):
            use = CredentialUse.of(principal, stream.transport.getPeer().host, command[:20])
            job = self._job_control.note_credential(job, use)
        try:
            job = await self._run_command(principal, job, command, argument, stream)
            if command == "status":
                await self._database.settled()
            else:
                await self._database.saved()
        except QueryFailed as failure:
            state = gram_state(job) if failure.code is Code.UNIMPLEMENTED else GramState.FAILED
            return _reply(state, failure.code, 0, {})
        except JobError as error:
            return _reply(GramState.FAILED, error_code(error.fault), 0, fault_fields(error.fault))
        details = {
            **job_fields(job),
            "stale": wire.brief(self._job_control.explainer.staleness(job)),
            "reason": wire.brief(job.status.reason),
            "host": wire.brief(job.status.host),
            "requirements": wire.brief(job.status.requirements),
        }
        return _reply(gram_state(job), Code.OK, failure_code(job), details)

    async def _run_command(self, principal: Principal, job: Job, command: str, argument: str, stream: Stream) -> Job:
        """Carry out a command, and return the job as it is afterwards."""
        first, _, rest = argument.partition(" ")
        match command:
            case "status":
                return job
            case "cancel":
                # globus-job-clean cancels a job that has ended too, and gives up if that fails.
                return await self._job_control.cancel(job)
            case "register":
                callbacks = registered(job.callbacks, Callback(rest, _number(first)), job.request.local_addresses)
                return self._lifecycle.set_callbacks(job, callbacks)
            case "unregister":
                return self._unregister(job, argument)
            case "signal":
                return await self._signal(principal, job, _number(first), rest)
            case "renew":
                return await self._renew(job, stream)
        raise QueryFailed(Code.UNKNOWN_QUERY)

    def _unregister(self, job: Job, url: str) -> Job:
        others = tuple(callback for callback in job.callbacks if callback.url != url)
        if others == job.callbacks:
            raise QueryFailed(Code.NO_SUCH_CALLBACK)
        job = self._lifecycle.set_callbacks(job, others)
        # If no client is left to commit the job's end, the job need not wait for the commit.
        awaits_commit = job.request.two_phase and job.state is State.DONE
        return self._lifecycle.expire_now(job) if awaits_commit and not others else job

    async def _signal(self, principal: Principal, job: Job, signal: int, argument: str) -> Job:
        if signal in (GramSignal.COMMIT, GramSignal.EXTEND_COMMIT, GramSignal.COMMIT_END) and not job.request.two_phase:
            raise QueryFailed(Code.NOT_TWO_PHASE)
        if GramSignal.CANCEL <= signal <= GramSignal.PRIORITY and not argument:
            raise wire.Malformed(f"signal {signal} needs an argument")
        match signal:
            case GramSignal.CANCEL:
                return await self._job_control.cancel(job)
            # GRAM has no signals for hold and release, so these two do both.
            case GramSignal.SUSPEND:
                action = Action.SUSPEND if job.state is State.RUNNING else Action.HOLD
                return await self._job_control.control(job, action)
            case GramSignal.RESUME:
                action = Action.RESUME if job.state is State.SUSPENDED else Action.RELEASE
                return await self._job_control.control(job, action)
            case GramSignal.PRIORITY:
                raise QueryFailed(Code.UNIMPLEMENTED)
            case GramSignal.COMMIT:
                return self._lifecycle.commit(job)
            case GramSignal.EXTEND_COMMIT:
                return self._lifecycle.extend_commit(job, _number(argument))
            case GramSignal.STDIO_UPDATE:
                return await self._update_stdio(principal, job, argument)
            case GramSignal.STDIO_SIZE:
                return await self._check_sizes(job, [_number(word) for word in argument.split()[:2]])
            case GramSignal.STOP:
                return self._lifecycle.pause(job)
            case GramSignal.COMMIT_END:
                if not job.has_ended:
                    raise wrong_state(job, "have its end committed")
                return self._lifecycle.expire_now(job)
        raise QueryFailed(Code.UNKNOWN_SIGNAL)

    async def _update_stdio(self, principal: Principal, job: Job, text: str) -> Job:
        """Redirect the job's output as the RSL in `text` asks."""
        caller = await self._access.admit(principal, job.account)
        job = await self._job_control.find(job.id, job.owner)  # It may have changed while the account was looked up.
        if job.has_ended:
            raise wrong_state(job, "have its output sent elsewhere; restart it instead")
        try:
            Attributes(parse(text), STDIO_UPDATE)
            amended = self._reader.amended(job, caller.account, text)
        except JobError as error:
            raise JobError(Cause.SYNTAX, str(error)) from None
        return self._lifecycle.redirect(job, amended.request, amended.source)

    async def _check_sizes(self, job: Job, expected: list[int]) -> Job:
        """Check that the job has ended, and that stdout and stderr have these sizes. A negative size matches any."""
        if not expected:
            raise wire.Malformed("signal 8 needs a size")
        if not job.has_ended:
            raise QueryFailed(Code.STILL_STREAMING)
        sizes = await self._job_control.stream_sizes(job)
        if any(wanted >= 0 and wanted != size for wanted, size in zip(expected, sizes, strict=False)):
            raise QueryFailed(Code.SIZE_MISMATCH)
        return job

    async def _renew(self, job: Job, stream: Stream) -> Job:
        """Receive a new proxy from the client, and give it to the job and to its contact."""
        stream.write(wire.reply({"status": 0, "failure-code": 0, "job-failure-code": 0}))
        offer = await self._delegations.new_offer(job.owner)
        proxy = offer.credential(await gsi.exchange_renewal(stream, offer), job.owner, self._access.trust)
        self._access.check_delegated(proxy.chain)
        await self._contacts.open(job.owner, proxy)
        job = await self._job_control.renew(job.id, job.owner, proxy.pem)
        audit("job.renewed", job=job.id, identity=job.owner)
        return job


def _only_reads(command: str, argument: str) -> bool:
    """Return whether a command leaves the job unchanged."""
    return command == "status" or (command == "signal" and argument.startswith(f"{GramSignal.STDIO_SIZE} "))


def _number(word: str) -> int:
    try:
        return int(word[:20])
    except ValueError:
        raise wire.Malformed(f"{word[:20]!r} is not a number") from None


def _reply(state: GramState, code: int, job_code: int, details: wire.Fields) -> bytes:
    """Return the reply to a query. `code` is the query's own error, and `job_code` is the job's."""
    standard = {"status": int(state), "failure-code": int(code), "job-failure-code": int(job_code)}
    return wire.reply(standard, {**details, **wire.VERSION})
