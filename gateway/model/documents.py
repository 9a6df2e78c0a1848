"""The JSON documents under `/api`. This imports no reactor, so that a client can use the same types."""

from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

from jobmanagers.faults import Cause
from jobmanagers.states import State

MAX_CONTENTS = 1000  # files in one `Contents`
MAX_CONTENTS_BYTES = 1 << 20
MAX_WAIT_SECONDS = 60


class Language(StrEnum):
    """A job description language."""

    RSL = auto()  # Globus's
    XRSL = auto()
    ADL = auto()


class Order(StrEnum):
    """An action that an owner can ask for on a job."""

    CANCEL = auto()
    HOLD = auto()
    RELEASE = auto()
    SUSPEND = auto()
    RESUME = auto()
    RESTART = auto()
    RENEW = auto()
    CLEAN = auto()


class Until(StrEnum):
    """When a query stops waiting: when any of its jobs has ended, or when all have."""

    ANY_ENDED = auto()
    ALL_ENDED = auto()


class TaskState(StrEnum):
    """How far a task of an array has got. A task that exits with a code other than 0 has failed."""

    WAITING = auto()
    HELD = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


class ClientDocument(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A document that a client sends. An unknown field is refused."""


class NewArray(ClientDocument, frozen=True):
    """Makes a job an array. `tasks` has their numbers, such as 1-200, and `throttle` is how many may run at once.

    Each task has its own `{task}`, `{platform}`, and value for each of the `variables`. It gets the files and folders
    in `inputs`, by default all the job's uploads.
    """

    tasks: str
    throttle: Annotated[int, Meta(ge=1, le=1 << 30)] | None = None
    variables: dict[str, tuple[str, ...]] = {}
    inputs: tuple[str, ...] | None = None


class EarlierResult(ClientDocument, frozen=True):
    """A file or folder of an earlier job, which a new job waits for and gets as an input at the same path."""

    job: str
    path: str


class NewJob(ClientDocument, frozen=True):
    """One job to submit. Paths are relative to its directory.

    It starts once the jobs in `after` have succeeded. If it fails, it is run again up to `retries` times.
    """

    description: str
    language: Language = Language.RSL
    name: Annotated[str, Meta(max_length=1024)] | None = None
    uploads: tuple[str, ...] = ()
    executables: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    key: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    hold: bool = False
    delegation: str | None = None
    array: NewArray | None = None
    after: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()
    earlier_results: Annotated[tuple[EarlierResult, ...], Meta(max_length=1000)] = ()
    retries: Annotated[int, Meta(ge=0, le=100)] = 0


class Submission(ClientDocument, frozen=True):
    """Jobs to submit. Each is accepted or refused by itself."""

    jobs: list[NewJob]


class Query(ClientDocument, frozen=True):
    """Jobs to report on, after waiting at most `wait` seconds for them to end."""

    ids: list[str]
    wait: Annotated[float, Meta(ge=0)] = 0
    until: Until = Until.ALL_ENDED


class Selection(ClientDocument, frozen=True):
    """Jobs to act on. `delegation` is for `renew`."""

    ids: list[str]
    delegation: str | None = None


class Problem(Struct, frozen=True):
    """Why a request was refused, or why a job failed. `attribute` is the part of the description at fault."""

    cause: Cause
    message: str
    attribute: str = ""


class Refusal(Struct, frozen=True):
    """The body of every reply with a status of 400 or more."""

    error: Problem


class JobRecord(Struct, frozen=True, kw_only=True):
    """A job. Times are seconds since the epoch; `stale` says why the state may be out of date, if it may."""

    id: str
    name: str | None
    state: State
    on_hold: bool
    queue: str
    executable: str
    arguments: tuple[str, ...]
    stdout: str | None
    stderr: str | None
    outputs: tuple[str, ...]
    awaited: tuple[str, ...]
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    exit_code: int | None
    signal: int | None
    failure: Problem | None
    wall_seconds: float | None
    cpu_seconds: float | None
    memory_mib: int | None
    host: str | None
    batch_id: str | None
    requirements: str | None
    stale: str | None
    why: str | None = None
    fails_at: float | None = None  # when a held job times out; None if the hold waits for a person
    has_directory: bool = True  # whether it has a directory of its own, whose files can be fetched
    expires_at: float | None = None  # when an ended job's files are deleted
    has_expired: bool = False  # they have been
    platform: str | None = None  # of the machine that last ran it
    restarts: int = 0  # how many times it was retried or restarted
    waits_for: tuple[str, ...] = ()  # the jobs that must still succeed before it starts
    tasks: dict[TaskState, int] | None = None  # of an array: how many are in each state
    task: int | None = None  # of a task: its number
    schedd: str | None = None  # that gave `batch_id`, unless it is the site's default one
    max_wall_seconds: int | None = None  # its time limit: the one that it asks for, or else its queue's default


class TaskList(Struct, frozen=True):
    """An array, and the numbers of its tasks in each state, such as `1-3,7`. A task's id is `ID.NUMBER`."""

    job: JobRecord
    numbers: dict[TaskState, str]


class Result(Struct, frozen=True, omit_defaults=True):
    """The result for one job of a bulk request.

    On a refused submission, `definite` means that the job does not exist here and never will.
    """

    id: str | None = None
    job: JobRecord | None = None
    error: Problem | None = None
    definite: bool = False


class Results(Struct, frozen=True):
    """One result for each job of the request, in its order."""

    results: list[Result]


class JobList(Struct, frozen=True):
    """A list of jobs, oldest first. `total` counts the jobs that match, before `limit` is applied."""

    jobs: list[JobRecord]
    total: int


class FileRecord(Struct, frozen=True):
    """A file in a job's directory. `url` is the path to GET it from. An `input` is an upload that has not changed."""

    path: str
    url: str
    size: int
    modified: float
    executable: bool
    input: bool = False
    etag: str = ""  # names this version of it, for If-Range


class Skipped(Struct, frozen=True):
    """Something in a job's directory that cannot be fetched: a link, a special file, or what is `unreadable`."""

    path: str
    reason: str
    unreadable: bool


class FileList(Struct, frozen=True):
    """What is in a job's directory and below it. `next` is the path to GET the next page from, if there is one."""

    files: list[FileRecord]
    empty_folders: list[str] = []
    skipped: list[Skipped] = []
    next: str | None = None


class ContentsQuery(ClientDocument, frozen=True):
    """Small files of one job to fetch together, by their paths."""

    paths: Annotated[list[str], Meta(max_length=MAX_CONTENTS)]


class Content(Struct, frozen=True):
    """All the bytes of the version of a file that `etag` names."""

    etag: str
    data: bytes


class Contents(Struct, frozen=True):
    """The files that could be read, by their paths, as far as they fit in 1 MiB. Fetch any other by itself."""

    files: dict[str, Content]


class FilesQuery(ClientDocument, frozen=True):
    """Jobs or tasks whose files to list. With `contents`, small results are sent too."""

    ids: list[str]
    contents: bool = False


class JobFiles(Struct, frozen=True, omit_defaults=True):
    """One job's record. It has a `listing` if it has ended and has few files. `contents` has some of them, by path."""

    id: str
    job: JobRecord | None = None
    listing: FileList | None = None
    contents: dict[str, bytes] = {}
    error: Problem | None = None


class ManyFiles(Struct, frozen=True):
    """One result for each job of the request, in its order."""

    results: list[JobFiles]
