"""Calls to a long-lived child process that can be killed.

The HTCondor bindings hold the GIL while they wait for a daemon, so no thread can keep a reactor running beside them.
A request or a reply is one line of JSON, on the child's standard input or output.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import UnionType
from typing import Any, Generic, TypeVar

import msgspec
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import ProcessExitedAlready
from twisted.internet.interfaces import IProcessTransport
from twisted.internet.process import Process
from twisted.internet.protocol import ProcessProtocol
from twisted.logger import Logger
from twisted.python.failure import Failure

from infoprovider.support.linux import die_with_parent
from infoprovider.support.reactor import Reactor
from infoprovider.support.waits import Lock

Request = TypeVar("Request")
Reply = TypeVar("Reply")

log = Logger()


class WorkerError(Exception):
    """A call failed, and it is unknown how much of it was done. If a handler raises this, the caller gets it."""


class _Frame(msgspec.Struct):
    """One line from the child: a reply or an error."""

    reply: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None


class Worker(Generic[Reply]):
    """The parent's handle on a child process, which runs `module`. That module must call `serve`.

    The child is started by the first call, and again by the first call after it dies.
    """

    def __init__(
        self,
        reactor: Reactor,
        module: str,
        reply_type: type[Reply] | UnionType,
        *,
        environment: Mapping[str, str],
        deadline: float,
        forked_main: Callable[[], None] | None = None,
    ) -> None:
        """Prepare a worker. `deadline` is the default timeout of each call, in seconds.

        With `forked_main`, the child is a fork of this process that calls it. That saves loading the module again.
        """
        self._forked_main = forked_main
        self._reactor = reactor
        self._module = module
        self._replies: msgspec.json.Decoder[Reply] = msgspec.json.Decoder(reply_type)
        self._environment = dict(environment)
        self._deadline = deadline
        self._lock = Lock()
        self._child: _Child | None = None
        self._stopped = False

    async def call(self, request: object, deadline: float | None = None) -> Reply:
        """Send a request and return the reply, or raise WorkerError.

        Calls run one at a time, and the timeout starts when the request is sent. A timeout or a cancellation kills the
        child.
        """
        seconds = deadline or self._deadline
        async with self._lock:
            child = self._running_child()
            answer = child.ask(msgspec.json.encode(request))
            timer = self._reactor.callLater(seconds, child.kill, f"no answer within {seconds:g} s")
            try:
                line = await answer
            except CancelledError:
                child.kill("cancelled")
                raise
            finally:
                if timer.active():
                    timer.cancel()
        frame = msgspec.json.decode(line, type=_Frame)
        if frame.error is not None:
            raise WorkerError(frame.error)
        return self._replies.decode(frame.reply)

    async def stop(self) -> None:
        """Kill the child and never restart it. Current and later calls raise WorkerError."""
        self._stopped = True
        if self._child is not None:
            self._child.kill("the worker was stopped")
            await self._child.ended

    def _running_child(self) -> "_Child":
        if self._stopped:
            raise WorkerError("the worker was stopped")
        if self._child is None or not self._child.usable:
            child = _Child(self._module)
            arguments = [sys.executable, "-P", "-m", self._module, str(os.getpid())]
            try:
                if self._forked_main:
                    _Fork(self._forked_main, self._reactor, sys.executable, arguments, self._environment, None, child)
                else:
                    self._reactor.spawnProcess(child, sys.executable, arguments, self._environment)
            except OSError as error:
                raise WorkerError(f"cannot start {self._module}: {error}") from error
            self._child = child
        return self._child


class _Fork(Process):
    """A child process with Twisted's pipes, which calls a function where Twisted would execute a program."""

    def __init__(self, main: Callable[[], None], *arguments: Any) -> None:
        self._main = main
        super().__init__(*arguments)

    def _trySpawnInsteadOfFork(self, *_: Any) -> bool:
        return False

    def _execChild(self, _path: Any, _uid: Any, _gid: Any, _program: Any, arguments: Any, _environment: Any) -> None:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        gc.freeze()  # The parent's objects must not close their descriptors, whose numbers are in new use.
        gc.enable()
        sys.argv = arguments[-2:]
        self._main()


class _Child(ProcessProtocol):
    """The pipes to one child process."""

    transport: IProcessTransport

    def __init__(self, module: str) -> None:
        self._module = module
        self._received = bytearray()
        self._answer: Deferred[bytes] = Deferred()
        self.usable = True
        self.ended: Deferred[None] = Deferred()

    def ask(self, request: bytes) -> Deferred[bytes]:
        self._answer = Deferred()
        self.transport.write(request + b"\n")
        return self._answer

    def kill(self, reason: str) -> None:
        """Kill the process, and fail the current call with `reason`."""
        self.usable = False
        with suppress(ProcessExitedAlready):
            self.transport.signalProcess("KILL")
        if not self._answer.called:
            self._answer.errback(WorkerError(reason))

    def outReceived(self, data: bytes) -> None:
        self._received += data
        if data.endswith(b"\n") and not self._answer.called:
            line, self._received = bytes(self._received), bytearray()
            self._answer.callback(line)

    def errReceived(self, data: bytes) -> None:
        log.warn("{module}: {text}", module=self._module, text=data.decode(errors="replace").rstrip())

    def processEnded(self, reason: Failure) -> None:
        ending: Any = reason.value
        how = f"signal {ending.signal}" if ending.signal else f"exit code {ending.exitCode}"
        self.kill(f"{self._module} ended with {how}")
        self.ended.callback(None)


def serve(handler: Callable[[Request], object], request_type: type[Request] | UnionType) -> None:
    """Answer requests, in the child, until the parent exits. Any exception except WorkerError ends the child."""
    die_with_parent(int(sys.argv[1]))
    # Ctrl-C reaches the whole process group, and the parent may have last requests to make.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests: msgspec.json.Decoder[Request] = msgspec.json.Decoder(request_type)
    with os.fdopen(os.dup(1), "wb") as replies, open(0, "rb") as lines:
        os.dup2(2, 1)  # What a library prints must not be mistaken for a reply.
        for line in lines:
            try:
                frame = _Frame(reply=msgspec.Raw(msgspec.json.encode(handler(requests.decode(line)))))
            except WorkerError as error:
                frame = _Frame(error=str(error))
            replies.write(msgspec.json.encode(frame) + b"\n")
            replies.flush()
