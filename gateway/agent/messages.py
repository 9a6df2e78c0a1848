"""The messages between the server and an agent. Each is in MessagePack, with its length before it."""

from pathlib import Path

import msgspec

from gateway.model.request import Ending, JobRequest
from gateway.settings.storage import StorageSettings
from jobmanagers.backends import AnyBackend
from jobmanagers.description import JobDescription
from jobmanagers.faults import Fault
from jobmanagers.listing import Rows
from jobmanagers.manager import Action, Status
from jobmanagers.pool_view import PoolView
from jobmanagers.states import State

MAX_PATH_LENGTH = 14_000  # characters, as spelled in a URL; a request's line and headers may have 16 KiB
NO_ROOM = "size"  # the attribute of the fault for an upload that the disk has no room for


class Message(msgspec.Struct, frozen=True, tag=True):
    """Any message. Its class's name is its tag on the wire."""


# To an agent, with no answer.


class AgentSetup(Message, frozen=True):
    """The first message to an agent: its account, and the settings that it needs. A reload sends it again."""

    account: str
    records: Path
    ca_dir: Path
    signing_policies: dict[str, tuple[str, ...]]
    environment: dict[str, str]  # for the Globus programs that it runs
    storage: StorageSettings
    backends: dict[str, AnyBackend]
    software: dict[str, str]


class PoolUpdate(Message, frozen=True):
    """Gives the agent the latest view of the pool's machines."""

    pool: PoolView


class Listed(Message, frozen=True):
    """Says that the scheduler's queue differs from what the server knows of these jobs, which the agent has."""

    manager: str
    jobs: dict[str, Rows]


class Advance(Message, frozen=True):
    """Tells the agent what state a job is in, so that it does the work of that state. A repeat is harmless."""

    job_id: str
    manager: str
    request: JobRequest
    state: State
    restarts: int
    paused: bool
    fault: Fault | None
    ending: Ending
    proxy: str | None  # or a delegated token
    recalled: bool = False  # asks for `Withdrawn`, unless the scheduler may have the job


# To an agent, inside an `Ask`. Each gets an `Answer`.


class Ping(Message, frozen=True):
    """Asks for the `AgentState`."""


class Check(Message, frozen=True):
    """Asks whether the job manager would accept a request."""

    manager: str
    request: JobRequest


class Control(Message, frozen=True):
    """Asks the job manager to hold, release, suspend or resume a job."""

    job_id: str
    manager: str
    action: Action


class Explain(Message, frozen=True):
    """Asks why a job is still waiting."""

    job_id: str
    manager: str
    description: JobDescription


class Renew(Message, frozen=True):
    """Replaces the proxy or the token in a job's spool folder."""

    spool: str
    proxy: str


class MeasureStreams(Message, frozen=True):
    """Asks for the sizes of a job's stdout and stderr."""

    stdout: str
    stderr: str


class DeleteFiles(Message, frozen=True):
    """Deletes what is kept on disk for a job."""

    job_id: str
    manager: str
    request: JobRequest


class FileQuestion(Message, frozen=True):
    """A question about a path that must stay beneath `root`. The path is bytes, since a file may have any name."""

    root: str
    path: bytes
    root_was_made: bool  # If so, a missing root means that the site's storage is not mounted.


class ReadFile(FileQuestion, frozen=True):
    """Asks for one piece of a file."""

    offset: int
    size: int
    missing_is_empty: bool = False


class ReadSmallFiles(FileQuestion, frozen=True):
    """Asks for whole files, of `size` bytes in all. The answer has a `Piece` for each that fits and can be read."""

    paths: list[bytes]
    size: int


class WriteFile(FileQuestion, frozen=True):
    """Adds a piece to a draft, which is a temporary file. After the last piece, the draft becomes the file."""

    draft: str | None  # None if this piece is the whole file. The agent then names the draft, and removes it if needed
    offset: int
    data: bytes
    last: bool
    executable: bool
    room: int  # bytes that the disk must have free


class DropDraft(Message, frozen=True):
    """Deletes the draft of an upload that did not finish."""

    draft: str


class TrimRecords(Message, frozen=True):
    """Discards all but the records in the account's folder of the state, if that takes more than `size` bytes."""

    folder: str
    size: int


