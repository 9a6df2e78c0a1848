"""How a call to a gateway fails. Each is a `JobError`, as is a fault that is found before any call."""

from gateway.model.documents import Problem
from infoprovider.support.quoting import printable
from jobmanagers.faults import Cause, JobError


class CallError(JobError):
    """`definite` means that nothing came of the call, nor will: a job may then be sent to another site."""

    def __init__(self, cause: Cause, message: str, attribute: str = "", *, definite: bool) -> None:
        super().__init__(cause, printable(message), attribute)
        self.definite = definite


class Refused(CallError):
    """The gateway said no."""

    def __init__(self, problem: Problem, *, definite: bool = False) -> None:
        super().__init__(problem.cause, problem.message, problem.attribute, definite=definite)


class Unreachable(CallError):
    """The request was never sent."""

    def __init__(self, message: str) -> None:
        super().__init__(Cause.UNAVAILABLE, message, definite=True)


class NoReply(CallError):
    """The request was sent, and may or may not have been carried out."""

    def __init__(self, message: str) -> None:
        super().__init__(Cause.UNAVAILABLE, message, definite=False)
