"""Each scenario runs against gridgate and against ARC-CE, so ARC-CE shows what is correct.

Where gridgate differs on purpose, `arc.differs` states both results, and docs/replace-arc-ce.md lists the difference.
ARC-CE is slow, so the jobs of all selected tests start together. In a description, STORAGE stands for the URL of a
file server, and DELEGATION for a delegation's id.
"""

import re
import zlib
from datetime import datetime

import pytest

from tests.lab import Gate, shared_folder, shell, wait_until
from tests.lab.arc_ce import VO, StorageForArc
from tests.lab.arc_client import ArcClient, ArcJob, as_list, rest_state
from tests.lab.rest import ARC

pytestmark = pytest.mark.timeout(300)  # The first test waits for the server and for most jobs.

OUT = '(stdout=out)(stderr=out)(outputfiles=(out ""))'
PROXY = "(delegationid=DELEGATION)"
ADL_OUT = {"application": "<Output>out</Output>", "staging": "<OutputFile><Name>out</Name></OutputFile>"}
MIB = 2**20


def adl(script="true", application="", resources="", staging=""):
    program = f"<Path>/bin/sh</Path><Argument>-c</Argument><Argument>{script}</Argument>"
    return (
        '<ActivityDescription xmlns="http://www.eu-emi.eu/es/2010/12/adl">'
        f"<Application><Executable>{program}</Executable>{application}</Application>"
        f"<Resources>{resources}</Resources><DataStaging>{staging}</DataStaging></ActivityDescription>"
    )


def runtime(name):
    return f"<RuntimeEnvironment><Name>{name}</Name></RuntimeEnvironment>"


def checksum(content):
    return f":checksumtype=adler32:checksumvalue={zlib.adler32(content):08x}"


def given(description):
    """The test's `job` has this description. Tests with the same description share one job."""
    return pytest.mark.parametrize("job", [description], indirect=True, ids=["job"])


def given_each(names="job", **cases):
    return pytest.mark.parametrize(names, cases.values(), indirect=["job"], ids=cases)


@pytest.fixture(scope="module")
def storage(arc_server):
    with StorageForArc() as storage:
        storage.files |= {"/in": b"input\n", "/program": b"#!/bin/sh\necho fetched\n"}
        storage.tricks["/refusing"] = lambda request: (request.body(), request.answer(403))
        yield storage


@pytest.fixture(scope="module")
def delegation(arc):
    return arc.delegate()


@pytest.fixture(scope="module")
def closed_gate():
    with shared_folder("oracle", mode=0o777) as folder:
        yield Gate(folder)


@pytest.fixture(scope="module")
def jobs(request, arc, storage, delegation, closed_gate):
    """The jobs of this file's selected tests, by description."""
    tests = (item for item in request.session.items if item.path == request.path)
    descriptions = dict.fromkeys(test.callspec.params["job"] for test in tests if "job" in test.callspec.params)
    values = {
        "STORAGE": storage.url,
        "WEBDAV": storage.url.replace("http", "dav"),
        "DELEGATION": delegation,
        "FOREVER": closed_gate.wait,
    }
    return {each: arc.start(re.sub("|".join(values), lambda name: values[name[0]], each)) for each in descriptions}


@pytest.fixture
def job(request, jobs):
    return jobs[request.param]


def outcome(activity):
    return rest_state(activity["State"]), activity.get("ExitCode")


def restart_state(activity):
    assert isinstance(activity["RestartState"], list), "aCT iterates over it"
    return rest_state(activity["RestartState"])


# Submission


@given('\n&(executable="pilot")(inputFiles=(pilot "/home/factory/pilot"))' + OUT)
def test_an_input_with_a_local_path_is_uploaded_and_a_script_needs_no_first_line(job):
    """This comes first, so that its job runs while the others do."""
    job.upload("pilot", "echo plain\n")
    job.finished()
    assert job.read("out") == "plain\n"


