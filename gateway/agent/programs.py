"""Runs another program for a job, such as a transfer tool, and kills it if the work is cancelled."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from infoprovider.support.reactor import Reactor

_KEPT_BYTES = 1 << 16
_ERROR_LINES = 5
_ERROR_LENGTH = 1000


def run_program(
    reactor: Reactor, command: Sequence[str], environment: Mapping[str, str], folder: str | None = None
) -> Deferred[str]:
    """Run a program, given by its path, in a folder. Return its standard output.

    If it fails, the result is an OSError with its last lines of error output. Cancelling the result kills it.
    """
    output = _Output(os.path.basename(command[0]), environment.get("BEARER_TOKEN"))
    reactor.spawnProcess(output, command[0], list(command), dict(environment), folder)
    return output.result


def hide_token(text: str, token: str | None) -> str:
    """Remove a bearer token from text that a server or a program wrote."""
    if token:
        return text.replace(token, "[token]")
    return text


class _Output(ProcessProtocol):
    """Collects a program's output in `result`."""

    transport: Any

    def __init__(self, program: str, token: str | None) -> None:
        self._program = program
        self._token = token
        self._output = {1: b"", 2: b""}
        self.result: Deferred[str] = Deferred(self._kill)

    def _kill(self, _result: Deferred[str]) -> None:
        if self.transport.pid:
            _kill_tree(self.transport.pid)

    def connectionMade(self) -> None:
        self.transport.closeStdin()

    def childDataReceived(self, childFD: int, data: bytes) -> None:
        self._output[childFD] = (self._output[childFD] + data)[-_KEPT_BYTES:]

    def processEnded(self, reason: Failure) -> None:
        outcome: Any = reason.value
        if self.result.called:
            return
        if outcome.exitCode == 0:
            self.result.callback(os.fsdecode(self._output[1]).strip())
            return
        text = hide_token((self._output[2].strip() or self._output[1]).decode(errors="replace"), self._token)
        last_lines = [line for line in text.splitlines() if line.strip()][-_ERROR_LINES:]
        message = " ".join(" ".join(last_lines).split())[-_ERROR_LENGTH:]
        if outcome.signal:
            message = f"killed by signal {outcome.signal}"
        self.result.errback(OSError(f"{self._program}: {message or f'exit code {outcome.exitCode}'}"))


def _kill_tree(pid: int) -> None:
    """Kill a process and its descendants. It has no process group of its own, because it must end with the agent's."""
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)  # so that it starts no further child
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                _kill_tree(int(child))
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
