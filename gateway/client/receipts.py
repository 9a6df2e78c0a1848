"""What this machine remembers about a submission: where the job's results are to be saved, and which have been.

Only a receipt can allow a local file to be replaced. It is kept here, so that a gateway cannot choose such a path.
"""

import json
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

import msgspec

from gateway.client.address import Address
from gateway.client.copies import Copies
from gateway.client.request import Request, Wording
from gateway.model.documents import JobRecord
from jobmanagers.arrays import PLATFORM, Array, fill
from jobmanagers.faults import describe_error

_PLATFORM_NAME = re.compile(r"[a-z0-9_.-]+-[a-z0-9_.]+")


@dataclass(frozen=True)
class Receipt:
    """Where one job's results go. A job that was submitted elsewhere gets only `submitted_at`.

    The paths are absolute. But an array's may have placeholders, and start from `folder`, whose name is left as it is.
    """

    submitted_at: float  # by the gateway's clock; it tells apart jobs that have had the same key, and so the same id
    made_at: float = 0  # by this machine's clock
    folder: str | None = None  # the current folder at the submission
    results: dict[str, str] = field(default_factory=dict)
    new_files_to: str | None = None
    log: str | None = None
    process: int = 0
    tasks: str | None = None  # of an array
    variables: dict[str, tuple[str, ...]] = field(default_factory=dict)
    wording: Wording = field(default_factory=Wording)

    @classmethod
    def of(cls, request: Request, job: JobRecord, made_at: float | None = None) -> Self:
        """Return the receipt for a request. By default, `made_at` is now."""
        array = request.array
        variables = {**array.variables, **request.local_variables} if array else {}

        def text(path: Path) -> str:
            return str(path if array else path.absolute())

        paths = {}
        if program := request.sent_program:
            paths[program] = str(request.uploads[program]).removeprefix(f"{os.getcwd()}/")
        return cls(
            job.submitted_at,
            time.time() if made_at is None else made_at,
            os.getcwd(),
            {name: text(path) for name, path in request.results.items()},
            None if request.new_files_to is None else text(request.new_files_to),
            None if request.log is None else text(request.log),
            request.process,
            array.tasks if array else None,
            {name: tuple(values) for name, values in variables.items()},
            msgspec.structs.replace(request.wording, paths=paths),
        )

    def for_job(self, job: JobRecord) -> "Receipt":
        """Return a task's own receipt if this is its array's, and otherwise the same receipt."""
        if self.tasks is None or job.task is None:
            return self
        array = Array(self.tasks, self.variables)
        if (position := array.position(job.task)) is None:
            return Receipt(job.submitted_at)
        values = array.values(position)
        if job.platform and _PLATFORM_NAME.fullmatch(job.platform):
            values.setdefault(PLATFORM, job.platform)

        def filled(path: str) -> str:
            return os.path.join(self.folder or "", fill(path, values))

        return replace(
            self,
            results={fill(name, values): filled(path) for name, path in self.results.items()},
            new_files_to=self.new_files_to and filled(self.new_files_to),
            log=self.log and filled(self.log),
            process=job.task,
            tasks=None,
            variables={},
        )


class Receipts:
    """The receipts of one gateway's jobs, each in its own file. If a job has none, its files replace nothing."""

    def __init__(self, address: Address, warn: Callable[[str], None]) -> None:
        self._folder = _state_folder() / quote(str(address), safe=":")
        self._warn = warn
        self._has_warned = False
        self._in_memory: dict[str, Receipt] = {}  # those of arrays, and those that could not be saved
        self._copies: dict[str, Copies] = {}

    def load(self, job: JobRecord) -> Receipt | None:
        """Return the job's receipt, if this machine has one. That of an earlier job with the same id does not count."""
        job_id = whole_job(job.id)
        receipt = self._in_memory.get(job_id) or self._read(self._path(job_id, "json"))
        if not receipt or receipt.submitted_at != job.submitted_at:
            return None
        if receipt.tasks:
            self._in_memory[job_id] = receipt
        return receipt.for_job(job)

    def wording(self, job: JobRecord) -> Wording:
        """Return the terms that the job was submitted in, as far as this machine knows them."""
        receipt = self.load(job)
        return receipt.wording if receipt else Wording()

    def save(self, job_id: str, receipt: Receipt) -> None:
        """Save a receipt. If it cannot be written, warn once and keep it in memory."""
        path = self._path(job_id, "json")
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        self._in_memory.pop(job_id, None)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            # A path need not be UTF-8, which only the standard library's JSON allows.
            draft.write_text(json.dumps(vars(receipt), default=msgspec.structs.asdict))
            draft.replace(path)
        except OSError as error:
            if not self._has_warned:
                self._warn(f"a later command will not know where the results are to go: {describe_error(error)}")
            self._has_warned = True
            self._in_memory[job_id] = receipt

    def copies(self, job_id: str) -> Copies:
        """Return the list of the files that have been saved from a job, or from any task of the same array."""
        job_id = whole_job(job_id)
        if job_id not in self._copies:
            self._copies[job_id] = Copies(self._path(job_id, "copies"))
        return self._copies[job_id]

    def forget(self, job_id: str) -> None:
        self._in_memory.pop(job_id, None)
        self._copies.pop(job_id, None)
        for kind in ("json", "copies"):
            with suppress(OSError):
                self._path(job_id, kind).unlink()

    def _read(self, path: Path) -> Receipt | None:
        try:
            return msgspec.convert(json.loads(path.read_bytes()), Receipt)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            self._warn(f"cannot read where the results are to go, in {path}: {describe_error(error)}")
            return None

    def _path(self, job_id: str, kind: str) -> Path:
        return self._folder / f"{quote(job_id, safe='')}.{kind}"


def whole_job(job_id: str) -> str:
    """Return the id of a task's array, or a job's own."""
    return job_id.partition(".")[0]


def submitted_jobs(short_id: str) -> Sequence[tuple[str, str]]:
    """Return the gateway's HOST:PORT and the id, for each job from this machine whose id starts so."""
    if not re.fullmatch(r"\w*", prefix := whole_job(short_id.strip().lower())):
        return []
    return [(unquote(path.parent.name), path.stem) for path in _state_folder().glob(f"*/{prefix}*.json")]


def _state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "gridgate").absolute()
