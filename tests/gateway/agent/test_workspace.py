"""Removing a job's files."""

from dataclasses import replace
from pathlib import Path

import pytest

from gateway.agent import local_files, workspace
from gateway.model.request import JobRequest, Staging, Transfer
from jobmanagers.description import JobDescription
from jobmanagers.faults import JobError


def job_in(spool):
    return JobRequest(JobDescription(executable="/bin/true", directory=f"{spool}/session", spool=str(spool)))


def test_removal_fails_while_the_home_is_unmounted_and_works_once_it_is_back(tmp_path):
    spool = tmp_path / "home/.gridgate/1"
    (spool / "session").mkdir(parents=True)
    (tmp_path / "home").rename(tmp_path / "away")
    with pytest.raises(JobError, match="No such file"):
        workspace.remove(job_in(spool))
    (tmp_path / "away").rename(tmp_path / "home")
    for _ in range(2):
        workspace.remove(job_in(spool))
    assert list(spool.parent.iterdir()) == []


def test_removal_follows_no_link(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "1/session").mkdir(parents=True)
    for link in ("1/session/link", "2"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    for spool in ("1", "2"):
        workspace.remove(job_in(tmp_path / spool))
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["file", "kept"]


def test_what_a_killed_agent_left_is_removed_but_this_agents_drafts_stay(tmp_path):
    spool, destination = tmp_path / "1", str(tmp_path / "in")
    request = replace(job_in(spool), staging=Staging(fetch=(Transfer("file_stage_in", "http://host/in", destination),)))
    own = spool / local_files.draft_name()
    for path in (own, spool / "draft-0-1", Path(local_files.arrival_folder(str(spool), destination), "file")):
        path.parent.mkdir(exist_ok=True)
        path.write_text("partial")
    workspace.make(request, None)
    assert list(spool.glob("draft-*")) == [own]
    workspace.remove(request)
    assert list(tmp_path.iterdir()) == []
