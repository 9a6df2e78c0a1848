"""How a call to a gateway fails. Each is a `JobError`, as is a fault that is found before any call."""

from gateway.client.own_names import with_own_names
from gateway.model.documents import Problem
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError


class CallError(JobError):
    """A call to a gateway failed.

    Attributes:
        fault: Its `cause`, its `message`, and the `attribute` of the request that is at fault, if any.
        definite: Whether it is certain that the call had no effect. A job may then be sent to another site.
    """

    def __init__(self, cause: Cause, message: str, attribute: str = "", *, definite: bool) -> None:
        super().__init__(cause, printable(message), attribute)
        self.definite = definite


class Refused(CallError):
    """The gateway refused the call. If the error is `definite`, the call had no effect."""

    def __init__(self, problem: Problem, *, definite: bool = False) -> None:
        super().__init__(problem.cause, with_own_names(problem.message), problem.attribute, definite=definite)


class Unreachable(CallError):
    """The gateway could not be reached, so the call was never sent. The error is always `definite`."""

    def __init__(self, message: str) -> None:
        super().__init__(Cause.UNAVAILABLE, message, definite=True)


class NoReply(CallError):
    """The call was sent, but no usable reply came. It may have been carried out, so the error is never `definite`."""

    def __init__(self, message: str) -> None:
        super().__init__(Cause.UNAVAILABLE, message, definite=False)