class ListFiles(FileQuestion, frozen=True):
    """Asks for one page of a listing, which is in depth-first order with sorted names."""

    depth: int | None
    limit: int
    after: bytes | None  # the last path of the page before


class RemoveFile(FileQuestion, frozen=True):
    """Deletes what is at the path."""


class Upload(msgspec.Struct, frozen=True):
    """A file that a job waits for. `digest` is its SHA-256, or "" if it is not to be stored."""

    path: bytes
    size: int
    digest: str
    executable: bool


class Chunk(msgspec.Struct, frozen=True):
    """Some bytes of an upload. A file that is not to be stored comes in one chunk."""

    file: Upload
    offset: int
    data: bytes

    @property
    def is_last(self) -> bool:
        return self.offset + len(self.data) == self.file.size


class OfferInputs(Message, frozen=True):
    """Gives a job the files that the store has. For each file, the answer has None or the offset to send from."""

    store: str
    root: str
    files: list[Upload]


class WriteInputs(Message, frozen=True):
    """Adds chunks to the owner's store, and gives the job each file that is then whole."""

    store: str
    root: str
    chunks: list[Chunk]
    room: int  # bytes that the disk must have free


class LinkInputs(Message, frozen=True):
    """Replaces the large inputs that a finished job has not changed with links to its owner's store."""

    store: str
    root: str


class TrimStore(Message, frozen=True):
    """Brings a store within its limits. The answer is the seconds until a file expires, or None if none is left."""

    store: str
    size: int
    seconds: float
    owner_has_jobs: bool  # If so, the files that jobs have links to stay.
    disk_is_full: bool  # If so, all that no job has a link to goes.


StoreQuestion = OfferInputs | WriteInputs | LinkInputs | TrimStore
SessionQuestion = ReadFile | ReadSmallFiles | WriteFile | DropDraft | ListFiles | RemoveFile
JobQuestion = Check | Control | Explain | Renew | MeasureStreams | DeleteFiles
AnyQuestion = Ping | TrimRecords | JobQuestion | SessionQuestion | StoreQuestion


class Ask(Message, frozen=True):
    """Carries a question. The `Answer` has the same number."""

    number: int
    question: AnyQuestion


# From an agent.


class Answer(Message, frozen=True):
    """The reply to an `Ask`: its value, or else a fault."""

    number: int
    value: msgspec.Raw
    fault: Fault | None = None


class AgentState(msgspec.Struct, frozen=True):
    """Answers `Ping`."""

    is_idle: bool  # it may be ended, because all its jobs can wait for news from their scheduler
    trouble: str  # why its work cannot go on


class Piece(msgspec.Struct, frozen=True):
    """Answers `ReadFile`."""

    data: bytes
    file_size: int
    etag: str = ""


class Entry(msgspec.Struct, frozen=True):
    """A file or folder of a listing, or something that cannot be fetched."""

    path: bytes
    is_folder: bool = False
    size: int = 0
    modified: float = 0
    executable: bool = False
    is_input: bool = False  # it was uploaded, and has not changed since
    is_empty_folder: bool = False
    problem: str = ""  # why it cannot be fetched
    unreadable: bool = False  # the problem is an error, and not that it is a link or a special file
    etag: str = ""


class Page(msgspec.Struct, frozen=True):
    """Answers `ListFiles`. The first page starts with the path that was asked about."""

    entries: list[Entry]
    is_last: bool


class Reported(Message, frozen=True):
    """Passes on a job manager's report of a job's status."""

    job_id: str
    status: Status
    staged_out: bool = False  # the job has ended, and the agent has already done all its stage-out


class Staged(Message, frozen=True):
    """Says that a job's stage-in or stage-out has ended."""

    job_id: str
    state: State
    restarts: int
    fault: Fault | None


class Withdrawn(Message, frozen=True):
    """Says that a recalled job never reached its scheduler, and that its job manager has dropped it."""

    job_id: str
    run_id: str


class SchedulerDown(Message, frozen=True):
    """Says why a job manager's scheduler cannot be reached. An empty `problem` means that it answers again."""

    manager: str
    problem: str


ToAgent = AgentSetup | PoolUpdate | Listed | Advance | Ask
Report = Reported | Staged | Withdrawn | SchedulerDown
FromAgent = Answer | Report
