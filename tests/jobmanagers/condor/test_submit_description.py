"""What `condorsubmit` may say, and that nothing in a request becomes more than its own value."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import classad2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobmanagers.condor import expressions
from jobmanagers.condor.options import commands
from jobmanagers.condor.options.accounting_groups import check_group
from jobmanagers.condor.submit.description import submit_description
from jobmanagers.faults import JobError
from tests.infoprovider.ads import NOW, recorded_summary
from tests.jobmanagers.condor.recorded import Site, job
from tests.lab.pool_user import quoted

seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)
PIECES = [*"()\"'\\ \n\r#;=a1é$?:", " || ", " && ", "true", "/*", "*/", "//", "$(", "$$(", "$ENV(", "\nqueue\n", '\\"']
awkward = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
SUMMARY = recorded_summary()
SITE = Site(SUMMARY)


def pairs(*items):
    return "(condorsubmit=" + "".join(f"({quoted(key)} {quoted(value)})" for key, value in items) + ")"


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("executable", "/bin/sh", "use the RSL attribute executable"),
        ("LOG", "/tmp/x", "the gateway sets this command"),
        ("priorty", "1", "did you mean priority?"),
        ("a\nb", "1", "not the name of a submit command"),
        ("+ Owner", "1", "not the name of a submit command"),
        ("my.OWNER", '"bob"', "reserved"),
        ("+GridgateJobId", '"another"', "reserved"),
        ("+TARGET", '[OpSys = "LINUX"]', "reserved"),
        ("+RequestCpus", "64", "reserved"),
        ("+AllowedJobDuration", "1e9", "reserved"),
        ("require_gpus", "Capability > 7", "the job asks for none"),
        ("java_vm_args", "-Xmx1g", "this is for the java universe"),
        ("want_io_proxy", "true", "change its own requirements"),
        ("+Loop", "Loop + 1", "uses itself"),
        ("rank", "+".join("1" * 2000), "over 900 operators"),
        ("rank", "Mips +", "not a ClassAd expression"),
        ("requirements", "true /* ", "not a ClassAd expression"),
        ("batch_name", "a\\", "cannot be passed"),
        ("hold", "1 > 0", "not true or false"),
        ("request_memory", "lots", "not a size"),
        ("machine_count", "2", "for the parallel universe"),
        ("universe", "standard", "use (job_type=condor)"),
        ("universe", "vm", "use the container universe"),
    ],
    ids=lambda value: value[:20],
)
def test_a_pair_that_cannot_pass_is_refused_by_name(key, value, words):
    refusal = SITE.refusal(pairs((key, value)))
    assert refusal.startswith("condorsubmit ")
    assert words in refusal


def test_attributes_that_double_each_other_are_refused_before_they_are_evaluated():
    doubling = [(f"+A{number}", f"A{number + 1} + A{number + 1}") for number in range(60)]
    assert "operators" in SITE.refusal(pairs(*doubling, ("requirements", "A0 > 0")))


def test_allowed_pairs_pass_through_and_the_site_can_allow_more():
    asked = pairs(("Priority", "5"), ("+Project", '\\"x\\"'), ("+AccountingGroup", '"physics.alice"'))
    lines = SITE.lines(asked)
    assert (lines["priority"], lines["MY.Project"], lines["MY.AccountingGroup"]) == ("5", '"x"', '"physics.alice"')
    generous = Site(allow_submit=("notify_user",))
    assert generous.lines(pairs(("notify_user", "a@b")))["notify_user"] == "a@b"
    assert generous.refusal(pairs(("+Owner", '"bob"')))
    assert generous.refusal(pairs(("log", "/tmp/x")))


def test_the_manual_lists_every_allowed_command():
    manual = (Path(__file__).parents[3] / "docs/rsl.md").read_text()
    table = manual.partition("| Allowed | Commands |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == commands.ALLOWED


def test_a_container_job_is_sent_with_its_files_and_its_executable_is_the_images():
    relations = "(executable=python3)" + pairs(("container_image", "docker://python"))
    lines = Site(refuse_impossible=False).lines(relations, files_ready=True)
    assert (lines["universe"], lines["executable"], lines["should_transfer_files"]) == ("container", "python3", "YES")


def test_a_container_job_may_run_the_program_that_its_image_starts():
    relations = "(executable=ENTRYPOINT)" + pairs(("docker_image", "python"))
    assert "\nexecutable = \n" in Site(refuse_impossible=False).text(relations, files_ready=True)


def test_a_singularity_image_keeps_its_own_path():
    assert 'GridgateOnUnix ? "PATH=' in SITE.text("(platform=macos)")
    assert 'GridgateOnUnix ? "PATH=' not in SITE.text("(platform=macos)" + pairs(("+SingularityImage", '"/a.sif"')))


def test_only_the_staged_files_travel_with_a_job():
    inputs = "(file_stage_in=(https://localhost/a data/a)(https://localhost/b ../etc/b))"
    lines = SITE.lines(f"(platform=macos){inputs}(file_stage_out=(c.txt https://localhost/c))")
    assert (lines["transfer_input_files"], lines["preserve_relative_paths"]) == ("data/a, /etc/b, /tmp/job", "true")
    assert "transfer_output_files" not in lines


def test_a_staged_file_that_htcondor_cannot_list_is_refused_only_if_it_must_travel():
    staged = "(file_stage_in=(https://localhost/a 'a,b'))"
    assert "cannot transfer a file named 'a,b'" in SITE.refusal(f"(platform=macos){staged}")
    assert SITE.text(staged)


def test_where_htcondor_chooses_the_results_a_folder_among_the_outputs_is_asked_back_by_name():
    away = replace(
        job("(platform=macos)(stdout=out)(condorsubmit=(transfer_output_remaps '\"a=b\"'))"),
        outputs=("/tmp/results/", "/tmp/out", "/tmp/top"),
    )
    text = submit_description("id", away, SITE.admission.check(away, NOW, files_ready=False), "/tmp/log")
    assert "transfer_output_files = results, top\n" in text


@seeded
@given(awkward)
def test_any_text_is_the_value_of_its_string(text):
    expression = expressions.string(text)
    assert "$" not in expression
    assert classad2.parseOne(f"X = {expression}\n", classad2.ParserType.Old).eval("X") == text


@seeded
@given(st.sampled_from(["requirements", "rank", "+Note", "batch_name", "transfer_input_files"]), awkward)
def test_no_value_adds_a_line(key, value):
    with suppress(JobError):
        text = SITE.text(f"{pairs((key, value))}(arguments={quoted(value + 'x')})(stdout={quoted('o' + value)})")
        assert [line.partition(" =")[0] for line in text.splitlines()].count("queue 1") == 1
        assert all(" = " in line and line.isprintable() and line[-1] != "\\" for line in text.splitlines()[:-1])


@seeded
@given(awkward, awkward)
def test_no_requirements_reach_past_the_sites_clause(before, after):
    site = Site(SUMMARY, requirements="false", refuse_impossible=False)
    for text in (f"{before}) || (true{after}", f'"{before}" != "{after}"', before + after):
        with suppress(JobError):
            final = site.lines(pairs(("requirements", text))).expand("requirements")
            assert classad2.parseOne(f"X = {final}\n", classad2.ParserType.Old).eval("X") is False


def test_a_pair_that_asks_for_what_happens_anyway_passes():
    assert SITE.text(pairs(("use_x509userproxy", "True"), ("getenv", "false"))) == SITE.text("")
    assert "use the RSL attribute environment" in SITE.refusal(pairs(("getenv", "true")))


@pytest.mark.parametrize(
    ("key", "value", "ending"),
    [
        ("notify_user", "a@b", "condor.allow_submit"),
        ("prioirty", "1", "did you mean priority?"),
        ("+ProjectName", "My Project", """('+ProjectName' '"My Project"')"""),
    ],
)
def test_a_refused_pair_comes_with_its_remedy(key, value, ending):
    assert SITE.refusal(pairs((key, value))).endswith(ending)


@pytest.mark.parametrize(
    ("relation", "key", "value"),
    [
        ("(cores=2)", "request_cpus", "4"),
        ("(min_memory=2048)", "request_memory", "1GB"),
        ("(max_memory=512)", "request_memory", "1GB"),
        ("(gpus=1)", "request_gpus", "0"),
    ],
)
def test_a_size_that_contradicts_the_requests_own_is_refused(relation, key, value):
    assert SITE.refusal(relation + pairs((key, value))).startswith(f"condorsubmit {key}: ")


def test_a_size_may_be_given_twice_if_it_is_the_same():
    assert SITE.lines("(min_memory=1024)" + pairs(("request_memory", "1GB")))["request_memory"] == "1024MB"


@pytest.mark.parametrize(("value", "words"), [('"physics.bob"', "another user's"), ("strcat(A, B)", "another user's")])
def test_an_accounting_group_cannot_name_another_user(value, words):
    with pytest.raises(JobError, match=words):
        check_group({"+AccountingGroup": value}, "alice", ["physics"], [])


def test_the_user_of_an_accounting_group_must_be_the_jobs_own_account():
    check_group({"accounting_group_user": "alice"}, "alice", [], [])
    with pytest.raises(JobError, match="charged to alice"):
        check_group({"accounting_group_user": "bob"}, "alice", [], [])
