"""APEL's messages. The texts in the first test have passed the parser of APEL 2.5.0."""

import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.server.accounting import apel_format, dirq
from gateway.server.accounting.benchmarks import run_benchmark
from gateway.server.jobs.usage import Share
from infoprovider.settings import BenchmarkSettings
from jobmanagers.manager import Execution, Machine, Outcome
from jobmanagers.states import State
from tests.lab import wait_until
from tests.lab.apel import records, total

JANUARY, FEBRUARY = 1767225600, 1769904000  # their first seconds in 2026
EXPECTED = """\
APEL-individual-job-message: v0.3
Site: LAB
SubmitHost: localhost:PORT/gridgate-condor
MachineName: localhost
Queue: condor
LocalJobId: 7_0000000000000001_run1
LocalUserId: ada
GlobalUserName: /O=Lab/CN=Ada
FQAN: /lab/Role=pilot/Capability=NULL
VO: lab
VOGroup: /lab
VORole: Role=pilot
WallDuration: 100
CpuDuration: 300
Processors: 4
NodeCount: 1
StartTime: 1767225600
EndTime: 1767225700
InfrastructureType: grid
InfrastructureDescription: APEL-gridgate-condor
MemoryReal: 20480
ServiceLevelType: HEPscore23
ServiceLevel: 15.200
%%
APEL-summary-job-message: v0.2
Site: LAB
SubmitHost: localhost:PORT/gridgate-condor
GlobalUserName: /O=Lab/CN=Ada
VO: lab
VOGroup: /lab
VORole: Role=pilot
InfrastructureType: grid
ServiceLevelType: HEPscore23
ServiceLevel: 15.200
NodeCount: 1
Processors: 4
Month: 1
Year: 2026
EarliestEndTime: 1767225700
LatestEndTime: 1767225700
WallDuration: 100
CpuDuration: 300
NumberOfJobs: 1
%%
APEL-sync-message: v0.1
Site: LAB
SubmitHost: localhost:PORT/gridgate-condor
Month: 1
Year: 2026
NumberOfJobs: 1
%%
"""


def test_a_job_gives_a_job_record_a_summary_and_a_sync_record_and_only_once(books):
    books.configure(info={"benchmark": {"platforms": {"debian12-x86_64": 15.2}}})
    books.add(books.job(JANUARY + 100, vo="lab", fqans=("/lab/Role=pilot", "/lab")))
    assert books.ask("apel") == {"jobs": 1, "summaries": 1, "sync": 1}
    assert books.ask("apel") == {"jobs": 0, "summaries": 0, "sync": 0}
    assert "".join(books.messages()) == EXPECTED.replace("PORT", str(books.gateway.https_port))


def test_a_summary_is_its_whole_month_so_far_and_keeps_the_benchmark_that_it_was_sent_with(books):
    books.configure(info={"benchmark": {"per_core": 10}})
    books.add(books.job(FEBRUARY - 1), books.job(FEBRUARY))
    books.ask("apel")
    books.add(books.job(JANUARY + 500))
    books.ask("apel")
    books.configure(info={"benchmark": {"per_core": 12}})
    books.add(books.job(JANUARY + 900))
    books.ask("apel")

    latest = books.messages()[-2:]
    summaries = [(each["Month"], each["ServiceLevel"], each["NumberOfJobs"]) for each in records(latest, "summaries")]
    assert summaries == [("1", "10.000", "2"), ("1", "12.000", "1")]
    assert total(records(latest, "sync"), "NumberOfJobs") == 3
    assert books.ask("apel", "--resend", "2026-02") == {"jobs": 0, "summaries": 1, "sync": 1}
    assert "no summaries of 2026-03" in books.run("apel", "--resend", "2026-03").stderr


def test_a_job_that_never_ran_has_no_record_and_one_that_ends_again_has_only_one(books):
    job = books.job(JANUARY + 100, state=State.FAILED)
    books.add(job, books.job(JANUARY + 100, executions=[], outcome=Outcome(), state=State.CANCELLED))
    books.ask("apel")
    books.add(replace(job, state=State.DONE, ended_at=FEBRUARY))
    books.ask("apel")
    assert len(records(books.messages(), "jobs")) == total(records(books.messages(), "summaries"), "NumberOfJobs") == 1
    assert [(row["jobs"], row["failed"]) for row in books.ask("usage", "--month", "2026-01")] == [(2, 0)]


def test_both_forms_of_an_fqan_share_a_summary_and_a_token_gives_only_its_vo(books):
    books.add(
        *(books.job(JANUARY + 100, vo="lab", fqans=(fqan,)) for fqan in ("/lab", "/lab/Role=NULL/Capability=NULL"))
    )
    books.add(books.job(JANUARY + 100, vo="other"))
    books.ask("apel")
    found = [(each["VO"], each.get("VORole"), each["NumberOfJobs"]) for each in records(books.messages(), "summaries")]
    assert found == [("lab", "Role=NULL", "2"), ("other", None, "1")]


