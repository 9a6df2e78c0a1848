"""ARC's calls, on the wire, with fork jobs."""

import json
from datetime import timedelta

import pytest
from lxml import etree

from tests.lab import Gateway, wait_until
from tests.lab.file_server import FileServer
from tests.lab.needs import need_in_jobs
from tests.lab.rest import ARC, Rest, signed_chain

TRUE = "&(executable=/bin/true)"
WAITING = f'{TRUE}(inputfiles=(never ""))'
GLUE = "{http://schemas.ogf.org/glue/2009/03/spec_2.0_r1}"
ADL = "<ActivityDescription><Application><Executable><Path>%s</Path></Executable></Application></ActivityDescription>"


def new(rest, description, query=""):
    (record,) = rest.new(description, query)
    assert record["status-code"] == "201", record
    return record["id"]


def listed(rest, query=""):
    return [job["id"] for job in rest.get(f"{ARC}/jobs?{query}").expect(200).json["job"]]


def activity(rest, id):
    return rest.action("info", id)[0]["info_document"]["ComputingActivity"]


@pytest.mark.parametrize("base", ["/arex/rest/1.0", "/arex/rest/1.1", "/rest/1.0", "/arex", "https://ce:1/rest/1.1"])
def test_a_new_job_is_at_once_in_the_list_under_every_base(rest, base):
    id = new(rest, WAITING)
    assert {"id": id} in rest.get(f"{base}/jobs").expect(200).json["job"]
    assert rest.action("status", id) == [{"status-code": "200", "reason": "OK", "id": id, "state": "PREPARING"}]


def test_what_is_not_offered_is_refused_with_what_is(rest):
    assert rest.get("/arex/rest").json == {"version": ["1.0", "1.1"]}
    rest.get("/arex/rest/2.0/jobs").expect(404)
    assert "status" in rest.request("POST", f"{ARC}/jobs?action=stats").expect(400).message
    assert rest.request("PUT", f"{ARC}/jobs").expect(405).headers["Allow"] == "GET, POST"


def test_jobs_are_named_in_xml_or_json_and_told_of_in_either(rest):
    id = new(rest, f"{WAITING}(jobname='<b>\x01&')")
    bodies = [f"<jobs><job><id>{id}</id></job></jobs>", {"job": {"id": id}}]
    for body in bodies:
        reply = rest.request("POST", f"{ARC}/jobs?action=info", body, {"Accept": "text/xml"}).expect(201)
        told = etree.fromstring(reply.body).find(f"job/info_document/{GLUE}ComputingActivity")
        assert told.findtext(f"{GLUE}Name") == "<b>\N{REPLACEMENT CHARACTER}&"
        assert told.findtext(f"{GLUE}State") == "arcrest:PREPARING"
    assert rest.request("POST", f"{ARC}/jobs?action=status", "").expect(201).json == {"job": []}


def test_a_bulk_submission_has_a_record_for_each_job_in_order(rest):
    xml = f"<ActivityDescriptions>{ADL % '/bin/true'}{ADL % ''}{ADL % '/bin/false'}</ActivityDescriptions>"
    for records in rest.new(xml), rest.new(f"+({TRUE})(&(colour=red))(&(executable=/bin/false)(max_time=1))"):
        assert [record["status-code"] for record in records] == ["201", "500", "201"]
        assert [rest.wait(record["id"])["exit_code"] for record in records[::2]] == [0, 1]
    assert "line 1" in rest.new("&(executable=")[0]["reason"]


def test_a_key_makes_a_repeated_submission_of_instances_harmless(rest):
    first, again = ([job["id"] for job in rest.new(TRUE, "instances=3", {"Idempotency-Key": "k"})] for _ in range(2))
    assert first == again
    assert len(set(first)) == 3


