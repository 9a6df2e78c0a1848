"""The drafts that uploads are written to. One whose upload does not finish is removed, even after a kill."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from twisted.internet.threads import deferToThread

from gateway.agent.messages import DropDraft
from gateway.config import Config
from gateway.model.request import Spool
from gateway.server.jobs.agents import Agents
from gateway.server.jobs.job import Job
from infoprovider.support.reactor import Clock
from infoprovider.support.services import Periodic
from jobmanagers.faults import JobError

_SWEEP_SECONDS = 600


class UploadDrafts(Periodic):
    """Keeps a note of each draft, with its account and its path, in a folder of the server's own."""

    def __init__(self, clock: Clock, config: Config, agents: Agents) -> None:
        super().__init__(clock, _SWEEP_SECONDS, self._sweep, now=True)
        self._config = config
        self._agents = agents
        self._folder = config.gateway.own_dir / "drafts"
        self._in_use: set[Path] = set()

    @asynccontextmanager
    async def draft_for(self, job: Job) -> AsyncIterator[str]:
        """Yield an unused path in the job's spool. If the block fails, the file there is removed."""
        note = self._folder / f"upload-{secrets.token_hex(8)}"
        draft = Spool(job.request.description.spool).file(note.name)
        self._in_use.add(note)
        try:
            await deferToThread(_write_note, note, f"{job.account}\n{draft}")
            yield draft
            await deferToThread(note.unlink, missing_ok=True)
        except (JobError, ConnectionError):
            await self._drop(note, job.account, draft)
            raise
        finally:
            self._in_use.remove(note)

    async def _sweep(self) -> None:
        for note, text in await deferToThread(self._read_notes):
            account, _, draft = text.partition("\n")
            if note not in self._in_use:
                await self._drop(note, account, draft)

    def _read_notes(self) -> list[tuple[Path, str]]:
        """Return the notes with their text. One that is torn, or as old as a job's files can be, is deleted."""
        notes = []
        for note in self._folder.glob("*"):
            with suppress(OSError):
                text, age = note.read_text(errors="replace"), time.time() - note.stat().st_mtime
                if text.endswith(note.name) and age < self._config.gateway.retention_seconds:
                    notes.append((note, text))
                elif note not in self._in_use:
                    note.unlink()
        return notes

    async def _drop(self, note: Path, account: str, draft: str) -> None:
        """Remove a draft. If its agent cannot, the note stays for the next sweep."""
        with suppress(JobError):
            await self._agents.call(account, DropDraft(draft))
            await deferToThread(note.unlink, missing_ok=True)


def _write_note(note: Path, text: str) -> None:
    with suppress(OSError):  # Without a note, the draft still goes with its job.
        note.parent.mkdir(exist_ok=True)
        note.write_text(text)
