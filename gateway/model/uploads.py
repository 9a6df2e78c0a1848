"""The documents with which a client offers a job's files by their content, and sends those that the site lacks."""

from typing import Annotated

from msgspec import Meta, Struct

from gateway.model.documents import ClientDocument

MAX_FILES_AT_ONCE = 2000  # in one request
MAX_UNSTORED_BYTES = 1 << 16  # of a file that is sent without its SHA-256
WRONG_DIGEST = "sha256"  # the attribute of the error for a file whose bytes have another SHA-256

Size = Annotated[int, Meta(ge=0, le=1 << 62)]


class InputFile(ClientDocument, frozen=True):
    """One of a job's `uploads`. With its `sha256` it is verified and stored, and may be sent from an `offset`."""

    path: str
    size: Size
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)] | None = None
    offset: Size = 0


class InputFiles(ClientDocument, frozen=True):
    """The files that are offered to a job, or whose bytes follow this document."""

    files: list[InputFile]


class MissingFiles(Struct, frozen=True):
    """The offered files that must still be sent, each from its `offset`."""

    files: list[InputFile]
