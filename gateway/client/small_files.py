"""Fetches many small files of a job in one call, where each would otherwise cost a round trip."""

from collections.abc import Iterable
from urllib.parse import quote

import msgspec

from gateway.client.calls import post
from gateway.client.connection import Connection
from gateway.client.errors import Refused
from gateway.client.transfers import FileInHand, job_url
from gateway.model.documents import Contents, ContentsQuery, FileRecord
from jobmanagers.faults import Cause

SMALL_BYTES = 1 << 17


def in_hand(file: FileRecord, content: bytes) -> FileRecord:
    """Return the file with its content, if that is surely its own."""
    # A name that is not UTF-8 is listed with escapes, and may then look like another file's.
    if len(content) == file.size and file.url.endswith(quote(file.path)):
        return FileInHand(**msgspec.structs.asdict(file), content=content)
    return file


def fetch_small(connection: Connection, job_id: str, files: Iterable[FileRecord]) -> dict[str, FileRecord]:
    """Return those of the files that are small and have come, by their URLs. Any other must be fetched by itself."""
    small = {file.path: file for file in files if 0 < file.size <= SMALL_BYTES and not isinstance(file, FileInHand)}
    arrived = {}
    if len(small) > 1:
        try:
            arrived = connection.ask(post(f"{job_url(job_id)}/files", ContentsQuery(list(small))), Contents).files
        except Refused as refusal:  # Each file's own request will say what is wrong.
            if refusal.fault.cause is Cause.UNAVAILABLE:  # The connection has already waited as long as it may.
                raise
    return {
        file.url: in_hand(file, arrived[path].data)
        for path, file in small.items()
        if path in arrived and arrived[path].etag == file.etag
    }
