"""What becomes of a job's files when it ends, by ARC's rules."""

import os

import pytest
from lxml import etree

from gateway.agent import outputs
from gateway.model.request import Ending, JobRequest, Staging, Transfer
from jobmanagers.description import JobDescription
from tests.lab import wait_until
from tests.lab.file_server import FileServer
from tests.lab.rest import ARC


@pytest.fixture
def storage():
    with FileServer() as server:
        server.address = f"http://127.0.0.1:{server.server_address[1]}"
        yield server


def start(rest, script, xrsl=""):
    (record,) = rest.new(f"&(executable=job.sh)(stdout=out){xrsl}")
    assert record["status-code"] == "201", record
    rest.request("PUT", f"{ARC}/jobs/{record['id']}/session/job.sh", f"#!/bin/sh\n{script}\n").expect(200)
    return record["id"]


def run(rest, script, xrsl=""):
    return rest.wait(start(rest, script, xrsl))["id"]


def files(rest, id):
    return [file["path"] for file in rest.get(f"/api/jobs/{id}/files").expect(200).json["files"]]


def activity(rest, id):
    return rest.action("info", id)[0]["info_document"]["ComputingActivity"]


def test_only_the_declared_outputs_remain_and_are_listed_by_name(rest):
    script = "mkdir -p d/e k junk; touch want scratch d/e/x k/x k/y junk/a junk/b; ln -s junk/a link"
    id = run(rest, script, '(outputfiles=(want "")(d "")(k/x "")(link ""))')
    assert files(rest, id) == ["d/e/x", "junk/a", "k/x", "link", "out", "want"]
    assert rest.get(f"{ARC}/jobs/{id}/session/k").json == {"file": ["x"], "dir": []}
    assert rest.get(f"{ARC}/jobs/{id}/session/d/").json == {"file": [], "dir": ["e"], "dirs": ["e"]}
    listing = etree.fromstring(rest.get(f"{ARC}/jobs/{id}/session/k", Accept="text/xml").body)
    assert [(each.tag, each.text, each.get("size")) for each in listing] == [("file", "x", "0")]


def test_a_slash_keeps_everything_and_so_does_our_own_interface(rest):
    assert files(rest, run(rest, "touch scratch", '(outputfiles=("/" "")(absent ""))')) == ["job.sh", "out", "scratch"]
    id = rest.submit("&(executable=/bin/touch)(arguments=scratch)", language="xrsl")
    assert files(rest, rest.wait(id)["id"]) == ["scratch"]


def test_nothing_outside_the_directory_is_deleted_through_a_link(rest, workdir):
    (workdir / "precious").touch()
    run(rest, f"ln -s {workdir} d; ln -s {workdir} e", '(outputfiles=(d/absent ""))')
    run(rest, f"cd ..; mv session was; ln -s {workdir} session")
    assert (workdir / "precious").exists()


@pytest.mark.parametrize("code", [0, 1])
def test_the_outputs_that_a_job_lists_are_delivered_however_it_ends(rest, storage, code):
    url = storage.address
    lines = rf"a {url};overwrite=yes/a\r\n\r\n/b\\ c {url}/to/\nkept\nd/ {url}/tree\n"
    script = "mkdir -p d/e; for f in a 'b c' kept other plain d/e/x; do echo $f >\"$f\"; done"
    id = run(rest, f"{script}; printf '{lines}' >l; exit {code}", f'(outputfiles=("@l" "")(plain "{url}/plain"))')
    delivered = {"/a": [b"a\n"], "/to/b c": [b"b c\n"], "/tree/e/x": [b"d/e/x\n"]}
    assert storage.uploads == delivered | ({} if code else {"/plain": [b"plain\n"]})
    assert files(rest, id) == ["kept", "l", "out", *(["plain"] if code else [])]
    assert activity(rest, id)["State"][0] == ("arcrest:FAILED" if code else "arcrest:FINISHED")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("true", "has not written its list of outputs, l"),
        ("mkfifo l", "has not written its list"),
        ("printf '\\n../proxy http://127.0.0.1:1/x' >l", "l, line 2: '../proxy' leads out"),
        ("echo a file:///tmp/x >l", "l, line 1: 'file:///tmp/x' is not the URL"),
        ("echo a b http://h/x >l", "l, line 1: a line is a name and a URL"),
    ],
)
def test_a_faulty_list_fails_the_job_and_nothing_is_deleted(rest, script, complaint):
    id = run(rest, f"touch a; {script}", '(outputfiles=("@l" ""))')
    arcs_words, reason = activity(rest, id)["Error"]
    assert (arcs_words, "a" in files(rest, id)) == ("Error reading user generated output file list", True)
    assert complaint in reason