def test_an_exit_code_and_a_signal_show_as_failure_but_as_in_arc_a_missing_output_does_not(rest):
    shell = "&(executable=/bin/sh)(arguments=-c '%s')"
    ids = [new(rest, each) for each in (TRUE, shell % "exit 3", shell % "kill $$", f'{TRUE}(outputfiles=(absent ""))')]
    for id in ids:
        rest.wait(id)
    told = [activity(rest, id) for id in ids]
    assert [(each["State"][0], each.get("ExitCode")) for each in told] == [
        ("arcrest:FINISHED", "0"),
        ("arcrest:FAILED", "3"),
        ("arcrest:FAILED", None),
        ("arcrest:FINISHED", "0"),
    ]
    assert "Error" not in told[0]
    assert all(word in each["Error"] for word, each in zip(["code 3", "SIGTERM"], told[1:3], strict=True))
    assert [id for id in listed(rest, "state=FAILED,KILLED") if id in ids] == ids[1:3]
    assert b"exitcode=3\n" in rest.get(f"{ARC}/jobs/{ids[1]}/diagnose/diag").body
    assert rest.get(f"{ARC}/jobs/{ids[0]}/diagnose/description").body.decode() == TRUE


def test_an_input_is_fetched_from_its_url_or_the_job_fails_with_the_reason(rest, fork_gateway):
    fetching = f'&(executable=/bin/cat)(arguments=in)(stdout=out)(inputfiles=(in "{fork_gateway.url}/%s"))'
    found, missing = new(rest, fetching % "rest"), new(rest, fetching % "absent")
    rest.wait(found)
    assert rest.file(found, "out") == rest.get("/rest").body
    rest.wait(missing)
    assert "404" in activity(rest, missing)["Error"]


def test_outputs_are_sent_to_their_urls_with_the_proxy_that_a_target_names(rest, start):
    need_in_jobs("grid-proxy-info")
    store, delegation = start(FileServer()), rest.delegate()
    url, script = f"http://localhost:{store.server_address[1]}", "grid-proxy-info -identity; echo made >made"
    target = "<OutputFile><Name>{}</Name><Target><URI>{}</URI><DelegationID>{}</DelegationID></Target></OutputFile>"
    adl = (
        f"<ActivityDescription><Application><Executable><Path>/bin/sh</Path><Argument>-c</Argument><Argument>{script}"
        "</Argument></Executable><Output>out</Output></Application><DataStaging>"
        + "".join(target.format(name, f"{url}/adl/{name}", delegation) for name in ("out", "made"))
        + "</DataStaging></ActivityDescription>"
    )
    xrsl = f"&(executable=/bin/sh)(arguments=-c 'echo made >made')(outputfiles=(%s '{url}/xrsl'))"
    ids = [new(rest, each) for each in (adl, xrsl % "made", xrsl % "absent")]
    assert [rest.wait(id)["state"] for id in ids] == ["done", "done", "failed"]
    assert "absent" in activity(rest, ids[2])["Error"]
    assert store.uploads == {
        "/adl/out": [f"{rest.user.subject}\n".encode()],
        "/adl/made": [b"made\n"],
        "/xrsl": [b"made\n"],
    }


def test_a_job_is_cleaned_while_it_is_still_being_killed(rest, gate):
    id = rest.script(gate.wait)
    gate.await_job()
    assert [rest.action(action, id)[0]["status-code"] for action in ("kill", "clean")] == ["202", "202"]
    assert id not in listed(rest)
    gate.await_empty()


