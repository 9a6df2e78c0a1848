import json
from pathlib import Path

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infoprovider.aggregate.counting import Setup, summarise
from infoprovider.condor.dumps import parse_dump
from infoprovider.errors import PoolError
from infoprovider.settings import InfoSettings
from tests.infoprovider.ads import HEAD, NOW, SITE, WINDOWS, cores, partitioned, static, summary_of

ADS = [*partitioned(jobs=[(3, 1024)], ChildCpus=[]), static("w", system=WINDOWS, FileSystemDomain="zürich")]
LONG = "\n".join(classad2.ClassAd(ad).printOld() for ad in ADS)
XML = """<?xml version="1.0"?>
<!DOCTYPE classads SYSTEM "classads.dtd">
<classads>
<c><a n="ChildCpus"><l></l></a><a n="GPUs"><l></l></a><a n="GPU0"><c><a n="Cpus"><i>9</i></a></c></a>
<a n="Machine"><s></s></a><a n="Name"><s>slot1@a</s></a><a n="Cpus"><i>2</i></a></c>
</classads>
"""


def summary_of_dump(data):
    return summarise(parse_dump(data, InfoSettings()), HEAD, Setup(SITE), NOW)


@pytest.mark.parametrize(
    ("name", "expected"), [("one-job", (3, 5, 0)), ("idle", (0, 8, 2)), ("backfill-and-primary", (3, 5, 2))]
)
def test_captures_of_a_real_startd_have_their_known_totals(name, expected):
    summary = summary_of_dump((Path(__file__).with_name("pools") / f"{name}.json").read_bytes())
    assert (summary.machines, cores(summary)) == (1, expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("text", [LONG, json.dumps(ADS, indent=1)], ids=["long", "json"])
def test_a_dump_saved_on_windows_gives_the_same_summary(text, encoding):
    saved = f"\n\n{text}\n\n".replace("\n", " \r\n").encode(encoding)
    assert summary_of_dump(saved) == summary_of(ADS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_with_an_empty_list_an_empty_string_and_an_inner_ad_is_read(encoding):
    summary = summary_of_dump(XML.encode(encoding))
    assert (summary.cores.total, summary.unreadable_ads) == (2, 0)


def test_a_line_of_no_interest_does_not_spoil_its_ad():
    assert summary_of_dump(f"$ condor_status -long\n# saved\nOdd = = 1\n{LONG}".encode()) == summary_of(ADS)


def test_an_ad_with_a_broken_line_is_reported_and_the_rest_are_counted():
    summary = summary_of_dump(f'Name = "slot1@x"\nCpus = 1\nState = = "Owner"\n\n{LONG}'.encode())
    assert (summary.unreadable_ads, summary.cores) == (1, summary_of(ADS).cores)


@pytest.mark.parametrize("data", [b"", b"\r\n", b"\xef\xbb\xbf", b"\xff\xfe", b"[\n]\n", b"<classads>\n</classads>"])
def test_an_empty_dump_is_an_empty_pool(data):
    summary = summary_of_dump(data)
    assert (summary.platforms, summary.unreadable_ads) == ((), 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Name OpSys Arch State\nslot1@a LINUX X86_64 Unclaimed\n", "expected the output of condor_status -long"),
        (json.dumps(ADS)[:-20], "-json: Input data was truncated"),
        (XML[:-20], "-xml: .* line 5"),
        ("<html/>", "the root element is <html>"),
        ('Name = "a"\nCpus = 1\nName = "b"\n', "line 3: a second Name"),
    ],
)
def test_a_bad_dump_is_refused_with_its_cause(text, cause):
    with pytest.raises(PoolError, match=cause):
        summary_of_dump(text.encode())


@given(st.sampled_from([LONG, json.dumps(ADS), XML]), st.data())
def test_a_damaged_dump_is_read_or_refused_and_never_crashes(text, data):
    start = data.draw(st.integers(0, len(text)))
    damaged = text.encode()[:start] + data.draw(st.binary(max_size=6)) + text.encode()[start + 3 :]
    try:
        assert summary_of_dump(damaged).machines <= len(ADS)
    except PoolError as error:
        cause = str(error)
    else:
        return
    assert "condor_status" in cause or "line" in cause


POLICY_XML = """<classads><c><a n="Name"><s>a</s></a><a n="Cpus"><i>1</i></a><a n="State"><s>Unclaimed</s></a>
<a n="Start"><e>Quiet &amp;&amp; TARGET.RequestCpus &lt; 4</e></a><a n="KeyboardIdle"><i>{idle}</i></a>
<a n="Quiet"><e>keyboardidle &gt; 900 || Mode == "night" || Lent</e></a>
<a n="Mode"><s>day</s></a><a n="Lent"><b v="f"/></a></c></classads>"""


@pytest.mark.parametrize(("idle", "expected"), [(3, (0, 0, 1)), (1000, (0, 1, 0))])
def test_cores_in_a_dump_are_free_only_if_the_machines_policy_could_start_some_job(idle, expected):
    xml = POLICY_XML.format(idle=idle)
    ad = classad2.parseOne(xml.removeprefix("<classads>").removesuffix("</classads>"), classad2.ParserType.XML)
    for dump in (xml, ad.printOld(), f"[{ad.printJson()}]"):
        assert cores(summary_of_dump(dump.encode())) == expected