@given_each(
    unknown_adl_elements=adl(resources="<countpernode>2</countpernode><WallTime>600</WallTime><jobName>p</jobName>"),
    runtime_as_older_htcondor_spells_it=adl(resources="<RunTimeEnvironment><Name>ABSENT</Name></RunTimeEnvironment>"),
    memory_with_a_fraction=shell("true") + "(memory = 200.0)",
    quoted_attribute_names=shell("true") + '("gmlog" = "gmlog")("rerun" = "2")("priority" = 60)(disk = 10)',
    unknown_xrsl_attribute=shell("true") + "(frobnicate=1)",
    runtime_with_a_slash=shell("true") + "(runtimeenvironment=ENV/GLITE)",
    proxy_runtime_without_a_proxy=adl(resources=runtime("ENV/PROXY")),
    kept_output_that_is_missing=shell("true") + '(outputfiles=(absent ""))',
)
def test_the_job_is_accepted_and_finishes(arc, job):
    assert job.accepted["state"] == arc.differs(gridgate="SUBMITTING", arc="ACCEPTING")
    assert outcome(job.ended()) == ("FINISHED", "0")


@given_each(
    unknown_queue=shell("true") + "(queue=absent)",
    broken_xrsl="&(executable=",
    broken_adl="<ActivityDescription>",
)
def test_a_refusal_is_a_record_with_the_code_500_and_a_reason(job):
    assert (job.accepted["status-code"], job.id) == ("500", None)
    assert job.accepted["reason"]


@given_each(
    unknown_delegation=shell("true") + "(delegationid=absent)",
    scheme_without_a_tool=shell("true") + '(inputfiles=(in "root://localhost:9//in"))',
)
def test_gridgate_refuses_at_once_what_it_cannot_honour(arc, job):
    assert job.accepted["status-code"] == arc.differs(gridgate="500", arc="201")


@given_each(
    ("job", "queue"),
    named=(shell("true") + "(queue=long.q)", "long.q"),
    by_the_name_of_a_share=(shell("true") + f"(queue=long.q_{VO})", "long.q"),
    first_of_two=(adl(resources="<QueueName>long.q</QueueName><QueueName>main</QueueName>"), "long.q"),
)
def test_the_job_goes_to_its_queue(job, queue):
    assert job.finished()["Queue"] == queue


# Runtime environments


@given_each(
    ("job", "loaded"),
    by_version=(shell("printenv LOADED") + OUT + "(runtimeenvironment=APPS/TOOL-1.2)", "tool-1.2"),
    two_versions=(
        shell("printenv LOADED") + OUT + "(runtimeenvironment=APPS/TOOL-1.2)(runtimeenvironment=APPS/TOOL-1.10)",
        "tool-1.2 tool-1.10",
    ),
    in_the_order_asked=(
        adl("printenv LOADED", resources=runtime("APPS/TOOL-1.10") + runtime("APPS/BASE"), **ADL_OUT),
        "tool-1.10 base",
    ),
)
def test_a_runtime_environments_script_sets_up_the_job(job, loaded):
    job.finished()
    assert job.read("out").strip() == loaded


@given(shell("echo ran") + OUT + "(runtimeenvironment=APPS/BROKEN)")
def test_a_job_whose_runtime_script_fails_does_not_run(job):
    assert outcome(job.ended()) == ("FAILED", None)  # With an exit code, HTCondor would count it as completed.
    assert b"ran\n" not in job.client.get(f"{job.path}/session/out").body


@given(shell("true") + "(runtimeenvironment=ABSENT)")
def test_a_job_with_an_unknown_runtime_environment_does_not_run(arc, job):
    assert job.accepted["status-code"] == arc.differs(gridgate="500", arc="201")
    if job.id:
        assert outcome(job.ended()) == ("FAILED", None)
    else:
        assert "ENV/GLITE" in job.accepted["reason"]


@given(shell("printenv LOADED") + OUT + "(runtimeenvironment>=APPS/TOOL-1.3)")
def test_gridgate_picks_a_version_where_arc_leaves_that_to_the_client(arc, job):
    assert job.accepted["status-code"] == arc.differs(gridgate="201", arc="500")
    if job.id:
        job.finished()
        assert job.read("out").strip() == "tool-1.10"


