"""DIRAC's compute element and aCT's pyarcrest, unchanged, against gridgate and against ARC-CE."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from tests.lab import frameworks, wait_until
from tests.lab.arc_ce import VO, StorageForArc
from tests.lab.arc_client import ArcClient, ArcJob, as_list
from tests.lab.rest import ARC

pytestmark = pytest.mark.timeout(300)  # The first test waits for the server.

HOUR = 3600


def delegated_time_left(client, delegation):
    chain = client.request("POST", f"{ARC}/delegations/{delegation}?action=get").expect(200).body
    return x509.load_pem_x509_certificate(chain).not_valid_after_utc - datetime.now(UTC)


def ok(result):
    assert result["OK"], result["Message"]
    return result["Value"]


@pytest.fixture
def caller(request, arc_server, credentials, pilot_issuer):
    """Someone with no jobs or delegations yet, who calls with a "proxy" or a "token", as the test's parameter says."""
    token = None
    if request.param == "token":
        token = pilot_issuer.token(sub=request.node.originalname)
    with ArcClient(arc_server, None if token else credentials.carol, token) as client:
        client.token = token
        yield client
        for id in client.listed("delegations"):
            client.request("POST", f"{ARC}/delegations/{id}?action=delete")


@pytest.mark.parametrize("caller", ["proxy", "token"], indirect=True)
def test_dirac_submits_twice_polls_renews_fetches_output_reads_the_queue_and_cleans(
    caller, credentials, tmp_path, gate
):
    (tmp_path / "pilot.py").write_text(
        f'#!/bin/sh\n{gate.wait}\necho "$DIRAC_PILOT_STAMP $SITE $(cat pilot.cfg)"; echo warning >&2; echo 1 >scratch\n'
    )
    (tmp_path / "pilot.cfg").write_text("settings")
    parameters = {
        "Queue": "nordugrid-condor-long.q",
        "NumberOfProcessors": 2,
        "Preamble": "export SITE=here",  # DIRAC wraps the pilot in a script that has no #! line.
        "XRSLExtraString": "(memory=200)(runtimeenvironment=ENV/GLITE)",
        "Timeout": 60,
    }
    with frameworks.dirac(caller.server, credentials.carol, tmp_path, VO, caller.token, **parameters) as element:
        stamps = {}
        for _ in range(2):
            submitted = element.submitJob("pilot.py", None, inputs=["pilot.cfg"])
            ok(submitted)
            stamps |= submitted["PilotStampDict"]
        pilots = [f"{reference}:::{stamp}" for reference, stamp in stamps.items()]
        jobs = [ArcJob(caller, reference.rpartition("/")[2]) for reference in stamps]
        assert len(pilots) == 2

        def states():
            return list(ok(element.getJobStatus(pilots)).values())

        caller.await_report(lambda: states() == ["Running"] * 2, "the pilots to run")

        if not caller.token:
            (delegation,) = caller.listed("delegations")
            caller.delegate(delegation, timedelta(hours=1))
            states()  # DIRAC renews a delegation that has less than three hours left.
            assert delegated_time_left(caller, delegation) > timedelta(hours=3)

        # Carol's proxy names no VO, and ARC-CE 6.17 finds none in a token.
        running = caller.differs(gridgate=2, arc=0)
        caller.await_report(lambda: element.getCEStatus().get("RunningJobs") == running, "the VO's share to count them")
        assert element.getCEStatus()["WaitingJobs"] == 0

        gate.open()
        for job in jobs:
            job.finished()
        assert states() == ["Done"] * 2
        for pilot, job, stamp in zip(pilots, jobs, stamps.values(), strict=True):
            assert ok(element.getJobOutput(pilot)) == [f"{stamp} here settings\n", "warning\n"]
            assert {file.name for file in (tmp_path / job.id).iterdir()} == {f"{stamp}.out", f"{stamp}.err"}
            assert ok(element.getJobLog(pilot))

        ok(element.cleanJob(pilots))
        wait_until(lambda: states() == ["Aborted"] * 2, "the pilots to be forgotten")


@pytest.mark.parametrize("caller", ["token"], indirect=True)
def test_dirac_kills_a_pilot_and_survives_a_refusal(caller, credentials, tmp_path, gate, capfd):
    (tmp_path / "pilot").write_text(f"#!/bin/sh\n{gate.wait}\n")
    parameters = {"Queue": "nordugrid-condor-main", "Timeout": 60}
    with frameworks.dirac(caller.server, credentials.carol, tmp_path, VO, caller.token, **parameters) as element:
        (pilot,) = ok(element.submitJob("pilot", None))
        gate.await_job()
        ok(element.killJob([pilot]))
        caller.await_report(lambda: ok(element.getJobStatus([pilot])) == {pilot: "Aborted"}, "the pilot to end")

        ok(element.setParameters({"Queue": "nordugrid-condor-absent"}))
        assert not element.submitJob("pilot", None)["OK"]
        assert "absent" in capfd.readouterr().err


