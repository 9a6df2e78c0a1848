"""What this machine remembers about a submission: where the job's results are to be saved.

Only a receipt can allow a local file to be replaced. It is kept here, so that a gateway cannot choose such a path.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

import msgspec

from gateway.client.address import Address
from gateway.client.request import Request
from gateway.model.documents import JobRecord
from jobmanagers.faults import describe_error


@dataclass(frozen=True)
class Receipt:
    """Where one job's results go, as absolute paths. A job that was submitted elsewhere gets only `submitted_at`."""

    submitted_at: float  # by the gateway's clock; it tells apart jobs that have had the same key, and so the same id
    made_at: float = 0  # by this machine's clock
    folder: str | None = None  # the current folder at the submission
    results: dict[str, str] = field(default_factory=dict)
    new_files_to: str | None = None
    log: str | None = None  # until the job's events have been written to it
    process: int = 0
    early_copies: dict[str, str] = field(default_factory=dict)  # the stamp of each file fetched before the job's end

    @classmethod
    def of(cls, request: Request, job: JobRecord, made_at: float | None = None) -> Self:
        """Return the receipt for a request. By default, `made_at` is now."""
        return cls(
            job.submitted_at,
            time.time() if made_at is None else made_at,
            os.getcwd(),
            {name: str(path.absolute()) for name, path in request.results.items()},
            _absolute(request.new_files_to),
            _absolute(request.log),
            request.process,
        )


class Receipts:
    """The receipts of one gateway's jobs, each in its own file. If a job has none, its files replace nothing."""

    def __init__(self, address: Address, warn: Callable[[str], None]) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._folder = Path(state, "gridgate", quote(str(address), safe=":")).absolute()
        self._warn = warn
        self._unsaved: dict[str, Receipt] = {}

    def load(self, job: JobRecord) -> Receipt | None:
        """Return the job's receipt, if this machine has one. That of an earlier job with the same id does not count."""
        receipt = self._unsaved.get(job.id) or self._read(self._path(job.id))
        if receipt and receipt.submitted_at == job.submitted_at:
            return receipt
        return None

    def save(self, job_id: str, receipt: Receipt) -> None:
        """Save a receipt. If it cannot be written, warn once and keep it in memory."""
        path = self._path(job_id)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            # A path need not be UTF-8, which only the standard library's JSON allows.
            draft.write_text(json.dumps(asdict(receipt)))
            draft.replace(path)
        except OSError as error:
            if not self._unsaved:
                self._warn(f"a later command will not know where the results are to go: {describe_error(error)}")
            self._unsaved[job_id] = receipt

    def forget(self, job_id: str) -> None:
        self._unsaved.pop(job_id, None)
        with suppress(OSError):
            self._path(job_id).unlink()

    def _read(self, path: Path) -> Receipt | None:
        try:
            return msgspec.convert(json.loads(path.read_bytes()), Receipt)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            self._warn(f"cannot read where the results are to go, in {path}: {describe_error(error)}")
            return None

    def _path(self, job_id: str) -> Path:
        return self._folder / f"{quote(job_id, safe='')}.json"


def _absolute(path: Path | None) -> str | None:
    return None if path is None else str(path.absolute())
