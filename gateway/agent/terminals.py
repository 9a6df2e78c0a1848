"""Sends a job's output to globusrun's own stdout and stderr, which are called terminals here.

Each upload to a terminal appends to it, so a piece must never be sent twice.
"""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from gateway.agent import local_files, workspace
from gateway.agent.messages import Advance
from gateway.agent.transfers import FileMover
from gateway.model.request import JobRequest, Spool, Transfer
from infoprovider.support.waits import Lock, shielded


class Terminals:
    """Sends new output to terminals. The count of bytes sent is kept in the job's spool, for the next agent too."""

    def __init__(self, mover: Callable[[JobRequest], FileMover]) -> None:
        self._mover = mover
        self._locks: WeakValueDictionary[str, Lock] = WeakValueDictionary()

    async def send_output(self, advance: Advance) -> None:
        """Send each of the job's terminals the output that it does not have yet.

        If this is cancelled, the current upload continues. If it were cut off, nobody would know how much had arrived.
        """
        occurrences = Counter[Transfer]()
        for transfer in advance.request.staging.terminals:
            # A terminal that is named twice gets the output twice, and a restart after the job's end sends it again.
            occurrences[transfer] += 1
            name = local_files.name_for(transfer, occurrences[transfer], advance.restarts)
            record = Spool(advance.request.description.spool).file(f"sent-{name}")
            await shielded(self._send_new_output(advance.request, transfer, record))

    async def _send_new_output(self, request: JobRequest, transfer: Transfer, record: str) -> None:
        """Send what the source has beyond the byte count in the file `record`, and update that count."""
        async with self._locks.setdefault(record, Lock()):
            sent = size = 0
            with suppress(OSError, ValueError):
                sent = int(Path(record).read_bytes())
            with suppress(OSError):
                size = os.path.getsize(transfer.source)
            if size > sent:
                with closing(self._mover(request)) as mover:
                    await mover.send_piece(transfer, sent, size)
                workspace.replace_file(record, b"%d" % size)