def panda_job(name, wrapper, storage, gate):
    """The kind of xRSL that aCT makes for an ATLAS job."""
    storage.files["/wrapper.sh"] = (
        f"#!/bin/sh\n{gate.wait}\ncat job.data queue.json; echo $1 $GTAG >&2; echo beat >heartbeat.json\n"
        f"echo events >out.root; echo out.root {storage.url}/$1.root >output.list\n"
    ).encode()
    storage.files["/queue.json"] = b"queue\n"
    return f"""&(walltime=60)(cputime=120)(count=2)(countpernode=2)(memory = 250.0)(disk = 10)(jobname = "{name}")
        (runtimeenvironment="APPS/HEP/ATLAS-SITE")(runtimeenvironment="ENV/PROXY")
        (executable = wrapper.sh)(arguments = "{name}")(environment = ("GTAG" "tag"))
        (inputfiles = (job.data "{wrapper}")(wrapper.sh "{storage.url}/wrapper.sh" "cache=check")
                      (queue.json "{storage.url};cache=check/queue.json"))
        (stdout = "log")(join = yes)("gmlog" = "gmlog")("rerun" = "2")(priority = 60)
        (outputfiles = ("heartbeat.json" "")("@output.list" ""))"""


@pytest.mark.parametrize("caller", ["proxy", "token"], indirect=True)
def test_pyarcrest_submits_twice_polls_renews_fetches_output_reads_the_site_and_cleans(
    caller, credentials, tmp_path, gate, start
):
    versions = as_list(caller.get("/arex/rest").json["version"])
    assert versions == caller.differs(gridgate=["1.0", "1.1"], arc=["1.0"])
    if caller.token and "1.1" not in versions:
        return  # pyarcrest sends a token only over 1.1.

    storage = start(StorageForArc())
    data = tmp_path / "data"
    data.write_text("job\n")
    client = start(frameworks.pyarcrest(caller.server, credentials.carol, tmp_path, caller.token))
    delegation = client.createDelegation(proxyLifetime=1)
    names = ["first", "second", "third"]
    descriptions = [panda_job(name, data, storage, gate) for name in names]
    # It refuses a job itself if the site's state lacks the queue or a runtime environment.
    results = client.submitJobs(descriptions[:2], "main", delegation) + client.submitJobs(descriptions[2:], "main")
    assert all(isinstance(result, list) for result in results), results
    ids = [id for id, _ in results]
    assert set(ids) <= set(client.getJobsList())
    (refused,) = client.submitJobs(["&(executable=/bin/true)(runtimeenvironment=ABSENT)"], "main", delegation)
    assert refused == {"error": "MatchmakingError: Runtime ABSENT not found"}
    caller.await_report(lambda: client.getJobsStatus(ids) == ["RUNNING"] * 3, "the jobs to run")

    assert client.getJobsDelegations(ids[:1]) == [[delegation]]
    client.refreshDelegation(delegation, caller.token)
    if not caller.token:
        assert delegated_time_left(caller, delegation) > timedelta(hours=3)

    gate.open()
    for id in ids:
        ArcJob(caller, id).finished()
    for name, info in zip(names, client.getJobsInfo(ids), strict=True):
        expected = {"Name": name, "state": "FINISHED", "ExitCode": 0, "Queue": "main", "LogDir": "gmlog"}
        expected |= {"RequestedSlots": 2, "RequestedTotalWallTime": 2 * HOUR, "RequestedTotalCPUTime": 2 * HOUR}
        assert {key: info.get(key) for key in expected} == expected
        assert storage.uploads[f"/{name}.root"] == [b"events\n"]

    for errors in client.downloadJobFiles(tmp_path, ids, workers=2):
        assert all(error.startswith("MissingDiagnoseFile") for error in errors), errors
    for name, id in zip(names, ids, strict=True):
        folder = tmp_path / id
        kept_list = caller.differs(gridgate={"output.list"}, arc=set())
        assert {file.name for file in folder.iterdir()} == {"log", "heartbeat.json", "gmlog"} | kept_list
        assert (folder / "log").read_text() == f"job\nqueue\n{name} tag\n"
        assert (folder / "gmlog/errors").read_text()

    assert client.cleanJobs(ids) == [True] * 3
    wait_until(lambda: not set(ids) & set(client.getJobsList()), "the jobs to be cleaned")
    client.deleteDelegation(client.createDelegation())
