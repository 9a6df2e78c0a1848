"""Runtime environments and the site's policy, on machines that share the head node's files and on those that do not."""

from itertools import pairwise

import pytest

from tests.lab import Gateway, shared_folder, wait_until
from tests.lab.issuer import Issuer
from tests.lab.rest import ARC, Rest

PLACES = {"home": "", "away": "(opsys=macos)"}
WRAPPER = '#!/bin/sh\r\nexport WRAPPED="${{WRAPPED}}{}"\r\nexec "$@"\r\n'


@pytest.fixture(scope="module")
def issuer(credentials):
    with Issuer(credentials) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def gateway(credentials, pool, issuer):
    with shared_folder("scripts") as folder:
        scripts = {
            "setup": '[[ $1 = 1 ]] && export SETUP="$2" && [[ $2 != fail ]]',
            "queue": WRAPPER.format("q"),
            "vo": WRAPPER.format("v"),
        }
        for name, text in scripts.items():
            (folder / name).write_text(text)
        vo = {
            "accounting_group": "group_lab.pilots",
            "priority": 7,
            "attributes": {"Colour": 'd"ark $(x) $$(y) \\', "Size": 2.5, "IsPilot": True},
            "environment": {"COLOUR": "site's"},
            "wrapper": str(folder / "vo"),
        }
        settings = {
            "tokens": issuer.settings(account=credentials.alice.account, vo="Lab"),
            "condor": {"requirements": 'MY.NordugridQueue =!= "closed"'},
            "runtimes": {
                "ENV/GLITE": {},
                "ENV/SETUP": {"script": str(folder / "setup")},
                "APPS/MATLAB": {"attribute": "MATLAB_VERSION", "environment": {"LICENCE": "27000"}},
            },
            "vos": {"lab": vo},
            "queues": {
                "wrapped": {"wrapper": str(folder / "queue"), "attributes": {"size": 1}, "runtimes": ["ENV/SETUP"]},
                "narrow": {"max_running": 1, "max_waiting": 2},
                "closed": {},
            },
        }
        with Gateway(credentials, pool, settings) as gateway:
            yield gateway


@pytest.fixture
def rest(gateway, alice):
    with Rest(gateway, alice) as rest:
        yield rest


@pytest.fixture
def factory(gateway, issuer):
    with Rest(gateway, token=issuer.token(sub="pilot $(1)", jti="j1")) as rest:
        yield rest


def start(rest, script, xrsl=""):
    """Submit a script with no #! line, as DIRAC may."""
    (record,) = rest.new(f"&(executable=job)(stdout=out)(stderr=out){xrsl}")
    assert record["status-code"] == "201", record
    rest.request("PUT", f"{ARC}/jobs/{record['id']}/session/job", script).expect(200)
    return record["id"]


def output(rest, id):
    assert rest.wait(id)["state"] == "done", rest.job(id)
    return rest.file(id, "out").decode().strip()


def history(pool, id):
    return wait_until(lambda: pool.ads("condor_history", "-constraint", f'GridgateJobId == "{id}"'))[0]


def refusal(rest, relations):
    return rest.try_submit(f"&(executable=/bin/true){relations}")["error"]["message"]


def test_a_pilot_has_the_same_runtime_environments_and_sizes_on_every_machine(rest, pool, gateway):
    xrsl = (
        "(runtimeenvironment=ENV/GLITE)(runtimeenvironment=ENV/SETUP 'a $b')(count=2)(memory=300)(disk=10)(priority=60)"
    )
    xrsl += f"(environment=(X509_USER_PROXY own))(delegationid={rest.delegate()})"
    script = 'source /dev/null && echo "$SETUP|$X509_USER_PROXY|$GRID_GLOBAL_JOBURL"'
    for id in [start(rest, script, xrsl + place) for place in PLACES.values()]:
        assert output(rest, id) == f"a $b|own|{gateway.url}/arex/{id}"
        ad = history(pool, id)
        assert [ad[name] for name in ("RequestCpus", "RequestMemory", "RequestDisk", "JobPrio")] == [2, 600, 10240, 10]


