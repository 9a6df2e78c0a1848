from datetime import UTC, datetime

import pytest

import gateway.drmaa as drmaa
from gateway.client import Needs
from gateway.drmaa.requests import check, request_for
from gateway.drmaa.start_time import start_time


def request(**attributes):
    template = drmaa.JobTemplate(**{"remoteCommand": "date"} | attributes)
    check(template, is_bulk=False)
    return request_for(template)


def test_attributes_read_back_as_text_lists_and_numbers():
    template = drmaa.JobTemplate(args=[10, b"x"], jobEnvironment={"A": 1}, hardWallclockTimeLimit="1:00:30")
    assert (template.args, template.jobEnvironment, template.hardWallclockTimeLimit) == (["10", "x"], {"A": "1"}, 3630)
    assert (template.joinFiles, template.outputPath, drmaa.JobTemplate().args) == (False, "", [])
    assert "drmaa_native_specification" in template.attributeNames


@pytest.mark.parametrize(
    ("attributes", "error"),
    [
        ({"deadlineTime": "10:00"}, drmaa.UnsupportedAttributeException),
        ({"jobSubmissionState": "later"}, drmaa.InvalidAttributeValueException),
        ({"args": "a b"}, drmaa.InvalidAttributeValueException),
        ({"hardWallclockTimeLimit": float("inf")}, drmaa.InvalidAttributeFormatException),
        ({"startTime": "25:00"}, drmaa.InvalidAttributeFormatException),
        ({"nativeSpecification": "-hold_jid 4"}, drmaa.InvalidAttributeFormatException),
        ({"outputPath": f":o.{drmaa.JobTemplate.PARAMETRIC_INDEX}"}, drmaa.InvalidAttributeValueException),
        ({"nativeSpecification": "-pe smp"}, drmaa.InvalidAttributeFormatException),
        ({"nativeSpecification": "-N 2"}, drmaa.InvalidAttributeFormatException),
        ({"nativeSpecification": "-l h_vmem=lots"}, drmaa.InvalidAttributeFormatException),
        ({"nativeSpecification": "(cores=4"}, drmaa.InvalidAttributeFormatException),
        ({"nativeSpecification": "cores"}, drmaa.InvalidAttributeFormatException),
        ({"outputPath": "elsewhere.example:o"}, drmaa.InvalidAttributeValueException),
        ({"outputPath": "at-12:30"}, drmaa.InvalidAttributeValueException),
        ({"nativeSpecification": "(directory=/tmp)", "outputPath": ":o"}, drmaa.ConflictingAttributeValuesException),
        ({"remoteCommand": ""}, drmaa.InvalidAttributeValueException),
    ],
)
def test_a_bad_attribute_raises_the_standard_error(attributes, error):
    with pytest.raises(error):
        request(**attributes)


def test_what_pypis_drmaa_lets_pass_gives_a_warning(caplog):
    assert request(outputpath=":o", email=["me@example.org"], softWallclockTimeLimit=60) == request()
    assert "did you mean outputPath?" in caplog.text
    assert "sends no mail" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        "-V -notify -N sim -p -10 -l mem_free=1G,h_rt=1:30:00 -pe dedicated 4 -R y -q long",
        "-J sim --cpus-per-task=4 --mem-per-cpu=1024 --time=90 --partition=long",
        "--job-name sim -N 1 -c 4 --mem=4G -t 01:30 -p long",
        "-N sim -l nodes=1:ppn=4:mem=4gb,walltime=01:30:00 -q long",
    ],
)
def test_other_batch_systems_options_become_needs(options):
    made = request(nativeSpecification=options)
    assert (made.name, made.needs) == ("sim", Needs(cores=4, memory_mib=4096, wall_seconds=5400, queue="long"))


def test_htcondors_commands_are_passed_on():
    made = request(nativeSpecification='request_memory = 2G\r\n\n+Project="a b"\n')
    assert made.condor_submit == {"request_memory": "2G", "+Project": '"a b"'}


def test_a_stream_that_goes_to_a_folder_gets_a_file_in_it(tmp_path):
    made = request(jobName="sim", outputPath=f":{tmp_path}", errorPath=f":{tmp_path}")
    assert [(path.parent, path.name[:5]) for path in made.results.values()] == [
        (tmp_path, "sim.o"),
        (tmp_path, "sim.e"),
    ]


def test_a_program_in_the_home_and_files_that_the_arguments_name_are_sent(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    for path in (tmp_path / "sim", tmp_path / "outside", work / "in", work / "unnamed"):
        path.touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(work)
    made = request(remoteCommand=f"{drmaa.JobTemplate.HOME_DIRECTORY}/sim", args=["in", ".", "../outside", "x" * 5000])
    assert (set(made.uploads), made.results) == ({"sim", "in"}, {"in": work / "in"})


def test_a_flag_may_be_drmaas_own_letter_and_a_path_may_have_a_colon():
    template = drmaa.JobTemplate(remoteCommand="date", joinFiles="n", outputPath="logs/12:30", errorPath="localhost:e")
    template.email, template.blockEmail = ["me@example.org"], "1"
    assert [path.name for path in request_for(template).results.values()] == ["12:30", "e"]


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("13:00 +00:00", "2027-01-30 13:00"),
        ("12:30:00 +01:00", "2027-01-31 11:30"),
        ("29 10:00 +00:00", "2027-03-29 10:00"),
        ("02/29 10:00 +00:00", "2028-02-29 10:00"),
        ("2002/09/03 16:47 -07:00", "2002-09-03 23:47"),
    ],
)
def test_a_partial_start_time_is_the_next_such_moment(text, moment):
    assert start_time(text, datetime(2027, 1, 30, 12, tzinfo=UTC)) == datetime.fromisoformat(f"{moment}Z")


def test_nothing_works_without_a_session_and_a_session_needs_a_gateway(monkeypatch):
    monkeypatch.delenv("GRIDGATE_CE", raising=False)
    with pytest.raises(drmaa.NoActiveSessionException):
        drmaa.Session.jobStatus("1")
    with pytest.raises(drmaa.NoDefaultContactStringSelectedException):
        drmaa.Session.initialize()
    with pytest.raises(drmaa.InvalidContactStringException):
        drmaa.Session.initialize("ftp://localhost")
