"""Output for globusrun's own streams. Each upload to one adds to it, so a piece must never be sent twice."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from gateway.agent import workspace
from gateway.agent.messages import Advance
from gateway.agent.transfers import FileMover
from gateway.model.request import STREAMS, JobRequest, Spool, Transfer
from infoprovider.support.waits import Lock, shielded


def is_for_terminal(transfer: Transfer) -> bool:
    url = transfer.destination
    return transfer.attribute in STREAMS and url.startswith("https://") and url.endswith(("/dev/stdout", "/dev/stderr"))


class Terminals:
    """How much each has had is kept in the job's spool, where the next agent finds it too."""

    def __init__(self, mover: Callable[[JobRequest], FileMover]) -> None:
        self._mover = mover
        self._turns: WeakValueDictionary[str, Lock] = WeakValueDictionary()

    async def catch_up(self, order: Advance) -> None:
        """Cancelling this leaves an upload to go on: if it were cut off, nobody would know how much had arrived."""
        named = Counter[Transfer]()
        for transfer in filter(is_for_terminal, order.request.staging.deliver):
            # A terminal that is named twice gets the output twice, and a restart after the job's end sends it again.
            named[transfer] += 1
            name = hashlib.sha256(repr((transfer, named[transfer], order.restarts)).encode()).hexdigest()[:16]
            record = Spool(order.request.description.spool).file(f"sent-{name}")
            turn = self._turns.setdefault(record, Lock())
            await shielded(self._send_the_rest(order.request, transfer, record, turn))

    async def _send_the_rest(self, request: JobRequest, transfer: Transfer, record: str, turn: Lock) -> None:
        async with turn:
            sent = size = 0
            with suppress(OSError, ValueError):
                sent = int(Path(record).read_bytes())
            with suppress(OSError):
                size = os.path.getsize(transfer.source)
            if size > sent:
                await self._mover(request).send_piece(transfer, sent, size)
                workspace.replace_file(record, b"%d" % size)