def test_a_runtime_environment_that_is_tied_to_machines_chooses_them_and_sets_its_variables(rest):
    id = start(rest, 'echo "$LICENCE"', "(runtimeenvironment>=APPS/MATLAB-9.10)")
    assert (output(rest, id), rest.job(id)["host"].partition(".")[0]) == ("27000", "linux-a")


def test_a_script_that_fails_fails_the_job_by_its_name_on_every_machine(rest):
    places = [*PLACES.values(), "(queue=fork)"]
    for id in [start(rest, "echo started", f"(runtimeenvironment=ENV/SETUP fail){place}") for place in places]:
        job = rest.wait(id)
        assert (job["state"], job["exit_code"]) == ("failed", None)
        assert job["failure"]["message"].endswith("the runtime environment ENV/SETUP returned 1")
        assert b"started\n" not in rest.file(id, "out")


def test_a_job_that_could_not_run_the_sites_scripts_is_refused(rest, factory):
    assert "ENV/SETUP, which needs a Unix shell, excludes" in refusal(rest, "(software=ENV/SETUP)(platform=windows)")
    assert "wrapper, which needs a Unix shell, cannot" in refusal(factory, "(condorsubmit=(universe java))")


def test_a_vos_policy_and_its_queues_apply_on_every_machine(factory, pool, issuer, alice):
    script = 'echo "$WRAPPED|$COLOUR|${SETUP-unset}"'
    jobs = [start(factory, script, f"(queue=wrapped)(environment=(COLOUR own)){place}") for place in PLACES.values()]
    for id in jobs:
        assert output(factory, id) == "qv|site's|"
        wanted = {
            "AccountingGroup": f"group_lab.pilots.{alice.account}",
            "JobPrio": 7,
            "Size": 2.5,
            "IsPilot": True,
            "NordugridQueue": "wrapped",
            "GridgateVO": "Lab",
            "orig_AuthTokenIssuer": issuer.url,
            "orig_AuthTokenId": "j1",
        }
        ad = history(pool, id)
        assert {name: ad.get(name) for name in wanted} == wanted
    texts = pool.run(
        "condor_history", "-constraint", f'GridgateJobId == "{id}"', "-af:t", "Colour", "orig_AuthTokenSubject"
    )
    assert texts == 'd"ark $(x) $$(y) \\\tpilot $(1)\n'


def test_the_schedd_reads_every_jobs_proxy_and_the_job_can_too(rest, pool, alice):
    xrsl = f"(delegationid={rest.delegate()})"
    for id in [start(rest, 'grep -c "PRIVATE KEY" "$X509_USER_PROXY"', xrsl + place) for place in PLACES.values()]:
        assert output(rest, id) == "2"
        ad = history(pool, id)
        assert (ad["x509userproxysubject"], ad["GridgateIdentity"]) == (alice.subject, alice.subject)


@pytest.mark.parametrize(
    "pair",
    [
        "'+orig_AuthTokenSubject' '\"x\"'",
        "'MY.NordugridQueue' '\"x\"'",
        "'+GridgateVO' '\"x\"'",
        "'+x509UserProxyVOName' '\"x\"'",
        "'+ispilot' false",
        "priority 100",
        "'+JobPrio' 100",
        "accounting_group group_lab",
    ],
)
def test_a_request_cannot_set_what_the_site_sets(factory, pair):
    assert "condorsubmit" in refusal(factory, f"(condorsubmit=({pair}))")


def test_the_sites_clause_can_use_those_attributes(rest):
    assert "the site's requirement" in refusal(rest, "(queue=closed)")


def test_a_queue_runs_and_keeps_waiting_no_more_jobs_than_its_caps_even_after_a_restart(gateway, rest, gate):
    first = rest.wait(rest.script(gate.wait, "(queue=narrow)"), "running")["id"]
    later = [rest.script("echo ran", "(queue=narrow)") for _ in range(2)]
    gateway.restart()
    assert "the queue narrow may have 2 waiting jobs" in refusal(rest, "(queue=narrow)")
    assert all("the queue narrow may run 1" in rest.job(id)["why"] for id in later)
    gate.open()
    jobs = [rest.wait(id) for id in (first, *later)]
    assert all(one["ended_at"] <= next_one["started_at"] for one, next_one in pairwise(jobs))
