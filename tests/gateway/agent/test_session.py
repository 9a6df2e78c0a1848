"""A job's directory on a disk that fails."""

import errno
import os

import pytest

from gateway.agent import session
from gateway.agent.messages import ListFiles, ReadFile
from jobmanagers.faults import Cause, JobError


def fail(*_arguments, **_options):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


@pytest.mark.parametrize("call", ["lstat", "listdir", "pread"])
def test_an_io_error_is_a_fault_of_the_storage_and_never_an_empty_answer(tmp_path, monkeypatch, call):
    (tmp_path / "out").write_text("text")
    question = ListFiles(str(tmp_path), b"", root_was_made=True, depth=None, limit=10, after=None)
    if call == "pread":
        question = ReadFile(str(tmp_path), b"out", root_was_made=True, offset=0, size=4, missing_is_empty=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        with pytest.raises(JobError, match="Input/output error") as failure:
            session.answer(question)
    assert failure.value.fault.cause is Cause.TRANSFER