@given(shell("openssl x509 -noout -subject -in $X509_USER_PROXY") + OUT + PROXY + "(runtimeenvironment=ENV/PROXY)")
def test_a_job_has_its_delegated_proxy(job, delegation):
    job.finished()
    assert "User Alice" in job.read("out")
    assert as_list(job.action("delegations")["delegation_id"]) == [delegation]


@given(shell("echo $GRID_GLOBAL_JOBID $GRID_GLOBAL_JOBURL $GRID_GLOBAL_JOBHOST") + OUT)
def test_a_job_knows_its_id_and_url(arc, job):
    job.finished()
    assert job.read("out").split() == [job.id, f"{arc.server.url}/arex/{job.id}", "localhost"]


@given(shell("printenv HOME") + OUT)
def test_gridgate_leaves_a_job_its_accounts_home(arc, job, alice):
    job.finished()
    assert job.read("out").strip() == str(arc.differs(gridgate=alice.home, arc=arc.server.folder / "session" / job.id))


# A job's record

SIZED = adl(
    "sleep 2",
    "<Output>o</Output><Error>e</Error><LoggingDirectory>gmlog</LoggingDirectory>",
    "<SlotRequirement><NumberOfSlots>3</NumberOfSlots><SlotsPerHost>3</SlotsPerHost></SlotRequirement>"
    f"<IndividualPhysicalMemory>{100 * MIB}</IndividualPhysicalMemory>"
    "<WallTime>600</WallTime><TotalCPUTime>1500</TotalCPUTime>",
    "<OutputFile><Name>gmlog/</Name></OutputFile>",
)


@given(SIZED)
def test_wall_time_in_the_record_is_multiplied_by_the_slots(job):
    record = job.finished()
    requested = [record.get(f"Requested{name}") for name in ["Slots", "TotalWallTime", "TotalCPUTime"]]
    assert requested == ["3", "1800", "1500"]
    assert int(record["UsedTotalWallTime"]) >= 3 * 2
    assert int(record["UsedTotalWallTime"]) % 3 == 0
    assert 0 <= int(record["UsedTotalCPUTime"]) < int(record["UsedTotalWallTime"])
    assert int(record["UsedMainMemory"]) < 100


@given(SIZED)
def test_the_record_has_what_act_reads(job, alice):
    record = job.finished()
    expected = {"Type": "single", "StdOut": "o", "StdErr": "e", "LogDir": "gmlog"}
    expected |= {"Owner": alice.subject, "LocalOwner": alice.account}
    assert {name: record.get(name) for name in expected} == expected
    assert record["ExecutionNode"]
    assert isinstance(record["State"], list)
    names = ["SubmissionTime", "EndTime", "WorkingAreaEraseTime"]
    times = [datetime.strptime(record[name], "%Y-%m-%dT%H:%M:%SZ") for name in names]
    assert times == sorted(times)


@given_each(
    ("job", "gridgate", "seconds"),
    with_a_unit=(shell("true") + '(walltime="2 hours")', "7200", "7200"),
    without_a_unit=(shell("true") + "(walltime=600)", "36000", "600"),
)
def test_the_wall_time_of_xrsl_that_no_client_has_translated(arc, job, gridgate, seconds):
    assert job.finished()["RequestedTotalWallTime"] == arc.differs(gridgate=gridgate, arc=seconds)


FAILS = shell("echo 1 >want; echo 2 >scratch; exit 3") + '(outputfiles=(want ""))'


@given_each(xrsl=FAILS, adl=adl("exit 3"))
def test_a_job_that_exits_with_an_error_has_failed_and_act_does_not_retry_it(job):
    record = job.ended()
    assert outcome(record) == ("FAILED", "3")
    assert "3" in as_list(record["Error"])[0]
    assert rest_state(record.get("RestartState", [])) not in ("PREPARING", "FINISHING")


