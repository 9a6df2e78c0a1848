"""Gives a waiting job the files that its owner offers or sends. These calls block on the disk."""

import os

from gateway.agent import inputs, local_files
from gateway.agent.beneath import shown
from gateway.agent.input_store import InputStore
from gateway.agent.linked_inputs import Input, LinkedInputs
from gateway.agent.messages import Chunk, OfferInputs, Upload, WriteInputs
from gateway.agent.session import make_room, move_in
from gateway.model.uploads import WRONG_DIGEST
from jobmanagers.faults import Cause, JobError


def offer(store: InputStore, question: OfferInputs) -> list[int | None]:
    """Link the files that the store has. For each file, return the offset to send it from, or None if it is linked."""
    make_room(question.root, 0)
    local_files.remove_old_drafts(os.path.dirname(question.root))
    stored = {digest for digest in {file.digest for file in question.files} if digest and store.has(digest)}
    _link(store, question.root, [file for file in question.files if file.digest in stored])
    return [None if file.digest in stored else _offset(store, file) for file in question.files]


def write_stored(store: InputStore, question: WriteInputs) -> None:
    """Add the chunks to the store, and link each file whose last chunk is among them."""
    make_room(question.root, question.room)
    store.make()
    whole: dict[str, Upload] = {}
    for chunk in question.chunks:
        file = chunk.file
        if file.digest in whole or store.has(file.digest):
            continue
        if store.part_size(file.digest) < chunk.offset:
            raise JobError(Cause.UNAVAILABLE, f"{shown(file.path)}: the site lacks the start of it; offer it again")
        store.append(file.digest, chunk.offset, chunk.data)
        if chunk.is_last:
            whole[file.digest] = file
    for digest in store.finish(whole):
        message = f"{shown(whole[digest].path)}: the bytes that arrived do not have the SHA-256 that was given"
        raise JobError(Cause.BAD_VALUE, message, WRONG_DIGEST)
    _link(store, question.root, [chunk.file for chunk in question.chunks if chunk.is_last])


def write_unstored(root: str, chunks: list[Chunk], room: int) -> None:
    """Write small files straight into the job's directory. Each chunk is a whole file."""
    make_room(root, room)
    drafts = {chunk.file.path: local_files.new_draft(root) for chunk in chunks}
    try:
        for chunk in chunks:
            draft = drafts[chunk.file.path]
            draft.write_bytes(chunk.data)
            inputs.finish_draft(draft, is_executable=chunk.file.executable)
        local_files.sync(drafts.values())
        move_in(root, drafts)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _offset(store: InputStore, file: Upload) -> int:
    return min(store.part_size(file.digest), file.size) if file.digest else 0


def _link(store: InputStore, root: str, files: list[Upload]) -> None:
    executables = [file.path for file in files if file.executable]
    LinkedInputs(store, root).link([Input(file.path, file.digest) for file in files], executables)