def test_a_job_that_fails_before_it_writes_its_list_reports_its_own_failure(rest):
    assert "exit code 3" in activity(rest, run(rest, "exit 3", '(outputfiles=("@l" ""))'))["Error"]


def test_a_cancelled_job_delivers_only_what_is_to_be_preserved(rest, storage, gate):
    targets = f'(a "{storage.address}/a" "preserve=yes")(b "{storage.address}/b")'
    id = start(rest, f"touch a b; {gate.wait}", f"(outputfiles={targets})")
    wait_until(lambda: "b" in files(rest, id), "the job to write")
    rest.action("kill", id)
    assert (rest.wait(id)["state"], list(storage.uploads), files(rest, id)) == ("cancelled", ["/a"], ["b", "out"])


def test_a_failed_delivery_keeps_the_output_and_is_restarted_as_often_as_the_job_allows(rest, storage):
    storage.tricks["/a"] = lambda handler: handler.answer(403)
    xrsl = f'(outputfiles=(a "{storage.address}/a"))(rerun=1)'
    mended, hopeless = (run(rest, "echo ran; touch a", xrsl) for _ in range(2))
    assert activity(rest, mended)["RestartState"][0] == "arcrest:FINISHING"
    assert rest.action("restart", hopeless)[0]["status-code"] == "202"
    assert "RestartState" not in activity(rest, rest.wait(hopeless)["id"])
    assert "all the reruns" in rest.action("restart", hopeless)[0]["reason"]
    del storage.tricks["/a"]
    rest.action("restart", mended)
    assert (rest.wait(mended)["state"], rest.file(mended, "out"), files(rest, mended)) == ("done", b"ran\n", ["out"])


def test_a_failed_stage_in_and_a_bad_exit_code_each_have_their_restart_state(rest, storage):
    id = run(rest, "cat in; exit 3", f'(inputfiles=(in "{storage.address}/in"))(rerun=2)')
    assert activity(rest, id)["RestartState"][0] == "arcrest:PREPARING"
    storage.files["/in"] = b"1"
    rest.action("restart", id)
    assert activity(rest, rest.wait(id)["id"])["RestartState"][0] == "arcrest:OTHER"
    storage.files["/in"] = b"2"
    rest.action("restart", id)
    assert rest.file(rest.wait(id)["id"], "out").endswith(b"2")
    assert "RestartState" not in activity(rest, run(rest, "exit 3"))


def test_a_transfer_that_may_fail_does_not_fail_the_job(rest, storage):
    url = f"{storage.address};failureallowed=yes/absent"
    storage.tricks["/absent"] = lambda handler: handler.answer(404)
    id = run(rest, "touch a", f'(inputfiles=(in "{url}"))(outputfiles=(a "{url}"))')
    assert (rest.job(id)["state"], files(rest, id)) == ("done", ["a", "out"])


def test_the_log_folder_has_the_diagnostic_files_with_the_notes(rest):
    id = run(rest, "exit 3", "(gmlog=log)(colour=red)(count=2)(walltime=1)")
    session = f"{ARC}/jobs/{id}/session"
    assert rest.get(f"{session}/log/errors").body == rest.get(f"{ARC}/jobs/{id}/diagnose/errors").body
    assert b"colour is ignored" in rest.get(f"{session}/log/errors").body
    assert {"errors", "diag", "failed"} < set(rest.get(f"{session}/log").json["file"])
    for folder, expected in ("", f"{session}/log/"), ("/log", f"{session}/log/diag"):
        listing = rest.request("PROPFIND", session + folder, headers={"Depth": "1"}).expect(200).body
        assert expected in [href.text for href in etree.fromstring(listing).iter("{DAV:}href")]
    told = activity(rest, id)
    assert (told["LogDir"], told["RequestedSlots"], told["RequestedTotalWallTime"]) == ("log", "2", "120")


def test_a_stage_out_that_is_repeated_after_a_crash_does_not_miss_what_it_has_deleted(tmp_path):
    session = tmp_path / "session"
    session.mkdir()
    (session / "a").touch()
    job = JobDescription("/bin/true", str(session), str(tmp_path), run_id="1")
    request = JobRequest(job, Staging(deliver=(Transfer("file_stage_out", f"{session}/a", "http://h/a"),), keep=()))
    outputs.tidy(request, outputs.plan_delivery(request, Ending.SUCCESS, None), delivered=True)
    assert (os.listdir(session), outputs.plan_delivery(request, Ending.SUCCESS, None).transfers) == ([], [])