@given(FAILS)
def test_the_diagnostic_files_describe_the_job(job):
    record = job.ended()
    assert as_list(record["Error"])[0] in job.diagnose("failed").expect(200).body.decode()
    assert b"exitcode=3" in job.diagnose("diag").expect(200).body.splitlines()
    assert b"want" in job.diagnose("description").expect(200).body
    assert job.diagnose("errors").expect(200).body
    others = ["local", "comment", "status", "acl", "xml", "input", "output", "input_status", "statistics"]
    assert {job.diagnose(name).status for name in others} <= {200, 404}
    assert job.diagnose("proxy").status == 404


@given(SIZED)
def test_the_log_folder_is_not_in_the_session(job):
    job.finished()
    assert not [name for name in job.files() if name.startswith("gmlog")]
    assert not job.diagnose("failed").body


# The session directory

MAKES_FILES = "mkdir -p d/e; echo text | tee a b d/a d/b d/e/a"


@given_each(
    ("job", "kept"),
    nothing=(shell(MAKES_FILES), set()),
    a_file=(shell(MAKES_FILES) + '(outputfiles=(a ""))(inputfiles=(in STORAGE/in))', {"a"}),
    a_file_in_a_folder=(shell(MAKES_FILES) + '(outputfiles=(d/a "")("/b" ""))', {"d/a", "b"}),
    a_folder=(shell(MAKES_FILES) + '(outputfiles=(d/ ""))', {"d/a", "d/b", "d/e/a"}),
    a_folder_without_a_slash=(shell(MAKES_FILES) + '(outputfiles=(d/e ""))', {"d/e/a"}),
    everything=(shell(MAKES_FILES) + '(outputfiles=("/" ""))', {"a", "b", "d/a", "d/b", "d/e/a"}),
    after_a_failure=(FAILS, {"want"}),
    not_what_was_uploaded=(shell(MAKES_FILES) + '(outputfiles=(a STORAGE/gone)(b ""))', {"b"}),
)
def test_only_the_declared_outputs_remain(job, kept):
    job.ended()
    assert job.files() == kept


@given(shell("echo a; echo b >&2") + "(stdout=log)(join=yes)")
def test_gridgate_completes_xrsl_as_arcs_clients_would(arc, job):
    job.finished()
    assert job.files() == arc.differs(gridgate={"log"}, arc=set())


@given(shell(MAKES_FILES) + '(outputfiles=("/" ""))')
def test_a_listing_has_plain_names(arc, job):
    job.finished()
    for path in ["session", "session/"]:
        listing = arc.get(f"{job.path}/{path}").expect(200).json
        assert sorted(listing["file"]) == ["a", "b"]
        assert listing["dir"] == arc.differs(gridgate=["d"], arc="d")
    assert arc.get(f"{job.path}/session/d/a", Range="bytes=1-2").expect(206).body == b"ex"
    assert arc.get(f"{job.path}/session/absent").status == 404


# Staging


@given_each(
    plain=shell("cat in") + OUT + "(inputfiles=(in STORAGE/in))",
    option_after_the_url=shell("cat in") + OUT + '(inputfiles=(in "STORAGE/in" "cache=check"))',
    options_in_the_url=shell("cat in") + OUT + '(inputfiles=(in "STORAGE;cache=invariant;httpgetpartial=no/in"))',
    webdav=shell("cat in") + OUT + PROXY + '(inputfiles=(in "WEBDAV/in"))',
    checksum=shell("cat in") + OUT + '(inputfiles=(in "STORAGE/in' + checksum(b"input\n") + '"))',
)
def test_an_input_is_fetched(job):
    job.finished()
    assert job.read("out") == "input\n"


@given("&(executable=program)(inputfiles=(program STORAGE/program))" + OUT)
def test_the_program_is_fetched(job):
    job.finished()
    assert job.read("out") == "fetched\n"


@given(shell("true") + '(inputfiles=(in "STORAGE/in' + checksum(b"other") + '"))')
def test_gridgate_verifies_an_inputs_checksum(arc, job):
    assert rest_state(job.ended()["State"]) == arc.differs(gridgate="FAILED", arc="FINISHED")


