"""Which jobs keep their machines. tests/peers/test_condor_chains.py has a real schedd."""

from dataclasses import replace

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from jobmanagers.condor.schedd.idle_claims import IdleClaims
from jobmanagers.condor.schedd.requests import Reply
from jobmanagers.description import JobDescription, Resources

JOB = JobDescription("/bin/true", "/", "/")


class Schedd:
    refusal = ""

    async def ask(self, _request):
        return Reply(refusal=self.refusal)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def claims(clock):
    claims = IdleClaims(clock, Schedd())
    claims.is_for_chains = True
    return claims


def keeps(claims, job=JOB):
    return Deferred.fromCoroutine(claims.should_keep(job)).result


def submit(claims, count):
    kept = []
    for _ in range(count):
        kept.append(keeps(claims))
        claims.note_submitted()
    return kept


def test_a_burst_keeps_one_claim_and_one_more_for_each_job_that_has_just_ended(claims, clock):
    assert submit(claims, 3) == [True, False, False]
    claims.note_ended(JOB)
    claims.note_ended(JOB)
    assert submit(claims, 3) == [True, True, False]
    claims.note_ended(JOB)
    clock.advance(60)
    assert submit(claims, 3) == [True, False, False]


@pytest.mark.parametrize("resources", [Resources(cores=2), Resources(gpus=1), Resources(whole_machine=True)])
def test_a_big_job_keeps_no_claim(claims, resources):
    assert not keeps(claims, replace(JOB, resources=resources))


def test_no_claim_is_kept_while_the_schedd_refuses_prompts(claims, clock, monkeypatch):
    monkeypatch.setattr(Schedd, "refusal", "late materialization is not allowed")
    assert not keeps(claims)
    monkeypatch.undo()
    clock.advance(600)
    assert keeps(claims)
