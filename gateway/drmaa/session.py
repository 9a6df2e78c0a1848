"""The DRMAA session. A process has at most one, and every `Session` object refers to it."""

import os
from collections.abc import Iterable
from threading import Lock
from typing import ClassVar, Self

from gateway.client import Client, Order
from gateway.client.address import GATEWAY_VARIABLE
from gateway.drmaa import const, errors
from gateway.drmaa.const import JobControlAction, JobInfo, Version
from gateway.drmaa.ledger import Ledger
from gateway.drmaa.outcomes import job_info, job_state, standard_errors
from gateway.drmaa.template import JobTemplate
from gateway.drmaa.text import as_text

JobId = str | bytes

_ANY, _ALL = as_text(const.JOB_IDS_SESSION_ANY), as_text(const.JOB_IDS_SESSION_ALL)
_ACTIONS: dict[str, tuple[Order, type[errors.DrmaaException]]] = {
    JobControlAction.HOLD: (Order.HOLD, errors.HoldInconsistentStateException),
    JobControlAction.RELEASE: (Order.RELEASE, errors.ReleaseInconsistentStateException),
    JobControlAction.SUSPEND: (Order.SUSPEND, errors.SuspendInconsistentStateException),
    JobControlAction.RESUME: (Order.RESUME, errors.ResumeInconsistentStateException),
    JobControlAction.TERMINATE: (Order.CANCEL, errors.InternalException),
}


class _Contact:
    """The gateway's URL, which can be read from the class as well as from an instance."""

    def __get__(self, _instance: object, session: "type[Session]") -> str:
        return session._open.client.address.url if session._open else os.environ.get(GATEWAY_VARIABLE, "")