def test_ten_thousand_ids_each_get_their_answer(rest):
    known = [job["id"] for job in rest.new(WAITING, "instances=100")]
    ids = [known[number // 100] if number % 100 == 0 else f"{number:016x}" for number in range(10_000)]
    records = rest.action("status", *ids)
    assert [record["id"] for record in records] == ids
    assert {(record["id"] in known, record["status-code"], record["state"]) for record in records} == {
        (True, "200", "PREPARING"),
        (False, "404", "None"),
    }
    assert {record["status-code"] for record in rest.action("clean", *known)} == {"202"}


def test_a_site_without_a_pool_offers_the_fork_queue(rest):
    site = rest.get(f"{ARC}/info").json["Domains"]["AdminDomain"]["Services"]["ComputingService"]
    assert [share["Name"] for share in site["ComputingShare"]] == ["fork"]
    assert site["ComputingEndpoint"]["URL"] == f"https://localhost:{rest.connection.port}/arex"


def test_a_renewal_reaches_running_held_and_waiting_jobs(rest, gate):
    need_in_jobs("grid-proxy-info")
    delegation = rest.delegate(lifetime=timedelta(minutes=20))
    script = f"{gate.wait}; grid-proxy-info -timeleft"
    running, held = rest.script(script, delegation=delegation), rest.script(script, delegation=delegation, hold=True)
    waiting = new(
        rest,
        "&(executable=/usr/bin/grid-proxy-info)(arguments=-timeleft)(stdout=out)(stdin=in)",
        f"delegation_id={delegation}",
    )
    gate.await_job()
    assert rest.action("delegations", waiting)[0]["delegation_id"] == delegation
    rest.delegate(delegation, timedelta(hours=2))
    gate.open()
    rest.order("release", held)
    rest.request("PUT", f"{ARC}/jobs/{waiting}/session/in", "").expect(200)
    for id in (running, held, waiting):
        rest.wait(id)
        assert int(rest.file(id, "out")) > 3600


def test_a_renewal_reaches_a_job_that_is_still_being_checked(start, credentials, alice):
    need_in_jobs("grid-proxy-info")
    gateway = start(Gateway(credentials))
    with Rest(gateway, alice) as rest, Rest(gateway, alice) as slow:
        rest.wait(rest.submit(TRUE))
        delegation, (agent,) = rest.delegate(lifetime=timedelta(minutes=20)), gateway.processes("gateway.agent")
        job = {"description": "&(executable=/usr/bin/grid-proxy-info)(arguments=-timeleft)(stdout=out)"}
        agent.suspend()
        slow.connection.request("POST", "/api/jobs", json.dumps({"jobs": [job | {"delegation": delegation}]}))
        rest.delegate(delegation, timedelta(hours=2))
        agent.resume()
        id = rest.wait(json.load(slow.connection.getresponse())["results"][0]["id"])["id"]
        assert int(rest.file(id, "out")) > 3600


def test_a_renewal_of_a_thousand_jobs_has_a_result_for_each(rest):
    ids = [job["id"] for job in rest.new(WAITING, f"instances=1000&delegation_id={rest.delegate()}")]
    without_proxy, fresh = new(rest, WAITING), rest.delegate()
    results = rest.order("renew", *ids[:500], "bad", *ids[500:], without_proxy, delegation=fresh)
    causes = [result.get("error", {}).get("cause") for result in results]
    assert causes == [None] * 500 + ["unknown_job"] + [None] * 500 + ["wrong_state"]
    assert {record["delegation_id"] for record in rest.action("delegations", *ids)} == {fresh}
    rest.action("clean", *ids)


def test_an_expired_delegation_is_named_as_the_reason_and_its_jobs_stay_in_reach(rest):
    delegation = rest.delegate(lifetime=timedelta(seconds=7))
    id = new(rest, WAITING, f"delegation_id={delegation}")
    wait_until(lambda: "has expired" in rest.new(f"{TRUE}(dryrun=yes)", f"delegation_id={delegation}")[0]["reason"])
    assert rest.action("kill", id)[0]["status-code"] == "202"
    rest.delegate(delegation)
    new(rest, TRUE, f"delegation_id={delegation}")


def test_a_delegation_takes_only_a_proxy_for_its_own_key_and_can_be_deleted(rest):
    (id, key), (_, other_key) = rest.offer(), rest.offer()
    url = f"{ARC}/delegations/{id}"
    rest.request("PUT", url, "").expect(400)
    rest.request("PUT", url, signed_chain(rest.user, other_key)).expect(403)
    assert "no delegation" in rest.new(TRUE, f"delegation_id={id}")[0]["reason"]
    rest.request("PUT", url, signed_chain(rest.user, key)).expect(200)
    assert {"id": id} in rest.get(f"{ARC}/delegations").json["delegation"]
    rest.request("POST", f"{url}?action=delete").expect(202)
    assert {"id": id} not in rest.get(f"{ARC}/delegations").json["delegation"]
