"""What becomes of a job's files when it ends, by ARC's rules."""

import os

import pytest
from lxml import etree

from gateway.agent import outputs
from gateway.agent.storage_tools import url_below
from gateway.model.request import Ending, JobRequest, Staging, Transfer
from gateway.server import audit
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


@pytest.mark.parametrize("kept", ["/", "python", "d/"])
def test_links_that_lead_to_themselves_do_not_keep_a_job_from_ending(rest, kept):
    script = "mkdir d; ln -s python/bin/python python; ln -s b/x d/a; ln -s a/y d/b; touch real; ln -s ../real d/c"
    id = run(rest, script, f'(outputfiles=("{kept}" ""))')
    assert (rest.job(id)["state"], "real" in files(rest, id)) == ("done", kept != "python")


@pytest.mark.parametrize(
    "targets", ["(a/x URL/res/)(b/x URL/res/)", "(a/ URL/res)(b/ URL/res/)", "(a/x URL/res/x)(b/ URL/res)"]
)
def test_outputs_that_would_replace_each_other_fail_the_job_and_both_stay(rest, storage, targets):
    id = run(rest, "mkdir a b; touch a/x b/x", f"(outputfiles={targets})".replace("URL", storage.address))
    assert "a/x and b/x would both be delivered" in str(activity(rest, id)["Error"])
    assert (dict(storage.uploads), {"a/x", "b/x"} <= set(files(rest, id))) == ({}, True)


def test_the_query_of_a_folders_url_stays_at_the_end(rest, storage):
    url = storage.address
    run(rest, "mkdir d; touch d/a d/b c e", f'(outputfiles=(d/ "{url}/d?k=v")(c "{url}/f/?k=v")(e "{url}/e?k=/"))')
    assert set(storage.uploads) == {"/d/a?k=v", "/d/b?k=v", "/f/c?k=v", "/e?k=/"}


@pytest.mark.parametrize(
    ("folder", "name", "url"),
    [
        ("root://h//d?oss.cgroup=a", "e/mu=0.5+x 12:00#%.root", "root://h//d/e/mu=0.5+x 12:00#%.root?oss.cgroup=a"),
        ("root://h//", "a?b", "root://h//a%3Fb"),
        ("osdf:///d/", "mu=0.5+x#%", "osdf:///d/mu=0.5+x%23%25"),
        ("davs://h/d/", "a b%", "davs://h/d/a%20b%25"),
        ("gsiftp://h/d", "a b", "gsiftp://h/d/a%20b"),
    ],
)
def test_a_name_is_encoded_only_as_far_as_the_urls_reader_needs(folder, name, url):
    assert url_below(folder, name) == url


def test_a_folder_is_delivered_with_the_jobs_own_folders_that_it_links_to(rest, storage, workdir):
    (workdir / "foreign").touch()
    links = f"ln -s ../work/run res/run; ln -s .. res/up; ln -s ../../res work/run/back; ln -s {workdir} res/outside"
    id = run(rest, f"mkdir -p res work/run; touch work/run/x; {links}", f"(outputfiles=(res/ {storage.address}/res))")
    assert list(storage.uploads) == ["/res/run/x"]
    assert "outside" in rest.get(f"{ARC}/jobs/{id}/session/res").json["file"]


def test_an_empty_folder_does_not_keep_a_failed_delivery_from_being_repeated(rest, storage):
    storage.tricks["/a"] = lambda handler: handler.answer(403)
    id = run(rest, "mkdir logs; touch a", f"(outputfiles=(logs/ {storage.address}/logs/)(a {storage.address}/a))")
    del storage.tricks["/a"]
    assert rest.action("restart", id)[0]["status-code"] == "202"
    assert (rest.wait(id)["state"], list(storage.uploads)) == ("done", ["/a"])