class Session:
    """The connection to a gateway. Open it with `initialize`, or in a `with` statement.

    Args:
        contactString: The gateway's URL, for a `with` statement. By default, the value of GRIDGATE_CE.

    Besides the errors that each method lists, a method that calls the gateway may raise these.

    Raises:
        NoActiveSessionException: No session is open.
        DrmCommunicationException: The gateway cannot be reached, or did not reply.
        TryLaterException: The gateway is not available at the moment.
        AuthorizationException: Your credentials are missing, expired or refused.
        InvalidJobException: An id is not one of your jobs.
        InternalException: Anything else went wrong, such as a result that cannot be saved.
    """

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
        """Open the session. `contactString` is a gateway's URL; by default, the value of GRIDGATE_CE.

        Raises:
            AlreadyActiveSessionException: A session is already open.
            NoDefaultContactStringSelectedException: No gateway is named.
            InvalidContactStringException: `contactString` is malformed.
            DefaultContactStringException: GRIDGATE_CE is malformed.
            DrmsInitException: The gateway refused the first call.
        """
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
        """Close the session, and fetch the files of the jobs that have ended. Unreaped jobs stay at the gateway.

        Raises:
            DrmsExitException: Some files could not be fetched. The session is still closed.
        """
        with Session._opening:
            ledger, Session._open = _ledger(), None
        with standard_errors(errors.DrmsExitException):
            ledger.close()

    @staticmethod
    def createJobTemplate() -> JobTemplate:
        """Return an empty template. Raises `NoActiveSessionException` if no session is open."""
        _ledger()
        return JobTemplate()

    @staticmethod
    def deleteJobTemplate(jobTemplate: JobTemplate) -> None:
        """Delete a template, so that it can no longer be run. Its jobs are not affected."""
        jobTemplate.delete()

    @staticmethod
    def runJob(jobTemplate: JobTemplate) -> str:
        """Submit the job that a template describes, and return its id.

        Raises:
            DeniedByDrmException: The gateway refused the job, or an input cannot be read.
            InvalidJobTemplateException: The template has been deleted, or is not a template.
            InvalidAttributeValueException: `remoteCommand` is not set, or a path or placeholder cannot be used.
            InvalidAttributeFormatException: `nativeSpecification` is not understood.
            ConflictingAttributeValuesException: It names a `directory`, but files would have to be transferred.
        """
        ledger = _ledger()
        with standard_errors(errors.DeniedByDrmException):
            return ledger.submit(jobTemplate)[0]

    @staticmethod
    def runBulkJobs(jobTemplate: JobTemplate, beginIndex: int, endIndex: int, step: int) -> list[str]:
        """Submit a job for each index from `beginIndex` to `endIndex`, inclusive, in steps of `step`.

        The index replaces `JobTemplate.PARAMETRIC_INDEX`. The jobs are the tasks of one array, if one can express them.

        Returns:
            The jobs' ids, in the order of their indices.

        Raises:
            InvalidArgumentException: The range is empty, starts below 1, or has a step below 1.
            DrmaaException: As for `runJob`.
        """
        ledger = _ledger()
        if not 1 <= beginIndex <= endIndex or step < 1:
            raise errors.InvalidArgumentException("expected 1 <= beginIndex <= endIndex, and a step of at least 1")
        with standard_errors(errors.DeniedByDrmException):
            return ledger.submit(jobTemplate, range(beginIndex, endIndex + 1, step))

    @staticmethod
    def control(jobId: JobId, operation: str) -> None:
        """Hold, release, suspend, resume or terminate a job.

        Args:
            jobId: A job's id, or `JOB_IDS_SESSION_ALL` for the session's jobs that have not ended.
            operation: A `JobControlAction`.

        Raises:
            InvalidArgumentException: The operation is not known.
            HoldInconsistentStateException: The job cannot be held in its state. Release, suspend and resume each have
                an error like this one.
        """
        ledger = _ledger()
        if operation not in _ACTIONS:
            raise errors.InvalidArgumentException(f"{operation!r} is not a JobControlAction")
        order, inconsistent = _ACTIONS[operation]
        with standard_errors(inconsistent):
            if as_text(jobId) == _ALL:
                ledger.control_all(order)
            else:
                ledger.control(order, as_text(jobId))

    @staticmethod
    def synchronize(jobIds: Iterable[JobId] | JobId, timeout: float = -1, dispose: bool = False) -> None:
        """Wait for jobs to end, and fetch their files.

        Args:
            jobIds: The jobs' ids. `JOB_IDS_SESSION_ALL` stands for all of the session's unreaped jobs.
            timeout: Seconds, `TIMEOUT_WAIT_FOREVER` or `TIMEOUT_NO_WAIT`.
            dispose: Whether to reap the jobs as well, as `wait` does.

        Raises:
            ExitTimeoutException: The time ran out.
            InvalidArgumentException: The timeout is some other negative number.
        """
        ids = _ids([jobIds] if isinstance(jobIds, JobId) else jobIds)
        with standard_errors():
            _ledger().synchronize(ids, _seconds(timeout))
            if dispose:
                _ledger().reap(ids)

    @staticmethod
    def wait(jobId: JobId, timeout: float = -1) -> JobInfo:
        """Wait for a job to end, reap it, and return how it ended.

        To reap a job is to fetch its files and then remove it from the gateway.

        Args:
            jobId: A job's id, or `JOB_IDS_SESSION_ANY` for the first of the session's jobs that ends.
            timeout: Seconds, `TIMEOUT_WAIT_FOREVER` or `TIMEOUT_NO_WAIT`.

        Raises:
            ExitTimeoutException: The time ran out.
            InvalidJobException: The job has already been reaped, or the session has no job left to wait for.
            InvalidArgumentException: The timeout is some other negative number.
        """
        ledger = _ledger()
        with standard_errors():
            if as_text(jobId) == _ANY:
                return job_info(ledger.reap_any(_seconds(timeout)))
            ledger.synchronize([as_text(jobId)], _seconds(timeout))
            return job_info(ledger.reap([as_text(jobId)])[0])

    @staticmethod
    def jobStatus(jobId: JobId) -> str:
        """Return the job's `JobState`. If it was submitted from this machine and has ended, fetch its files too."""
        with standard_errors():
            return job_state(_ledger().status(as_text(jobId)))


def _ledger() -> Ledger:
    if not Session._open:
        raise errors.NoActiveSessionException("no session is open; call Session.initialize")
    return Session._open


def _ids(job_ids: Iterable[JobId]) -> list[str]:
    """Return the ids as text, once each, with the session's jobs in place of JOB_IDS_SESSION_ALL."""
    given = dict.fromkeys(map(as_text, job_ids))
    if _ALL in given:
        del given[_ALL]
        given |= dict.fromkeys(_ledger().unreaped())
    return list(given)


def _seconds(timeout: float) -> float | None:
    if timeout < 0 and timeout != const.TIMEOUT_WAIT_FOREVER:
        raise errors.InvalidArgumentException(f"{timeout} is not a timeout")
    return None if timeout < 0 else timeout
