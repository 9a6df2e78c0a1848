from datetime import UTC, datetime

import pytest

import gateway.drmaa as drmaa
from gateway.drmaa.requests import request_for
from gateway.drmaa.start_time import start_time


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
        ({"startTime": "25:00"}, drmaa.InvalidAttributeFormatException),
        ({"nativeSpecification": "-pe smp 4"}, drmaa.InvalidAttributeFormatException),
        ({"outputPath": f":o.{drmaa.JobTemplate.PARAMETRIC_INDEX}"}, drmaa.InvalidAttributeValueException),
        ({"email": ["me@example.org"]}, drmaa.UnsupportedAttributeException),
        ({"outputpath": ":o"}, drmaa.UnsupportedAttributeException),
        ({"outputPath": "elsewhere.example:o"}, drmaa.InvalidAttributeValueException),
        ({"outputPath": "at-12:30"}, drmaa.InvalidAttributeValueException),
        ({"nativeSpecification": "(directory=/tmp)", "outputPath": ":o"}, drmaa.ConflictingAttributeValuesException),
        ({"remoteCommand": ""}, drmaa.InvalidAttributeValueException),
    ],
)
def test_a_bad_attribute_raises_the_standard_error(attributes, error):
    with pytest.raises(error):
        request_for(drmaa.JobTemplate(**{"remoteCommand": "date"} | attributes))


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