def test_a_rerun_delivers_nothing_of_the_failed_run_but_finds_what_is_kept(rest, storage):
    script = "echo line >>a; mkdir -p d; touch d/part$$; echo a URL/listed >>l; [ -e seen ] || { touch seen; exit 1; }"
    xrsl = '(rerun=1)(outputfiles=(a URL/a)(d/ URL/d/)(seen "")("@l" ""))'
    id = run(rest, script.replace("URL", storage.address), xrsl.replace("URL", storage.address))
    storage.uploads.clear()
    rest.action("restart", id)
    assert rest.wait(id)["exit_code"] == 0
    assert (storage.uploads.pop("/a"), storage.uploads.pop("/listed")) == ([b"line\n"], [b"line\n"])
    assert len(storage.uploads) == 1


def test_nothing_outside_the_directory_is_deleted_before_a_rerun(rest, storage, workdir):
    (workdir / "precious").touch()
    id = run(rest, f"ln -s {workdir} d; exit 1", f"(rerun=1)(outputfiles=(d/precious {storage.address}/a))")
    assert rest.action("restart", id)[0]["status-code"] == "202"
    rest.wait(id)
    assert (workdir / "precious").exists()


@pytest.mark.parametrize("declared", ["log", "log/", "./log", "log/my.log"])
def test_the_jobs_own_files_in_its_log_folder_stay_and_are_listed(rest, declared):
    id = run(rest, "mkdir log; echo mine >log/my.log", f'(gmlog=log)(outputfiles=("{declared}" ""))')
    assert {"my.log", "errors"} < set(rest.get(f"{ARC}/jobs/{id}/session/log").json["file"])
    assert rest.get(f"{ARC}/jobs/{id}/session/log/my.log").body == b"mine\n"


def test_a_first_slash_stands_for_the_jobs_directory(rest, storage):
    storage.files["/in"] = b"1"
    xrsl = f'(inputfiles=("/in" {storage.address}/in))(outputfiles=("/a" "")("/b" {storage.address}/b))'
    id = run(rest, "cp in a; cp in b", xrsl)
    assert (files(rest, id), storage.uploads["/b"]) == (["a", "out"], [b"1"])


def test_the_checksum_of_a_further_location_is_verified(rest, storage):
    storage.files["/b"] = b"corrupt"
    copy = f"location={storage.address}/b:checksumtype=adler32:checksumvalue=01020304"
    id = run(rest, "true", f'(inputfiles=(in {storage.address}/a "{copy}"))')
    assert "checksum" in str(activity(rest, id)["Error"])


def test_a_failed_transfer_is_reported_without_the_secrets_in_its_urls(rest, storage):
    url = storage.address.replace("//", "//me:SECRET@")
    id = run(rest, "true", f'(inputfiles=(in "{url}/a?authz=SECRET" "location={url}/b?authz=Bearer SECRET&c=d"))')
    error = str(activity(rest, id)["Error"])
    assert ("SECRET" in error, "/a?[hidden] could not" in error, "/b?[hidden]: the" in error) == (False, True, True)


@pytest.mark.parametrize("body", ["", " \n"])
def test_a_submission_with_no_description_is_refused(rest, body):
    (record,) = rest.request("POST", f"{ARC}/jobs?action=new", body).expect(201).json["job"]
    assert (record["status-code"], "no (executable" in record["reason"]) == ("500", True)


def test_the_log_and_the_trace_hold_no_secret_of_a_url(rest, storage, local_gateway, monkeypatch):
    logged = []
    monkeypatch.setattr(audit, "listeners", [*audit.listeners, lambda event, facts: logged.append((event, facts))])
    rest.new('&(executable=a)(outputfiles=(a "davs://h;overwrite=maybe/a?authz=SECRET"))')
    run(rest, "true", f'(inputfiles=(in "{storage.address}/a?authz=SECRET"))')
    wait_until(lambda: {"job.refused", "job.ended"} <= dict(logged).keys(), "both events")
    traces = wait_until(lambda: local_gateway.query("SELECT * FROM traces"), "the trace")
    assert ("/a?[hidden]" in str(traces), "SECRET" in str([logged, traces])) == (True, False)