@given(shell("echo 1 >a") + '(outputfiles=(a "STORAGE/damaged' + checksum(b"other") + '"))')
def test_an_output_with_the_wrong_checksum_fails_the_job(job):
    record = job.ended()
    assert outcome(record) == ("FAILED", "0")
    assert "checksum" in str(record["Error"]).lower()


@given(
    shell(r"echo 1 >a; echo 2 >'b c'; (echo /a STORAGE/listed-a; echo 'b\ c STORAGE/listed-b') >list")
    + PROXY
    + '(outputfiles=("@list" ""))'
)
def test_the_outputs_in_a_list_that_the_job_writes_are_uploaded(job, storage):
    job.finished()
    assert [storage.uploads[f"/listed-{name}"] for name in "ab"] == [[b"1\n"], [b"2\n"]]


@given(
    shell("echo 1 >a; echo 2 >b; echo a STORAGE/failed-listed >list; exit 1")
    + PROXY
    + '(outputfiles=("@list" "")(b STORAGE/failed-plain))'
)
def test_a_failed_job_uploads_only_the_outputs_in_its_list(job, storage):
    assert outcome(job.ended()) == ("FAILED", "1")
    assert (storage.uploads["/failed-listed"], storage.uploads["/failed-plain"]) == ([b"1\n"], [])


@given(shell("true") + PROXY + '(outputfiles=("@list" ""))')
def test_a_missing_list_fails_the_job_with_the_words_that_act_looks_for(job):
    record = job.ended()
    assert outcome(record) == ("FAILED", "0")
    assert "Error reading user generated output file list" in as_list(record["Error"])


@given(shell("mkdir a b; touch a/x b/x") + PROXY + "(outputfiles=(a/x STORAGE/same/)(b/x STORAGE/same/))")
def test_two_outputs_with_one_destination_fail_the_job_and_stay(job):
    assert (outcome(job.ended()), job.files()) == (("FAILED", "0"), {"a/x", "b/x"})


# Restarts


@given(shell("cat in") + OUT + PROXY + "(inputfiles=(in STORAGE/late))(rerun=2)")
def test_a_job_whose_input_was_missing_restarts(job, storage):
    assert restart_state(job.ended()) == "PREPARING"
    storage.files["/late"] = b"late\n"
    assert job.action("restart")["status-code"] == "202"
    job.reaches("FINISHED")
    assert job.read("out") == "late\n"


@given(shell("date +%N >a; cp a b") + PROXY + '(outputfiles=(a STORAGE/refusing)(b ""))(rerun=1)')
def test_a_job_whose_upload_failed_repeats_only_that(job, storage):
    record = job.ended()
    assert (outcome(record), restart_state(record)) == (("FAILED", "0"), "FINISHING")
    first_run = job.read("b")
    del storage.tricks["/refusing"]
    assert job.action("restart")["status-code"] == "202"
    job.reaches("FINISHED")
    assert storage.uploads["/refusing"] == [first_run.encode()]


@given_each(no_reruns_left=shell("true") + "(inputfiles=(in STORAGE/absent))(rerun=0)", finished=SIZED)
def test_a_restart_is_refused_so_that_act_gives_up(arc, job):
    job.ended()
    assert job.action("restart")["status-code"] == arc.differs(gridgate="409", arc="505")


@given(shell("true") + "(inputfiles=(in STORAGE/absent))")
def test_gridgate_restarts_a_job_that_sets_no_limit(arc, job):
    assert restart_state(job.ended()) == "PREPARING"
    assert job.action("restart")["status-code"] == arc.differs(gridgate="202", arc="505")


# Control


@given(shell("echo started; FOREVER") + OUT)
def test_a_running_job_shows_its_output_and_can_be_killed_and_cleaned(arc, job):
    assert job.reaches("RUNNING")["LocalIDFromManager"]
    assert job.id in arc.listed("jobs", "state=RUNNING,HELD")
    wait_until(lambda: arc.get(f"{job.path}/session/out").body == b"started\n", "the job's output")
    assert job.action("kill")["status-code"] == "202"
    assert outcome(job.ended()) == ("KILLED", None)
    assert job.read("out").startswith("started\n")
    assert job.action("clean")["status-code"] == "202"
    wait_until(lambda: job.action("status")["status-code"] == "404", "the job to be forgotten")