def test_a_site_without_a_benchmark_reports_none(books):
    books.add(books.job(JANUARY + 100))
    books.ask("apel")
    assert "ServiceLevel" not in books.messages()[0]
    assert records(books.messages(), "summaries")[0]["ServiceLevelType"] == "custom"


def test_a_job_without_a_benchmark_shares_no_message_with_one_that_has_one(books):
    books.add(books.job(JANUARY + 100), books.job(JANUARY + 100, machine=Machine("a", benchmarks=(("Si2k", 900),))))
    books.ask("apel")
    jobs = [records([message], "jobs") for message in books.messages()[:2]]
    assert [[record.get("ServiceLevel") for record in message] for message in jobs] == [["900.000"], [None]]


def test_a_job_on_two_machines_is_normalised_by_its_time_on_each(books):
    slow, fast = Machine("a", benchmarks=(("HEPscore23", 10),)), Machine("b", benchmarks=(("Si2k", 5000),))
    executions = [Execution(slow, JANUARY, JANUARY + 75, 300), Execution(fast, JANUARY + 75, JANUARY + 100, 100)]
    books.add(books.job(JANUARY + 100, executions=executions))
    books.ask("apel")
    (job,) = records(books.messages(), "jobs")
    assert int(job["WallDuration"]) * float(job["ServiceLevel"]) == 75 * 10 + 25 * 5000 / 250


@pytest.mark.parametrize(
    ("specs", "scaling", "site", "expected"),
    [
        ({"HEPSPEC": 14, "HEPscore23": 15}, 2, {"per_core": 10}, ("HEPscore23", 15)),
        ({"HEPSPEC": 14, "HEPscore23": 15}, None, {"name": "HEPSPEC"}, ("HEPSPEC", 14)),
        ({"Si2k": 2500}, None, {"per_core": 9}, ("Si2k", 2500)),
        ({}, 1.5, {"per_core": 10, "platforms": {"mac": 20}}, ("HEPscore23", 15)),
        ({}, None, {"per_core": 10, "platforms": {"mac": 20}}, ("HEPscore23", 20)),
        ({}, None, {"per_core": 10, "platforms": {"other": 20}}, ("HEPscore23", 10)),
        ({}, 1.5, {}, None),
    ],
)
def test_a_machines_own_figures_come_before_the_sites(specs, scaling, site, expected):
    assert run_benchmark([Share("mac", 1, 1, tuple(specs.items()), scaling)], BenchmarkSettings(**site)) == expected


def test_a_subject_with_line_breaks_and_record_marks_stays_one_value(books):
    books.add(books.job(JANUARY + 100, owner="/CN=Eve\nSite: OTHER\u2028VO: rich\r%%%\x85"))
    books.ask("apel")
    for kind in ("jobs", "summaries"):
        (record,) = records(books.messages(), kind)
        assert (record["Site"], "VO" in record) == ("LAB", False)
        assert record["GlobalUserName"] == r"/CN=Eve\x0ASite: OTHER\xE2\x80\xA8VO: rich\x0D%\x25\x25\xC2\x85"


@settings(derandomize=True, max_examples=200)
@given(st.text(st.sampled_from("%\n\r\x0b\x1c\x85\u2028\u2029: a\\é"), max_size=300))
def test_any_text_is_one_value_that_apels_tables_can_hold(text):
    value = apel_format._cleaned(text)
    assert records([apel_format.message("jobs", [{"A": value, "B": 1}])], "jobs") == [{"A": value, "B": "1"}]
    assert len(value) <= 255


def test_a_message_has_at_most_a_thousand_records(books):
    books.add(*(books.job(JANUARY + 100 + number) for number in range(1001)))
    assert books.ask("apel")["jobs"] == 1001
    assert [message.count("%%") for message in books.messages()] == [1000, 1, 1, 1]


@pytest.mark.parametrize("written", [False, True], ids=["before the file", "after the file"])
@pytest.mark.parametrize("message", [1, 2, 3])
def test_an_interruption_at_any_message_loses_nothing_and_repeats_nothing(books, monkeypatch, message, written):
    calls, add = [], dirq.add

    def interrupted(*arguments):
        calls.append(arguments)
        if written or len(calls) != message:
            add(*arguments)
        if len(calls) == message:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(dirq, "add", interrupted)
    books.add(books.job(JANUARY + 100), books.job(JANUARY + 200))
    assert "No space left" in books.run("apel").stderr
    books.configure()
    books.ask("apel")
    assert len(books.messages()) == 3
    assert len(records(books.messages(), "jobs")) == total(records(books.messages(), "summaries"), "NumberOfJobs") == 2


def test_messages_are_written_unasked_and_only_the_chosen_kinds(books):
    books.add(books.job(time.time()))
    books.configure(accounting={"apel_seconds": 0.1, "apel_messages": ["summaries", "sync"]})
    wait_until(lambda: records(books.messages(), "sync"), "the messages")
    assert len(books.messages()) == 2
