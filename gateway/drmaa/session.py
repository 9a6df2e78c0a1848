"""The session. As DRMAA has it, a process has one at most, and every `Session` object stands for it."""

import os
from collections.abc import Iterable
from threading import Lock
from typing import ClassVar, Self

from gateway.client import Client, Order
from gateway.client.address import GATEWAY_VARIABLE
from gateway.drmaa import const, errors
from gateway.drmaa.const import JobControlAction, JobInfo, Version, as_text
from gateway.drmaa.ledger import Ledger
from gateway.drmaa.outcomes import job_info, job_state, standard_errors
from gateway.drmaa.requests import request_for
from gateway.drmaa.template import JobTemplate

JobId = str | bytes

_ACTIONS: dict[str, tuple[Order, type[errors.DrmaaException]]] = {
    JobControlAction.HOLD: (Order.HOLD, errors.HoldInconsistentStateException),
    JobControlAction.RELEASE: (Order.RELEASE, errors.ReleaseInconsistentStateException),
    JobControlAction.SUSPEND: (Order.SUSPEND, errors.SuspendInconsistentStateException),
    JobControlAction.RESUME: (Order.RESUME, errors.ResumeInconsistentStateException),
    JobControlAction.TERMINATE: (Order.CANCEL, errors.InternalException),
}


class _Contact:
    """Read from the class as well as from an instance."""

    def __get__(self, _instance: object, session: "type[Session]") -> str:
        return session._open.client.address.url if session._open else os.environ.get(GATEWAY_VARIABLE, "")


class Session:
    TIMEOUT_WAIT_FOREVER = const.TIMEOUT_WAIT_FOREVER
    TIMEOUT_NO_WAIT = const.TIMEOUT_NO_WAIT
    JOB_IDS_SESSION_ANY = const.JOB_IDS_SESSION_ANY
    JOB_IDS_SESSION_ALL = const.JOB_IDS_SESSION_ALL

    contact = _Contact()
    drmsInfo = "gridgate"
    drmaaImplementation = "gateway.drmaa"
    version = Version(1, 0)

    _open: ClassVar[Ledger | None] = None
    _opening = Lock()

    def __init__(self, contactString: str | None = None) -> None:
        self.contactString = contactString

    def __enter__(self) -> Self:
        Session.initialize(self.contactString)
        return self

    def __exit__(self, *_exception: object) -> None:
        Session.exit()

    @staticmethod
    def initialize(contactString: str | bytes | None = None) -> None:
        """The contact is a gateway's URL; by default, that in GRIDGATE_CE."""
        with Session._opening:
            if Session._open:
                raise errors.AlreadyActiveSessionException("a session is already open in this process")
            if not (url := as_text(contactString or Session.contact)):
                raise errors.NoDefaultContactStringSelectedException(f"give a gateway's URL, or set {GATEWAY_VARIABLE}")
            bad_url = errors.InvalidContactStringException if contactString else errors.DefaultContactStringException
            with standard_errors(bad_url):
                client = Client(url)
            with standard_errors(errors.DrmsInitException):
                client.jobs(limit=1)
            Session._open = Ledger(client)

    @staticmethod
    def exit() -> None:
        """Jobs that have not been reaped stay at the gateway. The files of those that have ended are fetched."""
        with Session._opening:
            ledger, Session._open = _ledger(), None
        with ledger.client, standard_errors(errors.DrmsExitException):
            ledger.deliver_ended()

    @staticmethod
    def createJobTemplate() -> JobTemplate:
        _ledger()
        return JobTemplate()

    @staticmethod
    def deleteJobTemplate(jobTemplate: JobTemplate) -> None:
        jobTemplate.delete()

    @staticmethod
    def runJob(jobTemplate: JobTemplate) -> str:
        ledger = _ledger()
        with standard_errors(errors.DeniedByDrmException):
            return ledger.submit([request_for(jobTemplate, site=ledger.client.address.host)])[0]

    @staticmethod
    def runBulkJobs(jobTemplate: JobTemplate, beginIndex: int, endIndex: int, step: int) -> list[str]:
        ledger = _ledger()
        if not 1 <= beginIndex <= endIndex or step < 1:
            raise errors.InvalidArgumentException("expected 1 <= beginIndex <= endIndex, and a step of at least 1")
        with standard_errors(errors.DeniedByDrmException):
            site, indices = ledger.client.address.host, range(beginIndex, endIndex + 1, step)
            return ledger.submit([request_for(jobTemplate, index, site) for index in indices])

    @staticmethod
    def control(jobId: JobId, operation: str) -> None:
        ledger = _ledger()
        if operation not in _ACTIONS:
            raise errors.InvalidArgumentException(f"{operation!r} is not a JobControlAction")
        order, inconsistent = _ACTIONS[operation]
        with standard_errors(inconsistent):
            ids = _ids([jobId])
            if as_text(jobId) == const.JOB_IDS_SESSION_ALL:
                ids = [job.id for job in ledger.client.statuses(ids) if job.ended_at is None]
            ledger.client.control(order, *ids)

    @staticmethod
    def synchronize(jobIds: Iterable[JobId] | JobId, timeout: float = -1, dispose: bool = False) -> None:
        ids = _ids([jobIds] if isinstance(jobIds, JobId) else jobIds)
        with standard_errors():
            _ledger().synchronize(ids, _seconds(timeout))
            if dispose:
                _ledger().reap(ids)

    @staticmethod
    def wait(jobId: JobId, timeout: float = -1) -> JobInfo:
        """Reaps the job: its files are fetched, and then the gateway forgets it."""
        ledger = _ledger()
        with standard_errors():
            if as_text(jobId) == const.JOB_IDS_SESSION_ANY:
                return job_info(ledger.reap_any(_seconds(timeout)))
            (job,) = ledger.synchronize([as_text(jobId)], _seconds(timeout))
            ledger.reap([job.id])
            return job_info(job)

    @staticmethod
    def jobStatus(jobId: JobId) -> str:
        with standard_errors():
            return job_state(_ledger().status(as_text(jobId)))


def _ledger() -> Ledger:
    if not Session._open:
        raise errors.NoActiveSessionException("no session is open; call Session.initialize")
    return Session._open


def _ids(job_ids: Iterable[JobId]) -> list[str]:
    given = dict.fromkeys(map(as_text, job_ids))
    if const.JOB_IDS_SESSION_ALL in given:
        del given[const.JOB_IDS_SESSION_ALL]
        given |= dict.fromkeys(_ledger().unreaped())
    return list(given)


def _seconds(timeout: float) -> float | None:
    if timeout < 0 and timeout != const.TIMEOUT_WAIT_FOREVER:
        raise errors.InvalidArgumentException(f"{timeout} is not a timeout")
    return None if timeout < 0 else timeout