@given(SIZED)
def test_to_kill_a_finished_job_changes_nothing(job):
    job.finished()
    assert job.action("kill")["status-code"] == "202"
    assert job.action("status")["state"] == "FINISHED"


def test_an_unknown_job_is_a_record_with_the_code_404(arc):
    unknown = ArcJob(arc, "absent")
    for action in ["status", "info", "kill", "clean", "restart", "delegations"]:
        record = unknown.action(action)
        assert (record["status-code"], record["id"], bool(record["reason"])) == ("404", "absent", True)
    assert unknown.action("status")["state"] == "None"
    assert arc.get(f"{unknown.path}/session").status == unknown.diagnose("errors").status == 404


@given(SIZED)
def test_a_request_may_name_one_job_without_a_list(arc, job):
    reply = arc.request("POST", f"{ARC}/jobs?action=status", {"job": {"id": job.id}}).expect(201)
    assert [record["id"] for record in as_list(reply.json["job"])] == [job.id]


# Delegations


def test_a_delegation_is_listed_read_without_its_key_renewed_and_deleted(arc):
    id = arc.delegate()
    path = f"{ARC}/delegations/{id}"
    assert id in arc.listed("delegations")
    chain = arc.request("POST", f"{path}?action=get").expect(200).body
    assert re.findall(rb"BEGIN ([A-Z ]+)", chain) == [b"CERTIFICATE"] * 3
    arc.delegate(id)
    assert arc.request("POST", f"{path}?action=get").expect(200).body != chain
    arc.request("POST", f"{path}?action=delete").expect(202)
    assert id not in arc.listed("delegations")
    arc.request("POST", f"{path}?action=get").expect(404)


def test_gridgate_hides_an_unfinished_delegation_which_would_stop_dirac(arc):
    id, _ = arc.offer()
    assert arc.request("POST", f"{ARC}/delegations/{id}?action=get").status == arc.differs(gridgate=404, arc=200)


def test_another_caller_cannot_read_a_delegation(arc, delegation, credentials):
    with ArcClient(arc.server, credentials.carol) as carol:
        assert delegation not in carol.listed("delegations")
        carol.request("POST", f"{ARC}/delegations/{delegation}?action=get").expect(404)


# The site's state


def shares(arc):
    return {share["Name"]: share for share in arc.service()["ComputingShare"]}


@given('&(executable=late)(inputfiles=(late ""))(queue=main)')
def test_a_job_that_awaits_its_upload_counts_as_staging(arc, job):
    job.reaches("PREPARING")
    arc.await_report(lambda: shares(arc)["main"]["StagingJobs"] == "1", "the job to be counted")
    # DIRAC adds the two figures, so it counts the job twice on ARC-CE.
    assert shares(arc)["main"]["PreLRMSWaitingJobs"] == arc.differs(gridgate="0", arc="1")


def test_each_queue_has_a_share_of_its_own_and_one_for_each_vo(arc):
    arc.await_report(lambda: arc.get(f"{ARC}/info").body, "the site's state")
    found = shares(arc)
    for queue in ["main", "long.q"]:
        assert "MappingPolicy" not in found[queue]
        share = found[f"{queue}_{VO}"]
        assert (share["ID"].endswith(f"{queue}_{VO}"), share["MappingQueue"]) == (True, queue)
        assert all(share[f"{kind}Jobs"].isdigit() for kind in ["Running", "Waiting", "Staging", "PreLRMSWaiting"])


def test_runtime_environments_are_published_with_their_versions(arc):
    arc.await_report(lambda: arc.get(f"{ARC}/info").body, "the site's state")
    published = arc.service()["ComputingManager"]["ApplicationEnvironments"]["ApplicationEnvironment"]
    expected = {("ENV/GLITE", None), ("ENV/PROXY", None), ("APPS/HEP/ATLAS-SITE", None), ("APPS/TOOL", "1.10")}
    assert {(each["AppName"], each.get("AppVersion")) for each in published} >= expected
