"""The information provider against other people's files: ads of real pools, and the GLUE 2.0 schema."""

from pathlib import Path

import pytest
from lxml import etree

from tests.infoprovider.ads import cores
from tests.infoprovider.condor.test_dumps import summary_of_dump
from tests.infoprovider.formats.test_formats import every_summary, xml
from tests.lab.needs import NOT_OURS


def shared_file(name):
    """Other people's files, which lie beside the checkout and not in it."""
    path = Path(__file__).resolve().parents[3] / "shared" / name
    if not path.exists():
        pytest.skip(f"needs {path}, {NOT_OURS}")
    return path


def test_a_dump_from_htcondor_8_2_has_its_known_totals():
    assert cores(summary_of_dump(shared_file("pools/htcondor-8.2-partitionable.ads").read_bytes())) == (4, 4, 0)


def test_no_orphan_of_the_ospool_sample_is_dropped():
    summary = summary_of_dump(shared_file("pools/ospool-2026-sample.ads").read_bytes())
    assert sum(sum(each.slots_by_state.values()) for each in summary.platforms) == 143
    assert {"debian13-x86_64", "centos9-x86_64"} < {each.name for each in summary.platforms}


@every_summary
def test_the_xml_is_valid_against_the_official_schema(summary):
    schema = etree.XMLSchema(etree.parse(shared_file("glue/glue2.xsd")))
    assert schema.validate(xml(summary)), schema.error_log
